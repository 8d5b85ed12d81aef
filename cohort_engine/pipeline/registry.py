"""What the user has told the store: its scans, their sources, the settings and the pinned models."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import product
from typing import Any

from pydantic import BaseModel, Field

from cohort_engine.pipeline.origins import is_there
from cohort_engine.readers.manifest import ManifestRow
from cohort_engine.schema.corrections import Correction
from cohort_engine.schema.errors import StoreError, UsageError
from cohort_engine.schema.inputs import PATH_FIELDS
from cohort_engine.schema.settings import Settings
from cohort_engine.store import Snapshot, Store, files

REGISTRY_FILE = "registry.json"
# The stage that fits each model, by the stage that applies it.
MODEL_STAGES = {"shapes": "shape_model", "atlas": "template"}
WITHDRAWN = "(withdrawn)"
LABELS = ("subject", "eye", "visit")

Cells = dict[str, str | None]


class Source(BaseModel):
    """What was last seen at a scan's path."""

    stamp: str | None = None
    side_stamp: list[Any] | None = None
    digest: str | None = None
    problem: str | None = None


class Entry(BaseModel):
    path: str
    fields: dict[str, Any]
    source: Source = Source()
    last_digest: str | None = None  # Outlives a change of path, so that new content can be told from a move.

    @property
    def file_name(self) -> str:
        return self.path.rpartition("/")[2]


class Pin(BaseModel):
    key: str
    origin: str  # provisional, fitted or imported


class Registry(BaseModel):
    settings: Settings = Settings()
    scans: dict[str, Entry] = {}
    # Oldest first, by a digest of the file's place; then by JSON of [subject, eye, visit], with null for "any".
    clinical: dict[str, dict[str, Cells]] = {}
    history: list[dict[str, str | None]] = []
    models: dict[str, Pin] = {}
    custom: dict[str, dict[str, str]] = {}  # What identifies each of the user's own functions, by its table.
    corrections: list[Correction] = []  # Only a withdrawal removes any.
    withdrawn: list[str] = []  # Each subject's digest.
    listings: dict[str, list[dict[str, Any]]] = {}  # The series in files on S3; see `origins.list_scans`.
    number: int = Field(default=0, exclude=True)  # Of the snapshot that holds just this.
    # A number can come to hold other content: by a withdrawal, or after `private/` is restored from a backup.
    digest: str = Field(default="", exclude=True)

    def add(self, rows: Sequence[ManifestRow]) -> None:
        """Add or update scans. Rows and columns that the manifest omits stay as they are."""
        with_series = {entry.path for entry in self.scans.values() if entry.fields.get("series")}
        for row in rows:
            entry = self.scans.get(row.scan_id)
            if self.withdrawn and subject_digest(row.fields["subject"]) in self.withdrawn:
                if entry is None:
                    continue
                reason = "its subject has withdrawn; run `withdraw` again to remove it"
                row = row._replace(fields=row.fields | {"skip_reason": reason})
            if entry is None:
                # A file of several series that has since been archived cannot be listed, but is known.
                if row.path in with_series and not row.fields.get("series") and not is_there(row.path):
                    continue
                self.scans[row.scan_id] = Entry(path=row.path, fields=row.fields)
                self.log(row.scan_id, "added")
                continue
            before, after = {"path": entry.path, **entry.fields}, {"path": row.path, **row.fields}
            changed = [name for name, value in after.items() if before.get(name) != value]
            if row.id_is_derived and "path" in changed and set(changed) & {*LABELS, "days", "eye_override", "pattern"}:
                raise UsageError(
                    f"{row.path} is written in its manifest just as {entry.path} was in an earlier one, but has "
                    "another subject, eye or visit. Give it a `scan_id`, so that it does not replace that scan."
                )
            for name in changed:
                values = (None, None) if name in ("path", *PATH_FIELDS) else (before.get(name), after[name])
                self.log(row.scan_id, "updated", name, *(None if value is None else str(value) for value in values))
            entry.fields |= row.fields
            if set(changed) & {"path", *PATH_FIELDS}:
                entry.path, entry.source = row.path, Source()
        self._check_spellings()

    def _check_spellings(self) -> None:
        """Fellow eyes under `S01` and `s01` would count as two people."""
        for column in ("subject", "visit"):
            seen: dict[str, str] = {}
            for name in filter(None, (entry.fields.get(column) for entry in self.scans.values())):
                if (first := seen.setdefault(_plain(name), name)) != name:
                    raise UsageError(
                        f"The {column}s {first!r} and {name!r} differ only in case or spaces. Write one way."
                    )

    def set_clinical(self, origin: str, rows: Iterable[tuple[Mapping[str, str], Cells]]) -> None:
        """Replaces all that this file gave before."""
        self.clinical.pop(origin, None)
        kept = (row for row in rows if subject_digest(row[0].get("subject", "")) not in self.withdrawn)
        self.clinical[origin] = {json.dumps(list(map(labels.get, LABELS))): cells for labels, cells in kept}

    def clinical_rows(self, labels: Sequence[str | None]) -> list[Cells]:
        """What applies to a scan with these labels. Of files that are keyed alike, the later has its say."""
        keys = dict.fromkeys(map(json.dumps, product(*((None, label) for label in labels)))) if self.clinical else {}
        return [{k: v for rows in self.clinical.values() for k, v in rows.get(key, {}).items()} for key in keys]

    def scans_of(self, subject: str) -> set[str]:
        """Here and below, `subject` is a digest."""
        return {scan_id for scan_id, entry in self.scans.items() if subject_digest(entry.fields["subject"]) == subject}

    def clinical_keys_of(self, subject: str) -> set[str]:
        return {key for rows in self.clinical.values() for key in rows if subject_digest(json.loads(key)[0]) == subject}

    def withdraw(self, subject: str, scan_ids: Collection[str]) -> None:
        """Remove a subject, and these scans whatever their labels. A tombstone keeps later deliveries out."""
        gone, keys = {*scan_ids, *self.scans_of(subject)}, self.clinical_keys_of(subject)
        self.scans = {scan_id: entry for scan_id, entry in self.scans.items() if scan_id not in gone}
        self.clinical = {name: {k: v for k, v in rows.items() if k not in keys} for name, rows in self.clinical.items()}
        self.corrections = [correction for correction in self.corrections if correction.scan_id not in gone]
        self.history = [change for change in self.history if change["scan_id"] not in gone]
        for change in (change for change in self.history if change.get("field") == "subject"):
            change |= {side: WITHDRAWN for side in ("old", "new") if subject_digest(change[side]) == subject}
        self.listings = {}
        if subject not in self.withdrawn:
            self.withdrawn.append(subject)
            self.log(None, "withdrawn")

    def note_source(self, scan_id: str, path: str, source: Source) -> None:
        entry = self.scans[scan_id]
        if entry.path != path:
            return
        if source.digest and entry.last_digest not in (None, source.digest):
            self.log(scan_id, "superseded")
        entry.source, entry.last_digest = source, source.digest or entry.last_digest

    def log(self, scan_id: str | None, change: str, *details: str | None) -> None:
        at = datetime.now(UTC).isoformat(timespec="seconds")
        self.history.append(
            {
                "at": at,
                "scan_id": scan_id,
                "change": change,
                **dict(zip(("field", "old", "new"), details, strict=False)),
            }
        )


def subject_digest(subject: str | None) -> str:
    return hashlib.sha256(ascii(_plain(subject or "")).encode()).hexdigest()[:32]


def _plain(name: str) -> str:
    return "".join(name.lower().split())


def identity_of(snapshot: Snapshot | None) -> tuple[int, str]:
    return (snapshot.number, snapshot.files[REGISTRY_FILE]["sha256"]) if snapshot else (0, "")


def load_registry(store: Store, known: Registry | None = None) -> Registry:
    """`known` comes back if it is still the latest."""
    snapshot = store.registry.latest()
    return known if known and (known.number, known.digest) == identity_of(snapshot) else read_registry(store, snapshot)


def update_registry(store: Store, change: Callable[[Registry], object], known: Registry | None = None) -> Registry:
    """Apply a change to the latest registry, and again if another run got in first.

    `known` saves reading it again, and is for a change that only replaces whole fields.
    """
    with store.writing():
        while True:
            snapshot = store.registry.latest()
            is_latest = known and (known.number, known.digest) == identity_of(snapshot)
            registry = known.model_copy() if known and is_latest else read_registry(store, snapshot)
            change(registry)
            store.ensure()
            content = registry.model_dump_json().encode()
            if number := store.registry.publish({REGISTRY_FILE: content}, after=snapshot):
                registry.number, registry.digest = number, files.sha256(content)
                return registry


def read_registry(store: Store, snapshot: Snapshot | None) -> Registry:
    if snapshot:
        registry = Registry.model_validate_json(snapshot.read(REGISTRY_FILE))
        registry.number, registry.digest = identity_of(snapshot)
        return registry
    if store.tables.latest() and not store.registry.latest():
        raise StoreError(f"{store}/private is missing or unreadable, so this store can only be queried.")
    return Registry()
