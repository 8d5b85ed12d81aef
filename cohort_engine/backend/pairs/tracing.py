"""Turns the pair formulae into CUDA C, by running them on symbols that write down what is done to them."""

from collections.abc import Callable, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

from cohort_engine.backend.pairs import formulae


class Symbol:
    """A value in C. Products with a literal zero vanish, so a point with no momentum gets a shorter formula."""

    def __init__(self, name: str, lines: list[str]) -> None:
        self.name, self.lines = name, lines

    def derive(self, pattern: str, *operands: "Symbol | float") -> "Symbol":
        result = Symbol(f"t{len(self.lines)}", self.lines)
        self.lines.append(f"const real {result.name} = {pattern.format(*map(_spelt, operands))};")
        return result

    def __add__(self, other: "Symbol | float") -> "Symbol":
        return self if other == 0 else self.derive("{} + {}", self, other)

    def __sub__(self, other: "Symbol | float") -> "Symbol":
        return self if other == 0 else self.derive("{} - {}", self, other)

    def __rsub__(self, other: float) -> "Symbol":
        return self.derive("-{}", self) if other == 0 else self.derive("{} - {}", other, self)

    def __mul__(self, other: "Symbol | float") -> "Symbol | float":
        return 0.0 if other == 0 else self.derive("{} * {}", self, other)

    __radd__ = __add__
    __rmul__ = __mul__


def _spelt(value: Symbol | float) -> str:
    return value.name if isinstance(value, Symbol) else f"real({float(value)!r})"


def _on_symbols() -> SimpleNamespace:
    names = vars(formulae) | {
        "exp2": lambda value: value.derive("exp2({})", value),
        "maximum": lambda value, other: value.derive("fmax({}, {})", value, other),
    }
    for name, value in names.items():
        if hasattr(value, "py_func"):
            names[name] = FunctionType(value.py_func.__code__, names)
    return SimpleNamespace(**names)


symbolic = _on_symbols()  # The formulae, uncompiled.


def trace(step: Callable[..., Sequence[Any]], **lengths: int) -> str:
    """The statements of `sums = step(...)`, whose arguments are C arrays of these names and lengths."""
    lines: list[str] = []
    arrays = {name: tuple(Symbol(f"{name}[{at}]", lines) for at in range(length)) for name, length in lengths.items()}
    stores = [f"sums[{at}] = {_spelt(value)};" for at, value in enumerate(step(**arrays))]
    return "\n".join(lines + stores)
