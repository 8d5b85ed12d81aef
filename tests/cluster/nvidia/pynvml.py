"""As much of NVIDIA's management library as dask-cuda calls, for a machine with FAKE_GPUS cards."""

import os
from types import SimpleNamespace


class NVMLError(Exception):
    pass


def _count():
    if (count := os.environ.get("FAKE_GPUS")) is None:
        raise NVMLError("Driver Not Loaded")
    return int(count)


globals().update(
    NVMLError_NotSupported=NVMLError,
    nvmlInit=_count,
    nvmlDeviceGetCount=_count,
    nvmlDeviceGetHandleByIndex=int,
    nvmlDeviceGetUUID=lambda handle: f"GPU-{handle}",
    nvmlDeviceGetMemoryInfo=lambda handle: SimpleNamespace(total=2**34),
    nvmlDeviceGetCpuAffinity=lambda handle, words: [2**64 - 1] * words,
)
