import ctypes
import os
import signal

import psutil
import pytest

from cohort_engine import ScanError, UsageError
from cohort_engine.engine.cluster import Workers
from cohort_engine.engine.driver import Driver
from cohort_engine.engine.ledger import Ledger
from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.store import Store


def make_stage():
    def compute(step, inputs):
        action = step.parameters.get("action")
        if action == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if action == "hang":
            ctypes.PyDLL(None).sleep(60)  # With the GIL held.
        if action:
            raise ScanError("unreadable") if action == "refuse" else KeyError("/secret/path")
        return Result(values={"sum": step.parameters["n"] + sum(result.values["sum"] for result in inputs.values())})

    return Stage("add", 1, compute)


def test_a_key_follows_version_parameters_and_inputs_but_nothing_private():
    stage = make_stage()
    base = Step(stage, {"n": 1, "m": 2})
    assert base.key == Step(stage, {"m": 2, "n": 1}, private="path").key
    changed = [
        Step(stage._replace(version=2), base.parameters),
        Step(stage, {"n": 1}),
        Step(stage, base.parameters, {"a": base}),
    ]
    assert len({step.key for step in [base, *changed]}) == 4
    assert len({Step(stage, {}, {"a": step}).key for step in changed}) == 3


def test_each_kind_of_failure_stays_with_its_own_unit(client, tmp_path):
    stage, actions = make_stage(), {3: "crash", 7: "refuse", 11: "bug"}
    firsts = [Step(stage, {"n": n, "action": actions.get(n)}) for n in range(20)]
    seconds = [Step(stage, {"n": 100}, {"first": first}) for first in firsts]
    ledger = Ledger(Store(tmp_path).results)
    units = [[[first, second]] for first, second in zip(firsts, seconds, strict=True)]
    Driver(Workers(client), show_progress=False).run_steps(ledger, lambda: units, title="test")
    assert {n for n, step in enumerate(seconds) if ledger.failure(step)} == set(actions)
    assert all(ledger.record(seconds[n]).values["sum"] == 100 + n for n in range(20) if n not in actions)
    assert "crashed" in ledger.failure(seconds[3])
    assert "KeyError" in ledger.failure(seconds[11])
    assert "secret" not in ledger.failure(seconds[11])
    # Only a failure that is sure to recur is remembered.
    assert [n for n, step in enumerate(firsts) if Ledger(Store(tmp_path).results).is_due(step)] == [3, 11]


def test_a_hung_step_is_ended_and_named(client, tmp_path):
    steps = [Step(make_stage(), {"n": n, "action": "hang" if n == 2 else None}) for n in range(6)]
    ledger, driver = Ledger(Store(tmp_path).results, ()), Driver(Workers(client), show_progress=False, time_limit_s=2)
    driver.run_steps(ledger, lambda: [[[step]] for step in steps], title="test")
    assert ["hung" in str(ledger.failure(step)) for step in steps] == [n == 2 for n in range(6)]
    assert sum(map(ledger.is_done, steps)) == 5


def test_the_local_cluster_listens_only_on_loopback(client):
    client.wait_for_workers(2)
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    assert {link.laddr.ip for one in family for link in one.net_connections() if link.status == "LISTEN"} == {
        "127.0.0.1"
    }


@pytest.mark.parametrize("arguments", [("locl", None), (None, 0), ("tcp://127.0.0.1:1", 2)])
def test_wrong_clusters_are_refused(arguments):
    with pytest.raises(UsageError):
        Workers(*arguments)
