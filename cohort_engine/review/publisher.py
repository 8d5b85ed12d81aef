"""Brings the tables up to date while the reviewer reads on.

That takes seconds in a large trial, so another process does it, and the page never waits for this one's interpreter.
"""

import subprocess
import sys
import threading
import time

from cohort_engine.cohort import Cohort

_PUBLISH = "import os, sys, cohort_engine; os.nice(10); cohort_engine.Cohort.open(sys.argv[1]).corrections.publish()"
_LEAST_PAUSE_S = 1.0
_REST = 3  # Times as long as the last one took. Each is a whole snapshot, so a fast reviewer's are gathered up.


class Publisher:
    """Changes are numbered from 1. The tables hold all of them up to `n_published`."""

    def __init__(self, cohort: Cohort) -> None:
        self._cohort, self._changed = cohort, threading.Condition()
        self.n_wanted = self.n_published = 0
        self.problem: str | None = None
        self._is_closing = False
        self._thread = threading.Thread(target=self._keep_up, name="publisher", daemon=True)
        self._thread.start()

    def request(self) -> int:
        with self._changed:
            self.n_wanted += 1
            self._changed.notify()
            return self.n_wanted

    @property
    def is_behind(self) -> bool:
        return self.n_published < self.n_wanted

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._thread.join()
        if self.is_behind:
            self._cohort.corrections.publish()
            self.n_published = self.n_wanted

    def _keep_up(self) -> None:
        pause = _LEAST_PAUSE_S
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self.is_behind or self._is_closing)
                if self._changed.wait_for(lambda: self._is_closing, pause):
                    return
                wanted, started = self.n_wanted, time.monotonic()
            command = [sys.executable, "-P", "-c", _PUBLISH, str(self._cohort.path)]
            # In a process group of its own, so that the Ctrl-C which stops the server lets it finish.
            done = subprocess.run(command, capture_output=True, text=True, process_group=0, check=False)
            if done.returncode:
                self.problem = done.stderr.strip().rpartition("\n")[2].split(": ", 1)[-1] or "It was stopped."
            else:
                self.problem, self.n_published = None, wanted
            pause = max(_LEAST_PAUSE_S, _REST * (time.monotonic() - started))
