"""Whether a cube's anatomy fits the eye that it is said to be."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

_RING_MM = (1.8, 2.8)
_RING_WIDTH_MM = 0.1
_SECTOR_DEG = 10
_LEAST_CELLS = 12
# By how much the side called nasal must be the thicker, as a share of the two sides' mean.
_MIDDLE_EXCESS, _BUNDLE_EXCESS = 0.04, 0.04


def contradicts_eye(scan: xr.Dataset) -> str | None:
    """A reason for review, if a segmented cube looks like the other eye's. Two separate signs must agree.

    The layers between the RNFL and the ellipsoid zone thicken towards the macula, and the arcuate bundles
    lean towards it.
    """
    if scan.attrs["pattern"] != "cube" or not scan.sizes.get("bmo_point"):
        return None
    middle, bundles = nasal_excess(scan)
    if not (middle > _MIDDLE_EXCESS and bundles > _BUNDLE_EXCESS):
        return None
    return (
        f"the anatomy looks like the other eye's, not {scan.attrs['eye']}: the macula's thicker layers and the "
        "nerve fibre bundles both lie on the nasal side; check `eye`, and whether the image is mirrored"
    )


def nasal_excess(scan: xr.Dataset) -> tuple[float, float]:
    """Of the middle layers near the horizontal, and of the RNFL on the diagonals. NaN where too little is seen."""
    nasal = 1 if scan.attrs["eye"] == "OD" else -1
    x, y = (scan[f"{axis}_mm"].to_numpy() - float(scan[f"bmo_{axis}_mm"].mean()) for axis in "xy")
    ilm, rnfl_bottom, rpe_top = (scan[name].to_numpy() for name in ("ilm", "rnfl_bottom", "rpe_top"))
    return _excess(rpe_top - rnfl_bottom, nasal * x, y, (0, 30)), _excess(rnfl_bottom - ilm, nasal * x, y, (40, 80))


def _excess(thickness: NDArray, x: NDArray, y: NDArray, elevation_deg: tuple[int, int]) -> float:
    """Each cell is compared with its mirror image, so a gap or an off-centre disc favours neither side."""
    radius, elevation = np.hypot(x, y), np.degrees(np.arctan2(y, np.abs(x)))
    used = np.isfinite(thickness) & (np.abs(elevation) >= elevation_deg[0]) & (np.abs(elevation) < elevation_deg[1])
    places = np.stack([x[used] > 0, radius[used], elevation[used]], axis=1)
    bins = 2, round((_RING_MM[1] - _RING_MM[0]) / _RING_WIDTH_MM), 180 // _SECTOR_DEG
    total, count = (
        np.histogramdd(places, bins, ((0, 1), _RING_MM, (-90, 90)), weights=weights)[0]
        for weights in (thickness[used], None)
    )
    paired = (count > 0).all(axis=0)
    if paired.sum() < _LEAST_CELLS:
        return np.nan
    temporal, nasal = (total[:, paired] / count[:, paired]).mean(axis=1)
    return float(2 * (nasal - temporal) / max(nasal + temporal, 1))
