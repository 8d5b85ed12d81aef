"""The fshape from which the template starts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cohort_engine.fshape.matching import match_all, reconstruct
from cohort_engine.fshape.shape import FShape, vertex_areas
from cohort_engine.schema.atlas_settings import FshapeSettings
from cohort_engine.schema.mapreduce import MapReduce, Rows, SerialMapReduce

_ROUGH_TOLERANCE = 0.2


def mean_shape(shapes: MapReduce, faces: NDArray) -> FShape:
    """Of shapes whose vertices correspond."""
    sums = shapes.sweep(_coordinates, None)
    return FShape(sums["vertices"] / len(shapes), faces, sums["signal"] / len(shapes))


def choose_hypertemplate(shapes: Sequence[FShape], settings: FshapeSettings, mesh: FShape | None = None) -> FShape:
    """The mean if the shapes' vertices correspond. If not, that of rough matches from `mesh` or a middling shape."""
    areas, first = np.array([vertex_areas(shape).sum() for shape in shapes]), shapes[0]
    if all(s.signal.shape == first.signal.shape and np.array_equal(s.faces, first.faces) for s in shapes):
        mean = mean_shape(SerialMapReduce(shapes), first.faces)
        # Meshes numbered alike but turned against each other shrink when averaged.
        if vertex_areas(mean).sum() > 0.9 * np.median(areas):
            return mean
    mesh = mesh or shapes[int(np.argsort(areas)[len(shapes) // 2])]
    # A hypertemplate counts as one more eye, so it must not keep that mesh's own anatomy.
    matches = match_all(mesh, shapes, settings.model_copy(update={"tolerance": _ROUGH_TOLERANCE}))
    momenta, residual = np.mean([one.momenta for one in matches], 0), np.mean([one.residual for one in matches], 0)
    return reconstruct(mesh, momenta, residual, settings)


def _coordinates(shapes: Sequence[FShape], state: Rows, _: None) -> tuple[Rows, Rows]:
    return state, {name: np.array([getattr(shape, name) for shape in shapes]) for name in ("vertices", "signal")}
