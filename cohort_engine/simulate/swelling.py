"""Swells a real scan by a known amount, since no public scan shows papilledema with labels."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_LOSS_PER_UM = 0.0006  # Of the span from the noise floor to the brightest tissue.


def swell(
    image: NDArray[np.uint8], row_um: float, ilm_um: NDArray, rnfl_bottom_um: NDArray, extra_um: NDArray
) -> tuple[NDArray[np.uint8], NDArray]:
    """Insert `extra_um` of each A-scan's own nerve fibres, which shade all that lies below them.

    The ILM rises by that much, in whole rows, and deeper surfaces stay. Returns the image and the exact rise.
    """
    extra = np.rint(extra_um / row_um).astype(int)
    middle = np.rint((ilm_um + rnfl_bottom_um) / (2 * row_um)).astype(int)
    sway = np.maximum((rnfl_bottom_um - ilm_um) // (4 * row_um), 1).astype(int)
    floor, bright = np.percentile(image[image > 0], (20, 99.5))
    rows = np.arange(image.shape[1])[:, None]
    swollen = np.empty_like(image)
    for index, bscan in enumerate(image):
        passed = np.clip(rows - middle[index] + extra[index], 0, extra[index])
        # The new rows sweep to and fro over the layer's middle half, which keeps its speckle's grain.
        sweep = np.abs((passed + 3 * sway[index]) % (4 * sway[index]) - 2 * sway[index]) - sway[index]
        inserted = (passed > 0) & (passed < extra[index])
        source = np.where(inserted, middle[index] + sweep, rows + extra[index] - passed)
        grey = np.take_along_axis(bscan, np.clip(source, 0, len(bscan) - 1), 0).astype(np.float32)
        signal = np.maximum(ndimage.gaussian_filter(grey, 1.5) - floor, 0)
        loss = np.minimum(passed * row_um * _LOSS_PER_UM * (bright - floor), signal)
        swollen[index] = np.clip(grey - loss + 0.5, 0, 255)
    return swollen, extra * row_um
