"""Figures and pages, from tables and datasets."""
