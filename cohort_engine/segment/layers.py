"""The segmentation recipe, coarse to fine."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.schema.layers import SURFACES
from cohort_engine.schema.variables import make_dataset
from cohort_engine.segment.choroid import find_choroid_bottom
from cohort_engine.segment.ilm import find_ilm
from cohort_engine.segment.motion import align_bscans, axial_shift
from cohort_engine.segment.opening import absence, opening_mask
from cohort_engine.segment.outer import find_rpe_bottom, find_rpe_top, locate_membrane, membrane_evidence
from cohort_engine.segment.rnfl import find_rnfl_bottom
from cohort_engine.segment.spline import thin_plate
from cohort_engine.segment.visibility import edge_contrast, has_retina, in_window, near_evidence, rests_on_tissue
from cohort_engine.segment.volume import Volume


def segment_layers(scan: xr.Dataset, settings: SegmentSettings | None = None) -> xr.Dataset:
    """The four retinal surfaces of a scan, with its axial motion and the figures that quality control reads."""
    volume = Volume.of(scan, settings or SegmentSettings())
    grid = volume.grid
    if not volume.has_signal:
        nothing = dict.fromkeys((*SURFACES, "membrane_evidence"), np.full(grid.native_shape, np.nan))
        return make_dataset({**nothing, "axial_shift_um": np.zeros(grid.native_shape[0])}, noise=volume.noise)

    alignment = align_bscans(volume)
    whole_window = (-alignment.max() - 48, volume.depth_um - alignment.min() + 16)
    overview = volume.band(alignment, whole_window, step_um=16, pitch_um=90 if grid.is_cube else 35)
    ilm = find_ilm(volume, overview)

    membrane = locate_membrane(overview, ilm, stiffness=0.1)
    evidence, opening, trusted, _ = _assess(volume, ilm, membrane)
    guide = alignment + thin_plate(grid, membrane - alignment, trusted, scale_um=80)
    flat = volume.band(guide, (-232, 168), step_um=8, pitch_um=60 if grid.is_cube else 30).blurred(40)
    membrane = locate_membrane(flat, ilm, stiffness=0.4, span_um=(-120, 120))
    membrane = find_rpe_bottom(volume, guide + grid.blur(membrane - guide, 50))

    evidence, opening, trusted, retina = _assess(volume, ilm, membrane)
    from_disc = grid.distance_um(opening)
    shift = axial_shift(membrane, trusted & (from_disc > 500)) if grid.is_cube else alignment[:, 0]
    # The last stretch before the opening is where the search is most easily led down the canal's wall.
    anchors = trusted & (from_disc > 60)
    plate = shift[:, None] + thin_plate(grid, membrane - shift[:, None], anchors, scale_um=120)
    membrane += np.clip(1 - (from_disc - 30) / 60, 0, 1) * (plate - membrane)
    guide = plate + grid.blur(membrane - plate, 40)
    rpe_top = find_rpe_top(volume, guide)
    rnfl_bottom = find_rnfl_bottom(volume, ilm, guide, from_disc)
    choroid_bottom = find_choroid_bottom(volume, guide, from_disc)

    layered = retina & ~opening & near_evidence(volume, trusted | opening)
    surfaces = {
        "ilm": np.where(retina & in_window(volume, ilm) & rests_on_tissue(volume, ilm), ilm, np.nan),
        "rnfl_bottom": np.where(layered & in_window(volume, rnfl_bottom), rnfl_bottom, np.nan),
        "rpe_top": np.where(layered & in_window(volume, rpe_top), rpe_top, np.nan),
        "rpe_bottom": np.where((layered & in_window(volume, membrane)) | opening, membrane, np.nan),
        "choroid_bottom": np.where(layered & in_window(volume, choroid_bottom), choroid_bottom, np.nan),
    }
    return make_dataset(
        {**surfaces, "axial_shift_um": shift, "membrane_evidence": evidence},
        noise=volume.noise,
        ilm_contrast=edge_contrast(volume, surfaces["ilm"]),
        rnfl_contrast=-edge_contrast(volume, surfaces["rnfl_bottom"]),
    )


def _assess(volume: Volume, ilm: NDArray, membrane: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The evidence for a membrane; then masks of its opening, of where it is trusted, and of all retina."""
    evidence = membrane_evidence(volume, membrane, ilm)
    retina = has_retina(volume, ilm, membrane, evidence)
    evidence = np.where(retina & in_window(volume, membrane), evidence, np.nan)
    opening = opening_mask(volume.grid, evidence)
    return evidence, opening, (absence(evidence) < 0) & ~opening, retina
