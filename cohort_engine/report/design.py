"""Tells whether pages were made by this code. Every run asks, so it imports nothing slow."""

import hashlib
from functools import cache
from pathlib import Path

from cohort_engine.schema.version import __version__


@cache
def design_digest() -> str:
    """Changes with the code and the templates, so that an upgrade writes the pages again."""
    here = Path(__file__).parent
    sources = sorted([*here.glob("*.py"), *here.glob("templates/*")])
    return hashlib.sha256(b"".join([__version__.encode(), *(path.read_bytes() for path in sources)])).hexdigest()
