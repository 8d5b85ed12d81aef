"""Whole runs on real processes. Each must end with the tables of an undisturbed run."""

import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest

from cohort_engine import Cohort
from tests.cluster.support import environment, family, is_alive, listening, wait_for
from tests.helpers import (
    COMPARED_TABLES,
    assert_same_tables,
    command,
    fields_of,
    small_cube,
    small_rows,
    write_manifest,
)

pytestmark = pytest.mark.slow

N_CUBES, N_SCANS = 4, 200


class Driver(psutil.Popen):
    def __init__(self, store, trial, *options, **variables):
        self.store, self.log = store, store.with_name(f"{time.monotonic_ns()}.log")
        arguments = command("run", store, *trial.arguments, *(options or ("--workers", 2)))
        with self.log.open("w") as log:
            super().__init__(arguments, stdout=log, stderr=log, env=environment(**variables), start_new_session=True)

    def reach(self, n_records):
        wait_for(lambda: self.poll() is not None or count_records(self.store) >= n_records or time.sleep(0.02))
        assert self.poll() is None, self.log.read_text()

    def finish(self, status=0):
        try:
            assert self.wait(600) == status, self.log.read_text()
        finally:
            if self.poll() is None:
                self.kill()
        assert "Traceback" not in self.log.read_text()
        return Cohort.open(self.store)

    def workers(self):
        return [child for child in self.children(recursive=True) if listening([child])]


def count_records(store):
    return sum(len(files) for _, _, files in os.walk(store / "records"))


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """Four cubes, enough for an atlas, and single B-scans cut from them."""
    folder = tmp_path_factory.mktemp("trial")
    rows = small_rows(folder, range(N_CUBES))
    for n in range(N_SCANS - N_CUBES):
        cube, name = small_cube(n % N_CUBES), "guilty" if n == 77 else f"line{n}"
        np.save(folder / f"{name}.npy", cube.image[n // N_CUBES][None])
        rows.append(
            {"scan_id": name, "subject": name, "visit": "baseline", "path": f"{name}.npy"}
            | fields_of(cube, pattern="line")
        )
    (folder / "settings.toml").write_text("[atlas]\nspokes = 24\nrings = 8\ncontrol_points = 80\n")
    arguments = ("--manifest", write_manifest(folder, rows), "--settings", folder / "settings.toml", "--until", "atlas")
    trial = SimpleNamespace(arguments=arguments)
    driver = Driver(folder / "store", trial)
    driver.reach(20)
    trial.sockets, trial.n_listeners = listening(family(driver)), len(driver.workers())
    trial.undisturbed, trial.n_records = driver.finish(), count_records(folder / "store")
    assert trial.undisturbed.status().scans == {"done": N_SCANS}
    assert len(trial.undisturbed.table("atlas")) == N_CUBES
    return trial


def moments(trial, seed, count):
    return sorted(random.Random(seed).sample(range(1, trial.n_records - 2 * N_CUBES), count))


def test_with_defaults_every_socket_is_on_loopback(trial):
    assert trial.n_listeners == 2
    assert {address.ip for address in trial.sockets} == {"127.0.0.1"}


def test_a_scheduler_and_workers_started_apart_with_tls(trial, hosts, tmp_path):
    hosts.add_worker("first")
    driver = Driver(tmp_path / "store", trial, "--cluster", hosts.file)
    driver.reach(1)
    hosts.add_worker("late")
    assert_same_tables(driver.finish(), trial.undisturbed)
    with hosts.client() as client:
        assert all(address.startswith("tls://") for address in client.nthreads())
    hosts.stop()


def test_kill_9_of_workers(trial, tmp_path):
    driver, choose = Driver(tmp_path / "store", trial), random.Random(1).choice
    for moment in moments(trial, 1, 6):
        driver.reach(moment)
        with suppress(psutil.NoSuchProcess):
            choose(wait_for(driver.workers)).kill()
    assert_same_tables(driver.finish(), trial.undisturbed)


def test_kill_9_of_the_driver(trial, tmp_path):
    for moment in moments(trial, 2, 3):
        driver = Driver(tmp_path / "store", trial)
        driver.reach(max(moment, count_records(driver.store) + 1))
        processes = family(driver)
        driver.kill()
        driver.wait()
        wait_for(lambda processes=processes: not any(map(is_alive, processes)), 30)
    assert_same_tables(Driver(tmp_path / "store", trial).finish(), trial.undisturbed)


def test_a_segfaulting_scan_among_200(trial, tmp_path):
    preload = [str(Path(__file__).with_name("segfault.py"))]
    cohort = Driver(tmp_path / "store", trial, DASK_DISTRIBUTED__WORKER__PRELOAD=preload).finish(3)
    failed = cohort.query("select scan_id, reason from scans where status != 'done'")
    assert list(failed.scan_id) == ["guilty"]
    assert "crashed" in failed.reason[0]
    for name in COMPARED_TABLES:
        ours, theirs = (one.table(name).query("subject != 'guilty'") for one in (cohort, trial.undisturbed))
        pd.testing.assert_frame_equal(ours.reset_index(drop=True), theirs.reset_index(drop=True), check_exact=True)


def test_two_racing_runs(trial, tmp_path):
    drivers = [Driver(tmp_path / "store", trial, "--workers", 1) for _ in range(2)]
    for cohort in [driver.finish() for driver in drivers]:
        assert_same_tables(cohort, trial.undisturbed)


def test_ctrl_c_stops_cleanly(trial, tmp_path):
    for while_starting in (True, False):
        driver = Driver(tmp_path / "store", trial)
        if while_starting:
            wait_for(lambda driver=driver: listening([driver]))
        else:
            driver.reach(*moments(trial, 3, 1))
        processes = family(driver)
        os.killpg(driver.pid, signal.SIGINT)  # A terminal sends it to the whole group.
        driver.finish(130)
        wait_for(lambda processes=processes: not any(map(is_alive, processes)), 30)
        assert "Warning" not in driver.log.read_text()
    assert_same_tables(Driver(tmp_path / "store", trial).finish(), trial.undisturbed)
