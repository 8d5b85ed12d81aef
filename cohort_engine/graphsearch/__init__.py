"""Globally optimal surfaces in a cost volume (Li et al. 2006; Garvin et al. 2009; Song et al. 2013)."""

from cohort_engine.graphsearch.problem import Gap, InfeasibleError, Penalty, Step, SurfaceProblem, fold_region_costs
from cohort_engine.graphsearch.search import Solver, find_surfaces

__all__ = [
    "Gap",
    "InfeasibleError",
    "Penalty",
    "Solver",
    "Step",
    "SurfaceProblem",
    "find_surfaces",
    "fold_region_costs",
]
