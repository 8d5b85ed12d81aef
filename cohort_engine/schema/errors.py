"""The errors that the product raises on purpose. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable


class CohortError(Exception):
    """Base of every deliberate error."""


class UsageError(CohortError):
    """The call, the manifest or the settings are wrong. Nothing was changed."""


class StoreError(CohortError):
    """The store is damaged or cannot be written."""


class DamagedResultError(StoreError):
    """One stored result does not match its record."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return f"The store's {self.name} is missing or corrupt. Restore it from a backup, or `verify` and then `run`."


class ScanError(CohortError):
    """One scan cannot be processed. The message goes into tables, so it never holds a path."""


class TransientScanError(ScanError):
    """The cause lies outside what the result's key covers, so the next run tries again."""


class SourceUnavailableError(TransientScanError):
    """A scan's file cannot be read just now."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known name, or else all of them."""
    choices = list(known)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}."
