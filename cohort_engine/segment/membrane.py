"""Bruch's membrane from coarse to fine, and the bridge over its opening."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.schema.variables import make_dataset
from cohort_engine.segment import visibility
from cohort_engine.segment.band import Band
from cohort_engine.segment.bmo.find import find_opening
from cohort_engine.segment.bmo.view import View
from cohort_engine.segment.landmarks import Landmarks
from cohort_engine.segment.motion import axial_shift
from cohort_engine.segment.opening import absence
from cohort_engine.segment.outer import find_rpe_bottom, locate_membrane, membrane_evidence
from cohort_engine.segment.spline import thin_plate
from cohort_engine.segment.steering import Steering
from cohort_engine.segment.volume import Volume


class Assessment(NamedTuple):
    evidence: NDArray
    opening: NDArray[np.bool_]
    trusted: NDArray[np.bool_]  # Where the membrane is really seen.
    view: visibility.View


class Membrane(NamedTuple):
    depth_um: NDArray
    guide_um: NDArray  # The same, smooth enough to flatten on.
    shift_um: NDArray
    assessment: Assessment


def find_membrane(scan: xr.Dataset, overview: Band, ilm_um: NDArray, steering: Steering) -> Membrane:
    volume, grid, alignment = steering.volume, steering.volume.grid, overview.guide_um[:, :1]
    landmarks = Landmarks.of(scan, grid)
    membrane = locate_membrane(overview, ilm_um, landmarks, stiffness=0.1)
    trusted = _assess(volume, ilm_um, membrane, landmarks).trusted
    guide = alignment + thin_plate(grid, membrane - alignment, trusted, scale_um=80)
    flat = volume.band(landmarks.meet(guide), (-232, 168), step_um=8, pitch_um=60 if grid.is_cube else 30).blurred(40)
    membrane = locate_membrane(flat, ilm_um, landmarks, stiffness=0.4, span_um=(-120, 120))
    membrane = steering.steer("rpe_bottom", find_rpe_bottom(volume, guide + grid.blur(membrane - guide, 50)), alignment)

    evidence, gap, trusted, view = _assess(volume, ilm_um, membrane, landmarks)
    from_gap = grid.distance_um(gap)
    shift = axial_shift(membrane, trusted & (from_gap > 500)) if grid.is_cube else alignment[:, 0]

    def plate_through(mask: NDArray) -> NDArray:
        return shift[:, None] + thin_plate(grid, membrane - shift[:, None], mask, scale_um=120)

    # The last stretch before the evidence stops is where the search is most easily led down the canal's wall.
    sure, doubtful = trusted & (from_gap > 60), np.clip(1 - (from_gap - 30) / 60, 0, 1)
    bridged = np.where(view.retina | gap, membrane + doubtful * (plate_through(sure) - membrane), np.nan)
    draft = {"ilm": ilm_um, "rpe_bottom": bridged, "axial_shift_um": shift, "membrane_evidence": evidence}
    # The search for the BMO has finer tests, which tell the membrane from the sclera and lamina that it runs on into.
    opening = landmarks.between(gap | find_opening(View(scan, make_dataset(draft), volume)))
    plate = plate_through(sure & ~opening)
    membrane = membrane + np.maximum(doubtful, 1 - grid.distance_um(opening) / 40) * (plate - membrane)
    membrane = steering.meet("rpe_bottom", landmarks.meet(membrane))
    guide = plate + grid.blur(membrane - plate, 40)
    return Membrane(membrane, guide, shift, Assessment(evidence, opening, trusted, view))


def _assess(volume: Volume, ilm: NDArray, membrane: NDArray, landmarks: Landmarks) -> Assessment:
    evidence = membrane_evidence(volume, membrane, ilm)
    view = visibility.View.of(volume, ilm, membrane, evidence)
    evidence = np.where(landmarks.between(np.zeros(evidence.shape, bool)), 0, evidence)
    evidence = np.where(view.retina & visibility.in_window(volume, membrane), evidence, np.nan)
    opening = landmarks.opening(evidence)
    return Assessment(evidence, opening, (absence(evidence) < 0) & ~opening, view)
