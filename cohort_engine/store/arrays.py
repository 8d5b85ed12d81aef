"""Datasets as Zarr 3 groups, with a checksum on every chunk.

A volume is one shard of small chunks, read when it is used. A result without one has one chunk for each array, and
its group is one zip file. zarr-python takes milliseconds to make or open an array, which for the thirty small ones
of a scan is more than the rest of the engine costs, so groups are encoded here, and zipped ones decoded.
"""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from google_crc32c import value as crc32c
from numcodecs import Zstd
from zarr.storage import WrapperStore

from cohort_engine.schema.errors import DamagedResultError
from cohort_engine.store.folder import Folder
from cohort_engine.store.results import Record

_PACKED = "arrays.zarr.zip"
_BSCANS_IN_A_CHUNK = 8
_LARGEST_READ_AT_ONCE = 2**20  # A larger file is left to its chunks' checksums.
_ZSTD = Zstd(level=1, checksum=True)
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_CODECS = [_BYTES, {"name": "zstd", "configuration": {"level": 1, "checksum": True}}]


def encode(dataset: xr.Dataset) -> dict[str, bytes]:
    """The files of a result, by name."""
    group = {"zarr.json": _metadata("group", dataset.attrs)}
    for name, variable in sorted(dataset.variables.items()):
        group[f"{name}/zarr.json"], group[f"{name}/c" + ".0" * variable.ndim] = _encode_array(variable)
    if any(_is_volume(variable) for variable in dataset.variables.values()):
        return group
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in group.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return {_PACKED: stream.getvalue()}


def open_checked(root: Folder, record: Record, *, chunked: bool) -> xr.Dataset:
    """Zarr would read a missing shard as zeros, and has no checksum for its metadata."""
    if _PACKED in record.files:
        with zipfile.ZipFile(io.BytesIO(record.read(root, _PACKED))) as archive:
            dataset = _decode({name: archive.read(name) for name in archive.namelist()})
        return dataset.chunk() if chunked and "image" in dataset else dataset
    for name, entry in record.files.items():
        if entry["size"] < _LARGEST_READ_AT_ONCE:
            record.read(root, name)
        elif root.size(f"{record.folder}/{name}") != entry["size"]:
            raise DamagedResultError(f"{record.folder}/{name}")
    chunks: dict[str, int] | None = {} if chunked else None
    group: Any = _WholeGroup(root, record)
    return xr.open_dataset(group, engine="zarr", chunks=chunks, consolidated=False, zarr_format=3)


class _WholeGroup(WrapperStore):
    """Refuses to go on without a shard that was deleted after the group was opened."""

    def __init__(self, root: Folder, record: Record) -> None:
        super().__init__(root.zarr(str(record.folder)))
        self._root, self._record = root, record

    def __reduce__(self) -> tuple:
        """A worker connects for itself, so no credentials travel in a task."""
        return _WholeGroup, (self._root, self._record)

    def _with_store(self, store: Any) -> "_WholeGroup":
        return self

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await super().get(key, prototype, byte_range)
        if content is None and key in self._record.files:
            raise DamagedResultError(f"{self._record.folder}/{key}")
        return content


def _is_volume(variable: xr.Variable) -> bool:
    return variable.ndim == 3 and variable.nbytes >= _LARGEST_READ_AT_ONCE


def _metadata(kind: str, attributes: Mapping[Any, Any], **fields: Any) -> bytes:
    document = {"zarr_format": 3, "node_type": kind, "attributes": attributes, **fields}
    return json.dumps(document, default=lambda value: value.tolist()).encode()


def _encode_array(variable: xr.Variable) -> tuple[bytes, bytes]:
    values, whole = variable.to_numpy(), [max(size, 1) for size in variable.shape]
    if values.dtype.kind not in "biuf":
        raise TypeError(f"A result cannot hold an array of {values.dtype}.")
    codecs: list[Any] = _CODECS
    if _is_volume(variable):
        chunk_shape = [_BSCANS_IN_A_CHUNK, *whole[1:]]
        whole[0] += -whole[0] % _BSCANS_IN_A_CHUNK
        layout = {"chunk_shape": chunk_shape, "codecs": _CODECS, "index_codecs": [_BYTES, {"name": "crc32c"}]}
        codecs, content = [{"name": "sharding_indexed", "configuration": layout}], _shard(values)
    else:
        content = _compress(values)
    metadata = _metadata(
        "array",
        variable.attrs,
        shape=values.shape,
        data_type=values.dtype.name,
        chunk_grid={"name": "regular", "configuration": {"chunk_shape": whole}},
        chunk_key_encoding={"name": "default", "configuration": {"separator": "."}},
        fill_value=values.dtype.type(0),
        codecs=codecs,
        dimension_names=variable.dims,
    )
    return metadata, content


def _compress(values: np.ndarray) -> bytes:
    return _ZSTD.encode(values.astype(values.dtype.newbyteorder("<"), order="C", copy=False).reshape(-1))


def _shard(volume: np.ndarray) -> bytes:
    *parts, last = (volume[start : start + _BSCANS_IN_A_CHUNK] for start in range(0, len(volume), _BSCANS_IN_A_CHUNK))
    padding = np.zeros((_BSCANS_IN_A_CHUNK - len(last), *last.shape[1:]), last.dtype)
    chunks = [_compress(part) for part in (*parts, np.concatenate([last, padding]))]
    sizes = np.array([len(chunk) for chunk in chunks])
    index = np.column_stack([sizes.cumsum() - sizes, sizes]).astype("<u8").tobytes()
    return b"".join([*chunks, index, crc32c(index).to_bytes(4, "little")])


def _decode(group: Mapping[str, bytes]) -> xr.Dataset:
    variables = {}
    for name in (name.removesuffix("/zarr.json") for name in group if name.endswith("/zarr.json")):
        array = json.loads(group[f"{name}/zarr.json"])
        values = np.empty(array["shape"], np.dtype(array["data_type"]).newbyteorder("<"))
        if values.size:
            _ZSTD.decode(group[f"{name}/c" + ".0" * values.ndim], values.reshape(-1))
        variables[name] = xr.Variable(array["dimension_names"], values, array["attributes"])
    return xr.Dataset(variables, attrs=json.loads(group["zarr.json"])["attributes"])
