"""The workers of one command. Dask is imported, and they are started, only when there is work."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from cohort_engine.engine.cluster.interrupts import first_interrupt_deferred
from cohort_engine.schema.errors import CohortError, UsageError

if TYPE_CHECKING:
    from distributed import Client

    from cohort_engine.engine.cluster.launch import Launched
    from cohort_engine.engine.cluster.session import Session

Probe = Callable[[], str | None]

# Each has `preflight`, which changes nothing, and `launch`.
_LAUNCHERS = {"local": "local", "cuda": "local", "scheduler": "running", "slurm": "slurm", "kubernetes": "kubernetes"}
_SECONDS_TO_CONNECT = 10
_MINUTES_FOR_A_GIVEN_CLIENT = 240


class Workers:
    """A context manager. It closes whatever it started, and never a client that it was given.

    `cluster` is `local`, `cuda`, a scheduler's address, a YAML file or a client. `activate_gpu` runs on each of
    dask-cuda's workers, with its number of threads, before it takes work. Local workers start with the modules in
    `preload` already imported.
    """

    def __init__(
        self,
        cluster: "str | Path | Client | None" = None,
        n_workers: int | None = None,
        *,
        activate_gpu: Callable[[int], object] | None = None,
        preload: Sequence[str] = (),
    ) -> None:
        self._activate_gpu, self._preload = activate_gpu, preload
        self._stack = ExitStack()
        self._session: Session | None = None
        self._given: Any = None
        self._wanted: Any = None
        if cluster is None or isinstance(cluster, str | Path):
            from cohort_engine.engine.cluster.description import describe

            self._wanted = describe("local" if cluster is None else cluster, n_workers)
        elif n_workers is not None:
            raise UsageError("The number of workers is for `local` and `cuda` only, not for a client of your own.")
        elif not hasattr(cluster, "submit") or cluster.asynchronous:
            raise UsageError("Give a synchronous distributed.Client. For a cluster object, that is Client(cluster).")
        else:
            self._given = cluster
        self._kind = self._wanted.kind if self._wanted else "client"

    def __enter__(self) -> Self:
        """Finds what is wrong with the cluster before anything is changed, as far as that takes no job or pod."""
        if self._kind in ("client", "scheduler"):
            self._connect()
        elif self._kind != "local" or self._wanted.tls:
            self._preflight()
        return self

    def __exit__(self, *failure: Any) -> None:
        session, self._session = self._session, None
        self._stack.__exit__(*failure or (None, None, None))
        if session and any(failure):
            from distributed.client import ClosedClientError, FutureCancelledError, FuturesCancelledError
            from distributed.comm import CommClosedError

            if isinstance(
                failure[1], FutureCancelledError | FuturesCancelledError | CommClosedError | ClosedClientError
            ):
                lost = CohortError("The cluster was lost. Nothing committed is lost; run again to resume.")
                raise session.failure or lost from None

    @property
    def client(self) -> "Client":
        session = self._connect()
        session.check(None)
        return session.client

    @property
    def is_connected(self) -> bool:
        return self._session is not None

    def check(self, probe: Probe) -> None:
        """Raise an error that lists every unfit worker. One that joins later is checked too, and stops the run.

        `probe` runs on each worker, and returns what that worker cannot see, or None.
        """
        if self._kind not in ("local", "cuda"):
            self._connect().check(probe)

    def _preflight(self) -> ModuleType:
        launcher = import_module(f"{__package__}.{_LAUNCHERS[self._kind]}")
        launcher.preflight(self._wanted)
        return launcher

    def _connect(self) -> "Session":
        if self._session is None:
            starts_here = self._kind in ("local", "cuda", "slurm")
            with ExitStack() as stack:
                with first_interrupt_deferred() if starts_here else nullcontext():
                    session = self._open_session(stack)
                self._session, self._stack = session, stack.pop_all()
        return self._session

    def _open_session(self, stack: ExitStack) -> "Session":
        from cohort_engine.engine.cluster.launch import Launched, repeating

        if self._given:
            launched, client, wait_minutes = Launched(""), self._given, _MINUTES_FOR_A_GIVEN_CLIENT
            if client.status != "running":
                raise UsageError("The client is closed. Give one that is connected to a scheduler.")
        else:
            launched = stack.enter_context(self._preflight().launch(self._wanted, self._preload))
            client, wait_minutes = stack.enter_context(_open_client(launched)), self._wanted.wait_minutes
        from cohort_engine.engine.cluster.session import SECONDS_BETWEEN_LOOKS, Session

        session = Session(client, None if self._kind == "local" else self._activate_gpu, launched.tend, wait_minutes)
        stack.callback(session.close)
        stack.enter_context(repeating(session.look, SECONDS_BETWEEN_LOOKS))
        return session


def _open_client(launched: "Launched") -> "Client":
    from distributed import Client
    from distributed.versions import VersionMismatchWarning

    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):  # The session reports those.
            timeout = {"timeout": _SECONDS_TO_CONNECT} if isinstance(launched.target, str) else {}
            return Client(launched.target, security=launched.security, set_as_default=False, **timeout)
    except (OSError, ValueError, RuntimeError) as error:
        cause = f"{error} ({error.__cause__})" if error.__cause__ else error
        raise UsageError(
            f"Cannot reach the scheduler: {cause}. Check that it is running at that address, that it uses TLS "
            "only if the address does, and that the certificates are its own."
        ) from None
