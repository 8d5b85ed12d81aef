"""A problem's limits and priors as families of parallel arcs, which both solvers read.

Node `(site, k)` is on the source side of the cut when the site's label is at least `k`. A family joins
`(tail, k)` to `(head, k - offset)` for every `k`, so a cut pays `forward` for each label by which
`label[tail] - label[head]` exceeds `offset`, and `backward` for each by which it falls short.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.graphsearch.problem import SurfaceProblem

HARD = -1  # The capacity of an arc that no cut may cross.


class ArcFamily(NamedTuple):
    tail_surface: int
    head_surface: int
    tail: NDArray[np.int32]
    head: NDArray[np.int32]
    offset: NDArray[np.int32]
    forward: int
    backward: int


def arc_families(problem: SurfaceProblem) -> list[ArcFamily]:
    families = []
    for pair in problem.couplings():
        rising = pair.second_surface, pair.first_surface, pair.second, pair.first
        falling = pair.first_surface, pair.second_surface, pair.first, pair.second
        for at, above, below in pair.penalty.kinks:
            families.append(ArcFamily(*rising, pair.expected + np.int32(at), int(above), int(below)))
        if pair.high is not None:
            families.append(ArcFamily(*rising, pair.high, HARD, 0))
        if pair.low is not None:
            families.append(ArcFamily(*falling, -pair.low, HARD, 0))
    return [family for family in families if family.tail.size and (family.forward or family.backward)]
