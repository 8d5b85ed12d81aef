"""How well predictions agree with a reference, as tables and figures."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cohort_engine.pipeline.analyses.study import Study, counts_of
from cohort_engine.report import statistics as figures
from cohort_engine.stats.covariates import as_labels
from cohort_engine.stats.discriminant import margins
from cohort_engine.stats.intervals import Interval, area_under_curve, grade_agreement, nearest_grade, proportion


def judge_classes(study: Study, subset: str, classes: Sequence[str], scores: NDArray, **columns: NDArray) -> None:
    """`scores` are `(row, class)`. Rows whose group is none of the classes are predicted, but not judged."""
    names, actual, leads = np.array(classes, object), study.rows[" group"], margins(scores)
    predicted = names[scores.argmax(axis=1)]
    rows = {"scan_id": study.rows["scan_id"], "actual": actual, "predicted": predicted, "score": leads[:, -1]}
    study.add("predictions", pd.DataFrame(rows | columns))
    if not (known := actual.isin(classes).to_numpy()).any():
        study.show("Predictions", study.tables["predictions"].value_counts("predicted").reset_index())
        return
    truth, predicted, leads, subjects = (part[known] for part in (actual.to_numpy(), predicted, leads, study.subjects))
    _add_metrics(study, subset, "all classes", subjects, {"accuracy": proportion(truth == predicted, subjects)})
    curves = {}
    for code, name in list(enumerate(classes))[len(classes) == 2 :]:
        positive, called = truth == name, predicted == name
        metrics = {
            "sensitivity": proportion(called[positive], subjects[positive]),
            "specificity": proportion(~called[~positive], subjects[~positive]),
            "auc": area_under_curve(leads[:, code], positive, subjects),
        }
        _add_metrics(study, subset, name, subjects, metrics)
        if 0 < positive.mean() < 1:
            curves[name] = leads[:, code], positive
    _finish(study, {(subset, "predicted"): _confusion(truth, predicted, classes)})
    if curves:
        study.files["roc.png"] = figures.roc_curves(curves)


def judge_grades(study: Study, scores: NDArray, subsets: NDArray, grade: str | None, second_grade: str | None) -> None:
    """`scores` are `(row, 2)`: continuous, then whole."""
    rows, matrices = study.rows, {}
    grades = rows[grade].to_numpy() if grade else np.full(len(rows), np.nan)
    table = {"scan_id": rows["scan_id"], "pss": scores[:, 0], "predicted_grade": scores[:, 1], "grade": grades}
    study.add("severity", pd.DataFrame(table).assign(subset=subsets))
    rivals = {"pss": scores} | ({second_grade: rows[[second_grade] * 2].to_numpy()} if second_grade else {})
    for subset in dict.fromkeys(sorted(subsets, reverse=True)):
        for name, rival in rivals.items():
            if not (judged := (subsets == subset) & np.isfinite(grades) & np.isfinite(rival[:, 0])).any():
                continue
            truth, (score, whole), subjects = grades[judged], rival[judged].T, study.subjects[judged]
            _add_metrics(
                study, subset, name, subjects, grade_agreement(truth, score, whole, subjects, study.options.seed)
            )
            pair = nearest_grade(np.stack([truth, whole]))
            labels = [as_labels(pd.Series(part)).to_numpy() for part in (*pair, np.unique(pair))]
            matrices[subset, name] = _confusion(labels[0], labels[1], list(labels[2]))
    if matrices:
        _finish(study, matrices)
    else:
        study.show("Scores", study.tables["severity"]["pss"].describe().to_frame().T)


def _add_metrics(
    study: Study, subset: str, comparison: str, subjects: NDArray, metrics: Mapping[str, Interval]
) -> None:
    common = {"subset": subset, "comparison": comparison, **counts_of(subjects)}
    study.add("performance", pd.DataFrame([common | {"metric": name} | one._asdict() for name, one in metrics.items()]))


def _confusion(actual: NDArray, predicted: NDArray, names: Sequence[str]) -> pd.DataFrame:
    counts = pd.crosstab(actual, predicted, rownames=["actual"], colnames=["predicted"])
    return counts.reindex(index=[*names], columns=[*names], fill_value=0)


def _finish(study: Study, matrices: Mapping[tuple[str, str], pd.DataFrame]) -> None:
    study.show("Performance on subjects that the model never saw, with 95% intervals", study.tables["performance"])
    for (subset, name), counts in matrices.items():
        study.add(
            "confusion",
            counts.stack().reset_index().rename(columns={0: "n_rows"}).assign(subset=subset, comparison=name),
        )
        study.show(f"Confusion, {subset}: {name} across", counts.rename_axis(index=" ", columns=None).reset_index())
    study.files["confusion.png"] = figures.confusion_matrices(
        {f"{name}, {subset}": counts for (subset, name), counts in matrices.items()}
    )
