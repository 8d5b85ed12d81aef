"""Measures and quality verdicts, from a scan's surfaces and its Bruch's membrane opening."""

from cohort_engine.measure.annulus import Annulus, sample_annulus
from cohort_engine.measure.features import measure_scan
from cohort_engine.measure.retina import Retina, Unmeasurable

__all__ = ["Annulus", "Retina", "Unmeasurable", "measure_scan", "sample_annulus"]
