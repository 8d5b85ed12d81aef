"""What the engine itself costs: for each scan, with nothing to do, in a query, and on a second worker.

python benchmarks/engine.py overhead [SCANS ...]    about 3 minutes for the default 1,000 and 10,000
python benchmarks/engine.py idle [SCANS ...]        about 10 minutes for the default 1,564 and 100,000
python benchmarks/engine.py workers                 about 4 minutes
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from cohort_engine import Cohort
from cohort_engine.engine.steps import Step
from cohort_engine.pipeline import origins
from cohort_engine.pipeline.devices import open_workers
from cohort_engine.pipeline.plan import SCAN_STAGES, Plan
from cohort_engine.pipeline.registry import Registry, Source, load_registry, update_registry
from cohort_engine.pipeline.tables import open_ledger, publish_tables
from cohort_engine.readers.manifest import read_manifest
from cohort_engine.store import Store

TINY = {"pattern": "line", "spacing_x_um": 100, "spacing_z_um": 20}


def tiny_trial(folder, n_scans, seed=0):
    """Noise in 32 A-scans: each stage runs and commits, and finds no retina."""
    folder.mkdir(parents=True)
    rng, rows = np.random.default_rng(seed), []
    for number in range(n_scans):
        np.save(folder / f"{number}.npy", rng.integers(256, size=(1, 64, 32), dtype=np.uint8))
        labels = {"subject": f"S{number // 8}", "eye": ("OD", "OS")[number % 2], "days": 30 * (number // 2 % 4)}
        rows.append({"scan_id": f"scan{number}", "path": f"{number}.npy", "site": number % 38, **labels, **TINY})
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


def command(*arguments):
    """Wall seconds and peak MB of the driver's process."""
    started = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen([sys.executable, "-m", "cohort_engine", *map(str, arguments)], **quiet)
    peak = 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    assert process.returncode == 0, arguments
    return time.perf_counter() - started, peak / 1e6


def science_seconds(manifest):
    """For each scan, of the four stages called directly, with no cluster and no store."""
    store = Store(manifest.parent / "planned")
    registry = Registry()
    registry.add(read_manifest(manifest))
    for entry in registry.scans.values():
        entry.source = Source(digest=origins.digest(entry.path, entry.fields))
    times = []
    for scan in Plan(registry, open_ledger(store, remember_setbacks=False)).scans.values():
        started, results = time.perf_counter(), {}
        for step in (scan.steps[stage] for stage in SCAN_STAGES):
            results[step.key] = step.stage.compute(step, {name: results[one.key] for name, one in step.inputs.items()})
        times.append(time.perf_counter() - started)
    return float(np.mean(times[20:]))


def overhead(folder, sizes=(1000, 10_000)):
    def run(n_scans):
        manifest = tiny_trial(folder / str(n_scans), n_scans)
        store = manifest.parent / "store"
        return *command("run", store, "--manifest", manifest, "--until", "measure", "--workers", 1), Cohort(store)

    science = science_seconds(tiny_trial(folder / "direct", 300))
    start_up, least_mb, _ = run(1)
    print(f"the stages alone {1000 * science:.1f} ms a scan; a run of one scan {start_up:.1f} s and {least_mb:.0f} MB")
    for n_scans in sizes:
        seconds, peak_mb, cohort = run(n_scans)
        tables_mb = sum(cohort.query_arrow(f"from {name}").nbytes for name in cohort.query("show tables").name) / 1e6
        each = (seconds - start_up) / (n_scans - 1)
        print(
            f"{n_scans:,} scans on one worker: {1000 * each:.1f} ms each, of which overhead "
            f"{1000 * (each - science):.1f} ms; driver {peak_mb:.0f} MB, of which tables {tables_mb:.0f} MB"
        )


def finished_trial(folder, n_scans, example):
    """A store of many scans, each with a real source file and a copy of one simulated cube's records."""
    if folder.exists():
        return folder / "manifest.csv", str(folder / "store")
    manifest = tiny_trial(folder, n_scans)
    pd.read_csv(manifest).assign(pattern="cube").to_csv(manifest, index=False)
    store, source = Store(folder / "store"), Store(example.path)
    theirs = Plan(load_registry(source), open_ledger(source, remember_setbacks=False))
    cube = theirs.usable_cubes()[0]

    def fill(registry):
        registry.add(read_manifest(manifest))
        registry.settings, registry.models = theirs.settings, theirs.registry.models
        for entry in registry.scans.values():
            entry.source = Source(stamp=origins.stamp(entry.path, entry.fields), digest=entry.path)

    registry, ledger = update_registry(store, fill), open_ledger(store, remember_setbacks=False)
    ledger.assume(theirs.models.values())
    records = {name: theirs.ledger.record(step) for name, step in cube.steps.items()}
    for record in records.values():  # They all share its files.
        store.root.write({f"{record.folder}/{name}": source.results.read(record, name) for name in record.files})
    for model in theirs.models.values():
        store.root.write({f"{model.folder}/{name}": source.results.read(model, name) for name in model.files})
    rng = np.random.default_rng(0)

    def copy(name, step: Step, scan):
        values = {k: v * rng.uniform(0.9, 1.1) if isinstance(v, float) else v for k, v in records[name].values.items()}
        own = {"pixel_digest": step.key, "eye": scan.facts["eye"]} if name == "ingest" else {}
        provenance = records[name].provenance | json.loads(json.dumps(step.recipe))
        return replace(records[name], key=step.key, values=values | own, provenance=provenance)

    for _ in range(2):  # The models' steps are planned only once a scan is measured.
        for scan in Plan(registry, ledger).scans.values():
            ledger.assume([copy(name, step, scan) for name, step in scan.steps.items() if not ledger.entry(step)])
    publish_tables(store, ledger)
    return manifest, str(store)


def idle(folder, sizes=(1564, 100_000)):
    example = Cohort(folder / "example.store")
    small_atlas = {"atlas": {"spokes": 24, "rings": 8, "control_points": 80}}
    example.run(manifest=Cohort.simulate(folder / "example", subjects=3, visits=1), settings=small_atlas)
    for n_scans in sizes:
        manifest, store = finished_trial(folder / str(n_scans), n_scans, example)
        sql = "select site, avg(prnfl_um), count(*) from features join scans using (scan_id) group by site"
        calls = {
            "report, if it is not written yet": ("report", store),
            "run": ("run", store),
            "run --manifest": ("run", store, "--manifest", manifest),
            "status": ("status", store),
            "query": ("query", store, sql),
            "lock (rebuilds the tables)": ("lock", store, f"at-{time.time_ns()}"),
        }
        for name, arguments in calls.items():
            seconds, peak_mb = command(*arguments)
            print(f"{n_scans:,} scans, {name}: {seconds:.2f} s, {peak_mb:,.0f} MB", flush=True)


def workers(folder, sizes=()):
    manifest, seconds = Cohort.simulate(folder / "scans", subjects=16, visits=2, seed=5), {}
    pd.read_csv(manifest).head(8).to_csv(warm_up := manifest.with_name("few.csv"), index=False)
    for count in (1, 2):
        with open_workers(None, count) as pool:
            options = {"until": "measure", "client": pool.client, "progress": False}
            Cohort(folder / f"warm{count}").run(manifest=warm_up, **options)
            started = time.perf_counter()
            Cohort(folder / f"store{count}").run(manifest=manifest, **options)
            seconds[count] = time.perf_counter() - started
    print(f"64 pairs: {seconds[1]:.1f} s on one worker, {seconds[2]:.1f} s on two: {seconds[1] / seconds[2]:.2f}x")
    stored = Cohort(folder / "store1").query("select stage, sum(seconds) / 64 as seconds from results group by all")
    print(stored, f"\n{sum(file.size for file in Store(folder / 'store1').root.list('')) / 64e6:.1f} MB a pair")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["overhead", "idle", "workers"])
    parser.add_argument("sizes", type=int, nargs="*")
    parser.add_argument("--keep", type=Path, help="A folder in which `idle` leaves its stores, and finds them again.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        globals()[options.part](options.keep or Path(scratch), *[options.sizes] * bool(options.sizes))
