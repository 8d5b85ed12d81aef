"""Measures, shape models and quality verdicts, from a scan's surfaces and its Bruch's membrane opening."""

from cohort_engine.measure.annulus import Annulus, sample_annulus
from cohort_engine.measure.features import measure_scan, measure_with_arrays
from cohort_engine.measure.retina import Retina, Unmeasurable
from cohort_engine.measure.shapes import ShapeModel

__all__ = ["Annulus", "Retina", "ShapeModel", "Unmeasurable", "measure_scan", "measure_with_arrays", "sample_annulus"]
