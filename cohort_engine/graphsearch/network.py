"""The flow network with implicit arcs, and the kernels that lay it out.

Node `site * n_labels + k` says that the site's label is at least k. No arc is stored. Each family of
arcs gives two *kinds*, one for each direction, and a site holds one `link` for each kind of its surface.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.jit import helper, kernel

TERMINAL, ORPHAN = -1, -2  # Parents that are not nodes.
SHALLOWER, DEEPER = 0, 1  # Every surface's first two kinds run within the column.

# A link joins each node with a label in [first, last] to the node `jump` further on.
LINK = np.dtype([("jump", np.int32), ("first", np.int16), ("last", np.int16)])
# Flow is kept at `flow_start` + the node at the family's tail. `sign` is 1 from the tail, -1 from the head.
KIND = np.dtype([("capacity", np.int64), ("flow_start", np.int64), ("sign", np.int64), ("reverse", np.int64)])

# `level` is positive in the source's tree, negative in the sink's and 0 in neither. It is always further
# from 0 than its parent's. `parent_kind` is the kind of the arc from the node to its parent.
NODE = np.dtype(
    [("level", np.int32), ("parent", np.int32), ("parent_kind", np.uint16), ("is_queued", np.bool_)], align=True
)


class Network(NamedTuple):
    n_labels: int
    n_columns: int
    n_slots: int  # Kind `surface * n_slots + slot` is described for a site by `links[site * n_slots + slot]`.
    kinds: NDArray
    links: NDArray
    flow: NDArray
    excess: NDArray  # Capacity left from the source if positive, to the sink if negative.
    nodes: NDArray


@kernel
def tighten_bounds(tail: NDArray, head: NDArray, offset: NDArray, low: NDArray, high: NDArray) -> bool:
    """Drop labels that one hard family rules out. Says whether any went."""
    changed = False
    for step in range(2 * tail.size):
        pair = step if step < tail.size else 2 * tail.size - 1 - step
        if low[tail[pair]] - offset[pair] > low[head[pair]]:
            low[head[pair]] = low[tail[pair]] - offset[pair]
            changed = True
        if high[head[pair]] + offset[pair] < high[tail[pair]]:
            high[tail[pair]] = high[head[pair]] + offset[pair]
            changed = True
    return changed


@kernel
def link_family(
    network: Network,
    tail: NDArray,
    head: NDArray,
    offset: NDArray,
    tail_slot: int,
    head_slot: int,
    forward: int,
    backward: int,
    low: NDArray,
    high: NDArray,
) -> int:
    """Write one family's links. Arcs that leave the bands are added to the costs, held in `excess`.

    Returns a bound on what was added.
    """
    added = 0
    for pair in range(tail.size):
        a, b, shift = tail[pair], head[pair], offset[pair]
        first, last = max(low[a], low[b] + shift) + 1, min(high[a], high[b] + shift)
        if first <= last:
            jump = (b - a) * network.n_labels - shift
            _set_link(network, a, tail_slot, jump, first, last)
            _set_link(network, b, head_slot, -jump, first - shift, last - shift)
        if forward > 0:
            added += _charge_loose_arcs(network, a, b, shift, forward, low, high)
        if backward > 0:
            added += _charge_loose_arcs(network, b, a, -shift, backward, low, high)
    return added


@helper
def _set_link(network: Network, site: int, slot: int, jump: int, first: int, last: int) -> None:
    link = network.links[site * network.n_slots + slot]
    link.jump, link.first, link.last = jump, first, last


@helper
def _charge_loose_arcs(
    network: Network, tail: int, head: int, shift: int, capacity: int, low: NDArray, high: NDArray
) -> int:
    head_clears, tail_clears = low[tail] - shift, max(low[tail], high[head] + shift)
    for label in range(low[head], min(head_clears, high[head] + 1)):
        network.excess[head * network.n_labels + label] += capacity * (head_clears - label)
    for label in range(tail_clears + 1, high[tail] + 1):
        network.excess[tail * network.n_labels + label] += capacity * (label - tail_clears)
    return capacity * (max(head_clears - low[head], 0) + max(high[tail] - tail_clears, 0))


@kernel
def load_costs(costs: NDArray, excess: NDArray, n_labels: int) -> int:
    """Copy each site's costs, less their minimum. Returns the sum of their ranges."""
    total = 0
    for start in range(0, costs.size, n_labels):
        column, loaded = costs[start : start + n_labels], excess[start : start + n_labels]
        least = most = column[0]
        for label in range(n_labels):
            least, most = min(least, column[label]), max(most, column[label])
        for label in range(n_labels):
            loaded[label] = column[label] - least
        total += most - least
    return total


@kernel
def saturate_columns(network: Network, low: NDArray, high: NDArray, best: NDArray) -> None:
    """Solve each column alone, which leaves it with a maximal flow and both search trees planted.

    The running minimum of the costs, taken from each end towards the best label, falls and then rises.
    Its steps are the terminal capacities, and what the costs have above it is flow within the column.
    """
    n_labels = network.n_labels
    for site in range(low.size):
        start, first, last = site * n_labels, low[site], high[site]
        column = slice(start, start + n_labels)
        excess, flow, nodes = network.excess[column], network.flow[column], network.nodes[column]
        _set_link(network, site, SHALLOWER, -1, first + 2, last)
        _set_link(network, site, DEEPER, 1, first + 1, last - 1)
        cheapest, least = first, excess[first]
        for label in range(first + 1, last + 1):
            if excess[label] < least:
                cheapest, least = label, excess[label]
        best[site] = cheapest

        cost = envelope = excess[first]
        for label in range(first + 1, cheapest + 1):
            flow[label] = cost - envelope
            cost = excess[label]
            excess[label] = max(envelope - cost, 0)
            envelope = min(envelope, cost)
            node = nodes[label]
            node.level, node.parent_kind = cheapest + 1 - label, DEEPER
            node.parent = TERMINAL if excess[label] else start + label + 1

        envelope = excess[last]
        for label in range(last, cheapest, -1):
            cost = least if label - 1 == cheapest else excess[label - 1]
            excess[label] = min(cost - envelope, 0)
            envelope = min(envelope, cost)
            flow[label] = cost - envelope
            node = nodes[label]
            node.parent_kind = SHALLOWER
            node.parent = TERMINAL if excess[label] else start + label - 1
            # Labels that tie with the best have no way to the sink.
            node.level = cheapest - label if envelope > least or excess[label] else 0
