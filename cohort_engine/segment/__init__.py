"""Retinal surfaces and Bruch's membrane opening, by multi-resolution graph search."""

from cohort_engine.segment.sides import find_bmo, segment_layers

__all__ = ["find_bmo", "segment_layers"]
