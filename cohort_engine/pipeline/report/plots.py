"""The report's figures in Python, and a cohort's display in a notebook."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from matplotlib.figure import Figure

from cohort_engine.pipeline.reading import Reader
from cohort_engine.pipeline.report import figures
from cohort_engine.pipeline.report.records import Records
from cohort_engine.pipeline.report.trial import Trial, rows_of
from cohort_engine.pipeline.stages import report
from cohort_engine.report import pages
from cohort_engine.schema.errors import UsageError

_USUAL = "(the report's)"


class Plots:
    """`by` is a column to group by, or None; by default it is the report's. A masked one needs `unmask`."""

    def __init__(self, reader: Reader) -> None:
        self._opened = reader

    def scan(self, scan_id: str) -> Figure:
        """The en-face view with the BMO and the circle, and B-scans with their surfaces."""
        return self._of_scan(scan_id, "views")

    def maps(self, scan_id: str) -> Figure:
        """One scan's RNFL, total retinal and choroidal thickness."""
        return self._of_scan(scan_id, "maps")

    def tsnit(self, scan_id: str) -> Figure:
        """Those thicknesses around the circle."""
        return self._of_scan(scan_id, "profiles")

    def distributions(
        self,
        columns: str | Sequence[str] = (),
        *,
        by: str | None = _USUAL,
        visit: str | None = None,
        unmask: bool = False,
    ) -> Figure:
        """Each eye's measures at one visit, by default its baseline."""
        with self._trial(unmask) as trial:
            return _labelled(figures.distributions(trial, _several(columns), _grouping(trial, by), visit).draw(), trial)

    def changes(self, columns: str | Sequence[str] = (), *, by: str | None = _USUAL, unmask: bool = False) -> Figure:
        """Change from baseline at each visit."""
        with self._trial(unmask) as trial:
            return _labelled(figures.changes(trial, _several(columns), _grouping(trial, by)).draw(), trial)

    def mean_maps(self, *, by: str | None = _USUAL, visit: str | None = None, unmask: bool = False) -> Figure:
        """Mean thickness maps at one visit, by default baseline."""
        with self._trial(unmask) as trial:
            return _labelled(figures.mean_maps(trial, Records(trial.reader), _grouping(trial, by), visit).draw(), trial)

    def shape_modes(self) -> Figure:
        """The main modes of the shape models of Bruch's membrane."""
        with self._trial() as trial:
            return _labelled(figures.shape_modes(trial, Records(trial.reader)).draw(), trial)

    def atlas(self) -> Figure:
        """The template, its fit's convergence, and each cube's errors."""
        with self._trial() as trial:
            return _labelled(figures.atlas(trial, Records(trial.reader)).draw(), trial)

    def _of_scan(self, scan_id: str, name: str) -> Figure:
        with self._trial() as trial:
            scan = trial.reader.scan(scan_id)
            (row,) = rows_of(trial.scans[trial.scans["scan_id"] == scan_id])
            drawings = report.drawings(scan, row)
            if name != "views" and (name not in drawings or row["qc"] == "fail"):
                why = "failed QC" if row["qc"] == "fail" else f"is a {row['pattern']} scan that is {row['status']}"
                raise UsageError(f"{scan_id} has no thickness {name}: it {why}. `features.null_reasons` says more.")
            return _labelled(drawings[name](), trial)

    @contextmanager
    def _trial(self, unmask: bool = False) -> Iterator[Trial]:
        """Each call sees the store as it is then."""
        try:
            yield Trial(Reader(self._opened.store, self._opened.at), unmask=unmask)
        except figures.NothingToDraw as reason:
            raise UsageError(str(reason)) from None


def notebook_html(reader: Reader) -> str:
    if reader.at is None and reader.store.tables.latest() is None:
        return "<p><b>Cohort</b> with no scans yet.</p>"
    trial = Trial(reader)
    visits = trial.visits.sort_values("visit_number")["visit"].dropna().unique()
    try:
        drawing = figures.distributions(trial, (), None)
        baseline = figures.describe_rows(drawing)
    except figures.NothingToDraw:
        baseline = None
    return pages.render(
        "notebook.html",
        **trial.overview,
        banners=trial.banners,
        has_baselines=trial.has_baselines,
        visits=list(visits),
        patterns=trial.scans["pattern"].value_counts().to_dict(),
        baseline=baseline,
        tables=[name for name in reader.snapshot.files if name.endswith(".parquet")],
    )


def _several(columns: str | Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))


def _grouping(trial: Trial, by: str | None) -> str | None:
    return trial.groupings[0] if by == _USUAL else by


def _labelled(figure: Figure, trial: Trial) -> Figure:
    """A figure travels without its page."""
    if trial.banners["simulated"]:
        figure.text(0.998, 0.002, "Simulated data", ha="right", va="bottom", size=7, color="#8a5a00")
    return figure
