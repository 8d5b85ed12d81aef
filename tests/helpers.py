"""Small simulated scans and trials."""

import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd

from cohort_engine.readers.scan import read_scan
from cohort_engine.schema.variables import join_datasets
from cohort_engine.segment import find_bmo, segment_layers
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube

SMALL = (64, 400, 64)
SMALL_ATLAS = {"atlas": {"spokes": 24, "rings": 8, "control_points": 80}}
COMPARED_TABLES = ("scans", "features", "visits", "changes", "atlas")


def fields_of(simulated, eye="OD", pattern="cube"):
    spacing = dict(zip(("spacing_x_um", "spacing_y_um", "spacing_z_um"), simulated.spacing_um, strict=True))
    return {"eye": eye, "pattern": pattern, **spacing}


def analyse(folder, image, fields):
    np.save(folder / "scan.npy", image)
    scan = read_scan(folder / "scan.npy", fields)
    layers = segment_layers(scan)
    return join_datasets([scan, layers, find_bmo(scan, layers)])


@cache
def small_cube(seed, side="OD"):
    return scan_cube(draw_eye(seed, ("healthy", "glaucoma")[seed % 2]), Acquisition.draw(seed, side), SMALL)


def small_rows(folder, seeds):
    """Writes one small cube for each seed, and returns their manifest rows."""
    for seed in seeds:
        np.save(folder / f"eye{seed}.npy", small_cube(seed).image)
    return [
        {"scan_id": f"c{seed}", "subject": f"S{seed}", "visit": "baseline", "path": f"eye{seed}.npy"}
        | fields_of(small_cube(seed))
        for seed in seeds
    ]


def write_manifest(folder, rows, name="manifest.csv"):
    pd.DataFrame(rows).to_csv(folder / name, index=False)
    return folder / name


def command(*arguments):
    return [sys.executable, "-m", "cohort_engine", *map(str, arguments)]


def cli(*arguments):
    return subprocess.run(command(*arguments), capture_output=True, text=True, check=False)


def assert_same_tables(first, second):
    for name in COMPARED_TABLES:
        pd.testing.assert_frame_equal(first.table(name), second.table(name), check_exact=True)
