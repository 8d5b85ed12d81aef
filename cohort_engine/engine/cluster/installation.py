"""What must agree between the driver, the scheduler and every worker."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

# How many leading parts of each version must agree.
_PARTS = {"python": 2, "dask": 3, "distributed": 3, "cloudpickle": 2} | dict.fromkeys(
    ("msgpack", "tornado", "toolz", "numpy", "pandas"), 1
)
# It names nothing of ours, so it can be sent to a process that has another version, or none.
_read_version = partial(resolve_name, "cohort_engine:__version__")


async def mismatch(
    theirs: Mapping[str, Any], ours: Mapping[str, Any], run: Callable[[Callable[[], Any]], Awaitable[Any]]
) -> str | None:
    """How another process differs from this one, given Dask's `get_versions` of each and a way to run code there."""
    # Libraries come first: with another Python, even unpickling can crash.
    if problem := _library_mismatch(theirs, ours):
        return problem
    try:
        version = await run(_read_version)
    except ImportError as error:
        return f"cannot import cohort_engine ({error})"
    if version != _read_version():
        return f"has cohort_engine {version} where the driver has {_read_version()}"
    with suppress(ImportError, AttributeError):
        if await run(code_digest) == code_digest():
            return None
    return f"has cohort_engine {version}, but built from other code than the driver's"


def _library_mismatch(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> str | None:
    differences = []
    for name, parts in _PARTS.items():
        there, here = (str(side["packages"].get(name)).split(".")[:3] for side in (theirs, ours))
        if there[:parts] != here[:parts]:
            differences.append(f"{name} {'.'.join(there)} where the driver has {'.'.join(here)}")
    return f"has {', and '.join(differences)}" if differences else None


@cache
def code_digest() -> str:
    """Commits share a version number, and a worker at another one would file its numbers under the driver's keys."""
    sources = sorted(path.read_text(encoding="utf-8") for path in Path(__file__).parents[2].rglob("[!.]*.py"))
    return hashlib.sha256("\0".join(sources).encode()).hexdigest()
