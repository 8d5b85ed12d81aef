import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

from cohort_engine import device
from cohort_engine.backend import activate_cuda
from cohort_engine.backend.imaging import cuda
from cohort_engine.cli.doctor import doctor
from cohort_engine.schema.errors import CohortError, UsageError


@pytest.fixture
def unchecked(cupy_double):
    """CuPy is there, but the process still computes on its CPU."""
    device.use_card(None)
    return cupy_double


def test_the_device_module_imports_no_compiler():
    code = "import sys, cohort_engine.device, cohort_engine.backend; assert not {'numba', 'cupy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_cupy_the_error_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(UsageError, match=r"pip install .*\[cuda12\]"):
        activate_cuda()
    assert device.active_device() == "cpu"
    doctor()
    printed = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert printed["numpy"] == np.__version__
    assert printed["gpu"].startswith("none. CuPy is not installed")


def test_without_a_gpu_or_with_an_old_cupy_the_error_says_so(unchecked, monkeypatch):
    def no_driver(number):
        raise unchecked.cuda.runtime.CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")

    monkeypatch.setattr(unchecked.cuda.runtime, "getDeviceProperties", no_driver)
    with pytest.raises(UsageError, match=r"No NVIDIA GPU.*cudaErrorNoDevice.*driver"):
        activate_cuda()
    monkeypatch.setattr(unchecked, "__version__", "13.6.0")
    with pytest.raises(UsageError, match="older than 14"):
        activate_cuda()


def test_a_missing_cuda_library_is_named(unchecked, monkeypatch):
    def unloadable(*arguments, **keywords):
        raise RuntimeError("CuPy failed to load libnvrtc.so.12")

    monkeypatch.setattr(unchecked, "asarray", unloadable)
    with pytest.raises(CohortError, match=r"libnvrtc.*pip install"):
        activate_cuda()


@pytest.mark.slow
def test_a_card_that_agrees_becomes_the_device(unchecked, capsys):
    assert activate_cuda(threads=4) == "test double"
    assert device.active_device() == "cuda"
    assert device.xp(device.to_device([1.0])) is unchecked
    assert 2**30 < 2**20 * device.batch_size(2**20) < unchecked.cuda.runtime.memGetInfo()[1] / 4
    doctor()
    printed = capsys.readouterr().out
    assert "test double, 16 GiB" in printed
    assert printed.count("ok: ") >= 12
    assert "FAILED" not in printed


@pytest.mark.slow
def test_a_card_that_rounds_differently_gets_no_work(unchecked, monkeypatch, capsys):
    monkeypatch.setattr(cuda, "_CORRELATE", replace(cuda._CORRELATE, options=("--fmad=true",)))
    for command in (activate_cuda, doctor):
        with pytest.raises(CohortError, match="test double differs from the CPU in filtering by"):
            command()
    assert device.active_device() == "cpu"
    assert capsys.readouterr().out.count("FAILED") == 1


@pytest.mark.gpu
def test_doctor_passes_a_real_card(capsys):
    doctor()
    assert capsys.readouterr().out.count("ok: ") >= 12


def test_batches_and_reservations_keep_within_the_cards_memory(monkeypatch):
    monkeypatch.setattr(device, "_card", device.Card("small", 1000, threads=4))
    assert [device.batch_size(size) for size in (10, 250, 9999)] == [25, 1, 1]
    entered = threading.Event()

    def oversized():
        with device.room_for(9999):
            entered.set()

    with pytest.raises(ZeroDivisionError), device.room_for(600):
        threading.Thread(target=oversized).start()
        assert not entered.wait(0.05)
        raise ZeroDivisionError
    assert entered.wait(30)
