"""A stage whose output changes needs a new version, or stores would mix old results with new."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from cohort_engine import Cohort
from cohort_engine.store import Record, Store
from tests.helpers import SMALL_ATLAS, write_manifest

FIXTURES = Path(__file__).parent / "fixtures"
# The atlas's float32 sums differ in their last bits between CPUs, and its optimiser stops at 1%.
TOLERANCE = {"template": 0.02, "atlas": 0.1}


def fingerprint(results, record):
    figures = {name: value for name, value in record.values.items() if isinstance(value, float)}
    if record.variables:
        for name, array in results.load(record).items():
            figures[name] = float(np.abs(array.astype(float)).fillna(0).mean()) if array.size else 0
            figures[f"{name} missing"] = float(array.isnull().sum())
    return {"version": record.provenance["algorithm_version"], "figures": figures}


def test_outputs_change_only_with_a_new_version(client, tmp_path):
    rows = []
    for eye, image in np.load(FIXTURES / "eyes.npz").items():
        np.save(tmp_path / eye, image)
        # Stretched copies make up the five eyes that the shape models need.
        for copy in range(3):
            spacing = {"spacing_x_um": 125 - 5 * copy, "spacing_y_um": 125, "spacing_z_um": 6.25 + 0.3 * copy}
            labels = {"scan_id": f"{eye}{copy}", "subject": f"S{copy}", "eye": eye}
            rows.append({**labels, "path": f"{eye}.npy", "pattern": "cube", **spacing})
    cohort = Cohort(tmp_path / "store")
    cohort.run(manifest=write_manifest(tmp_path, rows), settings=SMALL_ATLAS, client=client, progress=False)
    texts = cohort.query("select record from results where scan_id is null or scan_id = 'OS0'").record
    records = [Record(**json.loads(text)) for text in texts]
    found = {record.stage: fingerprint(Store(cohort.path).results, record) for record in records}

    if os.environ.get("UPDATE_FINGERPRINTS"):
        (FIXTURES / "fingerprints.json").write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")
    expected = json.loads((FIXTURES / "fingerprints.json").read_text())
    assert found.keys() == expected.keys()
    for stage, now in found.items():
        advice = f"If the change to {stage} is meant, raise its version and run with UPDATE_FINGERPRINTS=1."
        assert now["version"] == expected[stage]["version"], advice
        assert now["figures"] == pytest.approx(expected[stage]["figures"], rel=TOLERANCE.get(stage, 1e-4)), advice
