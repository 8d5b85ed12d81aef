"""Apply a user's own function to a scan."""

import hashlib
import math
import numbers
import re
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.schema.errors import TransientScanError
from cohort_engine.schema.variables import join_datasets

RESERVED_COLUMNS = ("scan_id", "reason")


def code_digest(function: Callable) -> str:
    """Of the function's own code, so that an edit without a new version does not leave old answers in place."""

    def describe(value: Any) -> Any:
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, [describe(constant) for constant in value.co_consts]
        if isinstance(value, tuple | frozenset):
            return (sorted if isinstance(value, frozenset) else list)(repr(describe(part)) for part in value)
        return value if isinstance(value, str | bytes | numbers.Number | None) else type(value).__name__

    inner = getattr(function, "func", function)
    code = getattr(inner, "__code__", None)
    bound = *getattr(function, "args", ()), *getattr(function, "keywords", {}).items()
    used = [cell.cell_contents for cell in getattr(inner, "__closure__", None) or ()]
    used += [inner.__globals__.get(name) for name in code.co_names] if code else []
    return hashlib.sha256(
        repr(describe((code, getattr(inner, "__defaults__", None), bound, *used))).encode()
    ).hexdigest()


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
