"""From what the user gave as the cluster to a checked description of it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from cohort_engine.schema import cluster as models
from cohort_engine.schema.cluster import KINDS, MOST_WORKERS, AnyCluster, Local
from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.schema.section import Section

_MOST_BYTES = 2**16
_MOST_PROBLEMS = 20
_PARTS: dict[str, dict[str, type[Section]]] = {
    "slurm": {"groups": models.SlurmGroup},
    "kubernetes": {"groups": models.KubernetesGroup},
}


def describe(cluster: str | Path, n_workers: int | None) -> AnyCluster:
    path = Path(os.path.expanduser(cluster))  # noqa: PTH111 (Path's own raises for an unknown user)
    if path.suffix.lower() in (".yaml", ".yml"):
        described = _validate(_read(path), f"The cluster file {path}", path.absolute().parent)
    elif cluster in ("local", "cuda"):
        described = Local.model_validate({"kind": cluster})
    elif isinstance(cluster, str) and ":" in cluster:
        described = _validate({"kind": "scheduler", "address": cluster}, "The cluster", Path.cwd())
    else:
        raise UsageError(
            f"The cluster {str(cluster)!r} is not supported. Give `local`, `cuda`, a scheduler's address such as "
            "tls://HOST:PORT, or a FILE.yaml."
        )
    if n_workers is None:
        return described
    if not isinstance(described, Local) or not 1 <= n_workers <= MOST_WORKERS:
        raise UsageError(f"The number of workers is for `local` and `cuda` only, from 1 to {MOST_WORKERS}.")
    return described.model_copy(update={"workers": n_workers})


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text. YAML's own guesses would read 4:00:00 as 14400, and the account 0123 as 83."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            keys = [key.value for key, _ in node.value]
            raise yaml.YAMLError(f"{max(keys, key=keys.count)!r} is given twice")
        return mapping


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise UsageError(
                f"The cluster file {path} is over {_MOST_BYTES // 1024} kB. Check that it is the right one."
            )
        return yaml.load(content, _TextLoader)
    except OSError as error:
        raise UsageError(f"Cannot read the cluster file {path}: {error.strerror}.") from None
    except RecursionError:
        raise UsageError(f"The cluster file {path} is nested too deeply. Check that it is the right one.") from None
    except yaml.YAMLError as error:
        raise UsageError(f"The cluster file {path} is not valid YAML: {' '.join(str(error).split())}") from None


def _validate(content: Any, subject: str, folder: Path) -> AnyCluster:
    kind = content.get("kind") if isinstance(content, dict) else None
    if not isinstance(kind, str):
        raise UsageError(f"{subject} needs a line such as `kind: slurm`. {suggest('', KINDS)}")
    if kind not in KINDS:
        raise UsageError(f"{subject} has the unknown kind {kind!r}. {suggest(kind, KINDS)}")
    try:
        return KINDS[kind].model_validate(content, context=folder)
    except ValidationError as error:
        problems = (_explain(kind, problem) for problem in error.errors()[:_MOST_PROBLEMS])
        raise UsageError("\n  ".join([f"{subject} is wrong:", *problems])) from None


def _explain(kind: str, problem: Mapping[str, Any]) -> str:
    place = problem["loc"]
    message = problem["msg"].removeprefix("Value error, ").rstrip(".") + "."
    if problem["type"] == "extra_forbidden":
        owner = KINDS[kind] if len(place) == 1 else _PARTS[kind].get(place[0], models.Volume)
        message = f"there is no such field. {suggest(place[-1], owner.model_fields)}"
    steps = [f"#{step + 1}" if isinstance(step, int) else step for step in place if step != "[key]"]
    return f"{' '.join(steps)}: {message}" if steps else message
