"""A scan's surfaces or maps as NetCDF or NIfTI."""

import gzip
import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from cohort_engine.export.files import check_format, write_new
from cohort_engine.export.text import safe_file_name
from cohort_engine.schema.errors import UsageError

if TYPE_CHECKING:
    import xarray as xr

ARRAY_FORMATS = ("netcdf", "nifti")

_SPACING_OF = {"ascan": "spacing_x_um", "bscan": "spacing_y_um", "depth": "spacing_z_um"}
_RASTER_AXES = {"ascan", "depth", "bscan", "x", "y", "x_mm", "y_mm"}


def write_arrays(dataset: "xr.Dataset", folder: str | Path, name: str, format: str) -> list[Path]:
    """One NetCDF file, or a NIfTI file for each variable that is a map or an image."""
    check_format(format, ARRAY_FORMATS)
    stem = safe_file_name(name)
    if format == "netcdf":
        return write_new(Path(folder), {f"{stem}.nc": partial(_write_netcdf, dataset)})
    files = {
        f"{stem}.{safe_file_name(str(key))}.nii.gz": partial(_write_nifti, dataset, str(key))
        for key, variable in dataset.data_vars.items()
        if variable.dtype.kind in "biuf" and len(_RASTER_AXES & set(variable.dims)) >= 2
    }
    if not files:
        raise UsageError(f"{name!r} has no maps to write as NIfTI. Export it as netcdf.")
    return write_new(Path(folder), files)


def _write_netcdf(dataset: "xr.Dataset", stream: BinaryIO) -> None:
    plain = dataset.drop_encoding()
    # NetCDF's attributes are numbers or text.
    plain.attrs = {
        key: int(value) if isinstance(value, bool) else json.dumps(value) if isinstance(value, dict | list) else value
        for key, value in dataset.attrs.items()
        if value is not None
    }
    packed = {"zlib": True, "complevel": 1, "fletcher32": True}
    encoding = {key: packed for key, variable in plain.data_vars.items() if variable.ndim > 1 and variable.size}
    stream.write(plain.to_netcdf(engine="h5netcdf", encoding=encoding))


def _write_nifti(dataset: "xr.Dataset", key: str, stream: BinaryIO) -> None:
    """NIfTI's first axis is the fastest, so the axes are ours reversed. Unknown steps are 1."""
    import numpy as np
    from nibabel.nifti1 import Nifti1Image

    variable, affine = dataset[key], np.eye(4)
    for axis, dim in enumerate(map(str, variable.dims[::-1][:3])):
        if dim in _SPACING_OF:
            step = dataset.attrs.get(_SPACING_OF[dim], 1000) / 1000 * (-1 if dim == "bscan" else 1)
            start = 0 if dim == "depth" else -step * (variable.sizes[dim] - 1) / 2
            affine[axis, axis], affine[axis, 3] = step, start
        elif dim in _RASTER_AXES and variable.sizes[dim] > 1:
            first, second = variable[dim].to_numpy()[:2]
            affine[axis, axis], affine[axis, 3] = second - first, first
    values = variable.to_numpy().T
    values = values.astype(np.uint8) if values.dtype == bool else values
    image = Nifti1Image(values, affine, dtype=values.dtype)
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = f"{key} {variable.attrs.get('units', '')}".strip().encode()[:79]
    stream.write(gzip.compress(image.to_bytes(), compresslevel=1, mtime=0))
