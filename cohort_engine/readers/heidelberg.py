"""What the three Heidelberg formats share."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

DEVICE = "Spectralis"
LINES_BY_NAME = {"ILM": "ilm", "BM": "rpe_bottom", "RNFL": "rnfl_bottom", "PR1": "rpe_top"}
LINES_BY_NUMBER = {0: "ilm", 1: "rpe_bottom", 2: "rnfl_bottom", 14: "rpe_top"}


def gather_lines(lines: Iterable[tuple[str, int, NDArray]], shape: tuple[int, ...]) -> dict[str, NDArray]:
    """Surfaces from each line's name, B-scan and rows. A point that was not drawn is 0 or about 3e38."""
    surfaces: dict[str, NDArray] = {}
    for name, bscan, rows in lines:
        if name not in surfaces:
            surfaces[name] = np.full((shape[0], shape[2]), np.nan)
        surfaces[name][bscan] = np.where((rows > 0) & (rows < 1e30), rows, np.nan)
    return surfaces
