"""The report: one scan's figures, the pages of a large trial, and those pages in a browser.

    python benchmarks/report.py [--scans 10000] [--no-browser] [--keep DIR]

The figures are timed in CPU seconds in one process, up to the committed files. A run draws them while the scan is in
memory, so reading it back is timed apart. The large trial repeats the rows and results of three simulated eyes
under new labels, so its pages are real but its figures shared.
The browser part needs Chromium, ChromeDriver and selenium.
"""

import argparse
import gc
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cohort_engine import Cohort
from cohort_engine.engine.steps import Result, Stored
from cohort_engine.engine.worker import commit
from cohort_engine.pipeline.stages import report
from cohort_engine.simulate import PlannedVisit, write_visit
from cohort_engine.store import Store
from cohort_engine.store.parquet import encode_table, read_table

GRADES = (0, 2, 4)
VISITS = ("baseline", "month1", "month3", "month6", "month12")
REASONS = (
    "motion: the eye jumped {} µm in depth between two B-scans",
    "low signal: noise is {}% of the brightest layer",
)


def small_trial(folder):
    visits = [
        PlannedVisit(0, number, "OD", 0, "papilledema", "placebo", 30, grade) for number, grade in enumerate(GRADES)
    ]
    pd.DataFrame([row for visit in visits for row in write_visit(folder, visit)[0]]).to_csv(
        folder / "m.csv", index=False
    )
    cohort = Cohort(folder / "store")
    cohort.run(manifest=folder / "m.csv", until="measure", workers=1, progress=False)
    return cohort


def time_figures(cohort):
    results, timed = Store(cohort.path).results, []
    keys = cohort.table("results").pivot(index="scan_id", columns="stage", values="key")
    stages = dict(zip(report.INPUTS, ("ingest", "segment", "bmo", "measure"), strict=True))
    for scan_id, pattern in cohort.query("select scan_id, pattern from scans order by pattern desc").to_numpy():
        step = report.step({name: Stored(stage, keys[stage][scan_id]) for name, stage in stages.items()})
        started = time.process_time()
        records = {name: results.find(*source) for name, source in step.inputs.items()}
        inputs = {name: Result(results.load(record).load(), record.values) for name, record in records.items()}
        loaded = time.process_time()
        if not timed:
            gc.freeze()  # As a worker does, or every few scans a collection would walk all the libraries' objects.
        record = commit(results, step, report.compute(step, inputs), time.perf_counter())
        size = sum(entry["size"] for entry in record.files.values())
        timed.append((pattern, time.process_time() - loaded, loaded - started, size / 1e3))
    # The first, a raster, pays for the imports and the fonts.
    for pattern, drawing, reading, size in pd.DataFrame(timed[1:]).groupby(0).mean().itertuples():
        print(f"a {pattern}'s figures: {drawing:.2f} s and {size:.0f} kB; {reading:.2f} s more to read the scan back")


def enlarge(store, n_scans):
    """Tables of `n_scans` cubes, each with the results of one of the store's."""
    snapshot, random = store.tables.latest(), np.random.default_rng(0)
    small = {name: read_table(snapshot, name) for name in ("scans", "features", "visits", "changes", "results")}
    cubes = small["visits"]["scan_id"].to_numpy()
    number = np.arange(n_scans)
    visit, subject, source = number % 5, number // 10, cubes[number // 10 % len(cubes)]
    is_flagged = random.random(n_scans) < 0.1
    labels = {
        "scan_id": [f"scan{one:06}" for one in number],
        "subject": [f"P{one:05}" for one in subject],
        "eye": np.where(number // 5 % 2, "OS", "OD"),
        "visit": np.array(VISITS)[visit],
        "visit_number": visit,
        "days": 30.0 * visit,
        "is_baseline": visit == 0,
        "paired_scan_id": pa.nulls(n_scans, pa.string()),
        "qc": np.where(is_flagged, "review", "pass"),
        "qc_reasons": [REASONS[one % 2].format(8 + one % 200) if is_flagged[one] else None for one in number],
        "group": np.array(["healthy", "mild", "severe"])[subject % 3],
        "arm": np.array(["placebo", "treated"])[subject % 2],
    }
    tables = {}
    for name in ("scans", "features", "visits"):
        table = small[name].take(pd.Index(small[name]["scan_id"].to_numpy()).get_indexer(source))
        for column in table.column_names:
            values = labels.get(column)
            if column.endswith(("_um", "_mm2", "_mm3")):
                values = pa.array(table[column].to_numpy() * random.normal(1, 0.05, n_scans), from_pandas=True)
            if values is not None:
                table = table.set_column(table.column_names.index(column), column, pa.array(values))
        tables[name] = table
    tables["scans"] = tables["scans"].append_column("site", pa.array([f"site {one % 38:02}" for one in subject]))
    visits = tables["visits"].to_pandas()
    measures = [column for column in small["changes"].column_names if column.endswith(("_um", "_mm2", "_mm3"))]
    visits[measures] -= visits[measures].to_numpy()[number - visit]
    tables["changes"] = pa.Table.from_pandas(visits[visit > 0], preserve_index=False)
    owners = small["results"]["scan_id"].to_numpy()
    own = [np.flatnonzero(owners == scan_id) for scan_id in source]
    ids = pa.array(np.repeat(labels["scan_id"], list(map(len, own))))
    tables["results"] = small["results"].take(np.concatenate(own)).set_column(0, "scan_id", ids)
    return tables


def publish(store, tables):
    snapshot = store.tables.latest()
    kept = {name: snapshot.read(name) for name in snapshot.files}
    store.tables.publish(
        kept | {f"{name}.parquet": encode_table(table) for name, table in tables.items()}, after=snapshot
    )


def time_report(title, cohort, output=None):
    folder = Path(output or cohort.path / "report")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*.*")}
    started, cpu = time.perf_counter(), time.process_time()
    cohort.report(output, progress=False)
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    written = sum(before.get(path) != path.stat().st_mtime_ns for path in folder.rglob("*.*"))
    print(f"{title}: {seconds:.2f} s ({cpu:.2f} s of CPU), {written:,} files written")


def time_browser(folder):
    from tests.review.browser import chromium

    actions = {
        "search": "search.value = 'P001'; search.dispatchEvent(new Event('input', {bubbles: true}))",
        "clear the search": "search.value = ''; search.dispatchEvent(new Event('input', {bubbles: true}))",
        "sort by subject": "document.querySelector('[data-column=subject]').click()",
        "sort by a measure": "document.querySelector('[data-column=prnfl_um]').click()",
        "next page": "document.getElementById('next').click()",
    }
    with chromium() as opened:
        browser = opened.driver
        for page in ("index.html", "scans.html"):
            browser.get((folder / page).as_uri())
            loaded = browser.execute_script("return performance.getEntriesByType('navigation')[0].loadEventEnd")
            print(f"{page} ({(folder / page).stat().st_size / 1e3:,.0f} kB) loads in {loaded:.0f} ms")
        for name, action in actions.items():
            script = "const search = document.querySelector('[name=search]'), started = performance.now();"
            script += f"{action}; document.body.offsetHeight; return performance.now() - started"
            print(f"  {name}: {browser.execute_script(script):.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scans", type=int, default=10_000)
    parser.add_argument("--no-browser", action="store_true")
    parser.add_argument("--keep", type=Path, help="A new folder to work in, so that the pages can be looked at.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        cohort = small_trial(folder)
        time_figures(cohort)
        cohort.run(workers=1, progress=False, settings={"atlas": {"spokes": 24, "rings": 8, "control_points": 80}})
        store = Store(cohort.path)
        tables = enlarge(store, options.scans)
        publish(store, tables)
        time_report(f"the pages of {options.scans:,} scans", cohort)
        time_report("again, with nothing changed", cohort)
        for name in ("features", "visits"):
            place = tables[name].column_names.index("qc")
            tables[name] = tables[name].set_column(place, "qc", pa.array(["fail", *tables[name]["qc"].to_pylist()[1:]]))
        publish(store, tables)
        time_report("again, with one baseline's verdict changed", cohort)
        if not options.no_browser:
            time_browser(cohort.path / "report")


if __name__ == "__main__":
    main()
