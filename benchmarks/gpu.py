"""Tests a GPU, and times it against the CPU path and against peers on the same card. It writes JSON.

    python benchmarks/gpu.py [--output gpu.json] [--only parity|trial|atlas|kernels] [--dry-run]

It needs the `cuda12` or `cuda13` extra and pytest. The peers need JAX built for CUDA, and PyKeOps with PyTorch; one
that is missing or does not build is recorded as such. Times are wall times after a warm-up, so they leave out
compiling and starting workers. `--dry-run` uses the tests' CuPy double at a tiny size, and its times mean nothing.
"""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from atlas_eyes import study_eye
from gpu_kernels import time_kernels

from cohort_engine import Cohort
from cohort_engine.backend import activate_cuda
from cohort_engine.engine.mapreduce import Checkpoints, DaskMapReduce
from cohort_engine.fshape import build_atlas
from cohort_engine.fshape.hypertemplate import mean_shape
from cohort_engine.fshape.template import fit_template
from cohort_engine.pipeline.devices import open_workers
from cohort_engine.pipeline.doctor import findings
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.errors import CohortError
from cohort_engine.store import Store

ROOT = Path(__file__).resolve().parents[1]
CLUSTERS = ("cuda", "local")


def use_double():
    sys.path.append(str(ROOT))
    from tests.backend.double import install

    install()


def timed(function, *arguments, **options):
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


class Benchmark:
    def __init__(self, folder, dry_run):
        self.folder, self.dry_run = folder, dry_run
        self.settings = AtlasSettings(spokes=16, rings=5, control_points=32) if dry_run else AtlasSettings()

    @cached_property
    def shapes(self):
        return [study_eye(number, self.settings) for number in range(3 if self.dry_run else 53)]

    @contextmanager
    def cluster(self, kind):
        with open_workers(*(("local", 1) if self.dry_run else (kind,))) as workers:
            if self.dry_run and kind == "cuda":
                workers.client.run(use_double)
                workers.client.run(activate_cuda)
            yield workers.client

    def parity(self):
        chosen = ("-m", "slow", "-k", "golden") if self.dry_run else ("-m", "gpu")
        command = [sys.executable, "-m", "pytest", "-q", "tests/backend", *chosen]
        finished = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
        print(finished.stdout, file=sys.stderr)
        return {"passed": finished.returncode == 0, "summary": finished.stdout.strip().rpartition("\n")[2]}

    def trial(self):
        """From the files to the features of cubes of 200 x 200 x 1024, each with its raster."""
        manifest = Cohort.simulate(self.folder / "scans", subjects=1 if self.dry_run else 16, visits=2 - self.dry_run)
        found, features = {}, {}
        for kind in CLUSTERS:
            with self.cluster(kind) as client:
                for name in ("timed",) if self.dry_run else ("warm-up", "timed"):
                    cohort = Cohort.create(self.folder / f"{kind}-{name}.store")
                    _, seconds = timed(cohort.run, manifest=manifest, until="measure", client=client, progress=False)
                threads = list(client.nthreads().values())
            results, features[kind] = Store(cohort.path).results, cohort.table("features")
            devices = {results.find("segment", key).provenance["device"] for key in results.keys("segment")}
            found[kind] = {"threads": threads, "devices": sorted(devices), "scans": len(features[kind])}
            found[kind] |= {"seconds": seconds, "scans_per_second": len(features[kind]) / seconds}
        is_complete = found["cuda"]["scans"] == len(pd.read_csv(manifest)) and found["cuda"]["devices"] == ["cuda"]
        is_equal = features["cuda"].equals(features["local"])
        gain = found["local"]["seconds"] / found["cuda"]["seconds"]
        return found | {"cpu_over_gpu": gain, "features_equal": is_equal, "passed": is_equal and is_complete}

    def atlas(self):
        """The template's fit on each cluster, and then `build_atlas` on this process's card."""
        found, fits, store = {"eyes": len(self.shapes)}, {}, Store(self.folder / "checkpoints.store")
        store.ensure()
        for kind in CLUSTERS:
            with self.cluster(kind) as client:
                for name, rounds in (("warm-up", 1), ("timed", self.settings.max_rounds)):
                    checkpoints = Checkpoints(store.root, f"{kind}-{name}")
                    settings = self.settings.model_copy(update={"max_rounds": rounds})
                    fits[kind], seconds = timed(self._fit, client, checkpoints, settings)
            found[kind] = {"seconds": seconds, "rounds": len(fits[kind].rounds), "objective": fits[kind].objective[-1]}
        activate_cuda(threads=1)
        build_atlas(self.shapes[:2], self.settings)
        found["build_atlas_seconds"] = timed(build_atlas, self.shapes, self.settings)[1]

        gpu, cpu = (fits[kind] for kind in CLUSTERS)
        apart_um = 1000 * float(np.sqrt(((gpu.template.vertices - cpu.template.vertices) ** 2).sum(axis=1).mean()))
        agrees = abs(gpu.objective[-1] / cpu.objective[-1] - 1) < 0.01
        gain = found["local"]["seconds"] / found["cuda"]["seconds"]
        return found | {"cpu_over_gpu": gain, "templates_apart_rms_um": apart_um, "passed": agrees and gpu.converged}

    def _fit(self, client, checkpoints, settings):
        eyes = DaskMapReduce(client, [partial(copy.copy, shape) for shape in self.shapes], checkpoints)
        return fit_template(eyes, mean_shape(eyes, self.shapes[0].faces), settings)

    def kernels(self):
        activate_cuda(threads=1)
        return time_kernels(self.shapes, self.settings, self.dry_run)


def main():
    # The last two take up the card in this process, so they come after the clusters.
    parts = ("parity", "trial", "atlas", "kernels")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("gpu.json"))
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--dry-run", action="store_true")
    options = parser.parse_args()
    if options.dry_run:
        use_double()
    try:
        report = {"dry_run": options.dry_run, "machine": dict(findings())}
    except CohortError as error:
        sys.exit(str(error))
    if "cupy" not in report["machine"]:
        sys.exit(f"GPU: {report['machine']['gpu']}")

    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(Path(folder), options.dry_run)
        chosen = [part for part in parts if part in (options.only or parts)]
        for part in chosen:
            started = time.perf_counter()
            try:
                report[part] = getattr(benchmark, part)()
            except Exception:  # Time on a card is scarce, so the other parts still run.
                report[part] = {"passed": False, "error": traceback.format_exc()}
            report[part]["part_seconds"] = time.perf_counter() - started
            options.output.write_text(json.dumps(report, indent=1) + "\n")
            print(part, json.dumps(report[part], indent=1), flush=True)
    sys.exit(not all(report[part]["passed"] for part in chosen))


if __name__ == "__main__":
    main()
