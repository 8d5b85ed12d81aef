"""Becomes the CuPy double, unless the file that GPU_BROKEN names exists."""

import os
from pathlib import Path

from tests.backend.double import install

if Path(os.environ["GPU_BROKEN"]).exists():
    raise ImportError("broken")
install()
