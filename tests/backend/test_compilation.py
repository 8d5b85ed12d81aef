"""Every kernel goes through NVIDIA's own compiler, which needs no GPU."""

import re

import numpy as np
import pytest

from cohort_engine.backend.imaging import cuda as imaging
from cohort_engine.backend.launch import Kernel
from cohort_engine.backend.pairs import NORMAL_KERNELS
from cohort_engine.backend.pairs import cuda as pairs

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])]

CUPY_OPTIONS = ("--std=c++17", "-ftz=true", "--device-as-default-execution-space")
IMAGING = {kernel.name: kernel for kernel in vars(imaging).values() if isinstance(kernel, Kernel)}
PAIRS = {}
for dtype in map(np.dtype, (np.float32, np.float64)):
    PAIRS[f"boxes-{dtype}"] = pairs.boxes_kernel(dtype)
    for kind, name in enumerate(NORMAL_KERNELS):
        PAIRS[f"varifold-{name}-{dtype}"] = pairs.varifold_kernel(dtype, kind)
    for halving in {False, dtype == np.float64}:
        for name in ("hamiltonian", "adjoint"):
            PAIRS[f"{name}-{dtype}{'-halving' * halving}"] = pairs.flow_kernel(dtype, 4, halving, name == "adjoint")


def compile_without_spills(kernel, architecture):
    """The kernel's PTX."""
    from cuda.bindings import nvrtc

    def fetch(size_of, read):
        text = b" " * size_of(program)[1]
        read(program, text)
        return text.decode()

    _, program = nvrtc.nvrtcCreateProgram(kernel.source.encode(), b"kernel.cu", 0, [], [])
    options = [*kernel.options, *CUPY_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    assert f"entry function '{kernel.name}' for '{architecture}'" in log
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}, log
    ptx = fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    assert not re.search(r"\b(atom|red)\.", ptx), "atomics would make the order of a sum vary"
    return ptx


@pytest.mark.parametrize("name", PAIRS)
def test_pair_kernels(name, architecture):
    ptx = compile_without_spills(PAIRS[name], architecture)
    assert "float64" in name or ".f64" not in ptx, "a stray double is many times slower on most cards"


@pytest.mark.parametrize("name", IMAGING)
def test_imaging_kernels_round_as_the_cpu_does(name, architecture):
    ptx = compile_without_spills(IMAGING[name], architecture)
    # With no rounding mode named, the assembler would be free to fuse them.
    assert not re.search(r"\bfma\.|\.approx|\bdiv\.full|\b(add|sub|mul)(\.ftz)?\.f(32|64)", ptx)
