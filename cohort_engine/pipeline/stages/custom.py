"""Apply a user's own function to a scan."""

import hashlib
import inspect
import math
import numbers
import re
from collections.abc import Callable, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.schema.errors import TransientScanError
from cohort_engine.schema.variables import join_datasets

RESERVED_COLUMNS = ("scan_id", "reason")


def code_digest(function: Callable) -> str:
    """Of a function's code and the values that it uses, so that an edit does not leave old answers in place.

    It follows calls within the function's own module. What other modules do is for the user's `version` to cover.
    """
    from dask.tokenize import tokenize

    home, followed = getattr(inspect.unwrap(getattr(function, "func", function)), "__module__", None), set()

    def describe(value: Any) -> Any:
        if isinstance(value, str | bytes | numbers.Number | None):
            return repr(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, describe(value.co_consts)
        if isinstance(value, tuple | list):
            return list(map(describe, value))
        if isinstance(value, set | frozenset | dict):
            return sorted(map(repr, map(describe, value.items() if isinstance(value, dict) else value)))
        if isinstance(value, partial):
            return describe((value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return describe((value.__func__, value.__self__))
        if id(value) in followed or inspect.ismodule(value):
            return getattr(value, "__name__", None)
        followed.add(id(value))
        if isinstance(value, FunctionType) and (value.__module__ == home or value is function):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            used = {name: value.__globals__.get(name) for name in _names_in(value.__code__)}
            return describe((value.__code__, value.__defaults__, value.__kwdefaults__, cells, sorted(used.items())))
        if hasattr(value, "__wrapped__"):
            return describe(value.__wrapped__)
        if inspect.isclass(value) or inspect.isroutine(value):
            own = vars(value).values() if inspect.isclass(value) and value.__module__ == home else ()
            return value.__qualname__, describe([part for part in own if isinstance(part, FunctionType)])
        if type(value).__module__ == home:
            return describe((type(value), getattr(value, "__dict__", None)))
        return tokenize(value)

    return hashlib.sha256(repr(describe(function)).encode()).hexdigest()


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def step(measure: Step, recipe: Mapping[str, Any], function: Callable | None) -> Step:
    return Step(STAGE, recipe, {**measure.inputs, "measure": measure}, private=function)


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    scan = join_datasets(result.dataset for result in inputs.values() if result.dataset is not None)
    try:
        answer = step.private(scan)
        row = answer if isinstance(answer, Mapping) else {"value": answer}
        return Result(values={_column_name(name): _scalar(value) for name, value in row.items()})
    except Exception as error:
        raise TransientScanError(f"{type(error).__name__}: {error}") from None


def _column_name(name: Any) -> str:
    if not re.fullmatch(r"\w+", str(name)) or str(name).lower() in RESERVED_COLUMNS:
        raise ValueError(f"{name!r} cannot name a column. Use letters, digits and underscores.")
    return str(name)


def _scalar(value: Any) -> Any:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, str | bool | int | float | None):
        raise TypeError(f"Return a number, or a dictionary of numbers and text, not {type(value).__name__}.")
    return None if isinstance(value, float) and not math.isfinite(value) else value


STAGE = Stage("map", 1, compute)
