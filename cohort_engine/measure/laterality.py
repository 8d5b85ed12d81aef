"""Whether a cube's anatomy fits the eye that it is said to be."""

import numpy as np
import xarray as xr

# Nasal or temporal, distance from the disc in mm, and elevation in degrees: far enough out to escape swelling.
_CELLS, _RANGES = (2, 10, 6), ((0, 1), (1.8, 2.8), (-30, 30))
_LEAST_PAIRS = 12
_MOST_EXCESS = 0.04  # Eyes give about -0.2, and the worst swelling brings that near 0.


def contradicts_eye(scan: xr.Dataset) -> str | None:
    """A reason for review, if a segmented cube looks like the other eye's.

    The layers between the RNFL and the ellipsoid zone thicken towards the macula. The RNFL's own pattern is
    not used, since glaucoma can reverse it.
    """
    if scan.attrs["pattern"] != "cube" or not scan.sizes.get("bmo_point"):
        return None
    if not (excess := nasal_excess(scan)) > _MOST_EXCESS:
        return None
    return (
        f"the anatomy looks like the other eye's, not {scan.attrs['eye']}: the retina below the RNFL is "
        f"{excess:.0%} thicker nasally than towards the macula; check `eye`, and whether the image is mirrored"
    )


def nasal_excess(scan: xr.Dataset) -> float:
    """Nasal less temporal thickness of those layers, as a share of their mean. NaN if too little was seen."""
    thickness = (scan["rpe_top"] - scan["rnfl_bottom"]).to_numpy()
    seen = np.isfinite(thickness)
    x, y = (scan[f"{axis}_mm"].to_numpy()[seen] - float(scan[f"bmo_{axis}_mm"].mean()) for axis in "xy")
    is_nasal = (x > 0) == (scan.attrs["eye"] == "OD")
    places = np.stack([is_nasal, np.hypot(x, y), np.degrees(np.arctan2(y, np.abs(x)))], axis=1)
    total, count = (np.histogramdd(places, _CELLS, _RANGES, weights=weights)[0] for weights in (thickness[seen], None))
    # Each cell is compared with its mirror image, so a gap or an off-centre disc favours neither side.
    paired = (count > 0).all(axis=0)
    if paired.sum() < _LEAST_PAIRS:
        return np.nan
    temporal, nasal = (total[:, paired] / count[:, paired]).mean(axis=1)
    return float(2 * (nasal - temporal) / max(nasal + temporal, 1))
