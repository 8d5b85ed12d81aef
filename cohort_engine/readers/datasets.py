"""Zarr and NetCDF in the product's own layout."""

import mmap
import re
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.readers.formats import head_of
from cohort_engine.readers.raw import AXES, EYES, Line, Series, check_limits, check_shape, require_same_eye
from cohort_engine.readers.tracks import are_usable
from cohort_engine.schema.errors import ScanError
from cohort_engine.schema.inputs import GIVEN_SURFACES, PATTERNS

_KNOWN_DEVICES = ("Cirrus", "Spectralis", "Topcon")


def list_series(path: Path) -> list[Series]:
    with _open(path) as dataset:
        if "image" not in dataset or set(dataset["image"].dims) != set(AXES):
            raise ScanError("The dataset has no `image` with the dimensions bscan, depth and ascan. Add it.")
        shape, attrs = tuple(dataset.sizes[axis] for axis in AXES), dataset.attrs
    check_shape(shape)
    pattern = attrs.get("pattern") if attrs.get("pattern") in PATTERNS else None
    x_um, y_um, z_um = (float(attrs.get(f"spacing_{axis}_um", 0)) or None for axis in "xyz")

    def load() -> NDArray:
        if path.is_dir():
            _check_chunks(path)
        with _open(path) as dataset:
            return dataset["image"].transpose(*AXES).to_numpy()

    def surfaces() -> dict[str, NDArray]:
        return {name: depth / z_um for name, depth in read_maps(path, GIVEN_SURFACES).items()} if z_um else {}

    status: Any = attrs.get("bscan_order_status")
    series = Series(
        shape,
        load,
        eye=EYES.get(str(attrs.get("eye")).lower()),
        pattern=pattern,
        spacing_x_um=x_um,
        spacing_y_um=y_um,
        spacing_z_um=z_um,
        tracks=_lines(read_maps(path, ("x_mm", "y_mm"))) if shape[0] > 1 else None,
        order_status=status if status in ("verified", "unverified") else "stated",
        surfaces=surfaces,
        device=attrs.get("device") if attrs.get("device") in _KNOWN_DEVICES else None,
        scale_is_corrected=bool(attrs.get("lateral_scale_is_corrected")),
    )
    return [series]


def read_maps(path: Path, names: Collection[str], eye: str | None = None) -> dict[str, NDArray]:
    """Those of `names` that the dataset has, as `(bscan, ascan)`."""
    with _open(path) as dataset:
        require_same_eye(dataset.attrs.get("eye"), eye)
        maps = {name: dataset[name].transpose("bscan", "ascan") for name in names if name in dataset}
        for values in maps.values():
            check_limits(values.shape)
        return {name: values.to_numpy().astype(float) for name, values in maps.items()}


@contextmanager
def _open(path: Path) -> Iterator[xr.Dataset]:
    options: dict[str, Any] = {"chunks": None, "decode_times": False, "create_default_indexes": False}
    if path.is_dir():
        yield xr.open_dataset(path, engine="zarr", consolidated=False, mask_and_scale=False, **options)
    elif head_of(path, 3) == b"CDF":
        with xr.open_dataset(path, engine="scipy", **options) as dataset:
            yield dataset
    else:
        import h5netcdf  # type: ignore[import-untyped]
        import h5py  # type: ignore[import-untyped]

        _check_heaps(path)
        # Opened here, since xarray leaves a damaged file open, and HDF5 then serves it from its cache.
        with h5py.File(path, locking=False) as file:
            dict(file.attrs)  # h5netcdf cannot clean up after failing to read these.
            yield xr.open_dataset(xr.backends.H5NetCDFStore(h5netcdf.File(file, decode_vlen_strings=True)), **options)


def _check_heaps(path: Path) -> None:
    """HDF5 loops for ever on a heap of strings whose entries' sizes do not add up."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for heap in [found.start() for found in re.finditer(rb"GCOL\x01", content)]:
            at, end = heap + 16, heap + int.from_bytes(content[heap + 8 : heap + 16], "little")
            while at + 16 <= end <= len(content):
                index, size = struct.unpack_from("<H6xQ", content, at)
                step = 16 + -(-size // 8) * 8 if index else size
                if not 0 < step <= end - at:
                    raise ValueError
                at += step


def _check_chunks(path: Path) -> None:
    """Zarr would read a lost chunk as black."""
    import zarr

    image = zarr.open_array(path / "image", mode="r")
    if image.nchunks > 1_000_000 or image.nchunks_initialized < image.nchunks:
        raise ScanError("Chunks of the Zarr image are missing. Copy it again, or write it with write_empty_chunks.")


def _lines(maps: dict[str, NDArray]) -> list[Line] | None:
    if len(maps) < 2:
        return None
    positions = maps["x_mm"] + 1j * maps["y_mm"]
    first, last = positions[:, 0], positions[:, -1]
    half_step = (last - first) / (positions.shape[1] - 1) / 2
    lines = [Line(*ends) for ends in zip((first - half_step).tolist(), (last + half_step).tolist(), strict=True)]
    if not are_usable(lines) or (np.abs(np.linspace(first, last, positions.shape[1]).T - positions) > 0.005).any():
        raise ScanError("`x_mm` and `y_mm` do not lie evenly along straight B-scans. Resample the scan.")
    return lines
