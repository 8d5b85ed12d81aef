"""The pinned models as one portable file: a NumPy `.npz` of their arrays, with their records as JSON."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter

from cohort_engine.export.files import write_new
from cohort_engine.pipeline.reading import Reader
from cohort_engine.pipeline.registry import MODEL_STAGES
from cohort_engine.schema.errors import UsageError
from cohort_engine.store import Record

if TYPE_CHECKING:
    import xarray as xr

_INDEX = "models_format_1"
_MAX_BYTES = 500_000_000


class _Provenance(BaseModel, extra="allow"):
    algorithm_version: int
    parameters: dict[str, Any]
    inputs: dict[str, str]


class _Model(BaseModel):
    key: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    provenance: _Provenance
    values: dict[str, Any]
    attrs: dict[str, Any]
    variables: dict[
        Annotated[str, Field(pattern=r"^\w+$")], tuple[list[str], dict[str, Any]]
    ]  # Dimensions, attributes.


def write_models(reader: Reader, file: Path) -> Path:
    import numpy as np

    index: dict[str, Any] = {}
    arrays: dict[str, Any] = {}
    for name, stage in MODEL_STAGES.items():
        for _, record in reader.records([stage]):
            dataset = reader.store.results.load(record)
            layout = {key: (variable.dims, variable.attrs) for key, variable in dataset.variables.items()}
            index[name] = vars(record) | {"attrs": dataset.attrs, "variables": layout}
            arrays |= {f"{name}.{key}": variable.to_numpy() for key, variable in dataset.variables.items()}
    if not index:
        raise UsageError("This store has no models to export. `cohort-engine status` says why.")
    arrays[_INDEX] = np.frombuffer(json.dumps(index).encode(), np.uint8)
    return write_new(
        file.parent, {file.name: lambda stream: np.savez_compressed(stream, allow_pickle=False, **arrays)}
    )[0]


def read_models(file: str | Path) -> "dict[str, tuple[Record, xr.Dataset]]":
    """By the stage that applies each."""
    import numpy as np
    import xarray as xr

    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
                raise UsageError(f"{file} unpacks to more than the limit of {_MAX_BYTES:,} bytes.")
        with np.load(file, allow_pickle=False) as arrays:
            models = {}
            for name, model in TypeAdapter(dict[str, _Model]).validate_json(arrays[_INDEX].tobytes()).items():
                layout = model.variables.items()
                variables = {key: (dims, arrays[f"{name}.{key}"], attrs) for key, (dims, attrs) in layout}
                record = Record(MODEL_STAGES[name], model.key, model.provenance.model_dump(), model.values)
                models[name] = record, xr.Dataset(variables, attrs=model.attrs)
            return models
    except (OSError, ValueError, KeyError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, or is another kind of file"
        raise UsageError(f"Cannot read the models {file}: {cause}. Give the file that `export` wrote.") from None
