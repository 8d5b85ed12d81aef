"""Brings any file's values to the 8-bit display scale that segmentation expects."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.schema.errors import ScanError

FOURTH_ROOT = "fourth root of 0 to 1"
# Of the way from the darkest value to the 99.9th percentile, the 95th lies 0.55 to 0.85 along on a
# display scale, and 0.1 to 0.25 along on a linear one.
_LINEAR_TAIL = 0.38
_BITS_OF_ONE, _BITS_OF_EMPTY = np.array([1, 1e30], np.float32).view(np.uint32)


def fourth_root(linear: NDArray[np.float32]) -> NDArray[np.float32]:
    """Heidelberg's display scale for values of 0 to 1, ready to be cast to uint8. It works in place."""
    # Read as unsigned integers, negatives, NaN and empty area (the largest float) all lie above any real value.
    bits = linear.view(np.uint32)
    if bits.max() > _BITS_OF_ONE:
        np.copyto(bits, 0, where=bits > _BITS_OF_EMPTY)
        np.minimum(bits, _BITS_OF_ONE, out=bits)
    np.sqrt(np.sqrt(linear, out=linear), out=linear)
    linear *= 255
    linear += 0.5
    return linear


def grey_levels(image: NDArray, stated: str | None) -> tuple[NDArray[np.uint8], str]:
    """The image, and the transform in words. `stated` is the manifest's `intensity`."""
    if image.dtype == np.uint8 and stated != "linear":
        return image, "none"
    if image.dtype.kind not in "uif":
        raise ScanError("The image does not hold real numbers. Save it as grey levels.")
    low, high = float(image.min()), float(image.max())
    if not np.isfinite([low, high]).all():
        raise ScanError("The image holds NaN or infinite values. Set them to its darkest level.")
    is_linear = stated == "linear" if stated else low >= 0 and _has_long_tail(image, low)
    if is_linear:
        low, high = 0, 1 if 0.1 < high < 1 else high
    elif low >= 0 and 64 <= high <= 255:
        low, high = 0, 255
    span = (high - low) or 1

    def convert(values: NDArray) -> NDArray:
        share = (values - np.float64(low)) / span
        return fourth_root(share.astype(np.float32)) if is_linear else np.rint(255 * share)

    grey = np.empty(image.shape, np.uint8)
    is_short = image.dtype.kind == "u" and image.dtype.itemsize <= 2
    table = convert(np.clip(np.arange(2**16), low, high)).astype(np.uint8) if is_short else None
    for bscan, out in zip(image, grey, strict=True):
        out[:] = convert(bscan) if table is None else table.take(bscan)
    return grey, f"{'fourth root' if is_linear else 'linear stretch'} of {low:.6g} to {high:.6g}"


def _has_long_tail(image: NDArray, low: float) -> bool:
    sample = image[:: -(-len(image) // 12), :, :: -(-image.shape[2] // 64)]
    bright, brightest = np.percentile(sample, (95, 99.9)) - low
    return bool(bright < _LINEAR_TAIL * brightest)
