"""A cluster in pods. The Dask operator's resources are made with kubectl, since its KubeCluster cannot use TLS."""

import json
import logging
import os
import re
import secrets
import subprocess
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from tempfile import TemporaryFile
from typing import Any

from cohort_engine.engine.cluster.launch import Launched, afterwards, call
from cohort_engine.engine.cluster.pods import PORT, operator_resources, secret
from cohort_engine.schema.cluster import Kubernetes
from cohort_engine.schema.errors import CohortError, UsageError

_SECONDS_BETWEEN_QUERIES = 5
_SECONDS_BEFORE_SAYING = 20

_log = logging.getLogger("cohort_engine")


def preflight(wanted: Kubernetes) -> None:
    if not find_spec("cryptography"):
        raise UsageError('TLS needs cryptography. In the project\'s folder, run `pip install ".[kubernetes]"`.')
    name = "cohort-engine-trial"
    try:
        _create(wanted, [secret(name, "", ""), *operator_resources(wanted, name)], "--dry-run=server")
    except CohortError as error:
        raise UsageError(
            f"Kubernetes cannot start the cluster. {error}\nIt needs the Dask operator, and your right to create "
            f"its resources and a secret in the namespace {wanted.namespace}."
        ) from None


@contextmanager
def launch(wanted: Kubernetes, preload: Sequence[str]) -> Iterator[Launched]:
    from distributed import Security

    security = Security.temporary()
    name = f"cohort-engine-{secrets.token_hex(4)}"
    resources = [secret(name, security.tls_worker_cert, security.tls_worker_key), *operator_resources(wanted, name)]
    names = [f"{resource['kind'].lower()}/{resource['metadata']['name']}" for resource in resources]
    with afterwards(_kubectl(wanted, "delete", *names, "--ignore-not-found", "--wait=false")):
        _create(wanted, resources)
        pods = _Pods(wanted, name)
        pods.wait_for_scheduler()
        with _forwarded_port(wanted, name) as port:
            yield Launched(f"tls://127.0.0.1:{port}", security, pods.tend)


def _kubectl(wanted: Kubernetes, *arguments: str) -> list[str]:
    context = [f"--context={wanted.context}"] if wanted.context else []
    return ["kubectl", *context, f"--namespace={wanted.namespace}", *arguments]


def _create(wanted: Kubernetes, resources: list[dict[str, Any]], *options: str) -> None:
    listing = {"apiVersion": "v1", "kind": "List", "items": resources}
    call(_kubectl(wanted, "create", "--filename=-", *options), json.dumps(listing))


class _Pods:
    """The operator replaces pods itself. This only says what holds them up."""

    def __init__(self, wanted: Kubernetes, name: str) -> None:
        self._wanted, self._name = wanted, name
        self._holdup, self._last_query = "", 0.0

    def wait_for_scheduler(self) -> None:
        started, has_said = time.monotonic(), False
        while "Ready" not in (states := self._states("scheduler")):
            waited = time.monotonic() - started
            holdup = f"Its pod is {states[0]}." if states else "It has no pod. Check that the Dask operator is running."
            if waited > 60 * self._wanted.wait_minutes:
                raise CohortError(f"The scheduler did not start in {self._wanted.wait_minutes:g} minutes. {holdup}")
            if waited > _SECONDS_BEFORE_SAYING and not has_said:
                has_said = True
                _log.warning(f"Waiting for the scheduler, for up to {self._wanted.wait_minutes:g} minutes. {holdup}")
            time.sleep(1)

    def tend(self, names: Collection[str]) -> str:
        if not names and time.monotonic() - self._last_query > _SECONDS_BETWEEN_QUERIES:
            with suppress(CohortError):
                self._holdup = f"The workers' pods are {', '.join(self._states('worker')) or 'not made yet'}."
            self._last_query = time.monotonic()
        return self._holdup

    def _states(self, component: str) -> list[str]:
        selector = f"--selector=dask.org/cluster-name={self._name},dask.org/component={component}"
        pods = json.loads(call(_kubectl(self._wanted, "get", "pods", selector, "--output=json")))["items"]
        return sorted({_state(pod.get("status", {})) for pod in pods})


def _state(status: dict[str, Any]) -> str:
    for container in status.get("containerStatuses", []):
        if container.get("ready"):
            return "Ready"
        if waiting := container.get("state", {}).get("waiting"):
            return f"waiting ({waiting.get('reason')})"
    reasons = [entry["message"] for entry in status.get("conditions", []) if entry.get("message")]
    return status.get("phase", "Pending") + (f" ({reasons[0]})" if reasons else "")


@contextmanager
def _forwarded_port(wanted: Kubernetes, name: str) -> Iterator[int]:
    command = _kubectl(wanted, "port-forward", "--address=127.0.0.1", f"service/{name}-scheduler", f":{PORT}")
    # If this process is killed, the forwarder is the reaper's to end.
    with (
        TemporaryFile("w+") as output,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        ) as link,
        afterwards(["sh", "-c", 'kill "$0" 2>/dev/null', str(link.pid)]),
    ):
        for _ in range(600):
            time.sleep(0.1)
            said = os.pread(output.fileno(), 4096, 0).decode(errors="replace")
            if (found := re.search(r"Forwarding from 127\.0\.0\.1:(\d+) ", said)) or link.poll() is not None:
                break
        if not found:
            raise CohortError(f"`kubectl port-forward` did not reach the scheduler: {said.strip()}")
        yield int(found[1])
