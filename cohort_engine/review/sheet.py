"""What the page needs to draw one scan, but for its B-scans' pixels."""

import base64
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.report.scan_picture import BMO_COLOUR, SURFACE_STYLES, ScanArrays, bearing, bmo_on, en_face

STYLES = [
    *({"name": name, "title": title, "colour": colour} for name, (title, colour) in SURFACE_STYLES.items()),
    {"name": "bmo", "title": "BMO", "colour": BMO_COLOUR},
]
_POINTS_OF_A_CIRCLE = 90


def describe(dataset: xr.Dataset, circle_mm: float | None) -> dict[str, Any]:
    """Depths are fractional rows of the stored image, and places on the fundus are in mm."""
    scan = ScanArrays(dataset, circle_mm)
    n_bscans, _, n_ascans = scan.image.shape
    sampled = np.linspace(0, n_ascans - 1, _POINTS_OF_A_CIRCLE if scan.pattern == "circle" else 2).astype(int)
    paths = np.stack([scan.x[:, sampled], scan.y[:, sampled]], axis=-1).astype(float)
    lengths_um = 1000 * np.hypot(np.diff(scan.x), np.diff(scan.y)).sum(axis=1, dtype=float)
    on_disc = [bscan for bscan in range(n_bscans) if bmo_on(scan, scan.bscan(bscan))[0].size]
    return {
        "shape": scan.image.shape,
        "row_um": scan.row_um,
        "ascan_um": (lengths_um / (n_ascans - 1)).tolist(),
        "first_bscan": on_disc[len(on_disc) // 2] if on_disc else n_bscans // 2,
        "greys": np.percentile(scan.image[:: -(-n_bscans // 16), ::2, ::4], [10, 99.99]).tolist(),
        "paths": paths.round(4).tolist(),
        "sides": [_sides(scan, path) for path in paths],
        "surfaces": {name: _packed((um / scan.row_um - 0.5).astype("<f4")) for name, um in scan.surfaces.items()},
        "bmo": {bscan: _bmo_points(scan, bscan) for bscan in on_disc},
        "outline": scan.bmo_mm.T.round(4).tolist(),
        "is_closed": scan.has_outline,
        "circle": scan.circle().T[::8].round(4).tolist() if scan.circle_mm else None,
        "en_face": _packed(_stretched(en_face(scan))) if scan.pattern == "cube" else None,
    }


def _sides(scan: ScanArrays, path: NDArray) -> list[str]:
    """Labels to spread along a B-scan."""
    if scan.pattern == "circle":
        return list("TSNIT")
    x, y = path[-1] - path[0]
    return [bearing(-x, -y, scan.eye), bearing(x, y, scan.eye)]


def _bmo_points(scan: ScanArrays, bscan: int) -> list[list[float]]:
    ascans, depths_um = bmo_on(scan, scan.bscan(bscan))
    points = np.column_stack([ascans, (depths_um + scan.shift_um[bscan]) / scan.row_um - 0.5])
    return points[np.isfinite(points).all(axis=1)].round(2).tolist()


def _stretched(brightness: NDArray) -> NDArray[np.uint8]:
    low, high = np.percentile(brightness[brightness > 0] if brightness.any() else brightness, [0.5, 99.7])
    return (255 * (brightness - low) / max(high - low, 1)).clip(0, 255).astype(np.uint8)


def _packed(array: NDArray) -> str:
    return base64.b64encode(array.tobytes()).decode()
