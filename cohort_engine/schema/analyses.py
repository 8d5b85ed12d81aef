"""The tables that analyses write. Each row names its analysis. Every interval is 95%."""

from cohort_engine.schema.kinds import Column, Table


def _table(meaning: str, **columns: Column) -> Table:
    return Table(meaning, {"analysis": Column("text", "The analysis's name."), **columns})


_SCAN = Column("text", "The row of `visits`.")
_GROUP = Column("text", "The group, class, arm or grade.")
_MEASURE = Column("text", "A column, a sector, or the atlas's thickness, by default `rnfl_thickness_um`.")
_VERTEX = Column("integer", "Of the atlas's template; NULL for a column or a sector.")
_VISIT = Column("text", "The visit's name.")
_SUBSET = Column("text", "`training` (scored out of fold), `testing` or `applied`.")
_COMPARISON = Column("text", "What is compared with the reference.")
_COMPONENT = {"space": Column("text", "`residuals` or `momenta`."), "component": Column("integer", "From 1.")}
_COUNTS = {
    "n_subjects": Column("integer", "Subjects; under `unit = eye`, rows."),
    "n_rows": Column("integer", "Rows, each an eye at a visit."),
}
_INTERVAL = {
    "estimate": Column("number", "In the measure's unit, where it has one."),
    "low": Column("number", "The lower end of its interval."),
    "high": Column("number", "The upper end."),
}
_P = Column("number", "Two-sided, and uncorrected.")
_TEST = {
    **_INTERVAL,
    "standard_error": Column("number", "Of the estimate."),
    "t": Column("number", "The estimate over its standard error."),
    "df": Column("number", "Degrees of freedom."),
    "p": _P,
}

TABLES = {
    "analyses": _table(
        "One row for each stored analysis.",
        kind=Column("text", "The command that made it."),
        stale=Column("boolean", "Whether the rows or values that it read have changed since."),
        lock_name=Column("text", "The lock that it was made at."),
        made_at=Column("text", "When, in UTC."),
        seed=Column("integer", "Of its folds, permutations and resamples."),
        **_COUNTS,
        model_id=Column("text", "The frozen model that it fitted or applied."),
        software_version=Column("text", "Of cohort_engine."),
        columns_read=Column("text", "As a JSON list. A report must not show an analysis of a masked covariate."),
        settings=Column("text", "Every option, as JSON."),
        summary=Column("text", "What it printed."),
    ),
    "analysis_rows": _table(
        "Every row that passed an analysis's filter.",
        scan_id=_SCAN,
        subject=Column("text", "The participant."),
        eye=Column("text", "`OD` or `OS`."),
        visit=_VISIT,
        group_name=_GROUP,
        excluded=Column("text", "Why it was left out; NULL if it counted."),
    ),
    "analysis_exclusions": _table(
        "Those rows, counted by group and visit.",
        group_name=_GROUP,
        visit=_VISIT,
        outcome=Column("text", "`included`, or why not."),
        **_COUNTS,
    ),
    "analysis_figures": _table(
        "Each figure.", figure=Column("text", "Its name."), path=Column("text", "Its PNG, from the store's folder.")
    ),
    "group_means": _table(
        "From `compare` and `correlate`: unadjusted means of subjects' means.",
        measure=_MEASURE,
        vertex=_VERTEX,
        group_name=_GROUP,
        **_COUNTS,
        mean=Column("number", "In the measure's unit."),
        sd=Column("number", "Among subjects."),
        standard_error=Column("number", "Of the mean."),
    ),
    "comparisons": _table(
        "From `compare`: each group less the reference. The corrections cover all rows of the analysis.",
        measure=_MEASURE,
        vertex=_VERTEX,
        group_name=_GROUP,
        reference=Column("text", "The reference group."),
        n_subjects=_COUNTS["n_subjects"],
        **_TEST,
        p_bonferroni=Column("number", "Family-wise, by Bonferroni."),
        p_fdr=Column("number", "False discovery rate, by Benjamini and Hochberg."),
        p_permutation=Column("number", "Family-wise, by the largest t under permutations of subjects."),
    ),
    "correlations": _table(
        "From `correlate`.",
        measure=_MEASURE,
        against=Column("text", "The other column."),
        method=Column("text", "`pearson` or `spearman`."),
        **_COUNTS,
        **_INTERVAL,
        p=_P,
    ),
    "z_scores": _table(
        "From `normative`: each row against the reference group without its own subject.",
        scan_id=_SCAN,
        measure=_MEASURE,
        vertex=_VERTEX,
        z=Column("number", "NULL where the eye, or too much of the reference group, was not measured."),
    ),
    "z_summaries": _table(
        "From `normative` on the atlas: each map, summarised by area.",
        scan_id=_SCAN,
        is_reference=Column("boolean", "Whether the row is in the reference group."),
        mean_z=Column("number", "The mean z-score."),
        share_below=Column("number", "The share of the area with z below −1.96."),
        share_above=Column("number", "The share above 1.96."),
    ),
    "components": _table(
        "From `normative` on the atlas: principal components of all its rows.",
        **_COMPONENT,
        variance=Column("number", "Along the component, in its space's metric."),
        share=Column("number", "Of the total variance."),
    ),
    "component_scores": _table(
        "Each row on those components.",
        scan_id=_SCAN,
        **_COMPONENT,
        score=Column("number", "In standard deviations."),
    ),
    "predictions": _table(
        "From `classify`: each row, by a classifier that never saw its subject.",
        scan_id=_SCAN,
        actual=Column("text", "Its class."),
        predicted=Column("text", "The classifier's."),
        score=Column("number", "The last class's lead over its best rival; positive if it wins."),
        fold=Column("integer", "Its fold."),
        epsilon=Column("number", "The regularisation that the other folds chose."),
    ),
    "discriminants": _table(
        "From `classify` on the atlas: the axis from the first class towards each other, fitted to all rows.",
        group_name=_GROUP,
        vertex=_VERTEX,
        residual=Column("number", "Its thickness part."),
        **{f"velocity_{axis}": Column("number", f"The field of its momenta, along {axis}.") for axis in "xyz"},
    ),
    "performance": _table(
        "From `classify`, `severity` and `apply`.",
        subset=_SUBSET,
        comparison=_COMPARISON,
        metric=Column("text", "Such as `accuracy`, `auc`, `rmsd` or `consistency_rate`."),
        **_COUNTS,
        **_INTERVAL,
    ),
    "confusion": _table(
        "Their confusion matrices.",
        subset=_SUBSET,
        comparison=_COMPARISON,
        actual=Column("text", "The reference's class or grade."),
        predicted=Column("text", "The other's."),
        n_rows=_COUNTS["n_rows"],
    ),
    "severity": _table(
        "From `severity`: each row, by a model that never saw its subject.",
        scan_id=_SCAN,
        pss=Column("number", "The papilledema severity score, on the scale of the grades."),
        predicted_grade=Column("number", "The forest's score rounded, or k-NN's strongest membership."),
        grade=Column("number", "The reference grade, if the row has one."),
        subset=_SUBSET,
    ),
    "feature_importance": _table(
        "From `severity`, in the model of all training rows.",
        measure=_MEASURE,
        importance=Column(
            "number", "The rise in out-of-bag squared error when it is shuffled, or k-NN's gain in grade difference."
        ),
        selection_order=Column("integer", "k-NN's, from 1; NULL if it was not selected."),
    ),
    "trend": _table(
        "From `trend`: each arm less the reference arm, at each visit after baseline.",
        measure=_MEASURE,
        visit=_VISIT,
        group_name=_GROUP,
        reference=Column("text", "The reference arm."),
        **_COUNTS,
        **_TEST,
    ),
    "trend_changes": _table(
        "From `trend`: each arm's mean change, at the trial's average baseline and covariates.",
        measure=_MEASURE,
        visit=_VISIT,
        group_name=_GROUP,
        **_COUNTS,
        **_TEST,
    ),
    "repeatability": _table(
        "From `repeatability`. Here a row is a scan.",
        measure=_MEASURE,
        metric=Column("text", "`icc`, `within_sd`, `coefficient_of_variation` or `repeatability_limit`."),
        **_COUNTS,
        **_INTERVAL,
    ),
}
