"""NIfTI-1 and NIfTI-2. Affines in OCT files are seldom meant, so only voxel sizes with a unit are believed."""

import gzip
import math
from pathlib import Path
from typing import Any

from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from numpy.typing import NDArray

from cohort_engine.readers.formats import head_of
from cohort_engine.readers.raw import DEFLATE_RATIO, Series, check_size, read_array
from cohort_engine.schema.errors import ScanError

_UNIT_UM = {1: 1e6, 2: 1e3, 3: 1.0}


def list_series(path: Path) -> list[Series]:
    is_packed = head_of(path, 2) == b"\x1f\x8b"

    def opened() -> Any:
        return gzip.open(path) if is_packed else path.open("rb")

    with opened() as stream:
        head = stream.read(Nifti2Header.sizeof_hdr)
    if head[4:8] != b"n+2\0" and head[344:348] != b"n+1\0":
        raise ScanError("The file has no whole NIfTI header. Save it again as one .nii or .nii.gz file.")
    kind: Any = Nifti2Header if head[4:8] == b"n+2\0" else Nifti1Header
    header = kind(head[: kind.sizeof_hdr], check=False)
    sizes, dtype, offset = (*map(int, header.get_data_shape()), 1), header.get_data_dtype(), header.get_data_offset()
    if math.prod(sizes[3:]) != 1 or offset < kind.sizeof_hdr:
        raise ScanError("The NIfTI file is corrupt, or has more than three axes. Save one volume in each file.")
    shape = sizes[2::-1]
    if not is_packed or math.prod(shape) * dtype.itemsize > DEFLATE_RATIO * path.stat().st_size:
        check_size("The NIfTI file", needed=offset + math.prod(shape) * dtype.itemsize, present=path.stat().st_size)

    def load() -> NDArray:
        with opened() as stream:
            stream.seek(offset)
            image = read_array(stream, shape, dtype)
            stream.read(1)  # Reaching the end checks gzip's checksum.
        slope, intercept = header.get_slope_inter()
        return image if slope is None or (slope, intercept) == (1, 0) else image.astype("f4") * slope + intercept

    unit_um, steps = _UNIT_UM.get(int(header["xyzt_units"]) & 7), header["pixdim"][1:4].tolist()
    # A step of exactly 1 is what libraries write when they are told nothing.
    x, z, y = (float(f"{step * unit_um:.7g}") if unit_um and 0 < step != 1 else None for step in steps)
    return [Series(shape, load, spacing_x_um=x, spacing_y_um=y, spacing_z_um=z, axes=("ascan", "depth", "bscan"))]
