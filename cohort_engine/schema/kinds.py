"""The kinds of entry in the vocabulary."""

from typing import Literal, NamedTuple


class Column(NamedTuple):
    kind: Literal["text", "number", "integer", "boolean"]
    meaning: str


class Table(NamedTuple):
    meaning: str
    columns: dict[str, Column]


class Variable(NamedTuple):
    dims: tuple[str, ...]
    dtype: str
    unit: str
    meaning: str
