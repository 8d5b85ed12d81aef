"""A cube and its raster, from file to feature row, against the thesis's recipe for the cube's layers alone.

    python benchmarks/scan.py [--pairs 4] [--grade 3] [--no-peer]

Times are CPU seconds in one process, after a first pair has loaded the compiled kernels. Ours are of the pipeline's
own stages, and include hashing the files and committing every result to a store.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

from segmentation import thesis

from cohort_engine.engine import worker
from cohort_engine.pipeline.stages import bmo, ingest, measure, segment
from cohort_engine.readers.scan import read_scan
from cohort_engine.readers.source import source_digest
from cohort_engine.schema.settings import Settings
from cohort_engine.simulate import PlannedVisit, write_visit
from cohort_engine.store import Store

IIHTT_CUBES = 1564


def steps_of_pair(folder, rows):
    settings, chains = Settings(), []
    for row in reversed(rows):
        path = folder / row["path"]
        read = ingest.step(str(path), source_digest(path, row), row)
        layers = segment.step(read, settings.segment)
        opening = bmo.step(layers, settings.bmo, chains[0][1] if chains else None)
        chains.append([read, layers, opening, measure.step(opening, settings.measure)])
    return [step for chain in chains for step in chain]


def time_pair(folder, number, grade):
    rows, _ = write_visit(folder, PlannedVisit(0, number, "OD", 0, "papilledema", "placebo", 30, grade))
    started = time.process_time()
    outcome = worker.run_unit(Store(folder / "store").results, steps_of_pair(folder, rows))
    seconds = time.process_time() - started
    assert outcome.records[-1].values["bmo_source"] == "raster" and outcome.records[-1].values["prnfl_um"]
    stages = Counter()
    for record in outcome.records:
        stages[record.stage] += record.provenance["seconds"]
    return seconds, stages, folder / rows[0]["path"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=4)
    parser.add_argument("--grade", type=float, default=3)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        _, *timed = (time_pair(Path(folder), number, options.grade) for number in range(options.pairs + 1))
        cube = read_scan(timed[-1][2])
    ours, stages = sum(pair[0] for pair in timed) / len(timed), sum((pair[1] for pair in timed), Counter())
    print(f"file to feature row: {ours:.2f} s a pair; {IIHTT_CUBES * ours / 120:.0f} min for {IIHTT_CUBES} on 2 cores")
    print("wall time before commits:", ", ".join(f"{name} {s / len(timed):.2f} s" for name, s in stages.items()))
    if not options.no_peer:
        started = time.process_time()
        thesis(cube["image"].to_numpy())
        peer = time.process_time() - started
        print(f"the thesis's recipe, layers alone: {peer:.1f} s, {peer / ours:.1f} times as long")


if __name__ == "__main__":
    main()
