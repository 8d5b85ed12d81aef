"""The review page in headless Chromium, on a trial of 10,000 scans of which half have a verdict.

    python -m benchmarks.review [--scans 10000] [--manifest FILE]

One scan is a simulated Cirrus cube of 200 x 1024 x 200 with its raster. The rest share one small line, since the
queue and the store's lists do not depend on a scan's size. `--manifest` adds your own scans, and their cubes are
timed too. Each time is from a key's event until the frame after the answer is drawn, by the page's own clock.
"""

import argparse
import secrets
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from cohort_engine import Cohort
from cohort_engine.pipeline.corrections.file import read_corrections, write_corrections
from cohort_engine.review import Server
from cohort_engine.simulate import PlannedVisit, write_visit
from tests.helpers import fields_of, small_cube
from tests.review.browser import chromium

TIME_KEY = """
    const [key, times] = given, found = [];
    const frame = () => new Promise(requestAnimationFrame);
    for (let count = 0; count < times; count++) {
        const started = performance.now();
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
        do await frame();
        while (document.body.classList.contains("busy") || viewer.shown.number !== viewer.wanted);
        await frame();
        found.push(performance.now() - started);
    }
    return found;
"""
TIME_SEARCH = """
    const search = document.getElementById("search");
    return ["F", "F1", "F12", "F", ""].map((value) => {
        const started = performance.now();
        Object.assign(search, { value }).dispatchEvent(new Event("input"));
        search.offsetTop;
        return performance.now() - started;
    });
"""


def build(folder, n_scans, own_manifest):
    cohort = Cohort(folder / "trial.store")
    rows, _ = write_visit(folder, PlannedVisit(0, 0, "OD", 0, "papilledema", "placebo", 30, 3))
    np.save(folder / "line.npy", small_cube(0).image[32:33])
    line = {"path": "line.npy", **fields_of(small_cube(0), pattern="line"), "spacing_y_um": None}
    lines = [line | {"scan_id": f"F{n}", "subject": f"F{n // 8}", "visit": f"v{n % 8}"} for n in range(n_scans - 14)]
    # A verdict reaches every scan with the same pixels, so those that are timed have their own.
    for number, bscan in enumerate(range(27, 39)):
        np.save(folder / f"own{number}.npy", small_cube(1).image[bscan : bscan + 1])
        rows.append(line | {"scan_id": f"G{number}", "subject": f"G{number}", "path": f"own{number}.npy"})
    if own_manifest:
        cohort.add(own_manifest)
    # The first line is computed alone, and the others then find its results.
    for part in ([*rows, lines[0]], lines):
        pd.DataFrame(part).to_csv(folder / "manifest.csv", index=False)
        cohort.run(manifest=folder / "manifest.csv", until="measure", progress=False)
    cohort.corrections.deferred().reject("F0", "Weak signal")
    (first,) = read_corrections(cohort.corrections.export(folder / "first.json"))
    copies = [first.model_copy(update={"id": secrets.token_hex(8), "scan_id": row["scan_id"]}) for row in lines[1::2]]
    cohort.corrections.import_file(write_corrections(copies, folder / "verdicts.json"), recompute=False)
    return cohort


def show(what, times_ms, target_ms=None):
    target = f"  (target {target_ms})" if target_ms else ""
    print(f"{what:<58}{median(times_ms):>9.0f}{max(times_ms):>9.0f}{target}", flush=True)


def time_cube(page, scan_id):
    page.evaluate("await queue.open(given[0])", scan_id)
    print(scan_id, "x".join(map(str, page.evaluate("return viewer.scan.shape"))))
    show("  next B-scan", page.evaluate(TIME_KEY, "ArrowDown", 40), 100)
    show("  a B-scan ten away, not fetched ahead", page.evaluate(TIME_KEY, "PageUp", 12), 100)
    for key, name in {"2": "rnfl_bottom", "1": "ilm", "b": "bmo"}.items():
        times = []
        for offset in (2, 4):
            page.evaluate(TIME_KEY, "Home", 1)
            ascan, row = page.evaluate(
                "const { scan, wanted } = viewer, ascan = Math.round(scan.shape[2] / 5);"
                "return scan.surfaces[given[0]] ? [ascan, scan.surfaces[given[0]][wanted * scan.shape[2] + ascan]]"
                " : scan.bmo[wanted][0]",
                name,
            )
            page.press(key)
            page.click_image(ascan + offset, row + offset)
            times += page.evaluate(TIME_KEY, "Enter", 1)
            assert page.text("#message").startswith("Solved"), page.text("#message")
        show(f"  solving {name} through a point, saving and redrawing", times, 2000)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--scans", type=int, default=10_000)
    parser.add_argument("--manifest")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cohort = build(Path(folder), arguments.scans, arguments.manifest)
        cubes = cohort.query("select scan_id from features where pattern = 'cube' and qc != 'fail'").scan_id
        print(f"{len(cohort.table('features'))} scans; times in ms".ljust(58) + "   median    worst")
        started = time.perf_counter()
        with Server(cohort, reviewer="benchmark") as server:
            server.desk.rehearsal.join()
            show("starting the server, until its kernels are loaded", [1000 * (time.perf_counter() - started)])
            with chromium() as page:
                page.open(server.url)
                show("opening the page, with the queue and a scan", [page.evaluate("return performance.now()")])
                show("filtering the queue", page.evaluate(TIME_SEARCH))
                for scan_id in cubes:
                    time_cube(page, scan_id)
                page.press("/", "G", "\n")
                show(
                    "accepting a scan and showing the next",
                    page.evaluate(TIME_KEY, "a", 10),
                )
        started = time.perf_counter()
        cohort.corrections.publish()
        show("publishing the tables, which the page does not wait for", [1000 * (time.perf_counter() - started)])


if __name__ == "__main__":
    main()
