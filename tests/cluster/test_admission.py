"""Which workers may take work on a scheduler that the user started, and how the scheduler is left."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from functools import partial

import pytest

from cohort_engine import CohortError, UsageError
from cohort_engine.engine.cluster import Workers, session
from cohort_engine.engine.driver import Driver
from tests.cluster.support import HOSTS, ROOT, Hosts, environment, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def observer(hosts):
    with hosts.client() as client:
        yield client


@pytest.fixture(autouse=True)
def no_workers_left(hosts, observer):
    yield
    if len(hosts.processes) > 1:
        hosts.stop(*hosts.processes[1:])
    wait_for(lambda: not observer.nthreads())


def state(observer):
    return observer.run_on_scheduler(
        lambda dask_scheduler: (dask_scheduler.allowed_failures, len(dask_scheduler.plugins))
    )


def blindness():
    return partial(os.getenv, "CANNOT_SEE")


def altered_copy(folder, file, addition):
    shutil.copytree(ROOT / "cohort_engine", folder / "cohort_engine", ignore=shutil.ignore_patterns("__pycache__"))
    with (folder / "cohort_engine" / file).open("a") as source:
        source.write(addition)
    return environment(folder)


def test_all_unfit_workers_are_named_at_once(hosts, observer, tmp_path):
    (tmp_path / "tornado-1.0.dist-info").mkdir()
    (tmp_path / "tornado-1.0.dist-info/METADATA").write_text("Name: tornado\nVersion: 1.0\n")
    missing = "\nimport multiprocessing\nif multiprocessing.parent_process():\n    raise ImportError('not here')\n"
    unfit = {
        "blind": (environment(CANNOT_SEE="the store"), "cannot see the store"),
        "old": (altered_copy(tmp_path / "a", "schema/version.py", "__version__ = '0.0.0'"), "has cohort_engine 0.0.0"),
        "patched": (altered_copy(tmp_path / "b", "jit.py", "\n"), "built from other code"),
        "bare": (altered_copy(tmp_path / "c", "__init__.py", missing), "cannot import cohort_engine"),
        "library": (environment(tmp_path), "has tornado 1.0 where"),
    }
    hosts.add_worker("sound")
    for name, (env, _) in unfit.items():
        hosts.add_worker(name, env)
    observer.wait_for_workers(len(unfit) + 1, timeout=300)
    with pytest.raises(UsageError) as raised, Workers(hosts.file) as workers:
        workers.check(blindness())
    lines = {line.split()[0]: line for line in str(raised.value).splitlines()[1:]}
    assert lines.keys() == unfit.keys()
    assert all(said in lines[name] for name, (_, said) in unfit.items())


def test_an_unfit_worker_that_joins_late_gets_no_work_and_stops_the_run(hosts, observer, tmp_path):
    with pytest.raises(CohortError, match=r"late .*cannot see the scans"), Workers(hosts.file) as workers:
        workers.check(blindness())
        future = workers.client.submit((tmp_path / "ran").touch)
        hosts.add_worker("late", environment(CANNOT_SEE="the scans"))
        future.result(timeout=180)
    assert observer.submit(sum, [1, 2]).result(timeout=60) == 3  # It is still there for the cluster's other users.
    assert not (tmp_path / "ran").exists()


def test_retries_are_off_until_the_last_run_leaves_even_by_kill_9(hosts, observer):
    before = state(observer)
    program = (
        "import sys; from cohort_engine.engine.cluster import Workers; "
        "(workers := Workers(sys.argv[1])).client; print(); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with Workers(observer):
        assert (before[0], state(observer)[0]) == (3, 0)
        other = subprocess.Popen([sys.executable, "-uc", program, hosts.file], env=environment(), **pipes)
        assert other.stdout.readline() == b"\n"
    assert state(observer)[0] == 0
    other.send_signal(signal.SIGKILL)
    other.communicate()
    wait_for(lambda: state(observer) == before, 30)


def test_waiting_for_workers_is_said_and_ends(hosts, caplog, monkeypatch):
    monkeypatch.setattr(session, "_SECONDS_BEFORE_SAYING", 0)
    impatient = hosts.folder / "impatient.yaml"
    impatient.write_text(hosts.file.read_text() + "wait_minutes: 0.05\n")
    with pytest.raises(CohortError, match=r"No worker came in 0\.05 minutes"), Workers(impatient) as workers:
        workers.client.submit(sum, [3, 4]).result(timeout=60)
    assert caplog.text.count("Waiting for workers") == 1


def test_another_clusters_certificates_are_refused(hosts, tmp_path):
    subprocess.run([HOSTS / "make-certificates.sh", tmp_path / "certificates"], check=True)
    assert {key.stat().st_mode & 0o777 for key in (tmp_path / "certificates").iterdir()} == {0o600}
    shutil.copy(hosts.file, tmp_path)
    with pytest.raises(UsageError, match="Cannot reach the scheduler"), Workers(tmp_path / "cluster.yaml"):
        pass


def test_a_lost_scheduler_is_a_clear_error(tmp_path):
    own = Hosts(tmp_path)
    with pytest.raises(CohortError, match="The cluster was lost"), Workers(own.file) as workers:
        workers.check(blindness())
        threading.Timer(1, own.stop).start()
        list(Driver(workers, show_progress=False).map(abs, [1], title="test"))
