"""One analysis in progress: which rows count and why, and the results so far."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cohort_engine.pipeline.analyses import storage
from cohort_engine.pipeline.analyses.options import MOST_GROUPS, Options
from cohort_engine.pipeline.devices import open_workers
from cohort_engine.schema.columns import VISIT_MEASURES
from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.schema.layers import REVIEWED
from cohort_engine.schema.version import __version__
from cohort_engine.stats.covariates import Coding, as_labels, encode, learn_coding
from cohort_engine.stats.subjects import codes_of

if TYPE_CHECKING:
    from distributed import Client

    from cohort_engine.pipeline.reading import Reader

# Values are comparable only where these agree. Atlas values always come from the one pinned atlas.
CONDITIONS = ("device", "circle_diameter_mm", "segmentation_source", "shape_model_id")
_KEYS = ("scan_id", "subject", "eye", "visit", "qc")
_REVIEW = ("review_verdict", "review_outdated")
_USUAL_REFERENCES = ("healthy", "normal", "control", "placebo", "sham")
_MOST_LINES = 60


class Study:
    """`rows` are those that still count. A column whose name starts with a space is the study's own."""

    def __init__(self, reader: "Reader", kind: str, options: Options, client: "Client | str | None") -> None:
        self.reader, self.kind, self.options = reader, kind, options
        self.workers, self.was_given_cluster = open_workers(client), client not in (None, "local")
        self.tables: dict[str, pd.DataFrame] = {}
        self.files: dict[str, bytes] = {}
        self.model_id: str | None = None
        self.training_subjects: list[str] = []
        self.covariates: tuple[str, ...] = tuple(
            dict.fromkeys(getattr(options, "covariates", ()) + getattr(options, "factors", ()))
        )
        self._notes: list[str] = []
        self._results: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.workers.__exit__(*failure)

    def select(
        self,
        measures: Sequence[str],
        *,
        group: str | None = None,
        others: Sequence[str] = (),
        flags: Mapping[str, str] | None = None,
        on_atlas: bool = False,
        source: str = "visits",
        with_baselines: bool = False,
    ) -> None:
        """Read the filter's rows, and exclude those that quality control does not vouch for.

        `measures` must be numbers. `flags` are SQL conditions by name. `on_atlas` adds the key of each match.
        """
        self.measures = tuple(measures)
        self._read = list(dict.fromkeys([*measures, *filter(None, [group]), *others, *self.covariates]))
        self._sql = self._compose(source, flags or {}, on_atlas, with_baselines)
        table = storage.query(self.reader, self._sql)
        self._digest, self._group = storage.digest(table), group
        self.all = table.to_pandas().assign(**{" excluded": None})
        self.all[" group"] = as_labels(self.all[group]) if group else None
        if self.all.empty:
            raise UsageError(f"No row of `{source}` meets the filter. Try it in `cohort-engine query`.")
        for name in measures:
            self.all[name] = self.numbers(name)
        self.exclude(self.rows["qc"].isna(), "not measured")
        self._heed_reviewers()
        self.exclude(self.rows["qc"] == "fail", "failed QC")
        n_unreviewed = int((self.rows["qc"] == "review").sum())
        if self.options.include_unreviewed:
            self.note(f"Unreviewed rows count: {n_unreviewed} have qc = review.")
        else:
            self.note(f"Unreviewed rows do not count: {n_unreviewed} have qc = review (see --include-unreviewed).")
            self.exclude(self.rows["qc"] == "review", "unreviewed")
        if on_atlas:
            self.exclude(self.rows[" key"].isna(), "not on the atlas")
        self.require(self.covariates)

    def _heed_reviewers(self) -> None:
        """`qc` already holds their verdicts. This tells them apart from the automatic ones."""
        if "segmentation_source" in self.all:
            # A reviewer's points mend a method's mistakes. They do not make it another method.
            sources = self.all["segmentation_source"].astype("str")
            self.all["segmentation_source"] = sources.str.removesuffix(REVIEWED)
            if n_corrected := int(sources.str.endswith(REVIEWED).sum()):
                self.note(f"Reviewers corrected the surfaces or the BMO of {n_corrected} rows.")
        if "review_verdict" not in self.all:  # The tables of a lock can be older than the review page.
            return
        self.exclude(self.rows["review_verdict"].eq("rejected").fillna(False), "rejected in review")
        accepted = self.rows[self.rows["review_verdict"].notna() & (self.rows["qc"] == "pass")]
        if len(accepted):
            n_outdated = int(accepted["review_outdated"].sum())
            since = f", {n_outdated} of them on surfaces that have been recomputed since" * bool(n_outdated)
            self.note(f"Reviewers accepted {len(accepted)} rows{since}.")

    def available(self, source: str = "visits") -> list[str]:
        return storage.query(self.reader, f"select * from ({self._source(source)}) limit 0").column_names

    @property
    def rows(self) -> pd.DataFrame:
        return self.all[self.all[" excluded"].isna()]

    @property
    def subjects(self) -> NDArray:
        """The independent unit that each row belongs to."""
        by_eye = getattr(self.options, "unit", None) == "eye"
        return np.arange(len(self.rows)) if by_eye else codes_of(self.rows["subject"].to_numpy())

    def exclude(self, dropped: Any, reason: str) -> None:
        """`dropped` is a mask over `rows`."""
        self.all.loc[self.rows.index[np.asarray(dropped, bool)], " excluded"] = reason
        if self.rows.empty:
            counts = ", ".join(f"{count} {why}" for why, count in self.all[" excluded"].value_counts().items())
            remedy = "; --include-unreviewed counts unreviewed rows" if "unreviewed" in counts else ""
            raise UsageError(f"No row is left to analyse: {counts}. Change the filter or the columns{remedy}.")

    def require(self, columns: Sequence[str]) -> None:
        for name in columns:
            self.exclude(self.rows[name].isna(), f"no {name}")

    def require_any(self, columns: Sequence[str]) -> None:
        self.exclude(self.rows[[*columns]].isna().all(axis=1), f"no {columns[0]}" if len(columns) == 1 else "no values")

    def choose_groups(self, wanted: Sequence[str]) -> list[str]:
        """Keeps the rows of these groups, or of all. The first is the reference."""
        group = str(self._group)
        self.require([group])
        found = list(self.rows.sort_values(group)[" group"].unique())
        for name in wanted:
            if name not in found:
                raise UsageError(f"No usable row has {group} = {name!r}. {suggest(name, found[:MOST_GROUPS])}")
        groups = list(wanted) or sorted(found, key=lambda name: name.lower() not in _USUAL_REFERENCES)
        if not 2 <= len(groups) <= MOST_GROUPS:
            shown = ", ".join(groups[:3]) + "..." * (len(groups) > 3)
            raise UsageError(
                f"{group} has {len(groups)} value{'s' * (len(groups) > 1)} in these rows ({shown}), but the analysis "
                f"needs 2 to {MOST_GROUPS} groups. Change the filter or the column, or name them with --groups."
            )
        if not wanted and len({" ".join(name.lower().split()) for name in groups}) < len(groups):
            raise UsageError(f"Some values of {group} differ only in case or spacing: {groups}. Correct them.")
        self.exclude(~self.rows[" group"].isin(groups), "other group")
        return groups

    def group_codes(self, groups: Sequence[str], least_subjects: int) -> NDArray:
        codes = pd.Index(groups).get_indexer(pd.Index(self.rows[" group"]))
        for code, name in enumerate(groups):
            if (count := len(np.unique(self.subjects[codes == code]))) < least_subjects:
                n_waiting = (self.all[" excluded"][self.all[" group"] == name] == "unreviewed").sum()
                waiting = f"{n_waiting} of its rows await review: run `review`, or give --include-unreviewed."
                raise UsageError(
                    f"{self._group} = {name!r} has {count} usable subjects, and needs at least {least_subjects}. "
                    + (waiting if n_waiting else "Widen the filter, or leave it out with --groups.")
                )
        return codes

    def conditions(self) -> dict[str, list[str]]:
        """How the rows were acquired and processed, as far as it bears on the measures."""
        irrelevant = set() if any(name.startswith("bm_shape") for name in self.measures) else {"shape_model_id"}
        found = {name: self.rows[name] for name in CONDITIONS if name in self.rows and name not in irrelevant}
        found |= {"device": found["device"].astype(object).fillna("unknown")}
        return {name: sorted(_condition(column).dropna().unique()) for name, column in found.items()}

    def refuse_mixing(self, trained_on: Mapping[str, list[str]] | None = None) -> None:
        for name in self.options.allow_mixed:
            if name not in CONDITIONS:
                raise UsageError(f"{name!r} is not checked for mixing. {suggest(name, CONDITIONS)}")
        for name, own in self.conditions().items():
            values = sorted({*own, *(trained_on or {}).get(name, ())})
            known = trained_on is not None and set(own) <= set(trained_on.get(name, ()))
            if len(values) < 2 or known or name in (*self.covariates, self._group):
                continue
            if name not in self.options.allow_mixed:
                adjust = f"adjust with --covariates {name}, " * hasattr(self.options, "covariates")
                raise UsageError(
                    f"{'The rows' if trained_on is None else 'The model and these rows'} mix {name} "
                    f"({', '.join(values[:6])}), whose values are not interchangeable. "
                    f"Filter to one with --where, {adjust}or accept it with --allow-mixed {name}."
                )
            self.note(f"Mixed without adjustment, as allowed: {name} ({', '.join(values[:6])}).")

    def adjustment(self, among: NDArray | slice = slice(None)) -> tuple[Coding, NDArray]:
        """The covariates of `rows`, coded as they are found `among` them."""
        if clash := {*self.measures, self._group} & set(self.covariates):
            raise UsageError(f"{clash.pop()} cannot be both analysed and adjusted for. Drop it from the covariates.")
        coding = learn_coding(self.rows[among], self.covariates, getattr(self.options, "factors", ()))
        terms = (f"{name} ({'linear' if 'scale' in code else 'categories'})" for name, code in coding.items())
        if coding:
            self.note(f"Adjusted for {', '.join(terms)}.")
        return coding, encode(self.rows, coding)

    def note(self, text: str) -> None:
        self._notes.append(text)

    def show(self, title: str, table: pd.DataFrame) -> None:
        plain = table.map(lambda cell: "NULL" if pd.isna(cell) else f"{cell:.4g}" if isinstance(cell, float) else cell)
        self._results.append(f"{title}\n{plain.to_string(index=False, max_rows=_MOST_LINES)}")

    def add(self, table: str, rows: pd.DataFrame) -> None:
        self.tables[table] = pd.concat([self.tables[table], rows], ignore_index=True) if table in self.tables else rows

    def save(self) -> storage.Analysis:
        rows = self.all[[*_KEYS]].assign(group_name=self.all[" group"], excluded=self.all[" excluded"])
        outcomes = rows.assign(outcome=rows["excluded"].fillna("included"))
        counted = outcomes.groupby(["group_name", "visit", "outcome"], dropna=False, sort=False)["subject"]
        exclusions = counted.agg(n_subjects="nunique", n_rows="size").reset_index()
        wide = (
            exclusions.astype({"group_name": object, "visit": object})
            .fillna("-")
            .set_index(["group_name", "visit", "outcome"])["n_rows"]
            .unstack(fill_value=0)
        )
        self.show("Rows by group and visit", wide.reset_index().rename_axis(columns=None))
        counts = {"n_subjects": self.rows["subject"].nunique(), "n_rows": len(self.rows)}
        about = {
            "kind": self.kind,
            "made_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "seed": self.options.seed,
            "software_version": __version__,
            "model_id": self.model_id,
            "training_subjects": self.training_subjects,
            "settings": self.options.model_dump(mode="json"),
            "summary": "\n\n".join(["\n".join(self._preamble(**counts)), *self._results]),
            "columns_read": self._read,
            "scores_from": self._scores_from,
            "sql": self._sql,
            "digest": self._digest,
            **counts,
        }
        tables = self.tables | {"analysis_rows": rows, "analysis_exclusions": exclusions}
        return storage.save(self.reader, self.options.name, about, tables, self.files)

    def _preamble(self, n_subjects: int, n_rows: int) -> list[str]:
        where = f" where {self.options.where}" if self.options.where else ""
        lock = f", at the lock {self.reader.at}" if self.reader.at else ""
        lines = [f"{self.kind}: {n_rows} rows of {n_subjects} subjects{where}{lock}; seed {self.options.seed}."]
        if getattr(self.options, "unit", None) == "eye":
            lines.append("Every row is treated as independent, as asked. Fellow eyes and visits are not.")
        if (self.rows["device"] == "simulated").any():
            lines.append("The data are simulated.")
        return lines + self._notes

    def _source(self, source: str) -> str:
        if source == "visits":
            return "select * from visits"
        own = self.reader.table(source).column_names
        labels = (_quoted(name) for name in self.reader.table("scans").column_names if name not in own)
        return f"select * from {source} join (select {', '.join(['scan_id', *labels])} from scans) using (scan_id)"

    def _compose(self, source: str, flags: Mapping[str, str], on_atlas: bool, with_baselines: bool) -> str:
        known, joins, self._scores_from = self.available(source), [], []
        for name in self._read:
            if name in known:
                continue
            if name != "pss" and not name.endswith(".pss"):
                offered = known if name in self.measures else [one for one in known if one not in VISIT_MEASURES]
                raise UsageError(f"There is no column {name!r} in `{source}`. {suggest(name, offered)}")
            self._scores_from.append(
                storage.find(self.reader, name.removesuffix(".pss") if "." in name else "severity").name
            )
            joins.append(f"pss as {_quoted(name)} from severity where analysis = {_literal(self._scores_from[-1])}")
        if on_atlas:
            has_arrays = "json_extract_string(record, '$.folder') is not null"
            joins.append(f"""key as " key" from results where stage = 'atlas' and {has_arrays}""")
        joined = " ".join(f"left join (select scan_id, {join}) using (scan_id)" for join in joins)
        names = dict.fromkeys(
            [*_KEYS, *(name for name in (*CONDITIONS, *_REVIEW) if name in known), *self._read, *[" key"] * on_atlas]
        )
        # A line's end closes any comment in a user's condition.
        tests = "".join(
            f", coalesce(({_quote_group(condition)}\n), false)::boolean as {_quoted(' ' + name)}"
            for name, condition in {"chosen": self.options.where or "true", **flags}.items()
        )
        baselines = 'or is_baseline and (subject, eye) in (select (subject, eye) from tested where " chosen")'
        return (
            f"with tested as (select * {tests} from ({self._source(source)}) as {source} {joined}) "
            f"select {', '.join(map(_quoted, [*names, *(' ' + name for name in flags)]))} from tested "
            f'where " chosen" {baselines * with_baselines} order by subject, eye, scan_id'
        )

    def numbers(self, name: str) -> pd.Series:
        numbers = pd.to_numeric(self.all[name], errors="coerce").astype(float)
        if len(wrong := self.all[name][self.all[name].notna() & ~np.isfinite(numbers)]):
            raise UsageError(f"{name} must hold numbers, but it has {wrong.iloc[0]!r}. Correct or filter out that row.")
        return numbers

    def grades(self, name: str) -> pd.Series:
        if not (grades := self.numbers(name)).dropna().between(0, MOST_GROUPS).all():
            raise UsageError(f"{name} has values outside 0 to {MOST_GROUPS}. Leave a grade that is missing empty.")
        return grades


def _condition(column: pd.Series) -> pd.Series:
    """Circles that differ by rounding are the same circle, and a reviewer's points make no other method."""
    if column.name == "segmentation_source":
        column = column.astype("str").str.removesuffix(REVIEWED)
    return as_labels(column.round(2) if column.dtype.kind == "f" else column)


def _quote_group(condition: str) -> str:
    """`group` is the likeliest name for a column, but SQL reserves it."""
    pattern = r"""('[^']*'|"[^"]*")|\bgroup\b(?!\s+by\b)"""
    return re.sub(pattern, lambda found: found[1] or '"group"', condition, flags=re.IGNORECASE)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def counts_of(subjects: NDArray) -> dict[str, int]:
    return {"n_subjects": len(np.unique(subjects)), "n_rows": len(subjects)}
