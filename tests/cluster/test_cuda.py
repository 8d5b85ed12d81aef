"""The real dask-cuda, on stand-ins for NVIDIA's driver and for CuPy."""

import subprocess
import sys
from pathlib import Path

import pytest

from cohort_engine import UsageError
from cohort_engine.engine.cluster import Workers
from cohort_engine.pipeline.devices import open_workers
from tests.cluster.support import SOURCES, environment
from tests.helpers import command

PROGRAM = """
import os, pathlib, psutil
from cohort_engine import CohortError
from cohort_engine.device import active_device
from cohort_engine.engine.cluster import local
from cohort_engine.pipeline.devices import open_workers
from tests.cluster.support import family, listening

machine = local.Machine()
machine.cores, machine.memory = 6, 2**40
local.Machine = lambda: machine
try:
    with open_workers("cuda") as workers:
        client = workers.client
        print(list(client.nthreads().values()), sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()))
        print(list(client.run(active_device).values()), {link.ip for link in listening(family(psutil.Process()))})
        (survivor,) = set(client.nthreads()) - {victim := min(client.nthreads())}
        client.retire_workers([survivor], close_workers=True)
        client.submit(os._exit, 1, pure=False).exception(timeout=300)
        print(client.submit(active_device, pure=False).result(timeout=300))
        pathlib.Path(os.environ["GPU_BROKEN"]).touch()
        client.submit(os._exit, 1, pure=False).exception(timeout=300)
        print(client.submit(active_device, pure=False).result(timeout=300))
except CohortError as error:
    print(error)
"""


@pytest.fixture
def with_cards(tmp_path):
    assert (SOURCES / "dask_cuda").is_dir(), "See the section on tests in docs/clusters.md."
    variables = {"GPU_BROKEN": tmp_path / "broken", "DASK_DISTRIBUTED__DIAGNOSTICS__NVML": False}
    env = environment(Path(__file__).with_name("nvidia"), SOURCES, **variables)
    env.pop("CUDA_VISIBLE_DEVICES", None)
    return lambda count: env | ({} if count is None else {"FAKE_GPUS": str(count)})


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_cuda", None)
    with pytest.raises(UsageError, match=r"pip install .*cuda12"), Workers("cuda"):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(("cards", "said"), [(None, "Driver Not Loaded"), (0, "found no GPU"), (1, "at most 1")])
def test_too_few_gpus_change_nothing(with_cards, tmp_path, cards, said):
    (tmp_path / "m.csv").write_text("subject,eye,path\nS1,OD,scan.npy\n")
    arguments = command(
        "run", tmp_path / "store", "--manifest", tmp_path / "m.csv", "--cluster", "cuda", "--workers", 2
    )
    result = subprocess.run(arguments, env=with_cards(cards), capture_output=True, text=True, check=False)
    assert (result.returncode, said in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "store").exists()


@pytest.mark.slow
def test_each_gpu_gets_a_worker_that_is_checked_again_after_a_restart(with_cards):
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=with_cards(2), capture_output=True, text=True, check=False, timeout=900
    )
    lines = result.stdout.splitlines()
    assert lines[:3] == ["[3, 3] ['0,1', '1,0']", "['cuda', 'cuda'] {'127.0.0.1'}", "cuda"], result.stderr
    assert "cannot use its GPU. CuPy is not installed" in lines[4]


@pytest.mark.slow
def test_in_a_mixed_cluster_only_dask_cudas_workers_use_the_gpu(with_cards, hosts):
    from cohort_engine.device import active_device

    hosts.add_worker("gpu", with_cards(1), "cuda")
    hosts.add_worker("cpu", with_cards(1))
    with open_workers(hosts.file) as workers:
        workers.client.wait_for_workers(2, timeout=300)
        for name, device in (("gpu", "cuda"), ("cpu", "cpu")):
            assert workers.client.submit(active_device, workers=[name], pure=False).result(timeout=60) == device
