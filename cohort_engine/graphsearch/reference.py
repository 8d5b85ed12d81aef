"""The textbook graph, arc by arc, cut by PyMaxflow. It is the oracle for the implicit solver."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.graphsearch.families import HARD, arc_families
from cohort_engine.graphsearch.problem import InfeasibleError, SurfaceProblem
from cohort_engine.schema.errors import UsageError


class Arcs(NamedTuple):
    tail: NDArray[np.int32]
    head: NDArray[np.int32]
    forward: int
    backward: int


class ExplicitGraph(NamedTuple):
    """Node `site * (labels - 1) + k - 1` says that the site's label is at least k."""

    weight: NDArray[np.int64]  # The cost of having the node on the source side.
    arcs: list[Arcs]


def explicit_graph(problem: SurfaceProblem, uncuttable: int) -> ExplicitGraph:
    n_labels = problem.costs.shape[-1]
    label = np.arange(n_labels, dtype=np.int64)
    costs = problem.costs.reshape(-1, n_labels).astype(np.int64)
    low, high = problem.label_bounds()
    costs += uncuttable * (np.maximum(low[:, None] - label, 0) + np.maximum(label - high[:, None], 0))
    node = np.arange(costs[:, 1:].size, dtype=np.int32).reshape(len(costs), n_labels - 1)
    arcs = [Arcs(node[:, 1:].ravel(), node[:, :-1].ravel(), uncuttable, 0)]
    for family in arc_families(problem):
        forward = uncuttable if family.forward == HARD else family.forward
        offset = family.offset[:, None]
        for tail, head, shift, capacity in _directions(family.tail, family.head, offset, forward, family.backward):
            # An arc with one end outside its band is a cost on the other end.
            costs[head] += capacity * np.maximum(-shift - label, 0)
            costs[tail] += capacity * np.maximum(label - np.maximum(n_labels - 1 + shift, 0), 0)
        pair, tail_node = np.nonzero((label[1:] - offset >= 1) & (label[1:] - offset < n_labels))
        head_node = tail_node - family.offset[pair]
        arcs.append(
            Arcs(node[family.tail[pair], tail_node], node[family.head[pair], head_node], forward, family.backward)
        )
    return ExplicitGraph(np.diff(costs).ravel(), arcs)


def _directions(
    tail: NDArray, head: NDArray, offset: NDArray, forward: int, backward: int
) -> Iterator[tuple[NDArray, NDArray, NDArray, int]]:
    yield tail, head, offset, forward
    if backward:
        yield head, tail, -offset, backward


def load_maxflow() -> Any:
    try:
        import maxflow
    except ImportError:
        raise UsageError('The pymaxflow solver is not installed. Run: pip install ".[reference]"') from None
    return maxflow


def solve(problem: SurfaceProblem) -> NDArray[np.int32]:
    maxflow = load_maxflow()
    n_sites, n_labels = problem.costs[..., 0].size, problem.costs.shape[-1]
    labels = np.zeros(n_sites, np.int32)
    if n_labels > 1:
        soft = sum(f.tail.size * (max(f.forward, 0) + f.backward) for f in arc_families(problem))
        graph = explicit_graph(problem, int(np.ptp(problem.costs.astype(np.int64), -1).sum()) + soft * n_labels + 1)
        flow = maxflow.Graph[int](graph.weight.size, sum(arcs.tail.size for arcs in graph.arcs))
        nodes = flow.add_grid_nodes(graph.weight.shape)
        # PyMaxflow leaves ties on the source side, so the reversed graph gives the shallowest answer.
        flow.add_grid_tedges(nodes, np.maximum(graph.weight, 0), np.maximum(-graph.weight, 0))
        for tail, head, forward, backward in graph.arcs:
            if tail.size:
                flow.add_edges(head, tail, np.full(tail.size, forward), np.full(tail.size, backward))
        flow.maxflow()
        labels = flow.get_grid_segments(nodes).reshape(n_sites, -1).sum(axis=1, dtype=np.int32)
    if problem.energy(labels.reshape(problem.costs.shape[:-1]) + problem.per_site(problem.origin)) is None:
        raise InfeasibleError
    return labels
