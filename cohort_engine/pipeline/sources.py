"""Keeps each scan's source digest up to date. Only a file that has been touched is read."""

from pathlib import Path
from typing import Any

from cohort_engine.engine.driver import Driver
from cohort_engine.pipeline.registry import Registry, Source, update_registry
from cohort_engine.readers.formats import reading_source
from cohort_engine.readers.source import side_files, source_digest, source_stamp
from cohort_engine.schema.errors import SourceUnavailableError
from cohort_engine.store import Store

_FILES_IN_A_TASK = 8

Listing = tuple[str, str]  # A scan's id and path.


def touched_sources(registry: Registry) -> tuple[list[Listing], dict[Listing, Source]]:
    """The sources that must be read again, and those that cannot be."""
    touched, unavailable = [], {}
    for scan_id, entry in registry.scans.items():
        if entry.fields.get("use") == "no":
            continue
        try:
            with reading_source():
                if source_stamp(Path(entry.path), entry.fields) != entry.source.stamp:
                    touched.append((scan_id, entry.path))
        except SourceUnavailableError as error:
            # A scan that was read once outlives its files, unless it must be read again with a changed side file.
            if entry.source.digest is None or _side_stamp(entry.fields) not in (None, entry.source.side_stamp):
                unavailable[scan_id, entry.path] = Source(problem=str(error))
    return touched, unavailable


def _side_stamp(fields: dict[str, Any]) -> list[Any] | None:
    states = [path.stat() for path in side_files(fields).values() if path.exists()]
    return [[state.st_size, state.st_mtime_ns] for state in states] or None


def refresh_sources(store: Store, registry: Registry, driver: Driver) -> Registry:
    touched, seen = touched_sources(registry)
    files = [(scan_id, path, registry.scans[scan_id].fields) for scan_id, path in touched]
    batches = [files[start : start + _FILES_IN_A_TASK] for start in range(0, len(files), _FILES_IN_A_TASK)]

    def note(latest: Registry) -> None:
        for (scan_id, path), source in sorted(seen.items()):
            latest.note_source(scan_id, path, source)

    try:
        for batch, sources in driver.map(_inspect, batches, title="check files", size=len):
            crashed = [Source(problem="A worker died while reading the file. Run again.")] * len(batch)
            seen |= zip((file[:2] for file in batch), sources or crashed, strict=True)
    finally:
        registry = update_registry(store, note) if seen else registry
    return registry


def _inspect(batch: list[tuple[str, str, dict]]) -> list[Source]:
    sources = []
    for _, path, fields in batch:
        try:
            with reading_source():
                sources.append(
                    Source(
                        side_stamp=_side_stamp(fields),
                        stamp=source_stamp(Path(path), fields),
                        digest=source_digest(Path(path), fields),
                    )
                )
        except SourceUnavailableError as error:
            sources.append(Source(problem=str(error)))
    return sources
