"""A lock is a name for one snapshot of the tables. Snapshots and results never change, so nor does it."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.store import files
from cohort_engine.store.folder import Folder

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


@dataclass(frozen=True)
class Locks:
    root: Folder

    def names(self) -> list[str]:
        return sorted(name[:-5] for name in self.root.children("locks") if name.endswith(".json") and name[0] != ".")

    def create(self, name: str, snapshots: dict[str, int]) -> None:
        """`snapshots` gives the number to pin in each series."""
        if not _NAME.fullmatch(name):
            raise UsageError("A lock's name is up to 64 letters, digits, dots, hyphens and underscores.")
        lock = {"snapshots": snapshots, "locked_at": datetime.now(UTC).isoformat(timespec="seconds")}
        if not files.publish(self.root, f"locks/{name}.json", lock):
            raise UsageError(f"The lock {name!r} exists, and a lock is for good. Choose another name.")

    def pinned(self, series: str) -> set[int]:
        return {self.snapshots(name)[series] for name in self.names()}

    def snapshots(self, name: str) -> dict[str, int]:
        if name not in (names := self.names()):
            raise UsageError(f"There is no lock {name!r}. {suggest(name, names) if names else 'Make one with `lock`.'}")
        lock = files.read_document(self.root, f"locks/{name}.json")
        assert lock is not None
        return lock["snapshots"]
