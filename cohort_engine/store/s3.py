"""A store in an S3 bucket. The endpoint and credentials come from each process's own `AWS_*` variables."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from cohort_engine.schema.errors import StoreError, UsageError
from cohort_engine.store.folder import File

try:
    from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
    from obstore.store import S3Store
except ImportError:
    raise UsageError('S3 needs the `s3` extra. In the checkout, run: pip install ".[s3]"') from None

if TYPE_CHECKING:
    from zarr.abc.store import Store as ZarrStore

__all__ = ["BaseError", "S3Folder", "connect"]

_REQUESTS_AT_ONCE = 8


@lru_cache(maxsize=16)
def connect(url: str) -> S3Store:
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    # The library would panic at either, and a panic is no Exception.
    if not re.fullmatch(r"[A-Za-z0-9._-]+", bucket):
        raise ValueError("A bucket's name has only letters, digits, dots and hyphens.")
    if not re.fullmatch(r"https?://\S+", os.environ.get("AWS_ENDPOINT_URL", "https://aws")):
        raise ValueError("AWS_ENDPOINT_URL must start with https://, or with http:// if AWS_ALLOW_HTTP is true.")
    # The default of 30 s is for the whole of a request, and a volume can take longer.
    return S3Store(bucket, prefix=prefix or None, timeout="10m")


@dataclass(frozen=True)
class S3Folder:
    url: str

    def address(self, name: str = "") -> str:
        return f"{self.url}/{name}" if name else self.url

    def read(self, name: str) -> bytes | None:
        with self._bucket() as bucket, suppress(FileNotFoundError):
            return bucket.get(name).bytes().to_bytes()
        return None

    def size(self, name: str) -> int | None:
        with self._bucket() as bucket, suppress(FileNotFoundError):
            return bucket.head(name)["size"]
        return None

    def write(self, contents: Mapping[str, bytes]) -> None:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            list(pool.map(self.replace, contents, contents.values()))

    def create(self, name: str, content: bytes) -> bool:
        with self._bucket() as bucket:
            try:
                bucket.put(name, content, mode="create")
            except BaseError as error:
                # The put may have arrived though its answer did not, and a retry then meets its own object.
                standing = self.read(name)
                if standing is None and isinstance(error, AlreadyExistsError | PreconditionError):
                    return self.create(name, content)  # It collided with a put that then failed.
                if standing is None:
                    raise
                return standing == content
        return True

    def replace(self, name: str, content: bytes, *, durably: bool = False) -> None:
        with self._bucket() as bucket:
            bucket.put(name, content, use_multipart=False)

    def children(self, name: str = "") -> Sequence[str]:
        with self._bucket() as bucket:
            found = bucket.list_with_delimiter(name or None)
        paths = [*found["common_prefixes"], *(file["path"] for file in found["objects"])]
        return [last for path in paths if path != name and (last := path.rpartition("/")[2])]

    def names(self, name: str) -> Iterator[str]:
        return (file.name for file in self.list(name))

    def list(self, name: str) -> Iterator[File]:
        with self._bucket() as bucket:
            for files in bucket.list(name or None, chunk_size=1000):
                yield from (File(file["path"], file["size"], file["last_modified"].timestamp()) for file in files)

    def delete(self, name: str) -> None:
        if name:
            with self._bucket() as bucket:
                bucket.delete([*self.names(name), name])

    def make_private(self, name: str) -> None:
        """A bucket's policy decides who may read it."""

    def zarr(self, name: str) -> "ZarrStore":
        from zarr.storage import ObjectStore

        return ObjectStore(connect(self.address(name)), read_only=True)

    @contextmanager
    def _bucket(self) -> Iterator[S3Store]:
        try:
            yield connect(self.url)
        except (BaseError, OSError, ValueError) as error:
            raise StoreError(
                f"Cannot use {self.url}: {str(error).splitlines()[0]}\nCheck the bucket's name and the AWS_* variables "
                "for its endpoint, region and credentials. Nothing committed was lost."
            ) from None
