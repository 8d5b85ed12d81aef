"""Functional shapes: surfaces that carry a signal, and their atlas (Lee et al. 2017)."""

from cohort_engine.fshape.atlas import Atlas, build_atlas, group_atlases
from cohort_engine.fshape.matching import Match, match, reconstruct
from cohort_engine.fshape.shape import FShape
from cohort_engine.schema.atlas_settings import FshapeSettings

__all__ = ["Atlas", "FShape", "FshapeSettings", "Match", "build_atlas", "group_atlases", "match", "reconstruct"]
