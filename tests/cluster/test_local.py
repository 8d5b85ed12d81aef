import os
import time

import pytest

from cohort_engine import UsageError
from cohort_engine.engine.cluster import Workers
from cohort_engine.engine.cluster.launch import DASK_ENVIRONMENT, PROCESS_ENVIRONMENT
from cohort_engine.pipeline.devices import open_workers
from tests.cluster.support import HOSTS


def test_a_given_client_keeps_its_own_work_and_is_probed(client):
    mine = client.submit(sum, [20, 22])
    client.wait_for_workers(2, timeout=60)
    with pytest.raises(UsageError, match=r"(?s)2 of the workers.*cannot see the scans"), Workers(client) as workers:
        workers.check(lambda: "the scans")
    assert mine.result(timeout=60) == 42


def test_workers_neither_pause_nor_spill(client):
    def settings(dask_worker):
        manager = dask_worker.memory_manager
        return manager.memory_pause_fraction, manager.memory_spill_fraction, os.environ["OPENBLAS_NUM_THREADS"]

    client.wait_for_workers(2, timeout=60)
    assert set(client.run(settings).values()) == {(False, False, os.environ.get("OPENBLAS_NUM_THREADS", "1"))}


@pytest.mark.slow
def test_a_hog_ends_only_its_own_worker_which_comes_back(tmp_path):
    from distributed import KilledWorker

    def hog():
        held = b"x" * 2**30
        time.sleep(60)
        return len(held)

    (tmp_path / "local.yaml").write_text("kind: local\nworkers: 2\nmemory_per_worker: 800MB\ntls: true\n")
    with Workers(tmp_path / "local.yaml") as workers:
        client = workers.client
        before = client.run(os.getpid)
        assert all(address.startswith("tls://127.0.0.1:") for address in before)
        with pytest.raises(KilledWorker):
            client.submit(hog).result(timeout=50)
        client.wait_for_workers(2, timeout=120)
        assert len(set(client.run(os.getpid).values()) & set(before.values())) == 1


@pytest.mark.slow
def test_a_later_cluster_sees_the_environment_as_it_is_then(monkeypatch):
    for value in ("first", "second"):
        monkeypatch.setenv("AWS_PROFILE_FOR_TEST", value)
        with Workers(None, 1) as workers:
            assert workers.client.submit(os.getenv, "AWS_PROFILE_FOR_TEST").result(timeout=60) == value


def test_a_client_with_workers_in_this_process_is_checked_too():
    from distributed import Client

    options = {"processes": False, "n_workers": 1, "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(worker_dashboard_address="127.0.0.1:0", **options) as client, open_workers(client) as workers:
        workers.check(lambda: None)
        assert workers.client.submit(sum, [1, 2]).result(timeout=60) == 3


def test_the_hosts_script_sets_what_the_product_sets():
    script = (HOSTS / "worker.sh").read_text().split()
    assert {f"{name}={value}" for name, value in (PROCESS_ENVIRONMENT | DASK_ENVIRONMENT).items()} <= set(script)
