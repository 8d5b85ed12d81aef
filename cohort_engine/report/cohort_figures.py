"""The cohort's measures: how they are spread, and how they change. `group_name` is each row's group, as a category."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from cohort_engine.report.measures import describe
from cohort_engine.report.style import COLOURS, panels, styled

MOST_EYES_DRAWN = 150
MOST_VISITS = 16  # More are days, not a schedule.
_LONGEST_LABEL = 24
_FEWEST_FOR_A_BOX = 5


@styled
def draw_distributions(rows: pd.DataFrame, columns: Sequence[str]) -> Figure:
    figure, axes = panels(len(columns), width=2.6)
    groups = list(rows["group_name"].cat.categories)
    for ax, column in zip(axes, columns, strict=False):
        for place, group in enumerate(groups):
            own = rows[(rows["group_name"] == group) & rows[column].notna()]
            values, colour = own[column].to_numpy(float), COLOURS[place]
            across = place + (np.arange(len(own)) * 0.618 + 0.5) % 1 * 0.5 - 0.25
            size, alpha = (5, 0.9) if len(own) < 50 else (3, 0.5) if len(own) < 500 else (1.5, 0.3)
            for verdict, face in (("pass", colour), ("review", "none")):
                chosen = (own["qc"] == verdict).to_numpy()
                ax.plot(across[chosen], values[chosen], "o", color=colour, mfc=face, markersize=size, alpha=alpha)
            if len(own):
                low, median, high = np.percentile(values, [25, 50, 75])
                box = Rectangle((place - 0.33, low), 0.66, high - low, fill=False, linewidth=0.8, zorder=3)
                ax.add_patch(box).set_visible(len(own) >= _FEWEST_FOR_A_BOX)
                ax.hlines(median, place - 0.33, place + 0.33, "black", linewidth=2, zorder=3)
        ax.set(ylabel=describe(column).label, xlim=(-0.6, len(groups) - 0.4))
        _label_ticks(ax, range(len(groups)), groups, room=24)
    return figure


@styled
def draw_changes(rows: pd.DataFrame, columns: Sequence[str]) -> Figure:
    """`rows` are changes from baseline, with the baselines themselves as 0."""
    figure, axes = panels(len(columns), across=3, width=3.47)
    visits = rows.groupby("visit_number")["visit"].first()
    has_schedule = len(visits) <= MOST_VISITS or rows["days"].isna().any()
    rows = rows.assign(x=visits.index.get_indexer(pd.Index(rows["visit_number"])) if has_schedule else rows["days"])
    rows = rows.assign(eye_number=rows.groupby(["subject", "eye"]).ngroup()).sort_values(["eye_number", "x"])
    drawn = rows[rows["eye_number"] % -(-rows["eye_number"].nunique() // MOST_EYES_DRAWN) == 0]
    groups = list(rows["group_name"].cat.categories)
    for ax, column in zip(axes, columns, strict=False):
        ax.axhline(0, color="0.6", linewidth=0.8)
        for place, group in enumerate(groups):
            eyes = drawn[(drawn["group_name"] == group) & drawn[column].notna()]
            lines = np.split(eyes[["x", column]].to_numpy(float), np.flatnonzero(np.diff(eyes["eye_number"])) + 1)
            ax.add_collection(
                LineCollection(lines, color=COLOURS[place], linewidth=0.6, alpha=0.4 if len(lines) < 20 else 0.15)
            )
            if has_schedule:
                means = mean_changes(rows[rows["group_name"] == group], column, "x")
                x = means.index + 0.04 * (place - (len(groups) - 1) / 2)
                ax.errorbar(x, means["mean"], means["reach"], fmt="o-", color=COLOURS[place], capsize=2, markersize=4)
        ax.autoscale_view()
        ax.set(title=describe(column).name, ylabel=f"Change ({describe(column).unit or column})")
        if has_schedule:
            _label_ticks(ax, range(len(visits)), list(visits.fillna("")), room=36)
        else:
            ax.set(xlabel="Days since baseline")
    if len(groups) > 1:
        keys = [Line2D([], [], color=COLOURS[place], marker="o") for place in range(len(groups))]
        figure.legend(keys, list(map(shorten, groups)), loc="outside lower center", ncols=min(len(groups), 6))
    return figure


def mean_changes(rows: pd.DataFrame, column: str, by: str) -> pd.DataFrame:
    """Fellow eyes are averaged first, since they are not independent. `reach` is half the 95% interval."""
    from scipy.special import stdtrit

    subjects = rows.dropna(subset=column).groupby([by, "subject"])[column].mean().groupby(level=0)
    means = subjects.agg(["mean", "sem", "count"])
    # Two subjects' interval is thirteen standard errors wide, and would flatten the whole figure.
    return means.assign(reach=(means["sem"] * stdtrit(means["count"] - 1, 0.975)).where(means["count"] > 2))


def shorten(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"


def _label_ticks(ax: Axes, places: Sequence[int], labels: Sequence[str], room: int) -> None:
    """`room` is how many letters fit along the axis."""
    step = -(-len(labels) // MOST_VISITS)
    shown = [shorten(label) for label in labels[::step]]
    if len(shown) * max(map(len, shown)) > room:
        ax.set_xticks(places[::step], shown, rotation=30, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(places[::step], shown)
