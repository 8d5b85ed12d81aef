"""What a bug report needs to say about this machine."""

import platform
from collections.abc import Iterator
from importlib import metadata

import psutil

from cohort_engine.backend import card
from cohort_engine.schema.version import __version__

_LIBRARIES = ("numpy", "scipy", "numba", "xarray", "zarr", "pandas", "pyarrow", "duckdb", "dask", "distributed")
_OPTIONAL = ("dask-cuda", "dask-jobqueue", "obstore", "pymaxflow")


def findings() -> Iterator[tuple[str, str]]:
    """Labelled lines. If a GPU fails its check, the last is followed by the error that would stop a run."""
    yield "cohort-engine", __version__
    yield "python", platform.python_version()
    memory_gib = psutil.virtual_memory().total / 2**30
    yield "machine", f"{platform.platform()}, {psutil.cpu_count()} cores, {memory_gib:.0f} GiB"
    for library in _LIBRARIES + _OPTIONAL:
        found = next(iter(metadata.distributions(name=library)), None)
        yield library, found.version if found else "not installed"
    try:
        cupy, name = card.find_gpu()
    except card.NoGpuError as error:
        yield "gpu", f"none. {error}"
        return
    runtime = cupy.cuda.runtime
    yield "cupy", cupy.__version__
    yield "cuda", f"runtime {_release(runtime.runtimeGetVersion())}, driver {_release(runtime.driverGetVersion())}"
    yield "gpu", f"{name}, {runtime.memGetInfo()[1] / 2**30:.0f} GiB; the first of {runtime.getDeviceCount()}"
    checks = card.check_gpu(cupy, name)
    for check in checks:
        verdict = "ok" if check.passed else "FAILED"
        yield check.name, f"{verdict}: {check.difference:.2g} from the CPU, with {check.tolerance:g} allowed"
    card.require_parity(name, checks)


def _release(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"
