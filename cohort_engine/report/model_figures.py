"""The cohort's models: the modes of Bruch's membrane, and the atlas with its fit."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cohort_engine.measure.membrane import LANDMARK_DISTANCES_MM
from cohort_engine.report.methods import alignment_of, thickness_of
from cohort_engine.report.statistics import Map, draw_on_template
from cohort_engine.report.style import COLOURS, DPI, Picture, compass, styled

if TYPE_CHECKING:
    from cohort_engine.fshape import FShape
    from cohort_engine.measure import ShapeModel

_MODES_SHOWN = 3
_SPREADS = {-2: ("−2 SD", COLOURS[0]), 0: ("Mean", "black"), 2: ("+2 SD", COLOURS[1])}


@styled
def draw_shape_modes(models: "Mapping[str, ShapeModel]") -> Figure:
    """The largest modes of each model, always with the one that the shape measure scores."""
    figure = Picture(figsize=(10.4, 2.9 * len(models) + 0.3), dpi=DPI, layout="constrained")
    for row, (kind, model) in enumerate(models.items()):
        bowing = model.bowing_mode
        chosen = sorted(sorted(range(len(model.sd)), key=lambda mode: mode != bowing)[:_MODES_SHOWN])
        for place, mode in enumerate(chosen):
            ax = figure.add_subplot(len(models), _MODES_SHOWN, row * _MODES_SHOWN + place + 1)
            (_draw_section if kind == "2d" else _draw_annulus)(ax, model, mode)
            scored = f" (bm_shape_{kind})" * (mode == bowing)
            ax.set_title(f"{kind.upper()} mode {mode + 1}: {model.explained[mode]:.1%} of variance{scored}")
    keys = [Line2D([], [], color=colour) for _, colour in _SPREADS.values()]
    figure.legend(keys, [label for label, _ in _SPREADS.values()], loc="outside lower center", ncols=3)
    return figure


def _draw_section(ax: Axes, model: "ShapeModel", mode: int) -> None:
    for spread, (_, colour) in _SPREADS.items():
        for half in np.split(model.mean + spread * model.sd[mode] * model.modes[mode], 2):
            ax.plot(half[:, 0], 1000 * half[:, 1], ".-", color=colour, markersize=3, linewidth=1)
    reach = 1100 * (np.abs(model.mean[:, 1]).max() + 2 * np.abs(model.modes[..., 1].T * model.sd).max())
    ax.set(xlabel="Temporal to nasal (mm)", ylabel="Towards the vitreous (µm)", ylim=(-reach, reach))


def _draw_annulus(ax: Axes, model: "ShapeModel", mode: int) -> None:
    """A mode moves either the outline or the heights."""
    n_spokes = int((LANDMARK_DISTANCES_MM["3d"] == 0).sum())
    closed = np.append(np.arange(n_spokes), 0)
    mean, change = (part.reshape(n_spokes, -1, 3)[closed] for part in (model.mean, model.sd[mode] * model.modes[mode]))
    if np.abs(change[..., 2]).max() > np.abs(change[..., :2]).max():
        rise = 2000 * change[..., 2]
        reach = np.abs(rise).max()
        mesh = ax.pcolormesh(mean[..., 0], mean[..., 1], rise, cmap="RdBu", clim=(-reach, reach), shading="gouraud")
        ax.figure.colorbar(mesh, ax=ax, label="Rise at +2 SD (µm)", shrink=0.85)
    else:
        for spread, (_, colour) in _SPREADS.items():
            for ring in (0, -1):
                ax.plot(*(mean + spread * change)[:, ring, :2].T, color=colour, linewidth=1)
    reach = 1.25 * np.abs(mean[..., :2]).max()
    ax.set(aspect="equal", xlim=(-reach, reach), ylim=(-reach, reach), xlabel="mm", ylabel="mm")
    compass(ax, inset=0.05)


@styled
def draw_atlas(
    template: "FShape", settings: Mapping[str, Any], rounds: Sequence[Mapping[str, float]], matches: pd.DataFrame
) -> Figure:
    """`rounds` is the fit's history, if it was kept. `matches` are rows of the `atlas` table."""
    figure = Picture(figsize=(10.4, 6.4), dpi=DPI, layout="constrained")
    (left, right), (fit, errors) = figure.subplots(2, 2, height_ratios=(1.3, 1))
    thickness, height = 1000 * template.signal, 1000 * template.vertices[:, 2]
    for ax, panel in (
        (left, Map(f"Template: {thickness_of(settings)}", thickness, "µm", "viridis", (0, thickness.max()))),
        (
            right,
            Map(
                f"Template: height above {alignment_of(settings)}",
                height,
                "µm",
                "cividis",
                (height.min(), height.max()),
            ),
        ),
    ):
        figure.colorbar(draw_on_template(ax, template, panel), ax=ax, label=panel.unit, shrink=0.85)
    for scale, entries in groupby(enumerate(rounds, 1), lambda entry: entry[1]["sigma_g_mm"]):
        numbers, objectives = zip(*((number, entry["objective"]) for number, entry in entries), strict=True)
        fit.plot(numbers, objectives, "o-", markersize=4, label=f"σ = {scale:g} mm")
        if len(objectives) > 1 and numbers[-1] == len(rounds) and objectives[-1]:
            last_change = f"The last round changed it by {abs(objectives[-2] / objectives[-1] - 1):.2%}"
            fit.text(0.99, 0.99, last_change, ha="right", va="top", transform=fit.transAxes)
    fit.set(title="Convergence of the fit", xlabel="Round", ylabel="Objective")
    if rounds:
        fit.xaxis.set_major_locator(MaxNLocator(integer=True))
        fit.set_ylim(0, 1.2 * max(entry["objective"] for entry in rounds) or 1)
        fit.legend(edgecolor="0.8")
    else:
        fit.set(xticks=[], yticks=[])
        fit.text(0.5, 0.5, "This template did not keep its history.", ha="center", transform=fit.transAxes)
    for converged, label, colour in ((True, "Converged", COLOURS[0]), (False, "Not converged", COLOURS[1])):
        own = matches[matches["converged"] == converged]
        style = {"color": colour, "markersize": 5 if len(matches) < 200 else 2, "alpha": 0.6}
        errors.plot(own["surface_error_um"], own["thickness_error_um"], "o", label=f"{label}: {len(own):,}", **style)
    errors.set(title="How closely each cube is matched", xlabel="Surface error, RMS (µm)")
    errors.set(ylabel="Thickness error, RMS (µm)", xlim=(0, 1.1 * errors.get_xlim()[1]))
    errors.set_ylim(0, 1.1 * errors.get_ylim()[1])
    errors.legend(edgecolor="0.8")
    return figure
