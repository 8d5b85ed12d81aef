"""What a worker does with one unit of steps: compute each that is missing, and commit it."""

import platform
import time
import traceback
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from cohort_engine.device import active_device
from cohort_engine.engine.ledger import Ledger, Outcome
from cohort_engine.engine.steps import Result, Step
from cohort_engine.engine.watchdog import note_progress
from cohort_engine.schema.errors import (
    CohortError,
    DamagedResultError,
    ScanError,
    StoreError,
    TransientScanError,
)
from cohort_engine.schema.version import __version__
from cohort_engine.store import Record, Results
from cohort_engine.store.results import record_name


def run_unit(results: Results, steps: Sequence[Step]) -> Outcome:
    """Steps are in dependency order. Each hands its result to the next in memory."""
    ledger, in_memory, records = Ledger(results), dict[str, Result](), []
    for step in steps:
        if found := ledger.record(step):
            records.append(found)
        if found or ledger.failure(step):
            continue
        note_progress()
        started = time.perf_counter()
        try:
            result, failure = _compute(step, _inputs_of(step, ledger, in_memory))
            records.append(commit(results, step, result, started, failure))
        except Exception as error:
            # A store that cannot be written stops the run. Anything else stays with this step.
            if isinstance(error, StoreError) and not isinstance(error, DamagedResultError):
                raise
            ledger.setbacks[step.key] = _describe(step, error)
            continue
        ledger.note(Outcome(records[-1:], {}, 1))
        in_memory[step.key] = result
    return Outcome(records, ledger.setbacks, ledger.n_computed)


def rebuild(results: Results, step: Step) -> None:
    """Compute a damaged result again, if its inputs allow."""
    ledger = Ledger(results)
    try:
        result, failure = _compute(step, _inputs_of(step, ledger, {}))
    except (ScanError, DamagedResultError, RuntimeError):
        return
    if not failure and (record := ledger.record(step)):
        results.restore(record, result.dataset, result.files)


def _inputs_of(step: Step, ledger: Ledger, in_memory: dict[str, Result]) -> dict[str, Result]:
    for source in step.inputs.values():
        if source.key not in in_memory:
            if (record := ledger.record(source)) is None:
                raise DamagedResultError(record_name(source.stage_name, source.key))
            in_memory[source.key] = Result(ledger.results.load(record) if record.variables else None, record.values)
    return {name: in_memory[source.key] for name, source in step.inputs.items()}


def _compute(step: Step, inputs: dict[str, Result]) -> tuple[Result, str | None]:
    assert step.stage.compute
    try:
        return step.stage.compute(step, inputs), None
    except TransientScanError:
        raise
    except ScanError as error:
        return Result(), str(error)


def commit(results: Results, step: Step, result: Result, started: float, failure: str | None = None) -> Record:
    provenance = step.recipe | _environment() | {"device": active_device()}
    provenance["computed_at"] = datetime.now(UTC).isoformat(timespec="seconds")
    provenance["seconds"] = round(time.perf_counter() - started, 3)
    record = Record(step.stage.name, step.key, provenance, dict(result.values), failure)
    return results.commit(record, result.dataset, result.files)


@cache
def _environment() -> dict[str, Any]:
    libraries = {name: metadata.version(name) for name in ("numpy", "scipy", "numba", "zarr", "xarray")}
    return {
        "software_version": __version__,
        "python": platform.python_version(),
        "libraries": libraries,
    }


def _describe(step: Step, error: Exception) -> str:
    if isinstance(error, CohortError):
        return str(error)
    if isinstance(error, RuntimeError) and "Zstd" in str(error):
        return "The stored image is corrupt. Restore it from a backup, or run `verify` and then `run`."
    if isinstance(error, MemoryError):
        return f"The {step.stage.name} stage ran out of memory. Run again with fewer workers."
    # Another library's message could hold a source path, so only its place is kept.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}:{frame.lineno}"
    return f"The {step.stage.name} stage met an unexpected {type(error).__name__} at {place}. Please report it."
