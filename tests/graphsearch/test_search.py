import itertools
import threading

import numpy as np
import pytest

from cohort_engine.graphsearch import (
    Gap,
    InfeasibleError,
    Penalty,
    Step,
    SurfaceProblem,
    find_surfaces,
    fold_region_costs,
)

FEATURES = ["varying", "bands", "bounds", "linear", "quadratic", "any_convex", "closed", "regions", "huge"]


def random_penalty(rng, features):
    if "any_convex" in features:
        slopes = np.sort(rng.integers(-9, 10, size=5))
        return Penalty.from_values(np.cumsum([0, *slopes]).tolist(), first=int(rng.integers(-4, 0)))
    if "quadratic" in features:
        return Penalty.quadratic(int(rng.integers(1, 4)), reach=3)
    if "linear" in features:
        return Penalty.linear(int(rng.integers(1, 9)), free=int(rng.integers(2)))
    return Penalty()


def random_problem(rng, features, n_surfaces, grid, n_labels):
    def values(low, high):
        return rng.integers(low, high, size=grid if "varying" in features else ())

    costs = rng.integers(-20, 20, size=(n_surfaces, *grid, n_labels))
    if "regions" in features:
        costs = fold_region_costs(costs, rng.integers(0, 9, size=(n_surfaces + 1, *grid, n_labels)))
    if "huge" in features:
        costs = costs * 10**9
    rules = [
        Step(
            surface,
            axis,
            closed="closed" in features and axis == len(grid) - 1,
            low=values(-3, 1),
            high=values(0, 4),
            expected=values(-2, 3),
            penalty=random_penalty(rng, features),
        )
        for surface in range(n_surfaces)
        for axis in range(len(grid))
    ]
    rules += [
        Gap(s, s + 1, low=values(0, 2), high=values(2, 6), expected=2, penalty=random_penalty(rng, features))
        for s in range(n_surfaces - 1)
    ]
    sites = costs.shape[:-1]
    bounded = "bounds" in features
    return SurfaceProblem(
        costs,
        rules,
        origin=rng.integers(-1, 2, size=sites) if "bands" in features else 0,
        shallowest=rng.integers(-2, 2, size=sites) if bounded else None,
        deepest=n_labels - rng.integers(-1, 3, size=sites) if bounded else None,
    )


def solve_or_none(problem, solver):
    try:
        return find_surfaces(problem, solver=solver)
    except InfeasibleError:
        return None


def plain_energies(problem, depths):
    """Equation 3.2 for many candidates at once, sharing no code with the package. Infeasible is inf."""
    labels = depths - problem.origin
    energy = np.take_along_axis(problem.costs[None], labels[..., None], -1).reshape(len(depths), -1).sum(1)
    broken = np.zeros(len(depths), bool)
    if problem.shallowest is not None:
        broken |= ((depths < problem.shallowest) | (depths > problem.deepest)).reshape(len(depths), -1).any(1)
    grid = depths.shape[2:]
    for rule, column in itertools.product(problem.constraints, np.ndindex(grid)):
        if isinstance(rule, Gap):
            difference = depths[:, rule.lower, *column] - depths[:, rule.upper, *column]
        else:
            following = list(column)
            following[rule.axis] = (column[rule.axis] + 1) % grid[rule.axis]
            if following[rule.axis] == 0 and not rule.closed:
                continue
            difference = depths[:, rule.surface, *following] - depths[:, rule.surface, *column]
        low, high, expected = (np.broadcast_to(v, grid)[column] for v in (rule.low, rule.high, rule.expected))
        broken |= (difference < low) | (difference > high)
        energy = energy + rule.penalty(difference - expected)
    return np.where(broken, np.inf, energy)


@pytest.mark.parametrize("features", [[], *([name] for name in FEATURES), FEATURES[:-1]], ids="+".join)
@pytest.mark.parametrize(("n_surfaces", "grid"), [(1, (40,)), (3, (25,)), (1, (9, 8)), (3, (6, 7))])
def test_matches_pymaxflow(features, n_surfaces, grid):
    n_feasible = 0
    for seed in range(12):
        problem = random_problem(np.random.default_rng(seed), features, n_surfaces, grid, 12)
        ours, reference = solve_or_none(problem, "implicit"), solve_or_none(problem, "pymaxflow")
        assert (ours is None) == (reference is None)
        if ours is not None:
            n_feasible += 1
            assert problem.energy(ours) == problem.energy(reference) == plain_energies(problem, ours[None])[0]
            np.testing.assert_array_equal(ours, reference)
    assert n_feasible >= 3


@pytest.mark.parametrize(("n_surfaces", "grid", "n_labels"), [(1, (5,), 5), (2, (3,), 4), (2, (2, 2), 3), (1, (3,), 1)])
def test_matches_brute_force(n_surfaces, grid, n_labels):
    shape = (n_surfaces, *grid)
    every = np.array(list(itertools.product(range(n_labels), repeat=int(np.prod(shape))))).reshape(-1, *shape)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        features = [name for name in FEATURES if rng.random() < 0.4]
        problem = random_problem(rng, features, n_surfaces, grid, n_labels)
        best = plain_energies(problem, every + problem.origin).min()
        for solver in ("implicit", "pymaxflow"):
            found = solve_or_none(problem, solver)
            assert best == (np.inf if found is None else problem.energy(found))


def test_penalties_have_the_values_they_claim():
    h = np.arange(-5, 6)
    np.testing.assert_array_equal(Penalty.quadratic(3, reach=5)(h), 3 * h**2)
    np.testing.assert_array_equal(Penalty.linear(2, free=1)(h), 2 * np.maximum(abs(h) - 1, 0))
    for values in ([9, 4, 2, 2, 7], [1, 2, 4, 8, 16], [9, 5, 2, 1, 0]):
        np.testing.assert_array_equal(Penalty.from_values(values, first=-1)(np.arange(-1, 4)) + min(values), values)
    with pytest.raises(ValueError, match="convex"):
        Penalty.from_values([0, 2, 3], first=0)


def test_region_costs_alone_find_a_bright_layer():
    top, bottom = np.array([3, 4, 5, 5]), np.array([8, 8, 9, 10])
    bright = ((np.arange(14) >= top[:, None]) & (np.arange(14) < bottom[:, None])).astype(int)
    costs = fold_region_costs(np.zeros((2, 4, 14), int), np.stack([bright, 1 - bright, bright]))
    np.testing.assert_array_equal(find_surfaces(SurfaceProblem(costs, [Gap(0, 1, low=0)])), [top, bottom])


def test_a_closed_surface_cannot_spiral():
    costs = np.abs(np.arange(8) - np.arange(8)[:, None])[None]
    open_ended, closed = (
        find_surfaces(SurfaceProblem(costs, [Step(0, 0, closed=closed, low=-1, high=1)]))[0] for closed in (False, True)
    )
    assert open_ended.tolist() == list(range(8))
    assert abs(closed[0] - closed[-1]) <= 1


def test_contradictory_limits_and_float_costs_are_refused():
    with pytest.raises(InfeasibleError):
        find_surfaces(SurfaceProblem(np.zeros((1, 4, 9), int), [Step(0, 0, closed=True, low=1)]))
    with pytest.raises(ValueError, match="integers"):
        SurfaceProblem(np.zeros((1, 4, 9)))


def test_threads_share_no_state():
    problem = random_problem(np.random.default_rng(1), ["linear"], 2, (30, 30), 16)
    results = []
    threads = [threading.Thread(target=lambda: results.append(find_surfaces(problem))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(results, [find_surfaces(problem)] * 3)
