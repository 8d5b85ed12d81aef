"""A severity score learnt from a grade column."""

import numpy as np
import pandas as pd

from cohort_engine.pipeline.analyses.frozen import freeze
from cohort_engine.pipeline.analyses.inputs import Inputs
from cohort_engine.pipeline.analyses.options import Severity
from cohort_engine.pipeline.analyses.performance import judge_grades
from cohort_engine.pipeline.analyses.study import Study
from cohort_engine.report import statistics as figures
from cohort_engine.schema.disc import QUADRANTS
from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.intervals import nearest_grade
from cohort_engine.stats.severity import FuzzyKNN, SubjectForest, score_out_of_fold
from cohort_engine.stats.subjects import assign_folds, codes_of

_OVERALL = ("onh_volume_mm3", "prnfl_um", "ptrt_um")
FEATURES = {
    "knn": (*_OVERALL, *(f"swollen_volume_{name}_mm3" for name in QUADRANTS)),
    "forest": (
        *_OVERALL,
        *(f"volume_{name}_mm3" for name in (*QUADRANTS, "peripapillary")),
        "bm_shape_2d",
        "bm_shape_3d",
    ),
}
_LEAST_SUBJECTS = 5
_FOREST_FOLDS = 10


def run(study: Study, options: Severity) -> None:
    graders = [options.grade, *filter(None, [options.second_grade])]
    if options.grade in options.columns:
        raise UsageError(f"{options.grade} cannot be both the grade and a feature. Drop it from the columns.")
    inputs = Inputs(study, "columns", options.columns or _default_features(study, options.method))
    inputs.select(group=options.grade, others=graders, flags={"train": options.train_where or "true"})
    for name in graders:
        study.all[name] = study.grades(name)
    inputs.load(complete=True)
    study.refuse_mixing()
    rows, subjects, features = study.rows, study.subjects, inputs.measured()[0]

    graded = (rows[" train"] & rows[options.grade].notna()).to_numpy()
    candidates = np.random.default_rng(options.seed).permutation(np.unique(subjects[graded]))
    testing = np.isin(subjects, candidates[: round(options.test_share * len(candidates))])
    training, grades = graded & ~testing, rows[options.grade].to_numpy()
    n_subjects, n_grades = len(np.unique(subjects[training])), len(np.unique(grades[training]))
    if n_subjects < _LEAST_SUBJECTS or n_grades < 2:
        raise UsageError(
            f"A severity score needs {_LEAST_SUBJECTS} training subjects and 2 different values of {options.grade}, "
            f"but has {n_subjects} and {n_grades}. Widen the filter, or add graded scans."
        )
    is_forest = options.method == "forest"
    n_folds = options.folds or (min(_FOREST_FOLDS, n_subjects) if is_forest else None)
    fold_of = np.full(subjects.max() + 1, -1)
    fold_of[subjects[training]] = assign_folds(
        codes_of(subjects[training]), nearest_grade(grades[training]), n_folds, options.seed
    )
    model = SubjectForest(options.trees, random_state=options.seed) if is_forest else FuzzyKNN(options.neighbours)
    scores = score_out_of_fold(model, features, np.where(training, grades, np.nan), subjects, fold_of[subjects])

    described = f"A forest of {options.trees} trees" if is_forest else f"Fuzzy {model.n_neighbors_}-NN"
    study.note(f"{described} learnt {options.grade} from {training.sum()} rows of {n_subjects} subjects.")
    study.note(f"Every row of those subjects is scored out of fold, in {fold_of.max() + 1} folds.")
    subsets = np.select([training, graded & testing], ["training", "testing"], "applied")
    judge_grades(study, scores, subsets, options.grade, options.second_grade)
    importance = pd.DataFrame({"measure": inputs.columns, "importance": model.feature_importances_})
    if not is_forest:
        importance["selection_order"] = pd.Series(np.arange(len(model.selected_)) + 1, model.selected_, "Int64")
    study.add("feature_importance", importance)
    study.show("Feature importance", importance.sort_values("importance", ascending=False))
    label = "rise in out-of-bag squared error" if is_forest else "fall in mean grade difference"
    study.files["importance.png"] = figures.bars(importance.set_index("measure")["importance"], label)
    freeze(inputs, training, model.freeze(), method=options.method, group=options.grade)


def _default_features(study: Study, method: str) -> list[str]:
    """The thesis's, less any that this store never measures."""
    visits = study.reader.table("visits")
    found = [name for name in FEATURES[method] if name in visits.column_names and visits[name].null_count < len(visits)]
    if not found:
        raise UsageError("No row has any of the usual features. Run the store through `measure`, or name --columns.")
    if absent := [name for name in FEATURES[method] if name not in found]:
        study.note(f"No row has {', '.join(absent)}, so the model does without.")
    return found
