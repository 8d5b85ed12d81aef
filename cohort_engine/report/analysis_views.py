"""A stored analysis, as the report shows it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from cohort_engine.report.masking import without_paths
from cohort_engine.schema.analyses import TABLES

MOST_ROWS = 60
# Those with a row for each scan or vertex are for queries.
_TITLES = {
    "group_means": "Means by group",
    "comparisons": "Each group less the reference",
    "correlations": "Correlations",
    "trend": "Each arm less the reference arm",
    "trend_changes": "Mean change in each arm",
    "performance": "Performance",
    "repeatability": "Repeatability",
    "components": "Principal components",
}
_HEADINGS = {
    "group_name": "group",
    "n_subjects": "subjects",
    "n_rows": "rows",
    "low": "95% low",
    "high": "95% high",
    "standard_error": "SE",
    "sd": "SD",
    "p_bonferroni": "p, Bonferroni",
    "p_fdr": "p, FDR",
    "p_permutation": "p, permutation",
}
_CAPTIONS = {
    "means": "Each group's unadjusted mean.",
    "significance": "Each group against the reference at every vertex of the template, before and after correction. "
    "In the last three, red vertices are significant, and the title counts them.",
    "discriminant": "What moves an eye from the first class towards each other class, on the template.",
    "trend": "Change from baseline by the mixed model, with 95% intervals.",
    "differences": "Each repeat scan less the mean of that eye's repeats at that visit, against that mean.",
    "z_scores": "Thickness on the template, in standard deviations of the reference group. Grey was not measured.",
    "components": "The principal components of the eyes' differences from the template.",
    "importance": "How much each measure contributes to the severity score.",
    "roc": "Sensitivity against specificity, from scores of subjects that the model never saw.",
    "confusion": "Counts of rows, by the reference class or grade (down) and the one that was given (across).",
    "scatter": "Each pair of columns that was correlated.",
}


class ShownTable(NamedTuple):
    title: str
    columns: list[tuple[str, str, bool]]  # Heading, meaning, and whether it holds numbers.
    rows: list[list[str]]
    n_left_out: int
    name: str


def analysis_view(
    about: Mapping[str, Any], tables: Mapping[str, Callable[[], pd.DataFrame]], figures: Mapping[str, str]
) -> dict[str, Any]:
    """`figures` gives each figure's address on the page."""
    notes, _, printed = without_paths(about["summary"]).partition("\n\n")
    shown = [table for name in _TITLES if name in tables and (table := _shown(name, tables[name]()))]
    outcomes = tables["analysis_exclusions"]().groupby("outcome")["n_rows"].sum().drop("included", errors="ignore")
    left_out = "; ".join(f"{outcome}, {n_rows:,}" for outcome, n_rows in outcomes.items())
    return {
        "made_at": about["made_at"],
        "notes": notes.splitlines() + [f"Rows left out: {left_out}."] * bool(left_out),
        "printed": printed,
        "is_summary_needed": not shown or about["kind"] == "normative",  # Its results are by scan or by vertex.
        "tables": shown,
        "figures": [(address, _CAPTIONS.get(name, name)) for name, address in figures.items()],
    }


def _shown(name: str, table: pd.DataFrame) -> ShownTable | None:
    table = (table[table["vertex"].isna()] if "vertex" in table else table).dropna(axis=1, how="all")
    if table.empty:
        return None
    known = TABLES[name].columns
    columns = [(_HEADINGS.get(one, one), known[one].meaning, known[one].kind != "text") for one in table.columns]
    rows = [list(map(_cell, table.columns, row)) for row in table.head(MOST_ROWS).itertuples(index=False)]
    return ShownTable(_TITLES[name], columns, rows, max(len(table) - MOST_ROWS, 0), name)


def _cell(column: str, value: Any) -> str:
    if pd.isna(value):
        return "–"
    if not isinstance(value, float):
        return str(value)
    if column.partition("_")[0] == "p":
        return "<0.0001" if value < 1e-4 else f"{value:.2g}" if value < 0.01 else f"{value:.3f}"
    return (f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}").replace("-", "−")
