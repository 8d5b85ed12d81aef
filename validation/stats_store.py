"""A store whose tables and atlas are given outright, so that statistics can be checked without any scans."""

import hashlib
import json

import numpy as np
import pandas as pd
import pyarrow as pa

from cohort_engine.pipeline.analyses import Analyses
from cohort_engine.pipeline.reading import Reader
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.variables import make_dataset
from cohort_engine.store import Record, Store
from cohort_engine.store.parquet import SUFFIX, encode_table

USUAL = {
    "visit": "baseline",
    "visit_number": 0,
    "pattern": "cube",
    "qc": "pass",
    "device": "simulated",
    "circle_diameter_mm": 3.46,
    "segmentation_source": "anatomy",
}


def complete(rows):
    """Fills in the columns of `visits` that `rows` leave out."""
    rows = pd.DataFrame(rows)
    rows = rows.assign(**{name: value for name, value in USUAL.items() if name not in rows})
    ids = rows["scan_id"] if "scan_id" in rows else rows["subject"] + "-" + rows["eye"] + "-" + rows["visit"]
    return rows.assign(scan_id=ids, is_baseline=rows["visit_number"] == 0)


def open_stats(folder, at=None):
    return Analyses(Reader(Store(folder), at))


def write_store(folder, visits, results=(), features=None):
    """Publishes the tables, over any earlier ones. `results` come from `write_atlas`."""
    store = Store(folder)
    store.ensure()
    listed = [(scan_id, record.stage, record.key, json.dumps(vars(record))) for scan_id, record in results]
    visits = complete(visits)
    features = visits if features is None else complete(features)
    tables = {
        "visits": visits,
        "scans": features,
        "features": features,
        "results": pd.DataFrame(listed, columns=["scan_id", "stage", "key", "record"], dtype="str"),
    }
    contents = {
        name + SUFFIX: encode_table(pa.Table.from_pandas(rows, preserve_index=False)) for name, rows in tables.items()
    }
    store.tables.publish(contents, after=store.tables.latest())
    return open_stats(folder)


def write_atlas(folder, settings: AtlasSettings, template, scan_ids, momenta, residuals, covered=None):
    """Commits a template, and each scan's match to it."""
    store, parameters = Store(folder), settings.model_dump(mode="json")
    store.ensure()
    covered = np.ones(residuals.shape, bool) if covered is None else covered

    def commit(stage, arrays, parameters):
        key = hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest()
        return store.results.commit(Record(stage, key, {"parameters": parameters}), make_dataset(arrays))

    mesh = {"vertices": template.vertices, "faces": template.faces, "signal": template.signal}
    results = [(None, commit("template", mesh, {"atlas": parameters}))]
    for scan_id, *arrays in zip(scan_ids, momenta, residuals, covered, strict=True):
        named = dict(zip(("momenta", "residuals", "covered"), arrays, strict=True))
        results.append((scan_id, commit("atlas", named, parameters)))
    return results
