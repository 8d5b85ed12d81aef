"""Atlases of fshapes that are in memory."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cohort_engine.fshape.hypertemplate import choose_hypertemplate
from cohort_engine.fshape.matcher import Matcher, Solutions
from cohort_engine.fshape.matching import Match, describe, match_all
from cohort_engine.fshape.shape import FShape, require_shapes
from cohort_engine.fshape.template import Fit, fit_template
from cohort_engine.schema.atlas_settings import FshapeSettings
from cohort_engine.schema.errors import UsageError
from cohort_engine.schema.mapreduce import SerialMapReduce


@dataclass(frozen=True, eq=False)
class Atlas(Fit):
    momenta: NDArray  # (shape, vertex, 3)
    residuals: NDArray  # (shape, vertex)
    matches: list[Match]  # Each shape's reconstruction and its errors.

    def project(self, shapes: Iterable[FShape]) -> list[Match]:
        """Match more shapes to the template, which stays as it is."""
        return match_all(self.template, list(shapes), self.settings, self.weights.signal)


def build_atlas(
    shapes: Iterable[FShape], settings: FshapeSettings | None = None, *, hypertemplate: FShape | None = None
) -> Atlas:
    """The template of rigidly aligned fshapes, and the momenta and residual that carry it to each."""
    shapes, settings = list(shapes), settings or FshapeSettings()
    if len(shapes) < 2:
        raise UsageError(f"An atlas needs at least 2 shapes, not {len(shapes)}.")
    require_shapes(shapes if hypertemplate is None else [*shapes, hypertemplate])
    eyes = SerialMapReduce(shapes)
    fit = fit_template(eyes, hypertemplate or choose_hypertemplate(shapes, settings), settings)
    matcher = Matcher(fit.template, fit.hypertemplate, settings, fit.weights, len(settings.data_scales_mm) - 1)
    # One evaluation moves nothing, and gives where each shape lands.
    found, energy, _ = matcher.improve(shapes, Solutions(*(eyes.state[name] for name in Solutions._fields)), 1)
    rows = zip(shapes, found.momenta, found.residuals, energy.deformed, energy.kinetic, strict=True)
    matches = [describe(matcher, *row, settled=fit.converged) for row in rows]
    momenta, residuals = np.array([one.momenta for one in matches]), np.array([one.residual for one in matches])
    fit = replace(fit, converged=all(one.converged for one in matches))
    return Atlas(**vars(fit), momenta=momenta, residuals=residuals, matches=matches)


def group_atlases(
    shapes: Iterable[FShape], groups: Iterable[Hashable], settings: FshapeSettings | None = None
) -> dict[Hashable, Atlas]:
    """An atlas of `"all"` the shapes and one of each group, with the same γ. A shape of group None is only in all."""
    shapes, groups = list(shapes), list(groups)
    if len(shapes) != len(groups):
        raise UsageError(f"There are {len(shapes)} shapes but {len(groups)} groups. Give one group for each shape.")
    members = {
        name: [shape for shape, group in zip(shapes, groups, strict=True) if group == name]
        for name in dict.fromkeys(groups)
        if name is not None
    }
    for name, own in members.items():
        if name == "all" or len(own) < 2:
            raise UsageError(f"The group {name!r} needs at least 2 shapes, and another name than 'all'.")
    whole = build_atlas(shapes, settings)
    fixed = whole.settings.model_copy(update={"gamma_signal": whole.weights.signal})
    return {"all": whole} | {
        name: build_atlas(own, fixed, hypertemplate=choose_hypertemplate(own, fixed, whole.template))
        for name, own in members.items()
    }
