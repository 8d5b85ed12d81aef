"""The front door of the package."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cohort_engine.graphsearch import implicit, reference
from cohort_engine.graphsearch.problem import SurfaceProblem

Solver = Literal["implicit", "pymaxflow"]
_SOLVERS = {"implicit": implicit.solve, "pymaxflow": reference.solve}


def find_surfaces(problem: SurfaceProblem, *, solver: Solver = "implicit") -> NDArray[np.int32]:
    """Depths `(surface, *grid)` of least energy. Of equally good answers, it gives the shallowest.

    Raises `InfeasibleError` if the limits contradict each other.
    """
    labels = _SOLVERS[solver](problem)
    return labels.reshape(problem.costs.shape[:-1]) + problem.per_site(problem.origin)
