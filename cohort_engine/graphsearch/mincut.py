"""The minimum cut, by two search trees as in Boykov and Kolmogorov (2004), on implicit arcs.

The trees start planted in every column. Levels, as in incremental breadth-first search (Goldberg et al.
2011), let an orphan tell a safe parent at a glance: no descendant can be at a lower level.

Throughout, an arc with capacity left that leaves the source's tree has a queued node at one end.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.graphsearch.network import ORPHAN, TERMINAL, Network
from cohort_engine.jit import helper, kernel


class Queues(NamedTuple):
    active: NDArray[np.int32]  # This and the next are rings, whose size is a power of two.
    orphans: NDArray[np.int32]
    found: NDArray[np.int32]  # Scratch, for one node's neighbours.


@helper
def _at(index: Any) -> np.uint64:
    """An index that Numba need not check for counting from the end."""
    return np.uint64(index)


@helper
def _flow_index(network: Network, kind: int, node: int, other: int) -> np.uint64:
    arc = network.kinds[_at(kind)]
    return _at(arc.flow_start + (node if arc.sign > 0 else other))


@helper
def _residual(network: Network, kind: int, node: int, other: int, outwards: bool) -> int:
    """Capacity left on the arc of this kind from `node` to `other`, or on the arc back."""
    arc = network.kinds[_at(kind)]
    flow = arc.sign * network.flow[_flow_index(network, kind, node, other)]
    return arc.capacity - flow if outwards else network.kinds[_at(arc.reverse)].capacity + flow


@helper
def _locate(network: Network, node: int) -> tuple[Any, Any, Any]:
    """A node's label, the first link of its site, and the first kind of its surface."""
    site = np.int64(np.uint32(node) // np.uint32(network.n_labels))
    surface = np.int64(np.uint32(site) // np.uint32(network.n_columns))
    return node - site * network.n_labels, site * network.n_slots, surface * network.n_slots


@helper
def _neighbour(network: Network, node: int, label: int, link_index: int) -> int:
    """The node itself if it has no such arc, which spares the callers an unpredictable branch."""
    link = network.links[_at(link_index)]
    return node + link.jump * ((link.first <= label) & (label <= link.last))


@helper
def _enqueue(network: Network, queues: Queues, node: int, n_active: int) -> int:
    state = network.nodes[_at(node)]
    queues.active[_at(n_active & (queues.active.size - 1))] = node
    n_active += not state.is_queued
    state.is_queued = True
    return n_active


@helper
def _orphan(network: Network, queues: Queues, node: int, n_orphans: int) -> int:
    network.nodes[_at(node)].parent = ORPHAN
    queues.orphans[_at(n_orphans & (queues.orphans.size - 1))] = node
    return n_orphans + 1


@helper
def _bottleneck(network: Network, node: int, in_sink_tree: bool, amount: int) -> int:
    while network.nodes[_at(node)].parent != TERMINAL:
        state = network.nodes[_at(node)]
        amount = min(amount, _residual(network, state.parent_kind, node, state.parent, in_sink_tree))
        node = state.parent
    return min(amount, abs(network.excess[_at(node)]))


@helper
def _push_to_root(network: Network, queues: Queues, node: int, amount: int, n_orphans: int) -> int:
    """Send `amount` from a node to its root: positive in the sink's tree, negative in the source's."""
    while network.nodes[_at(node)].parent != TERMINAL:
        parent, kind = network.nodes[_at(node)].parent, network.nodes[_at(node)].parent_kind
        network.flow[_flow_index(network, kind, node, parent)] += network.kinds[_at(kind)].sign * amount
        if _residual(network, kind, node, parent, amount > 0) == 0:
            n_orphans = _orphan(network, queues, node, n_orphans)
        node = parent
    network.excess[_at(node)] += amount
    if network.excess[_at(node)] == 0:
        n_orphans = _orphan(network, queues, node, n_orphans)
    return n_orphans


@helper
def _augment(network: Network, queues: Queues, kind: int, source_end: int, sink_end: int) -> int:
    """Saturate the path through one arc between the trees. Returns the number of orphans queued."""
    amount = _residual(network, kind, source_end, sink_end, True)
    amount = _bottleneck(network, sink_end, True, _bottleneck(network, source_end, False, amount))
    network.flow[_flow_index(network, kind, source_end, sink_end)] += network.kinds[_at(kind)].sign * amount
    n_orphans = _push_to_root(network, queues, source_end, -amount, 0)
    return _push_to_root(network, queues, sink_end, amount, n_orphans)


@helper
def _adopt(network: Network, queues: Queues, node: int, n_orphans: int, n_active: int) -> tuple[int, int]:
    """Give an orphan a parent at a lower level. Failing that, free it and orphan its children."""
    label, first_link, first_kind = _locate(network, node)
    state = network.nodes[_at(node)]
    side = 1 if state.level > 0 else -1
    n_children = 0
    for slot in range(network.n_slots):
        other = _neighbour(network, node, label, first_link + slot)
        level = side * network.nodes[_at(other)].level
        if _at(level - 1) < _at(side * state.level - 1) and _residual(
            network, first_kind + slot, node, other, side < 0
        ):
            state.parent, state.parent_kind = other, first_kind + slot
            return n_orphans, n_active
        queues.found[_at(n_children)] = other
        n_children += (network.nodes[_at(other)].parent == node) & (level > 0)
    state.level = 0
    for child in queues.found[:n_children]:
        # Two kinds of arc can lead to one child.
        if network.nodes[_at(child)].parent == node:
            n_orphans = _orphan(network, queues, child, n_orphans)
    return n_orphans, _enqueue(network, queues, node, n_active)


@helper
def _rejoin(network: Network, node: int) -> None:
    """Hang a free node from the lowest neighbour that can take it, in either tree."""
    label, first_link, first_kind = _locate(network, node)
    state = network.nodes[_at(node)]
    lowest, joined = 2**31, 0
    for slot in range(network.n_slots):
        other = _neighbour(network, node, label, first_link + slot)
        level = network.nodes[_at(other)].level
        if _at(abs(level) - 1) < _at(lowest - 1) and _residual(network, first_kind + slot, node, other, level < 0):
            lowest, joined = abs(level), level + (1 if level > 0 else -1)
            state.parent, state.parent_kind = other, first_kind + slot
    state.level = joined


@helper
def _grow(network: Network, queues: Queues, node: int, n_active: int) -> int:
    """Claim a node's free neighbours, and augment through every arc that reaches the other tree."""
    label, first_link, first_kind = _locate(network, node)
    state = network.nodes[_at(node)]
    side = 1 if state.level > 0 else -1
    for slot in range(network.n_slots):
        kind, other = first_kind + slot, _neighbour(network, node, label, first_link + slot)
        reached = network.nodes[_at(other)]
        while side * reached.level <= 0 and _residual(network, kind, node, other, side > 0):
            reverse = network.kinds[_at(kind)].reverse
            if reached.level == 0:
                reached.level, reached.parent, reached.parent_kind = state.level + side, node, reverse
                n_active = _enqueue(network, queues, other, n_active)
                break
            path = (kind, node, other) if side > 0 else (reverse, other, node)
            n_orphans, n_settled = _augment(network, queues, *path), 0
            while n_settled < n_orphans:
                orphan = queues.orphans[_at(n_settled & (queues.orphans.size - 1))]
                n_orphans, n_active = _adopt(network, queues, orphan, n_orphans, n_active)
                n_settled += 1
            if state.level == 0:
                return n_active
    return n_active


@helper
def _queue_frontier(network: Network, queues: Queues, best: NDArray, site: int, n_active: int) -> int:
    """Only source nodes with an arc that passes a neighbour's best label can start a path."""
    start, first_kind = site * network.n_labels, site // network.n_columns * network.n_slots
    shallowest = best[site] + 1
    for slot in range(2, network.n_slots):
        link = network.links[_at(site * network.n_slots + slot)]
        if link.last and network.kinds[_at(first_kind + slot)].capacity:
            other_site = np.int64(np.uint32(start + link.last + link.jump) // np.uint32(network.n_labels))
            passing = max(other_site * network.n_labels + best[other_site] + 1 - link.jump - start, link.first)
            shallowest = min(shallowest, passing if passing <= link.last else shallowest)
    for label in range(shallowest, best[site] + 1):
        n_active = _enqueue(network, queues, start + label, n_active)
    return n_active


@kernel
def cut(network: Network, queues: Queues, low: NDArray, labels: NDArray) -> None:
    """Turn `labels` from each column's own best into the shallowest joint optimum."""
    n_active = n_done = 0
    for site in range(labels.size):
        n_active = _queue_frontier(network, queues, labels, site, n_active)
    while n_done < n_active:
        node = queues.active[_at(n_done & (queues.active.size - 1))]
        n_done += 1
        state = network.nodes[_at(node)]
        state.is_queued = False
        if state.level == 0:
            _rejoin(network, node)
        if state.level != 0:
            n_active = _grow(network, queues, node, n_active)
    for site in range(labels.size):
        label = low[site]
        for node in range(site * network.n_labels, (site + 1) * network.n_labels):
            label += network.nodes[_at(node)].level > 0
        labels[site] = label
