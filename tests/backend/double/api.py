"""What the real CuPy offers: each function's parameters, or null for a ufunc."""

import inspect
import re
from pathlib import Path

import numpy as np

TABLE = Path(__file__).with_name("api.json")


def _parameters(function):
    try:
        return list(map(str, inspect.signature(function).parameters.values()))
    except (TypeError, ValueError):
        # Cython leaves the signature in the docstring's first line, with C types before the names.
        listed = re.match(r"[\w.]+\((.*)\)", function.__doc__ or "")
        return listed and [part.split("=")[0].split(":")[0].split()[-1] for part in listed[1].split(",") if part]


def describe(cupy):
    table = {}
    spaces = {"": (cupy, np), "linalg.": (cupy.linalg, np.linalg), "fft.": (cupy.fft, np.fft)}
    for prefix, (theirs, numpy) in (spaces | {"ndarray.": (cupy.ndarray, np.ndarray)}).items():
        for name in sorted(set(dir(theirs)) & set(dir(numpy))):
            function = getattr(theirs, name)
            if name.startswith("_") or inspect.isclass(function) or not callable(function):
                continue
            if isinstance(getattr(numpy, name), np.ufunc):
                table[prefix + name] = None
            elif (parameters := _parameters(function)) is not None:
                table[prefix + name] = " ".join(re.split("[=:]", part)[0] for part in parameters if part != "self")
    return table
