"""Fit the atlas's template. It runs in the driver, and reduces over the eyes on the workers."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from cohort_engine.engine.driver import Driver
from cohort_engine.engine.mapreduce import DaskMapReduce
from cohort_engine.engine.progress import progress_bar
from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.pipeline.stages import fshape
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.settings import Settings
from cohort_engine.store import Record, Results

if TYPE_CHECKING:
    from cohort_engine.fshape import FShape

_DECIDING_SETTINGS: dict[str, Any] = {"segment": True, "bmo": True, "atlas": True, "measure": {"correct_magnification"}}


def step(training: Mapping[str, Step], settings: Settings) -> Step:
    """`training` holds the fshape step of each training scan, by scan id."""
    return Step(STAGE, settings.model_dump(mode="json", include=_DECIDING_SETTINGS), training)


def settings_of(record: Record) -> AtlasSettings:
    return AtlasSettings(**record.provenance["parameters"]["atlas"])


def fit(step: Step, results: Results, training: list[Record], driver: Driver) -> Result:
    from cohort_engine.fshape import fit_template

    settings = AtlasSettings(**step.parameters["atlas"])
    eyes = DaskMapReduce(driver.workers.client, [partial(_load, results, record) for record in training])
    most_rounds = len(settings.data_scales_mm) - 1 + settings.max_rounds
    with progress_bar("fit atlas", most_rounds, "rounds", shown=driver.show_progress) as advance:
        fitted = fit_template(
            eyes,
            _load(results, training[0]).faces,
            settings,
            lambda sigma_g, objective: advance(note=f"objective {objective:.4g} at σ_g {sigma_g:g}"),
        )
    return Result(fshape.to_dataset(fitted.template), {"objective": fitted.objective, "converged": fitted.converged})


def _load(results: Results, record: Record) -> "FShape":
    return fshape.from_dataset(results.load(record))


STAGE = Stage("template", 1)
