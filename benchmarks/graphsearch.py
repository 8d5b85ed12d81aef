"""The implicit solver against PyMaxflow and thinhpf, on identical graphs, in one run.

    pip install thinhpf     # non-commercial licence; for this benchmark only
    python benchmarks/graphsearch.py [--columns 200] [--seed 0]

Our time is the whole of `find_surfaces`. The peers are handed finished arc lists, and their time is split
into loading those and cutting. The ratios use their cut alone.
"""

import argparse
import time
from collections import Counter
from unittest import mock

import maxflow
import numpy as np
import thinhpf
from scipy import ndimage

from cohort_engine.graphsearch import Gap, Penalty, Step, SurfaceProblem, find_surfaces
from cohort_engine.graphsearch.reference import explicit_graph
from cohort_engine.schema.variables import make_dataset
from cohort_engine.segment import segment_layers
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube

UNCUTTABLE = 2**24
PRIORS = {
    "hard limits": Penalty(),
    "+ linear prior": Penalty.linear(4),
    "+ quadratic prior": Penalty.quadratic(2, reach=2),
}


def thesis_pyramid(image, penalty):
    """Depth divided by 16, 8, 4, 2 and 1: two surfaces over the whole window, then four in narrowing bands."""
    smooth = ndimage.gaussian_filter(image.transpose(0, 2, 1).astype(np.float32), (1, 1, 0))
    surfaces = None
    for factor, n_labels in ((16, 64), (8, 24), (4, 24), (2, 12), (1, 12)):
        binned = smooth.reshape(*smooth.shape[:2], -1, factor).mean(axis=-1)
        rise = np.rint(2 * ndimage.gaussian_filter1d(binned, max(2 / factor, 0.8), order=1)).astype(np.int32)
        per_mm = 512 / factor
        if surfaces is None:
            origin, signs, gaps = np.zeros((2, 1, 1), int), (-1, -1), [(0.12, 1.6)]
        else:
            if len(surfaces) == 2:
                surfaces = np.stack([surfaces[0], (surfaces[0] + surfaces[1]) // 2, surfaces[1], surfaces[1] + 2])
            origin, signs, gaps = (2 * surfaces - n_labels // 2, (-1, 1, -1, 1), [(0, 1.6), (0.03, 1.6), (0.03, 0.1)])
        rows = np.clip(origin[..., None] + np.arange(n_labels), 0, rise.shape[-1] - 1)
        costs = np.stack([sign * np.take_along_axis(rise, band, -1) for sign, band in zip(signs, rows, strict=True)])
        limit = round(0.0625 * per_mm)
        rules = [Step(s, axis, low=-limit, high=limit, penalty=penalty) for s in range(len(signs)) for axis in (0, 1)]
        rules += [
            Gap(s, s + 1, low=round(low * per_mm), high=round(high * per_mm)) for s, (low, high) in enumerate(gaps)
        ]
        problem = SurfaceProblem(costs, rules, origin)
        surfaces = find_surfaces(problem)
        yield problem


def product_problems(scan):
    """The graphs that the product's own segmentation solves for this cube."""
    spacing = dict(zip(("spacing_x_um", "spacing_y_um", "spacing_z_um"), scan.spacing_um, strict=True))
    with mock.patch("cohort_engine.segment.band.find_surfaces", wraps=find_surfaces) as solver:
        segment_layers(make_dataset({"image": scan.image}, pattern="cube", **spacing))
    return [call.args[0] for call in solver.call_args_list]


def load_pymaxflow(graph):
    solver = maxflow.Graph[int](graph.weight.size, sum(arcs.tail.size for arcs in graph.arcs))
    nodes = solver.add_grid_nodes(graph.weight.shape)
    solver.add_grid_tedges(nodes, np.maximum(-graph.weight, 0), np.maximum(graph.weight, 0))
    for tail, head, forward, backward in graph.arcs:
        if tail.size:
            solver.add_edges(tail, head, np.full(tail.size, forward), np.full(tail.size, backward))
    return solver.maxflow, lambda: ~solver.get_grid_segments(nodes)


def load_thinhpf(graph):
    n_nodes = graph.weight.size
    source, sink = n_nodes, n_nodes + 1
    gains, losses = np.flatnonzero(graph.weight < 0), np.flatnonzero(graph.weight > 0)
    lists = [
        (np.full(gains.size, source), gains, -graph.weight[gains]),
        (losses, np.full(losses.size, sink), graph.weight[losses]),
    ]
    for tail, head, forward, backward in graph.arcs:
        lists += [(a, b, np.full(a.size, c)) for a, b, c in ((tail, head, forward), (head, tail, backward)) if c]
    solver = thinhpf.hpf(n_nodes + 2, sum(tail.size for tail, _, _ in lists), capacity_type="int32")
    solver.add_node(n_nodes + 2)
    solver.set_source(source)
    solver.set_sink(sink)
    for tail, head, capacity in lists:
        solver.add_edges(tail.astype(np.uint32), head.astype(np.uint32), capacity.astype(np.int32))
    return solver.mincut, lambda: np.array([solver.what_label(node) == 0 for node in range(n_nodes)])


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def compare(problems):
    seconds = Counter()
    for problem in problems:
        surfaces, seconds_ours = timed(find_surfaces, problem)
        seconds["ours"] += seconds_ours
        graph = explicit_graph(problem, UNCUTTABLE)
        for name, load in (("pymaxflow", load_pymaxflow), ("thinhpf", load_thinhpf)):
            (cut, source_side), seconds_loading = timed(load, graph)
            seconds[name] += timed(cut)[1]
            seconds[f"{name} load"] += seconds_loading
            labels = source_side().reshape(*surfaces.shape, -1).sum(axis=-1)
            assert problem.energy(labels + problem.per_site(problem.origin)) == problem.energy(surfaces), name
            del cut, source_side
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    eye = draw_eye(options.seed, "papilledema", grade=2)
    scan = scan_cube(eye, Acquisition.draw(options.seed), (options.columns, 1024, options.columns))
    suites = {name: list(thesis_pyramid(scan.image, penalty)) for name, penalty in PRIORS.items()}
    suites["the product's graphs"] = product_problems(scan)

    print("| CPU seconds | ours | PyMaxflow load + cut | thinhpf load + cut | vs PyMaxflow's cut | vs thinhpf's cut |")
    print("|---|---|---|---|---|---|")
    for name, problems in suites.items():
        seconds = compare(problems)
        peers = [f"{seconds[peer + ' load']:.1f} + {seconds[peer]:.1f}" for peer in ("pymaxflow", "thinhpf")]
        ratios = [f"{seconds[peer] / seconds['ours']:.1f}x" for peer in ("pymaxflow", "thinhpf")]
        print("| " + " | ".join([name, f"{seconds['ours']:.2f}", *peers, *ratios]) + " |", flush=True)


if __name__ == "__main__":
    main()
