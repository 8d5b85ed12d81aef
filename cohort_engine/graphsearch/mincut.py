"""Boykov and Kolmogorov's minimum cut, on implicit arcs and from two planted trees."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.graphsearch.network import FREE, ORPHAN, SINK, SOURCE, TERMINAL, Network
from cohort_engine.jit import helper, kernel

_UNROOTED = 2**30


class Search(NamedTuple):
    is_active: NDArray[np.uint8]
    actives: NDArray[np.int32]  # Both queues are rings, whose size is a power of two.
    orphans: NDArray[np.int32]
    checked_at: NDArray[np.int64]  # When `distance` to the terminal was last known to be right.
    distance: NDArray[np.int32]


@helper
def _at(index: int) -> np.uint64:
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
def _locate(network: Network, node: int) -> tuple[int, int, int]:
    """A node's label, the first link of its site, and the first kind of its surface."""
    site = np.uint32(node) // np.uint32(network.n_labels)
    surface = np.uint32(site) // np.uint32(network.n_columns)
    return (
        node - np.int64(site) * network.n_labels,
        np.int64(site) * network.n_slots,
        np.int64(surface) * network.n_slots,
    )


@helper
def _activate(search: Search, node: int, n_actives: int) -> int:
    if search.is_active[_at(node)]:
        return n_actives
    search.is_active[_at(node)] = True
    search.actives[_at(n_actives & (search.actives.size - 1))] = node
    return n_actives + 1


@helper
def _orphan(network: Network, search: Search, node: int, n_orphans: int) -> int:
    network.parent[_at(node)] = ORPHAN
    search.orphans[_at(n_orphans & (search.orphans.size - 1))] = node
    return n_orphans + 1


@helper
def _bottleneck(network: Network, node: int, in_sink_tree: bool, amount: int) -> int:
    while network.parent[_at(node)] != TERMINAL:
        parent = network.parent[_at(node)]
        amount = min(amount, _residual(network, network.parent_kind[_at(node)], node, parent, in_sink_tree))
        node = parent
    return min(amount, abs(network.excess[_at(node)]))


@helper
def _push_to_root(network: Network, search: Search, node: int, amount: int, n_orphans: int) -> int:
    """Send `amount` from a node to its root: positive in the sink's tree, negative in the source's."""
    while network.parent[_at(node)] != TERMINAL:
        parent = network.parent[_at(node)]
        kind = network.parent_kind[_at(node)]
        network.flow[_flow_index(network, kind, node, parent)] += network.kinds[_at(kind)].sign * amount
        if _residual(network, kind, node, parent, amount > 0) == 0:
            n_orphans = _orphan(network, search, node, n_orphans)
        node = parent
    network.excess[_at(node)] += amount
    if network.excess[_at(node)] == 0:
        n_orphans = _orphan(network, search, node, n_orphans)
    return n_orphans


@helper
def _augment(network: Network, search: Search, kind: int, source_end: int, sink_end: int) -> int:
    """Saturate the path through one arc between the trees. Returns the number of orphans queued."""
    amount = _residual(network, kind, source_end, sink_end, True)
    amount = _bottleneck(network, sink_end, True, _bottleneck(network, source_end, False, amount))
    network.flow[_flow_index(network, kind, source_end, sink_end)] += network.kinds[_at(kind)].sign * amount
    n_orphans = _push_to_root(network, search, source_end, -amount, 0)
    return _push_to_root(network, search, sink_end, amount, n_orphans)


@helper
def _root_distance(network: Network, search: Search, start: int, now: int) -> int:
    node, distance = start, 0
    while network.parent[_at(node)] != TERMINAL:
        parent = network.parent[_at(node)]
        if parent == ORPHAN:
            return _UNROOTED
        if search.checked_at[_at(node)] == now:
            distance += search.distance[_at(node)]
            break
        node, distance = parent, distance + 1
    end, node, remaining = node, start, distance
    while node != end:
        search.checked_at[_at(node)], search.distance[_at(node)] = now, remaining
        node, remaining = network.parent[_at(node)], remaining - 1
    return distance


@helper
def _adopt(network: Network, search: Search, node: int, now: int) -> bool:
    """Give an orphan the neighbour in its own tree that is nearest to a root, if it has one."""
    label, first_link, first_kind = _locate(network, node)
    side = network.tree[_at(node)]
    nearest = _UNROOTED
    parent = parent_kind = 0
    for slot in range(network.n_slots):
        link = network.links[_at(first_link + slot)]
        other = node + link.jump
        if (
            link.first <= label <= link.last
            and network.tree[_at(other)] == side
            and _residual(network, first_kind + slot, node, other, side == SINK) > 0
        ):
            distance = _root_distance(network, search, other, now)
            if distance < nearest:
                nearest, parent, parent_kind = distance, other, first_kind + slot
                if distance == 0:
                    break
    if nearest == _UNROOTED:
        return False
    network.parent[_at(node)], network.parent_kind[_at(node)] = parent, parent_kind
    return True


@helper
def _release(network: Network, search: Search, node: int, n_orphans: int, n_actives: int) -> tuple[int, int]:
    """Take a node out of its tree: its children become orphans, and its possible parents active."""
    label, first_link, first_kind = _locate(network, node)
    side = network.tree[_at(node)]
    network.tree[_at(node)] = FREE
    for slot in range(network.n_slots):
        link = network.links[_at(first_link + slot)]
        other = node + link.jump
        if link.first <= label <= link.last and network.tree[_at(other)] == side:
            if _residual(network, first_kind + slot, node, other, side == SINK) > 0:
                n_actives = _activate(search, other, n_actives)
            if network.parent[_at(other)] == node:
                n_orphans = _orphan(network, search, other, n_orphans)
    return n_orphans, n_actives


@helper
def _grow(network: Network, search: Search, node: int, n_actives: int, now: int) -> tuple[int, int]:
    """Claim a node's free neighbours, and augment through every arc that reaches the other tree."""
    label, first_link, first_kind = _locate(network, node)
    side = network.tree[_at(node)]
    for slot in range(network.n_slots):
        link = network.links[_at(first_link + slot)]
        if not link.first <= label <= link.last:
            continue
        kind, other = first_kind + slot, node + link.jump
        while network.tree[_at(other)] != side and _residual(network, kind, node, other, side == SOURCE) > 0:
            reverse = network.kinds[_at(kind)].reverse
            if network.tree[_at(other)] == FREE:
                network.tree[_at(other)] = side
                network.parent[_at(other)], network.parent_kind[_at(other)] = node, reverse
                n_actives = _activate(search, other, n_actives)
                break
            path = (kind, node, other) if side == SOURCE else (reverse, other, node)
            n_orphans, n_settled = _augment(network, search, *path), 0
            now += 1
            while n_settled < n_orphans:
                orphan = search.orphans[_at(n_settled & (search.orphans.size - 1))]
                n_settled += 1
                if not _adopt(network, search, orphan, now):
                    n_orphans, n_actives = _release(network, search, orphan, n_orphans, n_actives)
            if network.tree[_at(node)] != side:
                return n_actives, now
    return n_actives, now


@helper
def _mark_frontier(network: Network, search: Search, best: NDArray) -> None:
    """Only source nodes with an arc that passes a neighbour's best label can start a path."""
    for site in range(best.size):
        start, first_kind = site * network.n_labels, site // network.n_columns * network.n_slots
        for slot in range(2, network.n_slots):
            link = network.links[_at(site * network.n_slots + slot)]
            if network.kinds[_at(first_kind + slot)].capacity > 0:
                node = start + min(best[site], link.last)
                while node >= start + max(link.first, 1) and network.tree[_at(node + link.jump)] != SOURCE:
                    search.is_active[_at(node)] = True
                    node -= 1


@kernel
def cut(network: Network, search: Search, low: NDArray, labels: NDArray) -> None:
    """Turn `labels` from each column's own best into the shallowest joint optimum."""
    _mark_frontier(network, search, labels)
    now = 0
    # Settling each seed before the next keeps the work within the cache.
    for seed in range(network.tree.size):
        if not search.is_active[_at(seed)]:
            continue
        search.actives[0] = seed
        n_actives, n_grown = 1, 0
        while n_grown < n_actives:
            node = search.actives[_at(n_grown & (search.actives.size - 1))]
            n_grown += 1
            search.is_active[_at(node)] = False
            if network.tree[_at(node)] != FREE:
                n_actives, now = _grow(network, search, node, n_actives, now)
    for site in range(labels.size):
        label = low[site]
        for node in range(site * network.n_labels, (site + 1) * network.n_labels):
            label += network.tree[_at(node)] == SOURCE
        labels[site] = label
