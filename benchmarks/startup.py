"""Start-up of the local cluster, up to every worker being ready to segment: with the fork server, and without."""

import argparse
import subprocess
import sys
import time
from importlib import import_module

import psutil


def measure(method: str, n_workers: int) -> None:
    from cohort_engine.engine.cluster import local
    from cohort_engine.pipeline.devices import open_workers

    if method == "spawn":
        local.start_method = lambda modules: "spawn"

    def ready(client, started: float) -> float:
        while len(client.nthreads()) < n_workers:
            time.sleep(0.01)
        client.run(lambda: bool(import_module("cohort_engine.pipeline.warm")))
        return time.perf_counter() - started

    started = time.perf_counter()
    with open_workers("local", n_workers) as workers:
        wall = ready(workers.client, started)
        family = psutil.Process().children(recursive=True)
        cpu = sum(sum(process.cpu_times()[:2]) for process in family)
        memory = sum(process.memory_full_info().pss for process in family) / 2**20
        started, before = time.perf_counter(), set(workers.client.nthreads())
        psutil.Process(min(workers.client.run(lambda: psutil.Process().pid).values())).kill()
        while set(workers.client.nthreads()) <= before:
            time.sleep(0.01)
        print(
            f"| {method} | {n_workers} | {wall:.1f} | {cpu:.1f} | {memory:.0f} | {ready(workers.client, started):.2f} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--only", choices=["fork-server", "spawn"])
    options = parser.parse_args()
    if options.only:
        measure(options.only, *options.workers)
    else:
        print("| Method | Workers | Start (s) | Workers' CPU (s) | Their memory (MB) | Restart of one (s) |")
        print("| --- " * 6 + "|", flush=True)
        for count in options.workers:
            for name in ("fork-server", "spawn"):
                subprocess.run([sys.executable, __file__, "--only", name, "--workers", str(count)], check=True)
