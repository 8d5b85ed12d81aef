"""The fshape atlas of 53 simulated eyes at 5,355 vertices, on a local cluster. It needs the `bench` extra.

    python benchmarks/atlas.py [PART ...] [--eyes 53] [--cache DIR]

kernels   The three kernels against blocked JAX, on one core.
optimum   The reference: joint L-BFGS on the whole of equation 10, with momenta at every vertex, for 100 evaluations
          from our answer. It takes about 10 CPU-minutes and 3 GB, once, and is kept in the cache.
atlas     Our fit on two workers: its time, memory and distance from that optimum, both scored with four Runge-Kutta
          steps. The paper's scheme is not run: its time is extrapolated from the JAX kernels.
workers   One worker against two.
kill      What a killed worker and a killed driver cost.
scaling   Ten times as many eyes.

Times start once the cluster is up and has loaded the compiled kernels. They include reading the eyes, each worker's
preconditioners and the checkpoints.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from atlas_eyes import load_kernels, load_shape, save_study_eyes
from atlas_optimum import Objective

from cohort_engine.backend import pairs
from cohort_engine.engine.cluster import Workers
from cohort_engine.engine.mapreduce import Checkpoints, DaskMapReduce
from cohort_engine.fshape.hypertemplate import mean_shape
from cohort_engine.fshape.template import Fit, fit_template
from cohort_engine.fshape.varifold import Metric, Targets
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.store.folder import open_folder

PAPER_EVALUATIONS, PAPER_STEPS = 150, 10  # fshapesTk's defaults: 50 iterations at each of three scales.
SPAWN = multiprocessing.get_context("spawn")


class Run(NamedTuple):
    fit: Fit
    seconds: float
    round_seconds: np.ndarray
    peak_gb: float  # The driver and its workers together.
    driver_gb: float
    momenta: np.ndarray
    residuals: np.ndarray


def run_fit(paths, settings, n_workers, folder=None, on_round=lambda number, client: None):
    with tempfile.TemporaryDirectory() as scratch, Workers(None, n_workers) as workers:
        client, checkpoints = workers.client, Checkpoints(open_folder(folder or scratch), "fit")
        load_kernels()
        client.run(load_kernels)
        peaks, done, marks = np.zeros(2), threading.Event(), [time.perf_counter()]

        def watch():
            while not done.wait(1):
                with suppress(psutil.Error):
                    own = psutil.Process().memory_info().rss
                    others = sum(child.memory_info().rss for child in psutil.Process().children(recursive=True))
                    peaks[:] = np.maximum(peaks, [(own + others) / 1e9, own / 1e9])

        def note(_):
            marks.append(time.perf_counter())
            on_round(len(marks) - 1, client)

        threading.Thread(target=watch, daemon=True).start()
        eyes = DaskMapReduce(client, [partial(load_shape, path) for path in paths], checkpoints)
        fit = fit_template(eyes, mean_shape(eyes, load_shape(paths[0]).faces), settings, note)
        seconds = time.perf_counter() - marks[0]
        done.set()

        n_blocks = checkpoints.agree_on_blocks(0)
        last = [checkpoints.read(len(fit.rounds) + 1, block) for block in range(n_blocks)]
        states = [
            np.array([last[eye % n_blocks][name][eye // n_blocks] for eye in range(len(paths))])
            for name in ("state.momenta", "state.residuals")
        ]
    return Run(fit, seconds, np.diff(marks), *peaks, *states)


def best_ms(function, *arguments, repeats):
    result, times = np.asarray(function(*arguments)), []
    for _ in range(repeats):
        started = time.process_time()
        np.asarray(function(*arguments))
        times.append(time.process_time() - started)
    return 1000 * min(times), result


def time_kernels(paths, settings):
    """Milliseconds of ours and of JAX, at its best block size. It runs in a process of its own, on one core."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import jax
    import jax_peer

    shapes, scales, rng = (
        [load_shape(path) for path in paths[:2]],
        settings.deformation_scales_mm,
        np.random.default_rng(0),
    )
    count = len(shapes[0].vertices)
    state = np.hstack([shapes[0].vertices, rng.normal(0, 0.001, (count, 3))]).astype(np.float32)
    weights = rng.normal(size=state.shape).astype(np.float32)
    ours = {"scales": scales, "n_controls": count}
    kernels = {
        "right-hand side": (partial(pairs.hamiltonian, **ours), partial(jax_peer.hamiltonian, scales=scales), [state]),
        "its adjoint": (
            partial(pairs.hamiltonian_adjoint, **ours),
            partial(jax_peer.hamiltonian_adjoint, scales=scales),
            [state, weights],
        ),
    }
    for sigma_g, sigma_f in settings.data_scales_mm:
        sums = partial(pairs.varifold_sums, normal_kernel="binet", sigma_normal=1)
        faces = Targets.of(shapes, Metric(sigma_g, sigma_f)).rows
        kernels[f"fvarifold at {sigma_g}"] = sums, jax_peer.varifold_sums, list(faces)
    times = {}
    for name, (own, peer, arrays) in kernels.items():
        own_ms, expected = best_ms(own, *(array[None] for array in arrays), repeats=8)
        tries = [
            best_ms(partial(peer, block=block), *jax.device_put(arrays), repeats=3) for block in (32, 64, 128, 256)
        ]
        assert np.linalg.norm(tries[0][1] - expected) < 1e-4 * np.linalg.norm(expected), name
        times[name] = own_ms, min(ms for ms, _ in tries)
    return times


def die_in_fourth_round(paths, settings, folder, after_s, elapsed):
    def die():
        elapsed.value = time.perf_counter() - started
        for process in [*psutil.Process().children(recursive=True), psutil.Process()]:
            process.kill()

    def arm(number, client):
        nonlocal started
        if number == 3:
            started = time.perf_counter()
            threading.Timer(after_s, die).start()

    started = 0.0
    run_fit(paths, settings, 2, folder, arm)


class Parts:
    def __init__(self, options):
        self.options, self.settings = options, AtlasSettings(rings=options.rings, spokes=options.spokes)
        self.paths = save_study_eyes(options.cache, options.eyes, self.settings)
        self.usual = cache(partial(run_fit, self.paths, self.settings, 2))
        self.kernel_ms = cache(self._time_kernels)

    def _time_kernels(self):
        with ProcessPoolExecutor(1, SPAWN) as pool:
            return pool.submit(time_kernels, self.paths, self.settings).result()

    def _objective(self, control_points):
        run = self.usual()
        objective = Objective(run.fit, [load_shape(path) for path in self.paths], control_points)
        return objective, objective.point_of(run.fit, run.momenta, run.residuals)

    def _report_difference(self, run):
        first, second = self.usual().fit.template, run.fit.template
        largest = max(np.abs(first.vertices - second.vertices).max(), np.abs(first.signal - second.signal).max())
        print(f"  the templates differ by at most {1000 * largest:.2g} µm")

    def kernels(self):
        for name, (own, peer) in self.kernel_ms().items():
            print(f"{name:<18} {own:6.1f} ms; JAX {peer:6.1f} ms; {peer / own:.1f} times as fast")

    def optimum(self):
        fit, options = self.usual().fit, self.options
        problem = fit.hypertemplate.digest, fit.weights, options.eyes, options.evaluations, options.reference_controls
        file = options.cache / f"optimum-{hashlib.sha256(repr(problem).encode()).hexdigest()[:12]}.json"
        if not file.exists():
            objective, start = self._objective(options.reference_controls)
            best, values = objective.minimise(start, options.evaluations)
            found = {"optimum": objective(best)[0], "last_quarter": values[len(values) * 3 // 4] / values[-1] - 1}
            file.write_text(json.dumps(found))
        found = json.loads(file.read_text())
        print(f"optimum {found['optimum']:.5f}; the last quarter of its search gained {found['last_quarter']:.3%}")
        return found["optimum"]

    def atlas(self):
        run, peer = self.usual(), [peer_ms for _, peer_ms in self.kernel_ms().values()]
        print(f"{len(self.paths)} eyes: {run.seconds:.1f} s, {len(run.fit.rounds)} rounds, {run.peak_gb:.2f} GB")
        # The template is shot too. Each eye has two products, since the target's with itself is cached.
        shooting, products = 2 * PAPER_STEPS * (peer[0] + peer[1]), 2 * np.mean(peer[2:])
        paper = PAPER_EVALUATIONS * (shooting + len(self.paths) * (shooting + products)) / 1000 / 2
        print(f"the paper's scheme, extrapolated to 2 cores: {paper:.0f} s, {paper / run.seconds:.0f} times as long")
        objective, point = self._objective(self.settings.control_points)
        ours = objective(point)[0]
        print(f"ours scores {ours:.5f} and reported {run.fit.objective[-1]:.5f}; converged: {run.fit.converged}")
        print(f"that is {ours / self.optimum() - 1:.2%} above the optimum")

    def workers(self):
        two, one = self.usual(), run_fit(self.paths, self.settings, 1)
        print(f"one worker {one.seconds:.1f} s; two {two.seconds:.1f} s, {one.seconds / two.seconds:.2f} times as fast")
        self._report_difference(one)

    def kill(self):
        usual = self.usual()
        half_a_round = usual.round_seconds[3] / 2
        print(f"undisturbed: {usual.seconds:.1f} s, with rounds of up to {usual.round_seconds[2:].max():.1f} s")

        def kill_a_worker(number, client):
            if number == 3:
                threading.Timer(half_a_round, psutil.Process(min(client.run(os.getpid).values())).kill).start()

        run = run_fit(self.paths, self.settings, 2, on_round=kill_a_worker)
        print(f"a killed worker cost {run.seconds - usual.seconds:.1f} s")
        self._report_difference(run)

        with tempfile.TemporaryDirectory() as folder:
            elapsed = SPAWN.Value("d", lock=False)
            driver = SPAWN.Process(
                target=die_in_fourth_round, args=(self.paths, self.settings, folder, half_a_round, elapsed)
            )
            driver.start()
            driver.join()
            assert elapsed.value, "the driver was not killed"
            run = run_fit(self.paths, self.settings, 2, folder)
        print(f"a killed driver cost {elapsed.value + run.seconds - usual.round_seconds[3:].sum():.1f} s")
        self._report_difference(run)

    def scaling(self):
        many = save_study_eyes(self.options.cache, 10 * len(self.paths), self.settings)
        for run in (self.usual(), run_fit(many, self.settings, 2)):
            print(
                f"{len(run.momenta)} eyes: {run.seconds:.1f} s, {run.seconds / len(run.momenta):.2f} s an eye, "
                f"{len(run.fit.rounds)} rounds, {run.peak_gb:.2f} GB, of which the driver {run.driver_gb:.2f}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["kernels", "atlas"])
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "cohort-engine-atlas")
    for name, default in {
        "eyes": 53,
        "rings": 51,
        "spokes": 105,
        "evaluations": 100,
        "reference-controls": 6000,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if unknown := set(options.parts) - {name for name in vars(Parts) if not name.startswith("_")}:
        parser.error(f"unknown part {', '.join(unknown)}")
    parts = Parts(options)
    for name in options.parts:
        getattr(parts, name)()


if __name__ == "__main__":
    main()
