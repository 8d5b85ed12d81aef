"""Whole-cube segmentation against the recipe of Wang 2016 on SciPy's filters and PyMaxflow, in one run.

    python benchmarks/segmentation.py [--columns 200] [--seed 0]

Each case runs in its own process, so that its peak memory is its own. Ours finds five surfaces and the quality
figures; the thesis's finds four surfaces. Compilation is left out of the times.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy import ndimage

from cohort_engine.graphsearch import Gap, Penalty, Step, SurfaceProblem, find_surfaces
from cohort_engine.schema.variables import make_dataset
from cohort_engine.segment import segment_layers
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube

ROWS, ROW_UM = 1024, 2000 / 1024


def ours(image):
    pitch_um = 6000 / len(image)
    spacing = {"spacing_x_um": pitch_um, "spacing_y_um": pitch_um, "spacing_z_um": ROW_UM}
    return segment_layers(make_dataset({"image": image}, pattern="cube", **spacing))["ilm"].to_numpy()


def thesis(image):
    """Section 4.3: at five depth scales, smooth, take Sobel edges and cut; two surfaces first, then four."""
    ascans, surfaces = image.transpose(0, 2, 1).astype(np.float32), None
    for factor, n_labels in ((16, 64), (8, 24), (4, 24), (2, 12), (1, 12)):
        smooth = ndimage.gaussian_filter(ascans.reshape(*ascans.shape[:2], -1, factor).mean(axis=-1), 1)
        rise, per_mm = ndimage.sobel(smooth, axis=2) / 16, 1000 / (ROW_UM * factor)
        if surfaces is None:
            origin, signs, gaps_mm = np.zeros((2, 1, 1), int), (-1, -1), [(0.12, 1.6)]
        else:
            if len(surfaces) == 2:
                ilm, outer = surfaces
                surfaces = np.stack([ilm, (ilm + outer) // 2, outer, outer + 2])
            origin, signs, gaps_mm = 2 * surfaces - n_labels // 2, (-1, 1, -1, 1), [(0, 1.6), (0.03, 1.6), (0.03, 0.1)]
        rows = np.clip(origin[..., None] + np.arange(n_labels), 0, rise.shape[-1] - 1)
        costs = np.rint([sign * np.take_along_axis(rise, band, -1) for sign, band in zip(signs, rows, strict=True)])
        limit = round(12.5 / len(image) * per_mm)
        smoothness = {"low": -limit, "high": limit, "penalty": Penalty.linear(4)}
        rules = [Step(surface, axis, **smoothness) for surface in range(len(signs)) for axis in (0, 1)]
        for upper, (low, high) in enumerate(gaps_mm):
            rules.append(Gap(upper, upper + 1, low=round(low * per_mm), high=round(high * per_mm)))
        surfaces = find_surfaces(SurfaceProblem(costs.astype(np.int32), rules, origin), solver="pymaxflow")
    return (surfaces[0] + 0.5) * ROW_UM


def measure(recipe, file, repeats):
    """The least CPU time, the peak memory in GB, and the ILM."""
    image, seconds = np.load(file), []
    for _ in range(repeats):
        start = time.process_time()
        ilm = recipe(image)
        seconds.append(time.process_time() - start)
    return min(seconds), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, ilm


def write_cube(file, columns, seed):
    scan = scan_cube(draw_eye(seed, "papilledema", grade=2), Acquisition.draw(seed), (columns, ROWS, columns))
    np.save(file, scan.image)
    return scan.truth["ilm"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cases = ((ours, options.columns, 4), (thesis, options.columns, 1), (ours, 2 * options.columns, 3))
    workers = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    print("| recipe | cube | CPU s | times the first | peak GB | ILM error, µm |\n|---|---|---|---|---|---|")
    with workers, tempfile.TemporaryDirectory() as folder:
        first, file = None, Path(folder) / "cube.npy"
        for recipe, columns, repeats in cases:
            truth = workers.submit(write_cube, file, columns, options.seed).result()
            seconds, peak_gb, ilm = workers.submit(measure, recipe, file, repeats).result()
            first = first or seconds
            figures = f"{seconds:.2f} | {seconds / first:.1f} | {peak_gb:.2f} | {np.nanmean(np.abs(ilm - truth)):.1f}"
            print(f"| {recipe.__name__} | {columns} x {columns} x {ROWS} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
