"""A fork server that imports the libraries once, so that each local worker starts, and restarts, at once."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import forkserver
from pathlib import Path

from cohort_engine.engine.cluster.interrupts import interrupts_blocked
from cohort_engine.engine.cluster.launch import PROCESS_ENVIRONMENT

MODULES_VARIABLE = "COHORT_ENGINE_PRELOAD"
# The seed is the one that Dask gives its workers.
_DEFAULTS = PROCESS_ENVIRONMENT | {"PYTHONHASHSEED": "6640"}

_server_inherited: object = None


def start_method(modules: Sequence[str]) -> str:
    """How to make worker processes. The fork server is started if it is to be used, and then serves later runs."""
    global _server_inherited
    # macOS's system libraries are not safe to use after a fork.
    if sys.platform != "linux":
        return "spawn"
    environment = _DEFAULTS | dict(os.environ)
    # Without a path the server could import another copy of the product than this process did.
    environment |= {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "PYTHONSAFEPATH": "1"}
    status = Path("/proc/self/status").read_text().splitlines()
    inherited = environment, [line for line in status if line.startswith(("Umask", "Uid", "Gid", "Cpus_allowed"))]
    if getattr(forkserver._forkserver, "_forkserver_pid", True) is None:
        forkserver.set_forkserver_preload([f"{__package__}.preloaded"])
        with _environment(environment | {MODULES_VARIABLE: " ".join(modules)}), interrupts_blocked():
            forkserver.ensure_running()
        _server_inherited = inherited
    # A server that the user started, or that predates a change of credentials, would pass on the wrong state.
    return "forkserver" if _server_inherited == inherited else "spawn"


@contextmanager
def _environment(wanted: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name in wanted.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
