"""Every command and every public Python call, on a small trial and on one ten times as large.

    python benchmarks/surface.py [--subjects 10] [--factors 1 10] [--manifest REAL.csv]

It takes about 10 minutes. Each subject has one eye at two visits, as 120 x 120 x 640 cubes, and the atlas has 960
vertices: sizes that nothing was tuned on. Times are wall seconds, and memory is the peak of a command's whole process
tree. A command's floor is the time to import the libraries that it cannot do without; a run's adds its stages' own
seconds, shared among the cores. `--manifest` adds a run of your own scans.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from cohort_engine import Cohort
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube

SHAPE = (120, 640, 120)
SETTINGS = "[atlas]\nspokes = 48\nrings = 20\ncontrol_points = 200\n"
CLI, TABLES = "typer", "typer, pyarrow.parquet, pydantic"
SQL, FRAMES = f"{TABLES}, duckdb", f"{TABLES}, duckdb, pandas"
ARRAYS, FIGURES = f"{FRAMES}, xarray, zarr", f"{FRAMES}, xarray, scipy.stats, matplotlib.figure"
CLUSTER = f"{ARRAYS}, distributed, numba, scipy.ndimage"
QUERY = "select visit, arm, avg(prnfl_um) from visits group by all"


def timed(*arguments):
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        while True:
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_full_info().pss for one in (process, *process.children(True))))
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                status = process.wait(max((time.perf_counter() - started) / 10, 0.02))
                break
        seconds = time.perf_counter() - started
        log.seek(0)
        assert status in (0, 3), log.read()
    return seconds, peak / 1e6


@cache
def floor_of(libraries):
    return min(timed("-c", f"import {libraries}")[0] for _ in range(2))


def write_scan(folder, number):
    subject, visit = divmod(number, 2)
    side, arm, grade = ("OD", "OS")[subject // 2 % 2], ("placebo", "treated")[subject % 2], 1 + subject // 2 % 3
    grade -= visit * (arm == "treated")
    eye = draw_eye([77, subject], "papilledema", grade=grade)
    scan = scan_cube(eye, Acquisition.draw([78, number], side), SHAPE)
    np.save(folder / f"{number}.npy", scan.image)
    spacing = dict(zip(("spacing_x_um", "spacing_y_um", "spacing_z_um"), scan.spacing_um, strict=True))
    labels = {"subject": f"P{subject}", "eye": side, "visit": f"V{visit}", "days": 90 * visit, "pattern": "cube"}
    return {"scan_id": f"s{number}", "path": f"{number}.npy", "arm": arm, "frisen": grade, **labels, **spacing}


def make_trial(folder, n_subjects):
    (folder / "scans").mkdir(parents=True)
    with ProcessPoolExecutor() as pool:
        rows = pd.DataFrame(pool.map(partial(write_scan, folder / "scans"), range(2 * n_subjects)))
    rows.to_csv(folder / "scans/all.csv", index=False)
    rows.head(1).to_csv(folder / "scans/one.csv", index=False)
    rows[["subject"]].drop_duplicates().assign(age=lambda ages: 20 + ages.index % 37).to_excel(
        folder / "clinic.xlsx", index=False
    )
    (folder / "settings.toml").write_text(SETTINGS)


def commands(own_manifest):
    """Each with the libraries of its floor. STORE stands for the trial's."""
    stats = "stats {} STORE --include-unreviewed {}".format
    exports = {"tables": FRAMES, "surfaces": ARRAYS, "maps": ARRAYS, "atlas": ARRAYS, "meshes": CLUSTER}
    return {
        "--help": CLI,
        "doctor": CLI,
        "simulate simulated --subjects 1 --visits 1 --seed 9": CLUSTER,
        "discover scans -o draft.csv": f"{CLI}, numpy, pydantic",
        "run one.store --manifest scans/one.csv": CLUSTER,
        "run STORE --manifest scans/all.csv --dry-run": TABLES,
        "run STORE --manifest scans/all.csv --settings settings.toml": CLUSTER,
        **({f"run own.store --until measure --manifest {own_manifest.resolve()}": CLUSTER} if own_manifest else {}),
        "run STORE": TABLES,
        "status STORE": TABLES,
        "query STORE QUERY": SQL,
        "clinical STORE clinic.xlsx": f"{TABLES}, openpyxl",
        "fit STORE --where age<33": CLUSTER,
        stats("trend", "--columns onh_volume_mm3"): FIGURES,
        stats("compare", "--group arm --where is_baseline"): FIGURES,
        stats("correlate", "--columns prnfl_um,ptrt_um"): FIGURES,
        stats("normative", "--reference is_baseline"): FIGURES,
        stats("classify", "--group arm --where is_baseline"): f"{FIGURES}, sklearn.metrics",
        stats("severity", "--grade frisen"): f"{FIGURES}, sklearn.ensemble",
        "stats save-model STORE classify model.npz": SQL,
        "stats list STORE": SQL,
        "stats show STORE trend": SQL,
        "report STORE": FIGURES,
        "report STORE --output sent": FIGURES,
        **{f"export STORE {what} out-{what}": libraries for what, libraries in exports.items()},
        "export STORE pictures out-pictures --only s0": FIGURES,
        "export STORE models models.npz": ARRAYS,
        "export STORE corrections corrections.json": TABLES,
        "lock STORE final": TABLES,
        "verify STORE": TABLES,
        "gc STORE": TABLES,
        "withdraw STORE P1": TABLES,
    }


def stage_seconds(store, since):
    """The least wall time of the results computed since then. The atlas's fit has every core already."""
    sql = "select scan_id, stage, seconds from results where computed_at >= ?"
    done = Cohort(store).query(sql, [since.isoformat(timespec="seconds")])
    shared = done[done.stage != "template"].seconds.sum()
    return shared / min(done.scan_id.nunique(), os.cpu_count()) + done.seconds.sum() - shared


def time_commands(own_manifest):
    for line, libraries in commands(own_manifest).items():
        words = [{"STORE": "trial.store", "QUERY": QUERY}.get(word, word) for word in line.split()]
        since = datetime.now(UTC)
        seconds, peak_mb = timed("-m", "cohort_engine", *words)
        floor = floor_of(libraries)
        if words[0] in ("run", "fit") and libraries == CLUSTER:
            floor += stage_seconds(words[1], since)
        print(
            f"{line[:62]:<62} {seconds:7.2f} s {peak_mb:6.0f} MB  floor {floor:6.2f} s {seconds / floor:5.1f}x",
            flush=True,
        )


def time_calls():
    cohort = Cohort.open("trial.store")
    plots = ("distributions", "changes", "mean_maps", "shape_modes", "atlas")
    calls = {
        "Cohort.open": lambda: Cohort.open("trial.store"),
        "settings": lambda: cohort.settings,
        "status()": cohort.status,
        "table('features')": lambda: cohort.table("features"),
        "table(lazy=True).compute()": lambda: cohort.table("features", lazy=True).compute(),
        "query": lambda: cohort.query(QUERY),
        "scan": lambda: cohort.scan("s0"),
        "scan, with its image": lambda: cohort.scan("s0").load(),
        "maps()": cohort.maps,
        "maps(), one mean": lambda: cohort.maps().rnfl_um.mean("scan").compute(),
        "atlas()": cohort.atlas,
        "atlas().load()": lambda: cohort.atlas().load(),
        "shape_models()": cohort.shape_models,
        "_repr_html_": cohort._repr_html_,
        **{f"plot.{name}": partial(getattr(cohort.plot, name), "s0") for name in ("scan", "maps", "tsnit")},
        **{f"plot.{name}": getattr(cohort.plot, name) for name in plots},
        "add": lambda: cohort.add("scans/all.csv"),
        "corrections.accept": lambda: cohort.corrections.accept("s0", by="benchmark"),
        "corrections.undo": lambda: cohort.corrections.undo("s0", by="benchmark"),
    }
    for name, call in calls.items():
        tracemalloc.start()  # The first call also pays for imports, so it is the one that is weighed.
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        started = time.perf_counter()
        call()
        print(f"{name:<62} {time.perf_counter() - started:7.3f} s {peak / 1e6:6.0f} MB", flush=True)
    for name, call in {
        "map": lambda: cohort.map(lambda scan: float(scan.ilm.mean()), name="mean_ilm", progress=False),
        "group_templates": lambda: cohort.group_templates("arm", progress=False),
    }.items():
        started = time.perf_counter()
        call()
        print(f"{name:<62} {time.perf_counter() - started:7.3f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--subjects", type=int, default=10)
    parser.add_argument("--factors", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--manifest", type=lambda name: Path(name).resolve())
    parser.add_argument("--keep", type=lambda name: Path(name).resolve(), help="A folder in which to leave the trials.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for factor in options.factors:
            folder = (options.keep or Path(scratch)) / str(factor)
            make_trial(folder, factor * options.subjects)
            os.chdir(folder)
            print(f"\n{2 * factor * options.subjects} cubes")
            time_commands(options.manifest if factor == options.factors[0] else None)
            time_calls()
