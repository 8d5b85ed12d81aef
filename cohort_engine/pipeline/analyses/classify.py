"""Regularised LDA under nested cross-validation, and its discriminant on the template."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cohort_engine.pipeline.analyses.frozen import freeze
from cohort_engine.pipeline.analyses.inputs import Inputs
from cohort_engine.pipeline.analyses.options import Classify
from cohort_engine.pipeline.analyses.performance import judge_classes
from cohort_engine.pipeline.analyses.study import Study
from cohort_engine.report import statistics as figures
from cohort_engine.report.statistics import Map
from cohort_engine.stats.covariates import require_separable, with_intercept
from cohort_engine.stats.discriminant import EPSILONS, checked_epsilons, cross_validate, fit_rules
from cohort_engine.stats.subjects import assign_folds, match_classes

_LEAST_SUBJECTS = 3
_DIRECTIONS = {"velocity_x": "nasal", "velocity_y": "superior", "velocity_z": "anterior"}


def run(study: Study, options: Classify) -> None:
    epsilons = checked_epsilons(options.epsilons or EPSILONS)
    inputs = Inputs(study, "columns" if options.columns else options.on or "both", options.columns)
    inputs.select(group=options.group, others=[options.match] if options.match else [])
    classes = study.choose_groups(options.groups)
    if options.match:
        study.require([*options.columns, options.match])
        values = study.numbers(options.match)[study.rows.index].to_numpy()
        matched = match_classes(values, study.group_codes(classes, _LEAST_SUBJECTS), study.subjects, options.caliper)
        study.exclude(~matched, f"no match in {options.match}")
        means = study.rows[options.match].astype(float).groupby(study.rows[" group"]).agg(["mean", "std"])
        study.show(f"Subjects matched one to one, within {options.caliper:g} of {options.match}", means.reset_index())
    inputs.load(complete=True)
    study.refuse_mixing()
    labels, (coding, covariates) = study.group_codes(classes, _LEAST_SUBJECTS), study.adjustment()
    require_separable(np.eye(len(classes))[labels, 1:], with_intercept(covariates, len(labels)))
    folds = assign_folds(study.subjects, labels, options.folds, options.seed)

    grams = [inputs.gram(space) for space in inputs.spaces]
    validated = cross_validate(grams, labels, folds, epsilons, covariates)
    study.note(f"LDA on {', '.join(inputs.spaces)}, in {folds.max() + 1} folds, with ε tuned inside each.")
    study.note(f"The frozen classifier, of all rows, has ε = {validated.epsilon:g}.")
    judge_classes(study, "training", classes, validated.scores, fold=folds, epsilon=validated.fold_epsilons[folds])

    rule = fit_rules(grams, labels, np.ones((1, len(labels)), bool), [validated.epsilon], covariates).pick(0, 0)
    axes = [inputs.axes(space, weight * rule.duals) for space, weight in zip(inputs.spaces, rule.weights, strict=True)]
    arrays = {f"axes{place}": part for place, part in enumerate(axes)} | {"slopes": rule.slopes}
    freeze(inputs, slice(None), arrays, coding=coding, group=options.group, classes=classes)
    if inputs.is_on_atlas:
        _describe_axes(inputs, classes, dict(zip(inputs.spaces, axes, strict=True)))


def _describe_axes(inputs: Inputs, classes: Sequence[str], axes: Mapping[str, NDArray]) -> None:
    panels = []
    for code, name in enumerate(classes[1:], 1):
        towards, columns = {space: part[code] - part[0] for space, part in axes.items()}, {}
        if "residuals" in towards:
            columns["residual"] = towards["residuals"]
            panels.append(Map.signed(f"{name}: thickness", towards["residuals"], "weight"))
        if "momenta" in towards:
            reach = np.abs(towards["momenta"]).max()
            for (column, direction), part in zip(_DIRECTIONS.items(), towards["momenta"].T, strict=True):
                columns[column] = part
                panels.append(Map.signed(f"{name}: {direction} motion", part, "weight", reach))
        inputs.study.add("discriminants", pd.DataFrame(columns).reset_index(names="vertex").assign(group_name=name))
    title, across = f"The discriminant, away from {classes[0]}", len(panels) // (len(classes) - 1)
    inputs.study.files["discriminant.png"] = figures.maps(inputs.template, title, panels, across)
