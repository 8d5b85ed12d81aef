"""Importing this does what every worker would otherwise do for itself before its first scan."""

from importlib import import_module

from numba.core.registry import cpu_target

for _name in ("pipeline.run", "store.arrays", "readers.scan", "segment", "measure", "fshape"):
    import_module(f"cohort_engine.{_name}")
import_module("dask.array")  # xarray imports it on first use.
cpu_target.target_context.refresh()  # Loading even a cached kernel needs all of Numba's tables.
