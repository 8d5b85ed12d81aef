"""Scores a cohort with a frozen model."""

from pathlib import Path

import numpy as np

from cohort_engine.pipeline.analyses import storage
from cohort_engine.pipeline.analyses.frozen import MOST_BYTES, Frozen, fingerprints, thaw
from cohort_engine.pipeline.analyses.inputs import Inputs
from cohort_engine.pipeline.analyses.normative import describe_scores
from cohort_engine.pipeline.analyses.options import Apply
from cohort_engine.pipeline.analyses.performance import judge_classes, judge_grades
from cohort_engine.pipeline.analyses.study import Study
from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.covariates import encode, with_intercept
from cohort_engine.stats.normative import Norms


def run(study: Study, options: Apply) -> None:
    model = _load(study, options.model)
    about, arrays, coding = model.about, model.arrays, model.about.get("coding", {})
    study.model_id, study.covariates = model.id, tuple(coding)
    inputs = Inputs(study, about["on"], about["columns"])
    if inputs.is_on_atlas and inputs.model.short_key != about["atlas_id"]:
        raise UsageError(
            f"The model belongs to the atlas {about['atlas_id']}, but this store has {inputs.model.short_key}. "
            "Match the scans to the model's atlas, or fit a model here."
        )
    group = about.get("group") if about.get("group") in study.available() else None
    inputs.select(group=group)
    inputs.load(complete=about["kind"] != "normative")
    if "simulated" in about["conditions"]["device"] and study.conditions()["device"] != ["simulated"]:
        raise UsageError(
            "The model was fitted on simulated eyes, so it says nothing of real ones. Fit one on real scans."
        )
    covariates = encode(study.rows, coding)
    trained = study.rows["subject"][np.isin(fingerprints(inputs), arrays["trained"])]
    kept = ~study.rows["subject"].isin({*trained, *_subjects_trained_here(study, model)}).to_numpy()
    study.exclude(~kept, "subject trained the model")
    study.refuse_mixing(about["conditions"])
    study.note(f"Applied the frozen `{about['kind']}` model {model.id}.")

    if about["kind"] == "normative":
        scores = Norms(arrays["coefficients"], arrays["spread"]).z_scores(inputs.measured()[0], covariates)
        describe_scores(inputs, kept, scores, np.zeros(kept.sum(), bool))
    elif about["kind"] == "classify":
        products = sum(inputs.project(space, arrays[f"axes{place}"]) for place, space in enumerate(inputs.spaces))
        scores = products - with_intercept(covariates, len(kept)) @ arrays["slopes"].T
        judge_classes(study, "applied", about["classes"], scores[kept])
    else:
        from cohort_engine.stats.severity import FuzzyKNN, SubjectForest, score_and_grade

        estimator = (SubjectForest if about["method"] == "forest" else FuzzyKNN).thaw(arrays)
        if group:
            study.all[group] = study.grades(group)
        scores = score_and_grade(estimator, inputs.measured()[0][kept])
        judge_grades(study, scores, np.full(len(scores), "applied"), group, None)


def _load(study: Study, source: str) -> Frozen:
    if source in storage.stored(study.reader):
        if study.options.name == source:
            raise UsageError(f"Storing the scores as {source!r} would replace the model. Choose another name.")
        return thaw(storage.find(study.reader, source).model_bytes())
    try:
        with Path(source).open("rb") as stream:
            return thaw(stream.read(min(Path(source).stat().st_size, MOST_BYTES)))
    except OSError as error:
        raise UsageError(f"{source} is neither an analysis here nor a readable file: {error.strerror}.") from None


def _subjects_trained_here(study: Study, model: Frozen) -> set[str]:
    """A filter may hide the training rows themselves, and leave other visits of their subjects."""
    subjects: set[str] = set()
    for analysis in storage.stored(study.reader).values():
        if analysis.about["model_id"] == model.id:
            subjects |= set(analysis.about["training_subjects"])
    return subjects
