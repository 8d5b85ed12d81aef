"""A scheduler in this process, and groups of workers in Slurm jobs, whose scripts dask-jobqueue writes."""

import logging
import os
import secrets
import shlex
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from cohort_engine.engine.cluster.launch import (
    DASK_ENVIRONMENT,
    HTTP_ADDRESS,
    PROCESS_ENVIRONMENT,
    SECONDS_TO_JOIN,
    USABLE_MEMORY,
    WORKER_OPTIONS,
    Launched,
    afterwards,
    call,
    processes_and_threads,
)
from cohort_engine.schema.cluster import Slurm, SlurmGroup
from cohort_engine.schema.errors import CohortError, UsageError

_SECONDS_BETWEEN_QUERIES = 5
_MOST_FAILED_STARTS = 3
_LOG_LINES = 8
_KEY_FILES = {"--tls-ca-file": "certificate.pem", "--tls-cert": "certificate.pem", "--tls-key": "key.pem"}

_log = logging.getLogger("cohort_engine")


def preflight(wanted: Slurm) -> None:
    if not (find_spec("dask_jobqueue") and find_spec("cryptography")):
        raise UsageError('Slurm needs dask-jobqueue. In the project\'s folder, run `pip install ".[slurm]"`.')
    if wanted.interface:
        from distributed.utils import get_ip_interface

        try:
            get_ip_interface(wanted.interface)
        except ValueError as error:
            raise UsageError(f"The cluster file's `interface` is wrong: {error}.") from None
    for number, group in enumerate(wanted.groups, 1):
        try:
            call(
                ["sbatch", "--test-only"],
                job_script(wanted, group, "tls://scheduler:0", wanted.shared_folder / "cohort-engine", "job"),
            )
        except CohortError as error:
            raise UsageError(f"Slurm cannot run group {number} of the cluster file. {error}") from None


@contextmanager
def launch(wanted: Slurm, preload: Sequence[str]) -> Iterator[Launched]:
    from distributed import Scheduler, Security, SpecCluster

    security = Security.temporary()
    # The folder's name is also that of the jobs.
    folder = wanted.shared_folder / f"cohort-engine-{secrets.token_hex(6)}"
    options = {"security": security, "protocol": "tls", "interface": wanted.interface, "port": 0}
    options |= {"dashboard": False, "dashboard_address": HTTP_ADDRESS, "allowed_failures": 0}
    with ExitStack() as stack:
        cluster = stack.enter_context(
            SpecCluster(
                scheduler={"cls": Scheduler, "options": options}, security=security, silence_logs=logging.CRITICAL
            )
        )
        stack.enter_context(afterwards(["scancel", *_own_jobs(folder)], ["rm", "-rf", "--", str(folder)]))
        try:
            (wanted.log_folder or wanted.shared_folder).mkdir(parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, parents=True)
            for name, content in (("certificate.pem", security.tls_worker_cert), ("key.pem", security.tls_worker_key)):
                (folder / name).touch(mode=0o600)
                (folder / name).write_text(content)
        except OSError as error:
            raise CohortError(
                f"Cannot write {error.filename}: {error.strerror}. Check `shared_folder` and `log_folder`."
            ) from None
        yield Launched(cluster, security, _Jobs(wanted, cluster.scheduler_address, folder).tend)


def job_script(wanted: Slurm, group: SlurmGroup, scheduler: str, folder: Path, worker_name: str) -> str:
    """dask-jobqueue pastes its arguments into the script as they are, so each is quoted here."""
    from dask_jobqueue.slurm import SLURMJob

    processes, threads = processes_and_threads(group)
    logs = str(wanted.log_folder or folder).replace("%", "%%")
    options = {"output": f"{logs}/cohort-engine-%j.log", "nodes": "1", **group.options}
    if group.gpus:
        options["gres"] = ":".join(filter(None, ["gpu", group.gpu_type, str(group.gpus)]))
    environment = PROCESS_ENVIRONMENT | DASK_ENVIRONMENT | wanted.environment
    keys = [word for option, name in _KEY_FILES.items() for word in (option, shlex.quote(str(folder / name)))]
    job = SLURMJob(
        scheduler=shlex.quote(scheduler),
        name=worker_name,
        job_name=folder.name,
        queue=group.partition,
        account=wanted.account,
        walltime=group.walltime,
        cores=processes * threads,
        processes=processes,
        job_cpu=group.cores,
        memory=int(USABLE_MEMORY * group.memory),
        job_mem=f"{group.memory // 2**20}M",
        interface=wanted.interface,
        death_timeout=SECONDS_TO_JOIN,
        python=f"exec {shlex.quote(str(wanted.python or sys.executable))} -P",
        worker_command="dask_cuda.cli" if group.gpus else "distributed.cli.dask_worker",
        worker_extra_args=[*WORKER_OPTIONS, *keys],
        job_extra_directives=[_directive(name, value) for name, value in options.items()],
        job_script_prologue=[
            *(f"{shlex.join(shlex.split(command))} || exit" for command in wanted.setup if command.strip()),
            *(f"export {name}={shlex.quote(value)}" for name, value in environment.items()),
        ],
    )
    return job.job_script()


def _directive(name: str, value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return f'--{name}="{escaped}"' if value else f"--{name}"


def _own_jobs(folder: Path) -> list[str]:
    return [f"--user={os.getuid()}", f"--name={folder.name}"]


@dataclass
class _Slot:
    """One job that should exist, and whichever job now fills the place."""

    group: SlurmGroup
    worker_name: str = ""
    job_id: str = ""
    has_joined: bool = False
    failed_starts: int = 0


class _Jobs:
    """dask-jobqueue's own cluster holds one shape of job, and replaces none unless it also scales to zero."""

    def __init__(self, wanted: Slurm, scheduler: str, folder: Path) -> None:
        self._wanted, self._scheduler, self._folder = wanted, scheduler, folder
        self._slots = [_Slot(group) for group in wanted.groups for _ in range(group.jobs)]
        self._numbers = count(1)
        self._holdup, self._last_query = "", time.monotonic()
        for slot in self._slots:
            self._submit(slot)

    def tend(self, names: Collection[str]) -> str:
        present = {name.split("-")[0] for name in names}
        for slot in self._slots:
            slot.has_joined |= slot.worker_name in present
        absent = [slot for slot in self._slots if slot.worker_name not in present]
        if absent and time.monotonic() - self._last_query > _SECONDS_BETWEEN_QUERIES:
            self._replace_ended(absent)
            self._last_query = time.monotonic()
        return self._holdup

    def _replace_ended(self, absent: list[_Slot]) -> None:
        try:
            listing = call(["squeue", "--noheader", "--all", *_own_jobs(self._folder), "--format=%i %T (%r)"])
        except CohortError as error:  # A busy controller says nothing about the jobs.
            self._holdup = str(error)
            return
        states = dict(line.removesuffix(" (None)").split(" ", 1) for line in listing.splitlines())
        self._holdup = f"Slurm's jobs are {', '.join(sorted(set(states.values()))) or 'ending at once'}."
        for slot in (slot for slot in absent if slot.job_id not in states):
            slot.failed_starts = 0 if slot.has_joined else slot.failed_starts + 1
            if slot.failed_starts >= _MOST_FAILED_STARTS:
                raise CohortError(f"Slurm jobs keep ending before their workers join. {self._last_words(slot)}")
            _log.warning(f"Slurm job {slot.job_id} has ended. Submitting another.")
            try:
                self._submit(slot)
                self._holdup = ""
            except CohortError as error:
                self._holdup = str(error)

    def _submit(self, slot: _Slot) -> None:
        slot.worker_name, slot.has_joined = f"{'gpu' if slot.group.gpus else 'cpu'}{next(self._numbers)}", False
        script = job_script(self._wanted, slot.group, self._scheduler, self._folder, slot.worker_name)
        slot.job_id = call(["sbatch", "--parsable"], script).strip().rsplit("\n", 1)[-1].split(";")[0]

    def _last_words(self, slot: _Slot) -> str:
        log = (self._wanted.log_folder or self._folder) / f"cohort-engine-{slot.job_id}.log"
        with suppress(OSError):
            lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
            return "\n  ".join(
                [f"Check the cluster file's `python`, `setup` and `interface`. Job {slot.job_id} said:", *lines]
            )
        return f"Job {slot.job_id} left no log. Check that every node sees {log.parent.parent}. {self._holdup}"
