"""Fit the atlas's template. It runs in the driver, and reduces over the eyes on the workers."""

import time
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from cohort_engine.engine.driver import Driver
from cohort_engine.engine.mapreduce import CheckpointLost, Checkpoints, DaskMapReduce
from cohort_engine.engine.progress import progress_bar
from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.engine.worker import commit
from cohort_engine.pipeline.stages import fshape
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.errors import DamagedResultError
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
    """The result is committed too, since its checkpoints can go only after that."""
    started, checkpoints = time.perf_counter(), Checkpoints(results.root, step.key)
    try:
        fitted = _reduce(step, results, training, driver, checkpoints)
    except (CheckpointLost, DamagedResultError):
        checkpoints.discard()
        fitted = _reduce(step, results, training, driver, checkpoints)
    commit(results, step, fitted, started)
    checkpoints.discard()
    return fitted


def _reduce(step: Step, results: Results, training: list[Record], driver: Driver, checkpoints: Checkpoints) -> Result:
    from cohort_engine.fshape.hypertemplate import mean_shape
    from cohort_engine.fshape.template import fit_template

    settings = AtlasSettings(**step.parameters["atlas"])
    # A resumed fit must give each checkpoint the same eyes.
    loaders = [partial(_load, results, record) for record in sorted(training, key=lambda record: record.key)]
    eyes = DaskMapReduce(driver.workers.client, loaders, checkpoints)
    most_rounds = len(settings.data_scales_mm) - 1 + settings.max_rounds
    with progress_bar("fit atlas", most_rounds, "rounds", shown=driver.show_progress) as advance:
        fitted = fit_template(
            eyes,
            mean_shape(eyes, loaders[0]().faces),
            settings,
            lambda done: advance(note=f"objective {done.objective:.4g} at σ_g {done.sigma_g_mm:g}"),
        )
    values = {
        "objective": fitted.objective,
        "rounds": [one._asdict() for one in fitted.rounds],
        "converged": fitted.converged,
        "gamma_signal": fitted.weights.signal,
        "gamma_data": fitted.weights.data,
        "devices": sorted(eyes.devices),
    }
    return Result(fshape.to_dataset(fitted.template), values)


def _load(results: Results, record: Record) -> "FShape":
    return fshape.from_dataset(results.load(record))


STAGE = Stage("template", 2)
