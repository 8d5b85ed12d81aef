"""The analyses' figures, as PNG. Maps are fundus views of a right eye: temporal left, superior up."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cohort_engine.report import style
from cohort_engine.report.style import MOST_PANELS, Arguments
from cohort_engine.schema.disc import LEE_RINGS_MM, LEE_SECTORS

if TYPE_CHECKING:
    from cohort_engine.fshape import FShape


class Map(NamedTuple):
    title: str
    values: NDArray  # By vertex; NaN is grey.
    unit: str
    colours: str
    limits: tuple[float, float]

    @classmethod
    def signed(cls, title: str, values: NDArray, unit: str, reach: float | None = None) -> "Map":
        reach = reach or float(np.abs(np.nan_to_num(values)).max()) or 1.0
        return cls(title, values, unit, "RdBu", (-reach, reach))


def _png(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    @wraps(draw)
    def drawn(*arguments: Arguments.args, **options: Arguments.kwargs) -> bytes:
        return style.encode(style.styled(draw)(*arguments, **options), "png")

    return drawn


def draw_on_template(ax: Axes, template: "FShape", panel: Map) -> ScalarMappable:
    x, y, faces = *template.vertices.T[:2], template.faces
    colours = mpl.colormaps[panel.colours].with_extremes(bad="0.6")
    mesh = ax.tripcolor(x, y, faces, facecolors=panel.values[faces].mean(axis=1), cmap=colours, clim=panel.limits)
    ax.set(title=panel.title, aspect="equal")
    ax.set_axis_off()
    style.compass(ax, inset=0.01)
    return mesh


@_png
def maps(template: "FShape", title: str, panels: Sequence[Map], across: int = 4) -> Figure:
    one_scale = len({panel[2:] for panel in panels}) == 1
    figure, axes = style.panels(len(panels), across, 2.8 if one_scale else 3.3)
    for ax, panel in zip(axes, panels, strict=False):
        mesh = draw_on_template(ax, template, panel)
        if panel.unit and (not one_scale or ax is axes[-1]):
            shrink = 0.8 / (-(-len(axes) // across) if one_scale else 1)
            figure.colorbar(mesh, ax=axes if one_scale else ax, label=panel.unit, shrink=shrink)
    figure.suptitle(title)
    return figure


@_png
def sector_wheels(means: Mapping[str, NDArray]) -> Figure:
    """Each group's means run through Lee's sectors, ring by ring."""
    figure, axes = style.panels(len(means), projection="polar")
    top, radii = np.nanmax(list(means.values())), np.arange(len(LEE_RINGS_MM) + 1) + 1.2
    for ax, (name, values) in zip(axes, means.items(), strict=False):
        for (start, end), rings in zip(LEE_SECTORS.values(), values.reshape(len(LEE_RINGS_MM), -1).T, strict=True):
            angles = np.radians(180 - start - np.linspace(0, (end - start) % 360, 13))
            mesh = ax.pcolormesh(angles, radii, np.tile(rings[:, None], 12), clim=(0, top))
            for radius, value in zip(radii + 0.5, rings, strict=False):
                colour = "k" if value > top / 2 else "w"
                ax.text(angles.mean(), radius, f"{value:.0f}", ha="center", va="center", size=7, color=colour)
        ax.set(title=name, yticks=[], ylim=(0, radii[-1]), xticks=np.arange(4) * np.pi / 2, xticklabels=list("NSTI"))
        ax.grid(False)
        ax.tick_params(pad=-3, labelcolor="0.4", labelsize=7)
    figure.set_figheight(1.15 * figure.get_figheight())
    figure.colorbar(mesh, ax=axes, label="µm", shrink=0.8)
    figure.suptitle("Mean RNFL thickness by sector")
    return figure


@_png
def strips(values: pd.DataFrame, labels: NDArray, groups: Sequence[str]) -> Figure:
    figure, axes = style.panels(values.shape[1])
    for ax, name in zip(axes, values, strict=False):
        for place, group in enumerate(groups):
            points = values[name][labels == group].dropna()
            ax.plot(place + np.arange(len(points)) * 0.618 % 1 * 0.4 - 0.2, points, ".", alpha=0.6)
            ax.hlines(points.mean(), place - 0.3, place + 0.3, "k")
        ax.set(ylabel=name, xticks=range(len(groups)), xticklabels=groups)
    return figure


@_png
def scatters(rows: pd.DataFrame, pairs: Sequence[tuple[str, str]]) -> Figure:
    figure, axes = style.panels(len(pairs))
    for ax, (y, x) in zip(axes, pairs, strict=False):
        ax.plot(rows[x], rows[y], ".", alpha=0.6)
        ax.set(xlabel=x, ylabel=y)
    return figure


@_png
def confusion_matrices(matrices: Mapping[str, pd.DataFrame]) -> Figure:
    figure, axes = style.panels(len(matrices))
    for ax, (title, counts) in zip(axes, matrices.items(), strict=False):
        ax.imshow(counts, cmap="Blues", vmin=0)
        for (row, column), count in np.ndenumerate(counts.to_numpy()):
            dark = count > counts.to_numpy().max() / 2
            ax.text(column, row, str(count), ha="center", va="center", color="w" if dark else "k")
        ax.set_xticks(range(counts.shape[1]), counts.columns)
        ax.set_yticks(range(len(counts)), counts.index)
        ax.set(title=title, ylabel="reference")
    return figure


@_png
def roc_curves(curves: Mapping[str, tuple[NDArray, NDArray]]) -> Figure:
    """Each curve is scores, and whether each row is positive."""
    figure, (ax,) = style.panels(1)
    for name, (scores, positive) in curves.items():
        cuts = np.append(np.unique(scores), np.inf)
        rates = (1 - np.searchsorted(np.sort(scores[side]), cuts) / side.sum() for side in (~positive, positive))
        ax.plot(*rates, label=name)
    ax.plot([0, 1], [0, 1], ":", color="0.6")
    ax.set(xlabel="1 − specificity", ylabel="sensitivity", aspect="equal")
    ax.legend(loc="lower right")
    return figure


@_png
def bars(values: pd.Series, label: str) -> Figure:
    figure, (ax,) = style.panels(1, width=5.5)
    ax.barh(values.sort_values().index, values.sort_values())
    ax.set(xlabel=label)
    return figure


@_png
def trend_lines(changes: pd.DataFrame, contrasts: pd.DataFrame) -> Figure:
    figure, axes = style.panels(2 * changes["measure"].nunique(), across=2, width=4.4)
    arms = list(changes["group_name"].unique())
    for number, measure in enumerate(changes["measure"].unique()[: MOST_PANELS // 2]):
        titles = "Change from baseline", f"Difference from {contrasts['reference'].iloc[0]}"
        for ax, table, title in zip(axes[2 * number :], (changes, contrasts), titles, strict=False):
            for arm, rows in table[table["measure"] == measure].groupby("group_name", sort=False):
                place, reach = arms.index(arm), rows["high"] - rows["estimate"]
                x = np.arange(len(rows)) + 0.05 * place
                ax.errorbar(x, rows["estimate"], reach, fmt="o-", color=f"C{place}", capsize=3, label=str(arm))
                ax.set_xticks(range(len(rows)), rows["visit"])
            ax.axhline(0, color="0.6", linewidth=0.8)
            ax.set(title=f"{title}, with 95% intervals", ylabel=measure)
            ax.legend()
    return figure
