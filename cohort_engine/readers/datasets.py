"""Zarr and NetCDF in the product's own layout."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.readers.formats import head_of
from cohort_engine.readers.raw import AXES, EYES, Line, Series, check_limits, check_shape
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


def read_maps(path: Path, names: Collection[str]) -> dict[str, NDArray]:
    """Those of `names` that the dataset has, as `(bscan, ascan)`."""
    with _open(path) as dataset:
        maps = {name: dataset[name].transpose("bscan", "ascan") for name in names if name in dataset}
        for values in maps.values():
            check_limits(values.shape)
        return {name: values.to_numpy().astype(float) for name, values in maps.items()}


def _open(path: Path) -> xr.Dataset:
    options: dict[str, Any] = {"chunks": None, "decode_times": False, "create_default_indexes": False}
    if path.is_dir():
        return xr.open_dataset(path, engine="zarr", consolidated=False, mask_and_scale=False, **options)
    return xr.open_dataset(path, engine="scipy" if head_of(path, 3) == b"CDF" else "h5netcdf", **options)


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
