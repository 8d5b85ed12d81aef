"""The double is evidence only if it refuses what CuPy refuses, and sees what would go wrong on a card."""

import json
import pickle

import numpy as np
import pytest

from tests.backend.double.api import TABLE, describe

HOST = np.ones((2, 3), np.float32)
REFUSED = {
    "host operand": lambda cupy, array: array + HOST,
    "host operand first": lambda cupy, array: HOST * array,
    "list operand": lambda cupy, array: array * [1, 2, 3],
    "host matrix": lambda cupy, array: array @ HOST.T,
    "implicit download": lambda cupy, array: np.asarray(array),
    "device index into host": lambda cupy, array: HOST[array > 0],
    "host value": lambda cupy, array: array.__setitem__(..., HOST),
    "mixed sequence": lambda cupy, array: np.concatenate([array, HOST]),
    "host condition": lambda cupy, array: np.where(HOST > 0, array, 0),
    "host argument": lambda cupy, array: cupy.ascontiguousarray(HOST),
    "running maximum": lambda cupy, array: np.maximum.accumulate(array),
    "missing function": lambda cupy, array: np.insert(array, 0, 1),
    "missing ufunc": lambda cupy, array: np.vecdot(array, array),
    "missing keyword": lambda cupy, array: array.min(initial=0),
    "missing ufunc keyword": lambda cupy, array: np.add(array, 1, where=True),
    "atomics": lambda cupy, array: np.add.at(array, 0, 1.0),
    "as an index": lambda cupy, array: range(array.argmax()),
    "pickling": lambda cupy, array: pickle.dumps(array),
}

REVERSE = """extern "C" __global__ void reverse(const float* in, float* out, int count) {
    __shared__ float staged[64];
    staged[threadIdx.x] = in[threadIdx.x];
    BARRIER
    out[threadIdx.x] = staged[count - 1 - threadIdx.x];
}"""


@pytest.mark.parametrize("name", REFUSED)
def test_it_refuses(cupy_double, name):
    with pytest.raises((TypeError, NotImplementedError)):
        REFUSED[name](cupy_double, cupy_double.asarray(HOST))


def test_it_counts_transfers_and_memory(cupy_double):
    before, array = cupy_double.meter.held_bytes, cupy_double.asarray(HOST)
    assert float((cupy_double.asarray(array) + 1).sum()) == 12
    assert (cupy_double.meter.uploads, cupy_double.meter.downloads) == ([24], [4])
    assert cupy_double.meter.held_bytes - before == 24 < cupy_double.meter.peak_bytes - before


@pytest.mark.slow
def test_it_checks_a_launch(cupy_double):
    values, out = cupy_double.arange(128, dtype=np.float32), cupy_double.empty(64, np.float32)

    def reverse(*arguments, barrier="__syncthreads();"):
        cupy_double.RawKernel(REVERSE.replace("BARRIER", barrier), "reverse")((1,), (64,), arguments)
        return out.tolist()

    assert reverse(values, out, np.int32(64)) == list(range(63, -1, -1))
    assert reverse(values, out, np.int32(64), barrier="__syncwarp();") != list(range(63, -1, -1))
    for arguments, message in [
        ((values, out, 64), "takes i4, not int64"),
        ((values.astype(float), out, np.int32(64)), "reads float32"),
        ((values.get(), out, np.int32(64)), "device array"),
        ((values[::2], out, np.int32(64)), "contiguous"),
        ((values, out[:60], np.int32(64)), "outside an array"),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            reverse(*arguments)
    with pytest.raises(RuntimeError, match="same barrier"):
        reverse(values, out, np.int32(64), barrier="if (threadIdx.x < 40) __syncthreads();")


@pytest.mark.gpu
@pytest.mark.parametrize("name", sorted(set(REFUSED) - {"atomics", "pickling"}))
def test_the_real_library_refuses_the_same(name):
    import cupy

    with pytest.raises((TypeError, ValueError, NotImplementedError)):
        REFUSED[name](cupy, cupy.asarray(HOST))


@pytest.mark.gpu
def test_the_real_library_has_every_function_of_the_double():
    import cupy

    assert set(json.loads(TABLE.read_text())) <= set(describe(cupy))
