"""Datasets as Zarr: one shard for each array, with a checksum on every chunk."""

from pathlib import Path
from typing import Any

import xarray as xr
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from cohort_engine.store import files
from cohort_engine.store.results import Record

_BSCANS_IN_A_CHUNK = 8
_LARGEST_READ_AT_ONCE = 2**20  # A larger file is left to its chunks' checksums.


def encode(dataset: xr.Dataset) -> dict[str, bytes]:
    """The files of a Zarr group, by name."""
    buffers: dict[str, Any] = {}
    encoding = {name: _encoding(variable) for name, variable in dataset.variables.items()}
    options: dict[str, Any] = {"zarr_format": 3, "consolidated": False, "write_empty_chunks": True}
    dataset.to_zarr(MemoryStore(buffers), encoding=encoding, **options)
    return {name: buffer.to_bytes() for name, buffer in sorted(buffers.items())}


def _encoding(variable: xr.Variable) -> dict[str, Any]:
    whole = tuple(max(size, 1) for size in variable.shape)
    encoding = {"compressors": [ZstdCodec(level=1, checksum=True)], "chunks": whole}
    if variable.ndim < 3:
        return encoding
    n_chunks = -(-whole[0] // _BSCANS_IN_A_CHUNK)
    return encoding | {
        "chunks": (_BSCANS_IN_A_CHUNK, *whole[1:]),
        "shards": (n_chunks * _BSCANS_IN_A_CHUNK, *whole[1:]),
    }


def open_checked(root: Path, record: Record, *, chunked: bool) -> xr.Dataset:
    # Zarr would read a missing shard as zeros, and has no checksum for its metadata.
    for name, entry in record.files.items():
        path = root / str(record.folder) / name
        is_whole = path.is_file() and path.stat().st_size == entry["size"]
        if not is_whole or (
            entry["size"] < _LARGEST_READ_AT_ONCE and files.sha256(path.read_bytes()) != entry["sha256"]
        ):
            raise files.damaged(f"{record.folder}/{name}")
    chunks: dict[str, int] | None = {} if chunked else None
    return xr.open_dataset(root / str(record.folder), engine="zarr", chunks=chunks, consolidated=False, zarr_format=3)
