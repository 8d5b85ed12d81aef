"""Keeps what deletes apart from what writes. Any number of writers may share a store; a cleaner has it alone.

Each puts down a lease and then looks for the others', so of two that start together at least one sees the other.
"""

import hashlib
import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from cohort_engine.schema.errors import StoreError, UsageError
from cohort_engine.store.folder import File, Folder

_RENEWED_EVERY_S, _LAPSES_AFTER_S = 20, 300
_held: ContextVar[frozenset[Folder]] = ContextVar("held", default=frozenset())


@contextmanager
def lease(root: Folder, *, alone: bool = False) -> Iterator[None]:
    if root in _held.get() and not alone:
        yield
        return
    name = f"leases/{'cleaner' if alone else 'writer'}-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(_RENEWED_EVERY_S):
            with suppress(StoreError):
                root.replace(name, b"")

    root.replace(name, b"")
    (renewer := threading.Thread(target=renew, daemon=True)).start()
    token = _held.set(_held.get() | {root})
    try:
        _refuse_rivals(root, name, alone)
        yield
    finally:
        _held.reset(token)
        ended.set()
        renewer.join()
        with suppress(StoreError):
            root.delete(name)


def _refuse_rivals(root: Folder, own: str, alone: bool) -> None:
    leases = {file.name: file for file in root.list("leases") if "/." not in file.name}
    now = leases.pop(own).modified  # By the store's clock, which may differ from this machine's.
    for name, file in leases.items():
        if _has_lapsed(file, now):
            root.delete(name)
        elif alone or name.startswith("leases/cleaner"):
            rival = "`gc` or `withdraw`" if name.startswith("leases/cleaner") else "another command"
            raise UsageError(
                f"The store is in use by {rival}. Try again when that has ended, "
                f"or {_LAPSES_AFTER_S // 60} minutes after it was killed elsewhere."
            )


def _has_lapsed(file: File, now: float) -> bool:
    import psutil

    _, machine, process, _ = file.name.split("-")
    is_old = now - file.modified > _LAPSES_AFTER_S
    if machine != _machine():
        return is_old
    try:
        holder = psutil.Process(int(process))
        # One that is suspended cannot renew, but will write again. A younger process only has its number.
        return holder.status() == psutil.STATUS_ZOMBIE or (is_old and holder.create_time() > file.modified)
    except psutil.NoSuchProcess:
        return True


def _machine() -> str:
    """Containers on one host can share its name, but not its process numbers. Other users' processes may be hidden."""
    namespace = Path("/proc/self/ns/pid")
    identity = socket.gethostname(), os.getuid(), namespace.exists() and namespace.stat().st_ino
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]
