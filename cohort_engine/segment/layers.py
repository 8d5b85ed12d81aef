"""The segmentation recipe, coarse to fine."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.schema.errors import ScanError
from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.schema.layers import SURFACES
from cohort_engine.schema.variables import make_dataset
from cohort_engine.segment import visibility
from cohort_engine.segment.anchors import Pins
from cohort_engine.segment.choroid import find_choroid_bottom
from cohort_engine.segment.given import Surfaces, adopt, differences, given_surfaces, steer_given
from cohort_engine.segment.ilm import find_ilm
from cohort_engine.segment.membrane import find_membrane
from cohort_engine.segment.motion import align_bscans
from cohort_engine.segment.outer import find_rpe_top
from cohort_engine.segment.recovery import recover_ilm
from cohort_engine.segment.rnfl import find_rnfl_bottom
from cohort_engine.segment.steering import Steering
from cohort_engine.segment.support import mean_where, motion_figures, surface_figures
from cohort_engine.segment.volume import Volume

_SETTLED_CHOROID_UM = 120.0  # With more doubt than this, its edge is not reported.


@dataclass(frozen=True)
class _Found:
    surfaces: Surfaces
    shift_um: NDArray
    evidence: NDArray
    opening: NDArray[np.bool_]
    recovered: NDArray[np.bool_]
    figures: dict[str, float]


def segment_layers(scan: xr.Dataset, settings: SegmentSettings | None, pins: dict[str, Pins]) -> xr.Dataset:
    """The five surfaces of a scan and its axial motion. The attributes are figures for quality control.

    If the scan carries a user's surfaces, those are returned, and ours serve only to check them.
    """
    volume = Volume.of(scan, settings or SegmentSettings())
    grid, given = volume.grid, given_surfaces(scan)
    steering = Steering(volume, pins)
    if pins and not volume.has_signal:
        raise ScanError("No retina stands out from the noise, so no surface can follow the points. Reject the scan.")
    is_usable = volume.has_signal and (volume.is_upright or pins)
    found = _find(scan, volume, steering) if is_usable else _nothing(grid.native_shape)
    given = steer_given(given, found.surfaces, steering, found.opening, found.shift_um)
    surfaces, recovered = found.surfaces, found.recovered
    figures = {"qc_noise": volume.noise, "qc_inversion": volume.inversion, **found.figures}
    figures |= surface_figures(volume, surfaces | given, grid.distance_um(found.opening))
    outline = surfaces | given
    figures["qc_retina_fraction"] = float(np.isfinite(outline["rpe_bottom"] - outline["ilm"]).mean())
    if given:
        figures = {name: value for name, value in figures.items() if not name.endswith("_doubt_um")}
        surfaces, recovered = adopt(given, grid, found.opening, found.shift_um), np.zeros_like(recovered)
        surfaces |= {name: _near_pins(name, found, steering) for name in pins.keys() - given.keys()}
    surfaces = steering.ordered(surfaces, found.opening)
    figures["ilm_recovered_fraction"] = float(recovered.mean())
    figures["ilm_recovered_height_um"] = float(np.abs(surfaces["ilm"][recovered].min(initial=0)))
    maps = {"axial_shift_um": found.shift_um, "membrane_evidence": found.evidence, "ilm_recovered": recovered}
    return make_dataset(surfaces | maps, **figures, **differences(given, found.surfaces))


def _near_pins(name: str, found: _Found, steering: Steering) -> NDArray:
    return np.where(steering.shown(name, found.opening), found.surfaces[name], np.nan)


def _nothing(shape: tuple[int, int]) -> _Found:
    unknown, nowhere = np.full(shape, np.nan), np.zeros(shape, bool)
    return _Found(dict.fromkeys(SURFACES, unknown), np.zeros(shape[0]), unknown, nowhere, nowhere, {})


def _find(scan: xr.Dataset, volume: Volume, steering: Steering) -> _Found:
    grid = volume.grid
    alignment = align_bscans(volume)
    whole_window = (-alignment.max() - 48, volume.depth_um - alignment.min() + 16)
    overview = volume.band(alignment, whole_window, step_um=16, pitch_um=90 if grid.is_cube else 35)
    ilm = steering.steer("ilm", find_ilm(volume, overview), alignment)
    membrane, guide, shift, (evidence, opening, trusted, view) = find_membrane(scan, overview, ilm, steering)
    from_disc = grid.distance_um(opening)

    ilm_seen = view.retina & visibility.shows_ilm(volume, ilm, membrane, from_disc)
    dome = view.dome & volume.settings.recover_ilm
    ilm, recovered = recover_ilm(grid, ilm, shift, seen=ilm_seen, dome=dome, from_disc_um=from_disc)
    layered = view.retina & ~opening & visibility.near_evidence(volume, trusted | opening)
    layered &= ~visibility.is_collapsed(volume, ilm, membrane, from_disc)

    rnfl_bottom, rnfl_doubt = find_rnfl_bottom(volume, ilm, guide, from_disc)
    choroid_bottom, choroid_doubt = find_choroid_bottom(volume, guide, from_disc)
    whole = {"rnfl_bottom": rnfl_bottom, "rpe_top": find_rpe_top(volume, guide), "choroid_bottom": choroid_bottom}
    whole = {name: steering.steer(name, surface, shift[:, None]) for name, surface in whole.items()}
    whole |= {"ilm": steering.meet("ilm", ilm), "rpe_bottom": membrane}
    seen = {name: layered & visibility.in_window(volume, surface) for name, surface in whole.items()}
    seen["ilm"] = ilm_seen | recovered
    seen["rpe_bottom"] |= opening
    seen["choroid_bottom"] &= visibility.shows_choroid(volume, guide, whole["choroid_bottom"])
    doubts = {"qc_rnfl_doubt_um": ("rnfl_bottom", rnfl_doubt), "qc_choroid_doubt_um": ("choroid_bottom", choroid_doubt)}
    figures = {
        figure: mean_where(doubt, seen[name] & (from_disc > 250) & ~steering.shown(name, opening))
        for figure, (name, doubt) in doubts.items()
    }
    seen["choroid_bottom"] &= choroid_doubt < _SETTLED_CHOROID_UM
    surfaces = {name: steering.vouched(name, whole[name], seen[name], opening, shift[:, None]) for name in SURFACES}
    figures |= motion_figures(volume, guide, shift, layered) | {
        "qc_blank_fraction": float(view.blank.mean()),
        "qc_outside_fraction": float(view.outside.mean()),
        "qc_folded_fraction": float(view.folded.mean()),
        "qc_membrane_evidence": float(np.nanmedian(evidence[~opening])) if np.isfinite(evidence[~opening]).any() else 0,
    }
    return _Found(surfaces, shift, evidence, opening, recovered, figures)
