"""Fitted models as NumPy archives of plain arrays and JSON. Loading one runs no code."""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cohort_engine.pipeline.analyses.inputs import Inputs
from cohort_engine.pipeline.analyses.storage import MODEL
from cohort_engine.schema.errors import UsageError
from cohort_engine.store.files import sha256

MOST_BYTES = 2**30
_FORMAT = 1


@dataclass(frozen=True)
class Frozen:
    about: dict[str, Any]
    arrays: dict[str, NDArray]
    id: str


def freeze(inputs: Inputs, trained: NDArray | slice, arrays: dict[str, NDArray], **about: Any) -> None:
    """Adds the model to the study. `trained` picks the rows that it was fitted to."""
    study = inputs.study
    about |= {"format": _FORMAT, "kind": study.kind, "on": inputs.on, "columns": list(inputs.columns)}
    about |= {"conditions": study.conditions(), "atlas_id": inputs.model.short_key if inputs.is_on_atlas else None}
    arrays = arrays | {"trained": fingerprints(inputs)[trained], "about": np.array(json.dumps(about))}
    stream = io.BytesIO()
    np.savez_compressed(stream, allow_pickle=False, **arrays)
    study.files[MODEL], study.model_id = stream.getvalue(), _identify(arrays)
    study.training_subjects = list(study.rows["subject"][trained].unique())


def thaw(content: bytes) -> Frozen:
    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MOST_BYTES:
            raise UsageError(f"The model is over the limit of {MOST_BYTES:,} bytes, so it is not one of ours.")
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        about = json.loads(str(arrays["about"]))
        if about["format"] != _FORMAT:
            raise UsageError(f"The model has format {about['format']}, not {_FORMAT}. Upgrade cohort_engine.")
    except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, TypeError, EOFError, MemoryError):
        raise UsageError("That is not a frozen model, or it is damaged. Write one with `stats save-model`.") from None
    return Frozen(about, arrays, _identify(arrays))


def fingerprints(inputs: Inputs) -> NDArray:
    """They recognise a training row in any store, without naming it."""
    values = inputs.values[inputs.spaces[0]] if inputs.is_on_atlas else np.hstack(list(inputs.values.values()))
    named = zip(inputs.study.rows["scan_id"], np.nan_to_num(values), strict=True)
    return np.array([sha256(scan_id.encode() + row[row != 0].tobytes())[:16] for scan_id, row in named])


def _identify(arrays: dict[str, NDArray]) -> str:
    return sha256(b"".join(name.encode() + array.tobytes() for name, array in sorted(arrays.items())))[:12]
