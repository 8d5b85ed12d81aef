"""A worker preload: reading the scan named guilty.npy crashes the process."""

import ctypes
import resource

from cohort_engine.readers import scan


def dask_setup(worker):
    read_scan = scan.read_scan

    def read_or_crash(path, fields):
        if path.name == "guilty.npy":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        return read_scan(path, fields)

    scan.read_scan = read_or_crash
