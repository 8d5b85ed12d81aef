"""Bruch's membrane opening (BMO), from a scan's image and segmentation."""

from cohort_engine.segment.bmo.find import find_bmo

__all__ = ["find_bmo"]
