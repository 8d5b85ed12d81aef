"""Finding this process's GPU, and checking it before it takes any work."""

import importlib
import os
from types import ModuleType

from cohort_engine.device import Card, use_card
from cohort_engine.schema.errors import CohortError, UsageError

# The rest is left to CUDA's libraries, and to the gaps between the blocks of CuPy's memory pool.
_USABLE_SHARE = 0.6
_INSTALL = (
    'Run `pip install "cohort-engine[cuda12]"`, or `[cuda13]` if `nvidia-smi` shows CUDA 13 or later, '
    "wherever the GPU workers run."
)


class NoGpuError(UsageError):
    """CuPy or a GPU is missing."""


class GpuCheckError(CohortError):
    """There is a GPU, but it cannot be trusted with work."""


def activate_cuda(threads: int | None = None) -> str:
    """Check the GPU against the CPU, make it this process's device, and return the card's name.

    `threads` is how many tasks may share the card's memory at once: by default, one for each core.
    """
    from cohort_engine.backend.parity import compare_with_cpu

    cupy, name = find_gpu()
    try:
        failed = [check for check in compare_with_cpu(cupy) if not check.passed]
    except Exception as error:
        raise GpuCheckError(f"CuPy cannot compute on the {name} ({error}). {_INSTALL}") from error
    if failed:
        listed = "; ".join(f"{c.name} by {c.difference:.2g} (allowed: {c.tolerance:g})" for c in failed)
        raise GpuCheckError(
            f"The {name} differs from the CPU in {listed}. It was given no work. "
            "Run on the CPU or on another card, and report the output of `cohort-engine doctor`."
        )
    free_bytes, _ = cupy.cuda.runtime.memGetInfo()
    use_card(Card(name, int(_USABLE_SHARE * free_bytes / (threads or os.cpu_count() or 1))))
    return name


def find_gpu() -> tuple[ModuleType, str]:
    """CuPy, and the name of the first card that this process can see."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise NoGpuError(f"CuPy is not installed, or cannot be loaded. {_INSTALL}") from error
    try:
        return cupy, cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise NoGpuError(
            f"No NVIDIA GPU can be used ({error}). Install a driver that is new enough for CuPy's CUDA, check that "
            "`nvidia-smi` lists a card and that CUDA_VISIBLE_DEVICES does not hide it, or run on the CPU."
        ) from error
