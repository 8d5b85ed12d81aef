"""Lives on the scheduler for one run. It turns retries off, and holds each joining worker until it is checked."""

import asyncio
import pickle
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from distributed import Scheduler, SchedulerPlugin, Worker
from distributed.core import Status, clean_exception
from distributed.protocol import Serialize, Serialized, deserialize
from distributed.protocol.pickle import dumps

from cohort_engine.engine.cluster.installation import mismatch
from cohort_engine.schema.errors import CohortError

_SECONDS_TO_SETTLE = 1
# A first check of a GPU compiles its kernels.
_SECONDS_FOR_CHECKS = 300
_UNREACHABLE = "cannot be reached from the scheduler. Open its ports, or choose another network interface"
_STATUS_CHANGE = "worker-status-change"


class Gate(SchedulerPlugin):
    """`expected` is the driver's library versions, or None if the workers share its installation.

    Functions arrive pickled, since only the workers need to load them.
    """

    def __init__(self, name: str, client: str, expected: dict[str, Any] | None, activate_gpu: bytes | None) -> None:
        self.name, self._client, self._expected, self._activate_gpu = name, client, expected, activate_gpu
        self._probe: bytes | None = None
        self._problems: dict[str, str] = {}

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler, self._opened = scheduler, asyncio.Event()
        others = _gates(self._scheduler)
        self._allowed_failures: int = others[0]._allowed_failures if others else scheduler.allowed_failures
        scheduler.allowed_failures = 0
        scheduler.handlers.update(self._handlers())
        scheduler.stream_handlers[_STATUS_CHANGE] = partial(_change_status_once_admitted, scheduler)

    async def admit(self, address: str) -> None:
        if not await self._vet(address):
            await self._opened.wait()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._client:  # Even a driver that is killed leaves the scheduler as it was.
            self.leave()

    async def check(self, probe: bytes | None) -> None:
        self._probe = probe
        await asyncio.gather(*map(self._vet, list(self._scheduler.workers)))

    def report(self) -> dict[str, Any]:
        return {"names": [str(worker.name) for worker in self._scheduler.running], "problems": self._problems}

    def leave(self) -> None:
        self._scheduler.remove_plugin(self.name)
        for name in self._handlers():
            del self._scheduler.handlers[name]
        if not _gates(self._scheduler):
            self._scheduler.allowed_failures = self._allowed_failures
            self._scheduler.stream_handlers[_STATUS_CHANGE] = self._scheduler.handle_worker_status_change
        # The run's tasks must be gone before a held worker gets in.
        asyncio.get_running_loop().call_later(_SECONDS_TO_SETTLE, self._opened.set)

    def _handlers(self) -> dict[str, Callable[..., Any]]:
        return {f"{self.name}_{action}": getattr(self, action) for action in ("check", "report", "leave")}

    async def _vet(self, address: str) -> bool:
        if (worker := self._scheduler.workers.get(address)) is None:
            return True
        try:
            problem = await asyncio.wait_for(self._find_problem(address, worker.versions), _SECONDS_FOR_CHECKS)
        except TimeoutError:
            problem = "did not finish its checks. Its file system or its GPU may be hanging"
        except OSError:
            await asyncio.sleep(_SECONDS_TO_SETTLE)
            if worker.status == Status.init:  # The scheduler does not notice the death of a worker that is held.
                await self._scheduler.remove_worker(address, stimulus_id=self.name, expected=True)
            problem = _UNREACHABLE if address in self._scheduler.workers else None
        except Exception as error:
            problem = f"failed its checks with {type(error).__name__}: {error}"
        if problem:
            self._problems[address if worker.name == address else f"{worker.name} ({address})"] = problem
        return not problem

    async def _find_problem(self, address: str, versions: dict[str, Any]) -> str | None:
        if self._expected and (problem := await mismatch(versions, self._expected, partial(self._run, address))):
            return f"{problem}. Give it the driver's installation, or stop it"
        if self._probe and (unseen := await self._run(address, _call_probe, self._probe)):
            return f"cannot see {unseen}. Mount it at the same path or give it the credentials, or stop it"
        if self._activate_gpu and await self._run(address, _has_gpu):
            try:
                return await self._run(address, _activate, self._activate_gpu)
            except OSError:
                return "died while it checked its GPU. Run `cohort-engine doctor` on its machine"
        return None

    async def _run(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        answer = await self._scheduler.rpc(address).run(function=dumps(function), args=dumps(arguments))
        answer = {name: _unpack(value) for name, value in answer.items()}
        if answer["status"] == "error":
            raise clean_exception(**answer)[1] or CohortError(answer["exception_text"])
        return answer["result"]


def _unpack(value: Any) -> Any:
    """The scheduler leaves what it receives packed, or only wrapped if the worker is in its own process."""
    if isinstance(value, Serialized):
        return deserialize(value.header, value.frames)
    return value.data if isinstance(value, Serialize) else value


def _gates(scheduler: Scheduler) -> list[Gate]:
    return [plugin for plugin in scheduler.plugins.values() if isinstance(plugin, Gate)]


async def _change_status_once_admitted(scheduler: Scheduler, worker: str, **change: Any) -> None:
    """A new worker gets tasks once the scheduler hears that it is running, so that news is held back.

    A worker plugin could not do this: a worker with the wrong installation cannot load one, or say why.
    """
    if worker in scheduler.workers and scheduler.workers[worker].status == Status.init:
        await asyncio.gather(*(gate.admit(worker) for gate in _gates(scheduler)))
    scheduler.handle_worker_status_change(worker=worker, **change)


def _has_gpu(dask_worker: Worker) -> bool:
    """Both LocalCUDACluster and `dask cuda worker` add this preload. A CPU worker on a GPU node has none."""
    return any(preload.name == "dask_cuda.initialize" for preload in dask_worker.preloads)


async def _call_probe(probe: bytes) -> str | None:
    try:
        return await asyncio.to_thread(lambda: pickle.loads(probe)())
    except OSError as error:  # It would pass for a lost connection.
        return f"the store or the scans ({error.strerror or error})"


async def _activate(activate_gpu: bytes, dask_worker: Worker) -> str | None:
    try:
        await asyncio.to_thread(_activate_once, activate_gpu, dask_worker.state.nthreads)
    except Exception as error:
        return f"cannot use its GPU. {error if isinstance(error, CohortError) else repr(error)}"
    return None


@cache
def _activate_once(activate_gpu: bytes, threads: int) -> None:
    pickle.loads(activate_gpu)(threads)
