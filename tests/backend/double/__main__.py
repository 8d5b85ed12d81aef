"""`python -m tests.backend.double` rewrites the table of CuPy's functions from the installed CuPy. It needs no GPU."""

import json

import cupy

from tests.backend.double.api import TABLE, describe

TABLE.write_text(json.dumps(describe(cupy), indent=0) + "\n")
