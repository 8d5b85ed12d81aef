"""Functional shapes: surfaces that carry a signal, and their atlas (Lee et al. 2017)."""

from cohort_engine.fshape.atlas import Atlas, Fit, build_atlas, fit_template
from cohort_engine.fshape.matching import Match, match
from cohort_engine.fshape.shape import FShape
from cohort_engine.schema.atlas_settings import FshapeSettings

__all__ = ["Atlas", "FShape", "Fit", "FshapeSettings", "Match", "build_atlas", "fit_template", "match"]
