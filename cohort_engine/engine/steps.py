"""A stage is a recipe. A step is one use of it, named by everything that decides its result."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import xarray as xr


class Result(NamedTuple):
    dataset: "xr.Dataset | None" = None
    values: Mapping[str, Any] = {}  # Small JSON figures, kept in the record, from which tables are built.
    files: Mapping[str, bytes] = {}  # Kept as they are, for `Results.read`.

    @property
    def arrays(self) -> "xr.Dataset":
        assert self.dataset is not None
        return self.dataset


class Stage(NamedTuple):
    """`version` must rise whenever the same inputs would give another result."""

    name: str
    version: int
    compute: Callable[["Step", Mapping[str, Result]], Result] | None = None  # None if the driver computes it.


@dataclass(frozen=True, eq=False)
class Step:
    """An input that is absent leaves no trace in the key, so stages can gain optional inputs."""

    stage: Stage
    parameters: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, "Step | Stored"] = field(default_factory=dict)
    private: Any = field(default=None, repr=False)  # Needed to compute, but never hashed or recorded.

    @property
    def stage_name(self) -> str:
        return self.stage.name

    @property
    def recipe(self) -> dict[str, Any]:
        inputs = {name: step.key for name, step in self.inputs.items()}
        return {"algorithm_version": self.stage.version, "parameters": self.parameters, "inputs": inputs}

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(json.dumps([self.stage.name, self.recipe], sort_keys=True).encode()).hexdigest()[:32]


class Stored(NamedTuple):
    """A committed result used as an input, whatever made it."""

    stage_name: str
    key: str
