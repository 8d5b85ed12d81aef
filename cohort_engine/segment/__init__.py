"""Retinal surfaces and Bruch's membrane opening, by multi-resolution graph search."""

from cohort_engine.segment.bmo import find_bmo
from cohort_engine.segment.layers import segment_layers

__all__ = ["find_bmo", "segment_layers"]
