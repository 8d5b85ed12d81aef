"""Seeded synthetic eyes and trials, with their ground truth."""

from cohort_engine.simulate.acquisition import Acquisition, SimulatedScan, scan_cube, scan_raster
from cohort_engine.simulate.anatomy import Eye
from cohort_engine.simulate.population import CONDITIONS, draw_eye
from cohort_engine.simulate.swelling import swell
from cohort_engine.simulate.trial import PlannedVisit, plan_trial, write_manifest, write_visit
from cohort_engine.simulate.truth import true_measures

__all__ = [
    "CONDITIONS",
    "Acquisition",
    "Eye",
    "PlannedVisit",
    "SimulatedScan",
    "draw_eye",
    "plan_trial",
    "scan_cube",
    "scan_raster",
    "swell",
    "true_measures",
    "write_manifest",
    "write_visit",
]
