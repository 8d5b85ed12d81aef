"""Keeps each scan's source digest up to date. Only a file that has been touched is read."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import Any

from cohort_engine.engine.driver import Driver, Lost
from cohort_engine.pipeline import origins
from cohort_engine.pipeline.registry import Registry, Source, update_registry
from cohort_engine.readers.source import side_files
from cohort_engine.schema.errors import SourceUnavailableError
from cohort_engine.store import Store

_REQUESTS_AT_ONCE = 32
_LOST = Source(problem="Reading the file hung or ended a worker. Run again.")

Listing = tuple[str, str]  # A scan's id and path.


def touched_sources(registry: Registry) -> tuple[list[Listing], dict[Listing, Source]]:
    """The sources that must be read again, and those that newly cannot be."""

    def look(scan_id: str) -> tuple[str, str | SourceUnavailableError]:
        try:
            return scan_id, origins.stamp(registry.scans[scan_id].path, registry.scans[scan_id].fields)
        except SourceUnavailableError as error:
            return scan_id, error

    near: list[str] = []
    far: list[str] = []
    for scan_id, entry in registry.scans.items():
        if entry.fields.get("use") != "no":
            (far if origins.is_remote(entry.path, entry.fields) else near).append(scan_id)
    touched, unavailable = [], {}
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        for scan_id, stamp in chain(map(look, near), pool.map(look, far)):
            entry = registry.scans[scan_id]
            if isinstance(stamp, str):
                if stamp != entry.source.stamp:
                    touched.append((scan_id, entry.path))
            # A scan that was read once outlives its files, unless it must be read again with a changed side file.
            elif entry.source.problem != str(stamp) and (
                entry.source.digest is None or _side_stamp(entry.fields) not in (None, entry.source.side_stamp)
            ):
                unavailable[scan_id, entry.path] = Source(problem=str(stamp))
    return touched, unavailable


def probe_of(store: Store | None, paths: Sequence[str]) -> Callable[[], str | None]:
    """A check for each worker, that it sees the store and a scan from each of several folders that we can see."""
    by_folder = {path.rpartition("/")[0]: path for path in reversed(paths)}
    return partial(_unseen, store, [path for path in islice(by_folder.values(), 8) if origins.is_there(path)])


def _unseen(store: Store | None, paths: list[str]) -> str | None:
    missing = (f"the scan {path}" for path in paths if not origins.is_there(path))
    return (store.unseen() if store else None) or next(missing, None)


def _side_stamp(fields: dict[str, Any]) -> list[Any] | None:
    states = [path.stat() for path in side_files(fields).values() if path.exists()]
    return [[state.st_size, state.st_mtime_ns] for state in states] or None


def refresh_sources(store: Store, registry: Registry, driver: Driver) -> Registry:
    """Returns the same object if nothing has changed."""
    touched, seen = touched_sources(registry)
    files = [(scan_id, path, registry.scans[scan_id].fields) for scan_id, path in touched]

    def note(latest: Registry) -> None:
        for (scan_id, path), source in sorted(seen.items()):
            latest.note_source(scan_id, path, source)

    try:
        for file, source in driver.map(_inspect, files, title="check files"):
            seen[file[:2]] = _LOST if isinstance(source, Lost) else source
    finally:
        registry = update_registry(store, note) if seen else registry
    return registry


def _inspect(file: tuple[str, str, dict]) -> Source:
    _, path, fields = file
    try:
        return Source(
            side_stamp=_side_stamp(fields), stamp=origins.stamp(path, fields), digest=origins.digest(path, fields)
        )
    except SourceUnavailableError as error:
        return Source(problem=str(error))
