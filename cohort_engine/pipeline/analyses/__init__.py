"""Analyses of a store's tables: choosing rows, calling `stats`, and keeping the results."""

from cohort_engine.pipeline.analyses.front import Analyses
from cohort_engine.pipeline.analyses.storage import Analysis, analysis_folders, analysis_tables, forget_subject

__all__ = ["Analyses", "Analysis", "analysis_folders", "analysis_tables", "forget_subject"]
