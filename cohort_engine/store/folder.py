"""Where a store's files live: on a disk or in an S3 bucket. Names are relative, with `/` between their parts."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from cohort_engine.schema.places import is_on_s3

if TYPE_CHECKING:
    from zarr.abc.store import Store as ZarrStore


class File(NamedTuple):
    name: str
    size: int
    modified: float  # Seconds since the epoch.


class Folder(Protocol):
    """It can be sent to a worker. What cannot be read or written raises StoreError."""

    def address(self, name: str = "") -> str:
        """The path or URL to show to a user."""
        ...

    def read(self, name: str) -> bytes | None: ...

    def size(self, name: str) -> int | None: ...

    def write(self, contents: Mapping[str, bytes]) -> None:
        """Durably, under names that no one else knows yet."""
        ...

    def create(self, name: str, content: bytes) -> bool:
        """Whole and durably, unless the name exists. Says whether this call created it."""
        ...

    def replace(self, name: str, content: bytes, *, durably: bool = False) -> None:
        """Whole, over whatever is there."""
        ...

    def children(self, name: str = "") -> Sequence[str]:
        """The last part of each name directly under this one, in no order."""
        ...

    def names(self, name: str) -> Iterator[str]:
        """Of every file at any depth under this name."""
        ...

    def list(self, name: str) -> Iterator[File]:
        """The same with sizes and times, which cost more on a disk."""
        ...

    def delete(self, name: str) -> None:
        """A file, or all that is under this name. It need not exist."""
        ...

    def make_private(self, name: str) -> None: ...

    def zarr(self, name: str) -> "ZarrStore": ...


def open_folder(place: str | Path) -> Folder:
    if is_on_s3(place):
        from cohort_engine.store.s3 import S3Folder

        return S3Folder(str(place).rstrip("/"))
    from cohort_engine.store.disk import DiskFolder

    return DiskFolder(str(place))
