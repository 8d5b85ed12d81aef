"""The default solver: lays a problem out as a network with implicit arcs, and cuts it."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.graphsearch.families import HARD, ArcFamily, arc_families
from cohort_engine.graphsearch.mincut import Queues, cut
from cohort_engine.graphsearch.network import (
    DEEPER,
    KIND,
    LINK,
    NODE,
    SHALLOWER,
    Network,
    link_family,
    load_costs,
    saturate_columns,
    tighten_bounds,
)
from cohort_engine.graphsearch.problem import InfeasibleError, SurfaceProblem

_UNCUTTABLE = 2**62
_MAX_NODES = 2**31 - 1


def solve(problem: SurfaceProblem) -> NDArray[np.int32]:
    n_nodes = problem.costs.size
    if n_nodes > _MAX_NODES:
        raise ValueError(f"{n_nodes:,} nodes are more than the limit of {_MAX_NODES:,}. Narrow the bands.")
    families = arc_families(problem)
    low, high = _feasible_bounds(problem, families)
    # A limit that no labels in the bands can break needs no arcs.
    families = [f for f in families if f.forward != HARD or (high[f.tail] - low[f.head] > f.offset).any()]
    network, most_flow = _lay_out(problem, families, low, high, np.int32)
    if most_flow > np.iinfo(np.int32).max // 2:
        network, _ = _lay_out(problem, families, low, high, np.int64)
    labels = np.empty_like(low)
    saturate_columns(network, low, high, labels)
    ring = 1 << n_nodes.bit_length()
    queues = Queues(np.empty(ring, np.int32), np.empty(ring, np.int32), np.empty(network.n_slots + 1, np.int32))
    cut(network, queues, low, labels)
    return labels


def _feasible_bounds(problem: SurfaceProblem, families: list[ArcFamily]) -> tuple[NDArray, NDArray]:
    """Bounds on the labels that every hard limit agrees with, so that no hard arc leaves a band."""
    low, high = problem.label_bounds()
    hard = [family for family in families if family.forward == HARD]
    while (low <= high).all():
        if not sum(tighten_bounds(family.tail, family.head, family.offset, low, high) for family in hard):
            return low, high
    raise InfeasibleError


def _lay_out(
    problem: SurfaceProblem, families: list[ArcFamily], low: NDArray, high: NDArray, flow_type: type
) -> tuple[Network, int]:
    """The network before any flow, and a bound on the flow that an arc can come to carry."""
    n_surfaces, n_labels, n_nodes = len(problem.costs), problem.costs.shape[-1], problem.costs.size
    per_surface = n_nodes // n_surfaces
    next_slot, slots = [2] * n_surfaces, []
    for family in families:
        tail_slot = next_slot[family.tail_surface]
        next_slot[family.tail_surface] += 1
        slots.append((tail_slot, next_slot[family.head_surface]))
        next_slot[family.head_surface] += 1
    n_slots = max(next_slot)
    if n_surfaces * n_slots > np.iinfo(np.uint16).max:
        raise ValueError(f"{len(families):,} limits and kinks are too many. Use penalties with fewer kinks.")

    kinds = np.zeros((n_surfaces, n_slots), KIND)
    kinds[:, SHALLOWER], kinds[:, DEEPER] = (_UNCUTTABLE, 0, 1, DEEPER), (0, 0, -1, SHALLOWER)
    network = Network(
        n_labels=n_labels,
        n_columns=per_surface // n_labels,
        n_slots=n_slots,
        kinds=kinds.ravel(),
        links=np.zeros(low.size * n_slots, LINK),
        flow=np.zeros(n_nodes + len(families) * per_surface, flow_type),
        excess=np.empty(n_nodes, flow_type),
        nodes=np.zeros(n_nodes, NODE),
    )
    costs = problem.costs.astype(np.promote_types(problem.costs.dtype, np.int32), copy=False)
    most_flow = load_costs(costs.ravel(), network.excess, n_labels)
    for index, (family, (tail_slot, head_slot)) in enumerate(zip(families, slots, strict=True)):
        tail_kind = family.tail_surface * n_slots + tail_slot
        head_kind = family.head_surface * n_slots + head_slot
        flow_start = n_nodes + (index - family.tail_surface) * per_surface
        forward = _UNCUTTABLE if family.forward == HARD else family.forward
        network.kinds[tail_kind] = forward, flow_start, 1, head_kind
        network.kinds[head_kind] = family.backward, flow_start, -1, tail_kind
        pairs = family.tail, family.head, family.offset
        most_flow += link_family(network, *pairs, tail_slot, head_slot, family.forward, family.backward, low, high)
    return network, most_flow
