"""Tables and arrays, written for other programs. Nothing here overwrites a file."""

from cohort_engine.export.arrays import ARRAY_FORMATS, write_arrays
from cohort_engine.export.tables import TABLE_FORMATS, write_tables

__all__ = ["ARRAY_FORMATS", "TABLE_FORMATS", "write_arrays", "write_tables"]
