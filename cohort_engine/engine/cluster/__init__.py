"""Starts or joins a Dask cluster, and lets only fit workers take work."""

from cohort_engine.engine.cluster.workers import Probe, Workers

__all__ = ["Probe", "Workers"]
