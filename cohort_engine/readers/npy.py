"""NumPy arrays `(bscan, depth, ascan)`, or `(depth, ascan)` for one B-scan."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from cohort_engine.readers.raw import AXES, Series
from cohort_engine.schema.errors import ScanError


def list_series(path: Path) -> list[Series]:
    try:
        image = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, SyntaxError, TypeError, TokenError) as error:
        cause = "is truncated" if "mmap length" in str(error) else "is corrupt, or does not hold a plain array"
        raise ScanError(f"The .npy file {cause}. Save it again with numpy.save.") from None
    shape = (1, *image.shape) if image.ndim == 2 else image.shape
    return [Series(shape, lambda: np.load(path).reshape(shape), axes=AXES, order_status="stated")]
