"""Group means, and tests between groups."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cohort_engine.pipeline.analyses.inputs import Inputs
from cohort_engine.pipeline.analyses.options import Compare
from cohort_engine.pipeline.analyses.study import Study
from cohort_engine.report import statistics as figures
from cohort_engine.report.statistics import Map
from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.contrasts import compare_groups, correct
from cohort_engine.stats.subjects import codes_of, mean_by

_CORRECTIONS = {"p_bonferroni": "Bonferroni", "p_fdr": "FDR", "p_permutation": "permutation"}


def run(study: Study, options: Compare) -> None:
    inputs = Inputs(study, "columns" if options.columns else options.on or "residuals", options.columns)
    inputs.select(group=options.group)
    groups = study.choose_groups(options.groups)
    inputs.load(complete=False)
    study.refuse_mixing()
    codes, subjects, (_, covariates) = study.group_codes(groups, 2), study.subjects, study.adjustment()
    values, names = inputs.measured()

    parts = []
    for code, group in enumerate(groups[1:], 1):
        rows = (codes == 0) | (codes == code)
        tests = compare_groups(
            *(part[rows] for part in (values, codes == code, subjects, covariates)),
            permutations=options.permutations,
            equal_variance=options.equal_variance,
            least_share=0.5 * inputs.is_on_atlas,
            seed=options.seed,
        )
        parts.append(names.join(tests).assign(group_name=group, reference=groups[0]))
        if n_both := len(np.intersect1d(subjects[codes == 0], subjects[codes == code])):
            study.note(
                f"{n_both} subjects are in both {groups[0]} and {group}, and are compared with themselves. "
                f"That test rests on {tests['n_subjects'].max()} subjects."
            )
    tests = correct(pd.concat(parts, ignore_index=True), len(parts))
    if tests["p"].isna().all():
        raise UsageError("Nothing can be tested: too few subjects have values, or they never vary. Widen the filter.")
    means = group_means(values, names, study.rows[" group"].to_numpy(), groups, subjects)
    study.add("comparisons", tests)
    study.add("group_means", means)
    study.note(f"{'Pooled' if options.equal_variance else 'Welch'} t-tests of subjects' means, against {groups[0]}.")

    if options.unit == "subject" and study.rows.groupby(" group")["visit"].nunique().max() > 1:
        study.note("Each subject's visits are averaged. For one visit use --where; for change, `stats trend`.")

    if inputs.is_on_atlas:
        _describe_maps(study, inputs, tests, means)
        return
    study.show("Means", means)
    study.show(f"Less {groups[0]}", tests[["measure", "group_name", "estimate", "low", "high", "p", *_CORRECTIONS]])
    if inputs.on == "sectors":
        study.files["means.png"] = figures.sector_wheels(_by_group(means))
    else:
        study.files["means.png"] = figures.strips(
            study.rows[[*options.columns]], study.rows[" group"].to_numpy(), groups
        )


def group_means(
    values: NDArray, names: pd.DataFrame, labels: NDArray, groups: Sequence[str], subjects: NDArray
) -> pd.DataFrame:
    parts = []
    for group in groups:
        rows = labels == group
        means = pd.DataFrame(mean_by(codes_of(subjects[rows]), values[rows]))
        counts = {"n_subjects": means.count(), "n_rows": np.isfinite(values[rows]).sum(axis=0)}
        parts.append(
            names.assign(group_name=group, **counts, mean=means.mean(), sd=means.std(), standard_error=means.sem())
        )
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)


def _by_group(means: pd.DataFrame) -> dict[str, NDArray]:
    groups = means.groupby("group_name", sort=False)
    return {f"{group} ({rows['n_subjects'].max()} subjects)": rows["mean"].to_numpy() for group, rows in groups}


def _describe_maps(study: Study, inputs: Inputs, tests: pd.DataFrame, means: pd.DataFrame) -> None:
    thicknesses = {"template": 1000 * inputs.template.signal, **_by_group(means)}
    limits = 0, float(np.nanmax(list(thicknesses.values())))
    panels = [Map(title, values, "µm", "viridis", limits) for title, values in thicknesses.items()]
    study.files["means.png"] = figures.maps(inputs.template, f"Mean {inputs.thickness_words} on the template", panels)

    panels, counts = [], []
    for (group, reference), rows in tests.groupby(["group_name", "reference"], sort=False):
        surprise = -np.log10(rows["p"].to_numpy().clip(1e-300))
        panels.append(Map.signed(f"{group} less {reference}", rows["estimate"].to_numpy(), "µm"))
        panels.append(Map("uncorrected", surprise, "−log₁₀ p", "magma", (0, max(np.nan_to_num(surprise).max(), 2))))
        counts.append({"group_name": group, "tested": rows["p"].count()})
        for column, title in _CORRECTIONS.items():
            significant = (rows[column] < 0.05).astype(float).where(rows[column].notna())
            counts[-1][title] = int(significant.sum())
            panels.append(
                Map(f"{title} p < 0.05: {counts[-1][title]}", significant.to_numpy(), "", "Reds", (-0.1, 1.3))
            )
    study.show(f"Vertices with corrected p < 0.05, of {len(inputs.template.signal)}", pd.DataFrame(counts))
    study.files["significance.png"] = figures.maps(inputs.template, "Vertex-wise t-tests", panels, across=5)
