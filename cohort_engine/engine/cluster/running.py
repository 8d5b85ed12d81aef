"""A scheduler that somebody else started."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import ip_address
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import psutil

from cohort_engine.engine.cluster.launch import Launched
from cohort_engine.schema.cluster import Running
from cohort_engine.schema.errors import UsageError

if TYPE_CHECKING:
    from distributed import Security


def preflight(wanted: Running) -> None:
    if wanted.address.startswith("tls://"):
        _security(wanted)
    elif not wanted.allow_unencrypted and not _is_this_machine(urlsplit(wanted.address).hostname or ""):
        raise UsageError(
            f"{wanted.address} would carry the trial's data over the network unencrypted. Use a cluster file with "
            "`kind: scheduler` and either a tls:// address with certificates, or `allow_unencrypted: true`."
        )


@contextmanager
def launch(wanted: Running, preload: Sequence[str]) -> Iterator[Launched]:
    yield Launched(wanted.address, _security(wanted) if wanted.address.startswith("tls://") else None)


def _security(wanted: Running) -> "Security":
    """The file's certificates, or else those of Dask's own configuration."""
    from distributed import Security

    files = {"tls_ca_file": wanted.ca_file, "tls_client_cert": wanted.certificate, "tls_client_key": wanted.key}
    given = {name: path and str(path) for name, path in files.items()} if wanted.ca_file else {}
    security = Security(require_encryption=True, **given)
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise UsageError(f"Cannot load the certificates: {error}. Each must be PEM, and the key must fit.") from None
    if context is None:
        raise UsageError(
            f"{wanted.address} needs certificates. Use a cluster file with `kind: scheduler`, `address`, `ca_file`, "
            "`certificate` and `key`."
        )
    return security


def _is_this_machine(host: str) -> bool:
    """Other names are not looked up: what they resolve to can change."""
    try:
        own = {entry.address for entries in psutil.net_if_addrs().values() for entry in entries}
        return ip_address(host).is_loopback or host in own
    except ValueError:
        return host == "localhost"
