import os
import signal
import time
from functools import partial

import numpy as np
import pytest

from cohort_engine.engine.cluster import Workers
from cohort_engine.engine.mapreduce import CheckpointLost, Checkpoints, DaskMapReduce
from cohort_engine.schema.errors import CohortError
from cohort_engine.schema.mapreduce import SerialMapReduce
from cohort_engine.store.folder import open_folder

ITEMS = [0.1 * n for n in range(70)]


def make_step(log):
    """It notes each item that it advances, and can kill the first worker that meets the last item."""

    def grow(items, state, shared):
        factor, marker = shared
        if marker and max(items) > 6.85 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        with log.open("a") as stream:
            stream.write(f"{factor}\n" * len(items))
        grown = state.get("grown", np.array(items)) * factor
        return {"grown": grown}, {"total": grown}

    return grow


def reduction(client, folder):
    return DaskMapReduce(client, [partial(float, item) for item in ITEMS], Checkpoints(open_folder(folder), "key"))


def test_a_lost_worker_or_driver_repeats_no_finished_sweep_and_changes_no_bit(client, tmp_path):
    step, log, serial = make_step(tmp_path / "log"), tmp_path / "log", SerialMapReduce(ITEMS)
    expected = [serial.sweep(make_step(tmp_path / "serial"), (factor, None)) for factor in (2, 3, 5)]
    first = reduction(client, tmp_path)
    assert [first.sweep(step, shared) for shared in [(2, None), (3, tmp_path / "killed")]] == expected[:2]
    assert (tmp_path / "killed").exists()
    second = reduction(client, tmp_path)
    assert [second.sweep(step, (factor, None)) for factor in (2, 3, 5)] == expected
    assert sorted(log.read_text().split()) == ["2"] * 70 + ["3"] * 70 + ["5"] * 70
    assert second.devices == {"cpu"}


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_bytes(path.read_bytes()[:200])])
def test_a_missing_or_damaged_checkpoint_is_never_read_as_a_fresh_start(client, tmp_path, harm):
    step, eyes = make_step(tmp_path / "log"), reduction(client, tmp_path)
    eyes.sweep(step, (2, None))
    harm(tmp_path / "checkpoints/key/0-31.npz")
    with pytest.raises(CheckpointLost):
        eyes.sweep(step, (3, None))


@pytest.mark.slow
def test_a_block_that_kills_every_worker_stops_the_fit(tmp_path):
    def die(*_):
        time.sleep(1)  # A worker that dies while its nanny is still starting it is never replaced.
        os.kill(os.getpid(), signal.SIGKILL)

    with Workers(None, 2) as workers, pytest.raises(CohortError, match="keep dying"):
        DaskMapReduce(workers.client, [int], Checkpoints(open_folder(tmp_path), "key")).sweep(die, None)
