"""Finding this process's GPU, and checking it before it takes any work."""

import importlib
import os
from types import ModuleType
from typing import TYPE_CHECKING

from cohort_engine.device import Card, use_card
from cohort_engine.schema.errors import CohortError, UsageError

if TYPE_CHECKING:
    from cohort_engine.backend.parity import Check

# The rest is left to CUDA's libraries, and to the gaps between the blocks of CuPy's memory pool.
_USABLE_SHARE = 0.6
_INSTALL = (
    'Wherever GPU workers run, run `pip install ".[cuda12]"` in the project\'s folder, '
    'or ".[cuda13]" if `nvidia-smi` shows CUDA 13 or later.'
)


class NoGpuError(UsageError):
    """CuPy or a GPU is missing."""


class GpuCheckError(CohortError):
    """There is a GPU, but it cannot be trusted with work."""


def activate_cuda(threads: int | None = None) -> str:
    """Check the GPU against the CPU, make it this process's device, and return the card's name.

    `threads` is how many tasks may share the card's memory at once: by default, one for each core.
    """
    cupy, name = find_gpu()
    require_parity(name, check_gpu(cupy, name))
    free_bytes, _ = cupy.cuda.runtime.memGetInfo()
    use_card(Card(name, int(_USABLE_SHARE * free_bytes), threads or os.cpu_count() or 1))
    return name


def find_gpu() -> tuple[ModuleType, str]:
    """CuPy, and the name of the first card that this process can see."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise NoGpuError(f"CuPy is not installed, or cannot be loaded. {_INSTALL}") from error
    # Earlier releases promote types as NumPy 1 did, and so would round the costs differently.
    if int(cupy.__version__.split(".")[0]) < 14:
        raise NoGpuError(f"CuPy {cupy.__version__} is older than 14. {_INSTALL}")
    try:
        return cupy, cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise NoGpuError(
            f"No NVIDIA GPU can be used ({error}). Install a driver that is new enough for CuPy's CUDA, check that "
            "`nvidia-smi` lists a card and that CUDA_VISIBLE_DEVICES does not hide it, or run on the CPU."
        ) from error


def check_gpu(cupy: ModuleType, name: str) -> "list[Check]":
    from cohort_engine.backend.parity import compare_with_cpu

    try:
        return compare_with_cpu(cupy)
    except Exception as error:
        # CuPy loads CUDA's libraries when they are first used, and each failure has a type of its own.
        raise GpuCheckError(f"CuPy cannot compute on the {name} ({error}). {_INSTALL}") from error


def require_parity(name: str, checks: "list[Check]") -> None:
    if failed := [check for check in checks if not check.passed]:
        listed = "; ".join(f"{c.name} by {c.difference:.2g} (allowed: {c.tolerance:g})" for c in failed)
        raise GpuCheckError(
            f"The {name} differs from the CPU in {listed}. It was given no work. "
            "Run on the CPU or on another card, and report the output of `cohort-engine doctor`."
        )
