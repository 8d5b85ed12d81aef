"""Gathers what each figure of the cohort needs. The report and `Cohort.plot` both draw from here."""

import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cohort_engine.pipeline.report.records import Records
from cohort_engine.pipeline.report.trial import Trial
from cohort_engine.pipeline.stages import report
from cohort_engine.pipeline.stages.fshape import from_dataset
from cohort_engine.report.cohort_figures import draw_changes, draw_distributions, shorten
from cohort_engine.report.measures import HEADLINES
from cohort_engine.report.methods import atlas_settings
from cohort_engine.report.model_figures import draw_atlas, draw_shape_modes
from cohort_engine.report.thickness import COARSE_SHAPE, MapRow, coarse, draw_maps, thickness_maps

MOST_MAPS = 1000  # In one mean. Its standard error is then 3% of the spread among eyes.
_MOST_DISTRIBUTIONS, _MOST_CHANGES = 8, 6


class NothingToDraw(Exception):
    """The message is the reason."""


class Drawing(NamedTuple):
    draw: Callable[[], Figure]
    basis: str  # The same basis gives the same figure.
    rows: pd.DataFrame | None = None  # The eyes' visits that it shows.
    columns: Sequence[str] = ()


def distributions(trial: Trial, columns: Sequence[str], by: str | None, visit: str | None = None) -> Drawing:
    rows = trial.at_visit(columns or _headlines(trial), by, visit)
    shown = _with_values(rows, columns, _MOST_DISTRIBUTIONS)
    if not shown:
        raise NothingToDraw(
            "No eye has these measures at that visit." if columns else "No eye has usable measures yet."
        )
    return Drawing(partial(draw_distributions, rows, shown), _digest(rows), rows, shown)


def changes(trial: Trial, columns: Sequence[str], by: str | None) -> Drawing:
    rows = trial.from_baseline(columns or _headlines(trial), by)
    shown = _with_values(rows, columns, _MOST_CHANGES)
    if not shown:
        if len(trial.changes) and trial.changes["visit_number"].isna().all():
            raise NothingToDraw("The visits have no order. Give `days` in the manifest, or the `visit_order` setting.")
        raise NothingToDraw("No eye has been measured both at baseline and at another visit.")
    return Drawing(partial(draw_changes, rows, shown), _digest(rows), rows, shown)


def mean_maps(trial: Trial, records: Records, by: str | None, visit: str | None = None) -> Drawing:
    rows = trial.at_visit([], by, visit)
    without_maps = [scan_id for scan_id, drawn in records.figures.items() if report.COARSE_MAPS not in drawn.files]
    rows = rows[rows["pattern"].isin(["cube", "radial"]) & ~rows["scan_id"].isin(without_maps)]
    # A sample by digest hardly changes as scans are added, and owes nothing to their order.
    ordered = rows.sort_values("scan_id", key=lambda ids: ids.map(lambda one: hashlib.sha256(one.encode()).hexdigest()))
    sample = ordered.groupby("group_name").head(MOST_MAPS)
    keys = sample["scan_id"].map(records.measure_keys)
    if rows.empty:
        raise NothingToDraw("No eye has thickness maps. They come from cubes and radial sets that did not fail QC.")

    def draw() -> Figure:
        means = []
        for group, own in sample.groupby("group_name"):
            mean, n_maps = _mean(_coarse_maps(records, own["scan_id"].tolist()))
            n_eyes = int((rows["group_name"] == group).sum())
            sampled = f" of {n_eyes:,}" * (n_eyes > len(own))
            means.append(MapRow(f"{shorten(str(group))} (n = {n_maps:,}{sampled})", mean))
        return draw_maps(means)

    return Drawing(draw, _digest(rows[["group_name"]]) + _digest(sample[["group_name"]].assign(key=keys)), rows)


def shape_modes(trial: Trial, records: Records) -> Drawing:
    model = records.models.get("shape_model")
    if model is None or not model.folder:
        raise NothingToDraw(_no_model(trial, "shapes", "There are no shape models"))
    return Drawing(lambda: draw_shape_modes(trial.reader.shape_models()), model.key)


def atlas(trial: Trial, records: Records) -> Drawing:
    model = records.models.get("template")
    if model is None:
        raise NothingToDraw(_no_model(trial, "atlas", "There is no atlas"))
    matches = trial.matches.dropna(subset="surface_error_um")

    def draw() -> Figure:
        template = from_dataset(trial.reader.store.results.load(model))
        return draw_atlas(template, atlas_settings(model.provenance), model.values.get("rounds", []), matches)

    return Drawing(draw, model.key + _digest(matches))


def describe_rows(drawing: Drawing) -> dict[str, Any]:
    """What a caption must say of a figure's rows, and each measure's quartiles by group."""
    if (rows := drawing.rows) is None:
        return {}
    groups = list(rows.groupby("group_name"))
    circles = rows["circle_diameter_mm"]
    mixed = {"devices": rows["device"].nunique(dropna=False) > 1, "circle sizes": circles.max() > 1.02 * circles.min()}
    return {
        "n_eyes": len(rows[["subject", "eye"]].drop_duplicates()),
        "n_subjects": rows["subject"].nunique(),
        "n_unreviewed": int((rows["qc"] == "review").sum()),
        "n_flagged": int(rows["flags"].notna().sum()),
        "mixed": [name for name, is_mixed in mixed.items() if is_mixed],
        "groups": [str(group) for group, _ in groups],
        "quartiles": {
            name: [[int(own[name].count()), *own[name].quantile([0.5, 0.25, 0.75])] for _, own in groups]
            for name in drawing.columns
        },
    }


def _no_model(trial: Trial, name: str, opening: str) -> str:
    if state := trial.model_states.get(name):
        return f"{opening}: {state.removeprefix('none: ')}."
    return f"{opening}. `cohort-engine status` says why."


def _headlines(trial: Trial) -> list[str]:
    return [name for name in HEADLINES if not trial.mask.hides(name)]


def _with_values(rows: pd.DataFrame, asked: Sequence[str], most: int) -> list[str]:
    shown = [name for name in asked or HEADLINES if name in rows and rows[name].notna().any()]
    return shown if asked else shown[:most]


def _digest(rows: pd.DataFrame) -> str:
    return hashlib.sha256(pd.util.hash_pandas_object(rows, index=False).to_numpy().tobytes()).hexdigest()


def _coarse_maps(records: Records, scan_ids: list[str]) -> Iterator[NDArray]:
    results = records.reader.store.results
    measures = dict(records.measures([scan_id for scan_id in scan_ids if scan_id not in records.figures]))

    def read(scan_id: str) -> NDArray | None:
        if drawn := records.figures.get(scan_id):
            has_maps = report.COARSE_MAPS in drawn.files
            return np.load(io.BytesIO(results.read(drawn, report.COARSE_MAPS)))["thickness_um"] if has_maps else None
        maps = thickness_maps(results.load(measures[scan_id])) if measures[scan_id].folder else None
        return None if maps is None else coarse(maps)

    with ThreadPoolExecutor(8) as pool:
        yield from (maps for maps in pool.map(read, scan_ids) if maps is not None)


def _mean(maps: Iterator[NDArray]) -> tuple[NDArray, int]:
    """NaN unless most of the eyes were measured, since a few would not stand for the rest."""
    total, seen, n_maps = np.zeros(COARSE_SHAPE), np.zeros(COARSE_SHAPE), 0
    for one in maps:
        measured = np.isfinite(one)
        total, seen, n_maps = total + np.where(measured, one, 0), seen + measured, n_maps + 1
    return np.where(seen > n_maps / 2, total / np.maximum(seen, 1), np.nan), n_maps
