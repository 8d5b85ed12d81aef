"""Correlations between columns, and means by grade."""

from itertools import combinations, product

import pandas as pd

from cohort_engine.pipeline.analyses.compare import group_means
from cohort_engine.pipeline.analyses.options import MOST_GROUPS, Correlate
from cohort_engine.pipeline.analyses.study import Study, counts_of
from cohort_engine.report import statistics as figures
from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.covariates import as_labels
from cohort_engine.stats.intervals import correlation


def run(study: Study, options: Correlate) -> None:
    every = product(options.columns, options.against) if options.against else combinations(options.columns, 2)
    if not (pairs := [(first, second) for first, second in every if first != second]):
        raise UsageError("A correlation needs two columns. Name another in --columns or --against.")
    study.select([*options.columns, *options.against])
    for names in filter(None, (options.columns, options.against)):
        study.require_any(names)
    study.refuse_mixing()
    rows, subjects, found = study.rows, study.subjects, []
    for (measure, against), method in product(pairs, ("pearson", "spearman")):
        both = rows[[measure, against]].notna().all(axis=1).to_numpy()
        interval, p = correlation(
            rows[measure].to_numpy()[both], rows[against].to_numpy()[both], subjects[both], method
        )
        names_of = {"measure": measure, "against": against, "method": method}
        found.append(names_of | counts_of(subjects[both]) | interval._asdict() | {"p": p})
    table = pd.DataFrame(found)
    if table["estimate"].isna().all():
        raise UsageError("A correlation needs 4 subjects with both values, and values that vary. Widen the filter.")
    study.add("correlations", table)
    study.show("Correlations", table)
    study.files["scatter.png"] = figures.scatters(rows, pairs)

    if len(options.against) == 1 and rows[grade := options.against[0]].nunique() <= MOST_GROUPS:
        study.all[" group"] = as_labels(study.all[grade])
        labels, grades = study.rows[" group"].to_numpy(), list(study.rows.sort_values(grade)[" group"].unique())
        values = rows[[*options.columns]].to_numpy()
        study.add(
            "group_means", group_means(values, pd.DataFrame({"measure": options.columns}), labels, grades, subjects)
        )
        study.show(f"Means by {grade}", study.tables["group_means"])
