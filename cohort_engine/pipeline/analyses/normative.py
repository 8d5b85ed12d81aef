"""z-scores against a reference group, and the cohort's principal components."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from cohort_engine.pipeline.analyses.frozen import freeze
from cohort_engine.pipeline.analyses.inputs import Inputs
from cohort_engine.pipeline.analyses.options import Normative
from cohort_engine.pipeline.analyses.study import Study
from cohort_engine.report import statistics as figures
from cohort_engine.report.statistics import Map
from cohort_engine.schema.errors import UsageError
from cohort_engine.stats.normative import LEAST_SUBJECTS, fit_norms, principal_components
from cohort_engine.stats.subjects import ratio

_LIMIT = 1.96
_MAPS_IN_A_ROW = 4
_MOST_SCORES = 30_000_000


def run(study: Study, options: Normative) -> None:
    on = "columns" if options.columns else options.on or "residuals"
    inputs = Inputs(study, "both" if on == "residuals" else on, options.columns)
    inputs.select(flags={"reference": options.reference})
    study.all[" group"] = np.where(study.all[" reference"], "reference", "other")
    inputs.load(complete=False)
    study.refuse_mixing()
    is_reference, subjects = study.rows[" reference"].to_numpy(bool), study.subjects
    if (count := len(np.unique(subjects[is_reference]))) < LEAST_SUBJECTS:
        raise UsageError(f"The reference group has {count} usable subjects, and needs {LEAST_SUBJECTS}. Widen it.")
    coding, covariates = study.adjustment(is_reference)
    norms, scores = fit_norms(inputs.measured()[0], subjects, is_reference, covariates)
    if np.isnan(scores[is_reference]).all():
        raise UsageError(f"{count} reference subjects are too few, or too alike. Widen the group, or drop a covariate.")
    study.note(f"The reference is {count} subjects where {options.reference}. None is scored against itself.")
    by_chance = 2 * special.stdtr(count - 1 - covariates.shape[1], -_LIMIT / np.sqrt(1 + 1 / count))
    study.note(f"With a reference of that size, about {by_chance:.0%} of normal values lie beyond z = ±{_LIMIT}.")
    for name in (name for name, code in coding.items() if "scale" in code):
        low, high = study.rows[name][is_reference].agg(["min", "max"])
        if beyond := int((~study.rows[name].between(low, high)).sum()):
            study.note(f"{beyond} rows lie beyond the reference's {name}, {low:g} to {high:g}, and are extrapolated.")
    freeze(inputs, is_reference, norms._asdict(), coding=coding)
    describe_scores(inputs, np.ones(len(scores), bool), scores, is_reference)
    if inputs.is_on_atlas and options.components:
        _describe_components(study, inputs, options.components)


def describe_scores(inputs: Inputs, kept: NDArray, scores: NDArray, is_reference: NDArray) -> None:
    study, names, scores = inputs.study, inputs.measured()[1], scores[kept]
    if scores.size > _MOST_SCORES:
        raise UsageError(f"{scores.size:,} z-scores are more than the limit of {_MOST_SCORES:,}. Filter to one visit.")
    scan_ids, groups = study.rows["scan_id"].to_numpy(), np.where(is_reference, "reference", "other")
    long = names.astype({"measure": "category"}).take(np.tile(names.index, len(scores)))
    study.add("z_scores", long.assign(scan_id=pd.Categorical(scan_ids).repeat(len(names)), z=scores.ravel()))
    if not inputs.is_on_atlas:
        table = pd.DataFrame(scores, groups, names["measure"]).rename_axis("group_name").stack()
        summary = table.groupby(["measure", "group_name"], sort=False).agg(
            n_rows="count", mean_z="mean", below=lambda z: (z < -_LIMIT).sum(), above=lambda z: (z > _LIMIT).sum()
        )
        study.show(f"z-scores, and rows beyond ±{_LIMIT}", summary.reset_index())
        return
    parts = {"mean_z": np.nan_to_num(scores), "share_below": scores < -_LIMIT, "share_above": scores > _LIMIT}
    area = np.isfinite(scores) @ inputs.metrics.areas
    summary = pd.DataFrame({name: ratio(part @ inputs.metrics.areas, area) for name, part in parts.items()})
    study.show("Averages of the z-score maps", summary.groupby(groups).mean().reset_index(names="group_name"))
    study.add("z_summaries", summary.assign(scan_id=scan_ids, is_reference=is_reference))
    panels = []
    for group, n_maps in (("reference", _MAPS_IN_A_ROW), ("other", 3 * _MAPS_IN_A_ROW)):
        ranked = summary["mean_z"][groups == group].dropna().sort_values(ascending=False).index
        shown = ranked[np.linspace(0, len(ranked) - 1, min(n_maps, len(ranked))).round().astype(int)]
        panels += [
            Map.signed(scan_ids[row] + " (reference)" * (group != "other"), scores[row], "z", 5) for row in shown
        ]
    if panels:
        study.files["z_scores.png"] = figures.maps(
            inputs.template, f"z-scores of {inputs.thickness_words}, highest to lowest", panels
        )


def _describe_components(study: Study, inputs: Inputs, count: int) -> None:
    panels = []
    for space in inputs.spaces:
        gram = np.asarray(inputs.gram(space))
        duals, offsets, variances, shares = principal_components(gram, study.subjects, count)
        if not len(duals):
            continue
        numbers, spread = np.arange(1, len(duals) + 1), np.sqrt(variances)
        study.add(
            "components", pd.DataFrame({"space": space, "component": numbers, "variance": variances, "share": shares})
        )
        scores = pd.DataFrame((gram @ duals.T - offsets) / spread, study.rows["scan_id"], numbers)
        study.add(
            "component_scores",
            scores.reset_index().melt("scan_id", var_name="component", value_name="score").assign(space=space),
        )
        modes = 1000 * inputs.axes(space, (duals * spread[:, None])[:_MAPS_IN_A_ROW])
        for number, mode, share in zip(numbers, modes, shares, strict=False):
            title = f"{space} {number}: {share:.0%}"
            if space == "residuals":
                panels.append(Map.signed(title, mode, "thickness, µm"))
            else:
                length = np.linalg.norm(mode, axis=1)
                panels.append(Map(title, length, "displacement, µm", "viridis", (0, length.max())))
    if panels:
        study.show("Principal components", study.tables["components"])
        study.files["components.png"] = figures.maps(
            inputs.template, "One standard deviation of each component", panels
        )
