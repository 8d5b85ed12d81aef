"""What a format's reader returns, and the limits that each checks before it allocates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cohort_engine.schema.errors import ScanError

MAX_VOXELS = 2**31
MAX_SIDE = 16_384


@dataclass(frozen=True)
class RawScan:
    """An image `(bscan, depth, ascan)`, upright, and whatever its format says about it."""

    image: NDArray
    eye: str | None = None
    pattern: str | None = None
    spacing_x_um: float | None = None
    spacing_y_um: float | None = None
    spacing_z_um: float | None = None
    device: str | None = None


def check_shape(shape: tuple[int, ...]) -> None:
    size = " x ".join(map(str, shape))
    if len(shape) != 3 or shape[0] < 1 or min(shape[1:]) < 32:
        raise ScanError(f"The image is {size}. A scan is B-scans x rows x A-scans, with at least 32 rows and A-scans.")
    if max(shape) > MAX_SIDE or np.prod(shape, dtype=object) > MAX_VOXELS:
        raise ScanError(
            f"The image is {size}, over the limit of {MAX_SIDE:,} a side or {MAX_VOXELS:,} voxels. Crop it."
        )
