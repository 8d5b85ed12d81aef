"""A store's tables as a report may see them. Masking happens here, so that no page or figure need think of it."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from cohort_engine.pipeline.analyses import storage
from cohort_engine.pipeline.reading import MODEL_STATES, Reader
from cohort_engine.report import accounting
from cohort_engine.report.masking import Mask
from cohort_engine.report.measures import BY_SECTOR, HEADLINES
from cohort_engine.schema.columns import TABLES
from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.schema.inputs import MANIFEST
from cohort_engine.stats.covariates import as_labels

MOST_GROUPS = 8
_SITES = ("site", "centre", "center", "site_id")
_KEYS = ("scan_id", "subject", "eye", "pattern", "status", "qc")  # Nothing can be shown without them.
_OF_FEATURES = (
    *("qc", "qc_reasons", "null_reasons", "segmentation_source", "bmo_source", "circle_diameter_mm", "magnification"),
    *("qc_automatic", "review_verdict", "review_outdated", "review_reason", "reviewed_by", "corrected"),
    "ilm_recovered_fraction",
    *dict.fromkeys([*HEADLINES, *(column for columns in BY_SECTOR.values() for column in columns)]),
)
_CONDITIONS = ("device", "circle_diameter_mm")
_OF_VISITS = (
    *("scan_id", "subject", "eye", "visit", "days", "visit_number", "qc", "pattern"),
    *("is_baseline", "flags", *_CONDITIONS),
)


class Trial:
    """Of the covariates it gives only the site, and those that a figure groups by."""

    def __init__(self, reader: Reader, *, unmask: bool = False) -> None:
        self.reader, self.unmask = reader, unmask
        self._tables: dict[str, pa.Table] = {}

    @cached_property
    def masked_names(self) -> list[str]:
        """A column that has been masked since a lock is masked at that lock too. A trend's arm is an `arm`."""
        readers = [self.reader, *[Reader(self.reader.store)] * bool(self.reader.at)]
        names = {name for reader in readers for name in reader.settings.masked}
        if Mask(names, pd.DataFrame()).hides("arm"):
            analyses = (one for reader in readers for one in storage.stored(reader).values())
            names |= {one.settings["arm"] for one in analyses if "arm" in one.settings}
        return sorted(names)

    @cached_property
    def _every_column(self) -> pd.DataFrame:
        return self._table("scans").to_pandas()

    @cached_property
    def masked_columns(self) -> list[str]:
        """Those that the store has, whether or not they are unmasked."""
        return Mask(self.masked_names, self._every_column).columns

    @cached_property
    def mask(self) -> Mask:
        return Mask(() if self.unmask else self.masked_names, self._every_column)

    @property
    def banners(self) -> dict[str, Any]:
        """What every page must say."""
        is_simulated = self._every_column["device"] == "simulated"
        return {
            "simulated": "all" if is_simulated.any() and is_simulated.all() else "some" if is_simulated.any() else None,
            "masked": self.masked_columns,
            "unmask": self.unmask,
            "lock": self.reader.at,
        }

    @property
    def overview(self) -> dict[str, Any]:
        return {
            "n_subjects": self.scans["subject"].nunique(),
            "n_eyes": len(self.scans[["subject", "eye"]].dropna().drop_duplicates()),
            "outcomes": Counter(self.scans["outcome"].tolist()),
        }

    @cached_property
    def site_column(self) -> str | None:
        names = {name.casefold(): name for name in self._every_column.columns}
        return next((names[name] for name in _SITES if name in names and not self.mask.hides(name)), None)

    @cached_property
    def groupings(self) -> list[str | None]:
        """The columns that the figures are grouped by, one set of figures for each."""
        return [name for name in self._wanted_groupings if not self._is_hidden(name)] or [None]

    @property
    def hidden_grouping(self) -> str | None:
        """One that is not masked itself, but whose groups are those of a column that is."""
        return next(
            (name for name in self._wanted_groupings if self._is_hidden(name) and not self.mask.hides(name)), None
        )

    @property
    def _wanted_groupings(self) -> list[str]:
        named = [name for name in self._every_column.columns if name.casefold() == "group"]
        wanted = dict.fromkeys([*self.masked_columns, *named])
        carried = (name for name in wanted if name in self._table("visits").column_names)  # None are, if it is empty.
        return [name for name in carried if 2 <= self._every_column[name].nunique() <= MOST_GROUPS]

    @cached_property
    def scans(self) -> pd.DataFrame:
        """`scans` with each one's verdict and main measures, by subject, eye and visit."""
        scans = self._columns("scans", TABLES["scans"].columns)
        scans["site"] = _labels(self._every_column[self.site_column]) if self.site_column else None
        scans = scans.merge(self._columns("features", ["scan_id", *_OF_FEATURES]), how="left", on="scan_id")
        for name in ("reason", "review_reason"):
            scans[name] = self._cleaned(scans[name])
        numbers = self.visits.groupby("visit")["visit_number"].first()
        scans = scans.assign(outcome=accounting.outcomes_of(scans), visit_number=scans["visit"].map(numbers))
        return scans.sort_values(["subject", "eye", "visit_number", "days", "scan_id"], ignore_index=True)

    @cached_property
    def visits(self) -> pd.DataFrame:
        return self._columns("visits", [*_OF_VISITS, *HEADLINES])

    @cached_property
    def changes(self) -> pd.DataFrame:
        rows = self._columns("changes", [*_OF_VISITS, *HEADLINES])
        return rows.assign(flags=self._cleaned(rows["flags"]))

    @cached_property
    def matches(self) -> pd.DataFrame:
        """Without `in_training`, which a fit's filter may have decided by a masked column."""
        return self._columns("atlas", ["scan_id", "reason", "surface_error_um", "thickness_error_um", "converged"])

    @cached_property
    def corrections(self) -> pd.DataFrame:
        rows = self._columns(
            "corrections", ["scan_id", "kind", "surface", "made_by", "made_at", "reason", "state", "note"]
        )
        return rows.assign(reason=self._cleaned(rows["reason"]))

    @cached_property
    def history(self) -> pd.DataFrame:
        """Corrected labels and replaced files. No covariate's history is shown."""
        rows = self._columns("history", TABLES["history"].columns)
        shown = [name for name in MANIFEST if not self.mask.hides(name)]
        rows = rows[(rows["change"] != "added") & (rows["field"].isna() | rows["field"].isin(shown))]
        return rows.assign(old=self._cleaned(rows["old"]), new=self._cleaned(rows["new"]))

    @cached_property
    def model_states(self) -> dict[str, str]:
        snapshot = self.reader.snapshot
        states = json.loads(snapshot.read(MODEL_STATES)) if MODEL_STATES in snapshot.files else {}
        return {name: self.mask.clean(state) for name, state in states.items()}

    @cached_property
    def _analyses(self) -> tuple[dict[str, storage.Analysis], set[str], int]:
        every = storage.stored(self.reader)
        stale = {name for name, analysis in every.items() if analysis.stale}
        withheld = self.mask.withheld_analyses({name: one.about for name, one in every.items()}, stale)
        withheld |= {name for name, one in every.items() if self._groups_by_stand_in(one.settings)}
        return {name: one for name, one in every.items() if name not in withheld}, stale, len(withheld)

    @property
    def analyses(self) -> dict[str, storage.Analysis]:
        return self._analyses[0]

    @property
    def stale_analyses(self) -> set[str]:
        return self._analyses[1]

    @property
    def n_withheld_analyses(self) -> int:
        return self._analyses[2]

    def at_visit(self, columns: Sequence[str], by: str | None, visit: str | None = None) -> pd.DataFrame:
        """Each eye's usable row at one visit. By default that is its baseline, or in a trial without any, every row."""
        rows = self._grouped("visits", columns, by)
        if visit is not None:
            if visit not in (known := list(self.visits["visit"].dropna().unique())):
                raise UsageError(f"There is no visit {visit!r}. {suggest(visit, known[:50])}")
            rows = rows[rows["visit"] == visit]
        elif self.has_baselines:
            rows = rows[rows["is_baseline"].astype(bool)]
        return _usable(rows)

    @property
    def has_baselines(self) -> bool:
        return bool(self.visits["is_baseline"].any())

    def from_baseline(self, columns: Sequence[str], by: str | None) -> pd.DataFrame:
        """Changes from baseline, with each of those baselines as a change of 0. An eye keeps its baseline's group."""
        eye, columns = ["subject", "eye"], list(columns)
        changes = self._grouped("changes", columns, None).drop(columns=["group_name", *_CONDITIONS])
        changes = changes.merge(self.visits[["scan_id", *_CONDITIONS]], on="scan_id")
        changes = changes.dropna(subset="visit_number").dropna(subset=columns, how="all")
        baselines = self._grouped("visits", columns, by).query("is_baseline == True").dropna(subset="visit_number")
        changes = changes.merge(baselines[[*eye, "group_name"]], on=eye)
        zeros = (changes.groupby(eye)[columns].first() * 0).reset_index()
        return _usable(pd.concat([baselines.drop(columns=columns).merge(zeros, on=eye), changes], ignore_index=True))

    def _grouped(self, table: str, columns: Sequence[str], by: str | None) -> pd.DataFrame:
        known = self._table(table).column_names
        for name in [*columns, *filter(None, [by])]:
            if self.mask.hides(name) or (name == by and name in self._every_column and self._is_hidden(name)):
                raise UsageError(f"{name} is masked, or gives away a column that is. Pass unmask=True to show it.")
            if name not in known:
                raise UsageError(f"There is no column {name!r} in `{table}`. {suggest(name, known)}")
        for name in columns:
            if (
                name not in TABLES["changes"].columns
                or name in _OF_VISITS
                or not pa.types.is_floating(self._table(table)[name].type)
            ):
                raise UsageError(f"{name} is not a measure. Name a measure of `visits`, such as prnfl_um.")
        rows = self._columns(table, [*_OF_VISITS, *columns])
        values = self._table(table)[by].to_pandas() if by else pd.Series("All eyes", rows.index)
        if values.nunique() > MOST_GROUPS:
            raise UsageError(f"{by} has {values.nunique()} values, and a figure has room for {MOST_GROUPS} groups.")
        labels = _labels(values).fillna(f"no {by}")
        return rows.assign(group_name=pd.Categorical(labels, labels[values.sort_values().index].unique()))

    def _is_hidden(self, column: str) -> bool:
        return self.mask.stands_in(column, self._every_column)

    def _groups_by_stand_in(self, settings: dict[str, Any]) -> bool:
        return any(
            settings.get(option) in self._every_column and self._is_hidden(settings[option])
            for option in ("group", "arm")
        )

    def _table(self, name: str) -> pa.Table:
        if name not in self._tables:
            self._tables[name] = self.reader.table(name) if name in self.reader.tables else pa.table({})
        return self._tables[name]

    def _columns(self, table: str, names: Sequence[str] | dict[str, Any]) -> pd.DataFrame:
        """One that is masked, or that an old lock lacks, is empty."""
        rows, own = self._table(table), TABLES[table].columns if table in TABLES else {}

        def column(name: str) -> pa.Array:
            if name in own and name in rows.column_names and (name in _KEYS or not self.mask.hides(name)):
                return rows[name]
            return pa.nulls(len(rows), pa.float64() if name in own and own[name].kind != "text" else pa.string())

        return pa.table({name: column(name) for name in names}).to_pandas()

    def _cleaned(self, texts: pd.Series) -> pd.Series:
        return texts.map({text: self.mask.clean(text) for text in texts.dropna().unique()})


def rows_of(table: pd.DataFrame) -> list[dict[str, Any]]:
    """With None for whatever is missing."""
    return pa.Table.from_pandas(table, preserve_index=False).to_pylist()


def _labels(values: pd.Series) -> pd.Series:
    return as_labels(values).astype("str")


def _usable(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["qc"].isin(["pass", "review"])]
    return rows.assign(group_name=rows["group_name"].astype("category").cat.remove_unused_categories())
