"""Writes `schemas/` and the docs' reference pages: `python -m cohort_engine.schema.generate`."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from cohort_engine.schema.cluster import cluster_json_schema
from cohort_engine.schema.columns import DESCRIBED_TABLES, VISIT_MEASURES
from cohort_engine.schema.inputs import MANIFEST
from cohort_engine.schema.kinds import Column
from cohort_engine.schema.settings import Settings
from cohort_engine.schema.variables import VARIABLES

_NOTICE = "<!-- Written by `python -m cohort_engine.schema.generate`. Edit cohort_engine/schema instead. -->"


def generated_files() -> dict[str, str]:
    """Contents by path from the project's root."""
    schemas = {
        "settings": Settings.model_json_schema(),
        "cluster": cluster_json_schema(),
        "manifest": _row_schema("One row of a manifest.", MANIFEST) | {"required": ["subject", "path"]},
        "variables": {name: variable._asdict() for name, variable in VARIABLES.items()},
        **{f"tables/{name}": _row_schema(table.meaning, table.columns) for name, table in DESCRIBED_TABLES.items()},
    }
    files = {f"schemas/{name}.json": json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()}
    return files | {"docs/columns.md": _columns_page(), "docs/settings.md": _settings_page()}


def _row_schema(meaning: str, columns: dict[str, Column]) -> dict[str, Any]:
    properties = {
        name: {"type": [kind.replace("text", "string"), "null"], "description": text}
        for name, (kind, text) in columns.items()
    }
    return {"description": meaning, "type": "object", "properties": properties}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *((f"`{name}`", *rest) for name, *rest in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _columns_page() -> str:
    def columns(entries: dict[str, Column]) -> str:
        return _table(("Column", "Type", "Meaning"), ((name, *column) for name, column in entries.items()))

    parts = ["# Columns and variables", _NOTICE, "## Manifest", "Any other column is a covariate.", columns(MANIFEST)]
    for name, table in DESCRIBED_TABLES.items():
        # The measures are listed once.
        own = {
            key: column
            for key, column in table.columns.items()
            if name not in ("visits", "changes") or key not in VISIT_MEASURES
        }
        rest = ["It also has every measure of `features`."] * (len(own) < len(table.columns))
        parts += [f"## Table `{name}`", table.meaning, columns(own), *rest]
    parts += [
        "## Variables",
        "Surfaces are in µm below the top edge of the stored B-scan, so the centre of row `r` is "
        "`(r + 0.5) * spacing_z_um`. NaN means not measured.",
        _table(
            ("Variable", "Dimensions", "Unit", "Meaning"),
            ((name, ", ".join(entry.dims), entry.unit, entry.meaning) for name, entry in VARIABLES.items()),
        ),
    ]
    return "\n\n".join(parts) + "\n"


def _settings_page() -> str:
    def fields(model: BaseModel) -> str:
        defaults = model.model_dump(mode="json")
        rows = (
            (name, f"`{json.dumps(defaults[name])}`", field.description or "")
            for name, field in type(model).model_fields.items()
            if not isinstance(defaults[name], dict)
        )
        return _table(("Setting", "Default", "Meaning"), rows)

    parts = [
        "# Settings",
        _NOTICE,
        "Give a TOML file to `run --settings`, or a file or nested dictionary to `Cohort.run(settings=...)`. It "
        "replaces the store's settings, with defaults for what it omits, and holds for later runs. Only the stages "
        "that read a changed setting, and those after them, run again. A pinned atlas keeps its own until `fit`.",
        fields(Settings()),
    ]
    for name, section in Settings():
        parts += [f"## `[{name}]`", fields(section)] if isinstance(section, BaseModel) else []
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    for place, content in generated_files().items():
        Path(place).parent.mkdir(parents=True, exist_ok=True)
        Path(place).write_text(content, encoding="utf-8")
