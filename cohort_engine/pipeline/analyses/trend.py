"""A trial's main result: the difference between arms at each visit."""

import numpy as np
import pandas as pd

from cohort_engine.pipeline.analyses.options import Trend
from cohort_engine.pipeline.analyses.study import CONDITIONS, Study, counts_of
from cohort_engine.report import statistics as figures
from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.covariates import encode
from cohort_engine.stats.mixed import fit_trend

_EYE = ["subject", "eye"]


def run(study: Study, options: Trend) -> None:
    study.select(options.columns, group=options.arm, others=["is_baseline", "visit_number"], with_baselines=True)
    if not study.all["is_baseline"].any():
        raise UsageError("No visit is a baseline. Give the manifest `days`, or set `visit_order`.")
    if len(unordered := study.rows[study.rows["visit_number"].isna()]):
        raise UsageError(
            f"The visit {unordered['visit'].iloc[0]!r} has no place in the trial. Give the manifest `days`, "
            "or name it in the setting `visit_order`."
        )
    arms = study.choose_groups(options.groups)
    if len(switched := study.rows[study.rows.groupby(_EYE)[" group"].transform("nunique") > 1]):
        raise UsageError(
            f"An eye of {switched['subject'].iloc[0]!r} changes {options.arm} between visits. "
            "Give every visit the arm to which it was randomised."
        )
    study.require_any(options.columns)
    study.exclude(_at_baseline(study.rows, "visit_number").isna(), "no usable baseline")
    study.exclude(study.rows["visit_number"] < _at_baseline(study.rows, "visit_number"), "before baseline")
    study.exclude(study.rows.groupby(_EYE)["is_baseline"].transform("all"), "no usable follow-up")
    study.refuse_mixing()
    rows, subjects, codes, (coding, covariates) = (
        study.rows,
        study.subjects,
        study.group_codes(arms, 2),
        study.adjustment(),
    )

    # Where an eye changes device, its baseline has the old one's offset, and its later visits have the new one's.
    if conditions := {name: code for name, code in coding.items() if name in CONDITIONS}:
        baseline_rows = _at_baseline(rows.assign(**{" row": np.arange(len(rows))}), " row").to_numpy(int)
        covariates = np.hstack([covariates, encode(rows, conditions)[baseline_rows]])

    for measure in options.columns:
        values, baselines = rows[measure].to_numpy(), _at_baseline(rows, measure).to_numpy()
        used = np.isfinite(values + baselines) & ~rows["is_baseline"].to_numpy(bool)
        if not used.any():
            raise UsageError(f"No eye has {measure} both at baseline and later. Drop it from the columns.")
        _, first, visits = np.unique(rows["visit_number"].to_numpy()[used], return_index=True, return_inverse=True)
        names, arm_of, subject_of = rows["visit"].to_numpy()[used][first], codes[used], subjects[used]
        for visit, arm in np.ndindex(len(names), len(arms)):
            if len(np.unique(subject_of[(visits == visit) & (arm_of == arm)])) < 2:
                raise UsageError(
                    f"At the visit {names[visit]!r}, fewer than 2 subjects of {arms[arm]!r} have {measure}. "
                    "Leave that visit out with --where, or give each subject's visit the same name in the manifest."
                )
        eyes = (rows["eye"] == "OS").to_numpy(int)[used]
        fit = fit_trend(
            values[used], baselines[used], subject_of, eyes, visits, arm_of, covariates[used], options.covariance
        )
        study.note(f"{measure}: {used.sum()} follow-up rows, adjusted for baseline; covariance: {fit.covariance}.")
        for table, found, others in (("trend", fit.contrasts, [0]), ("trend_changes", fit.changes, [])):
            cells = (
                (visits == visit) & np.isin(arm_of, [arm, *others]) for visit, arm in found[["visit", "arm"]].to_numpy()
            )
            counts = pd.DataFrame([counts_of(subject_of[cell]) for cell in cells])
            labels = {"measure": measure, "visit": names[found["visit"]], "group_name": np.array(arms)[found["arm"]]}
            study.add(table, found.join(counts).assign(**labels, reference=arms[0]))

    shown = ["measure", "visit", "group_name", "n_subjects", "n_rows", "estimate", "low", "high"]
    study.show(f"Less {arms[0]}, with 95% intervals", study.tables["trend"][[*shown, "p"]])
    study.show("Mean change from baseline", study.tables["trend_changes"][shown])
    study.files["trend.png"] = figures.trend_lines(study.tables["trend_changes"], study.tables["trend"])


def _at_baseline(rows: pd.DataFrame, column: str) -> pd.Series:
    return rows[column].where(rows["is_baseline"]).groupby([rows[key] for key in _EYE]).transform("max")
