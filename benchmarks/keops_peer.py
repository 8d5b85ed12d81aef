"""The atlas's three kernels in PyKeOps, each as one fused reduction over a batch of eyes.

Arguments and results are those of `cohort_engine.backend.pairs`, with momenta at every point, scales that halve and
the Binet kernel on normals. `genred` is the `Genred` of `pykeops.torch`, which works on the GPU, or of `pykeops.numpy`.
"""

from functools import cache


@cache
def _reduction(genred, formula, *aliases):
    return genred(formula, list(aliases), reduction_op="Sum", axis=1)


def _fields(widths, *arrays):
    return [f"Extract({array},{sum(widths[:at])},{width})" for array in arrays for at, width in enumerate(widths)]


def _gaussian_sums(apart, scales):
    """The kernel, and the same sum with weights 2 / σ² and 4 / σ⁴, from one exponential."""

    def number(value):
        return f"(IntCst({round(value * 1e5)})*IntInv(100000))"

    gaussians = [f"Exp(-SqNorm2({apart})*IntCst(10000)*IntInv({round(1e4 * scales[0] ** 2)}))"]
    for _ in scales[1:]:
        gaussians.append(f"Square(Square({gaussians[-1]}))")
    weighted = [
        [f"{number((2 / scale**2) ** power)}*{one}" for scale, one in zip(scales, gaussians, strict=True)]
        for power in (1, 2)
    ]
    return [f"({'+'.join(terms)})" for terms in (gaussians, *weighted)]


def hamiltonian(genred, states, scales):
    x, p, other_x, other_p = _fields((3, 3), "own", "other")
    value, slope, _ = _gaussian_sums(apart := f"({x}-{other_x})", scales)
    formula = f"Concat({value}*{other_p},({slope}*({p}|{other_p}))*{apart})"
    return _reduction(genred, formula, "own=Vi(6)", "other=Vj(6)")(states, states)


def hamiltonian_adjoint(genred, states, weights, scales):
    x, p, other_x, other_p = _fields((3, 3), "own", "other")
    a, b, other_a, other_b = _fields((3, 3), "mine", "theirs")
    apart, b_apart, momenta = f"({x}-{other_x})", f"({b}-{other_b})", f"({p}|{other_p})"
    (value, slope, curvature), stretch = _gaussian_sums(apart, scales), f"({b_apart}|{apart})"
    pull = f"({slope}*(({a}|{other_p})+({other_a}|{p}))+{curvature}*{momenta}*{stretch})"
    formula = f"Concat(({slope}*{momenta})*{b_apart}-{pull}*{apart},{value}*{other_a}+({slope}*{stretch})*{other_p})"
    aliases = "own=Vi(6)", "other=Vj(6)", "mine=Vi(6)", "theirs=Vj(6)"
    return _reduction(genred, formula, *aliases)(states, states, weights, weights)


def varifold_sums(genred, faces, others):
    place, normal, _, other_place, other_normal, area = _fields((4, 3, 1), "own", "other")
    apart, cosine = f"({place}-{other_place})", f"({normal}|{other_normal})"
    turn = f"(Exp(-SqNorm2({apart})*IntCst(6931472)*IntInv(10000000))*{area}*{cosine})"
    formula = f"Concat(Concat(({turn}*{cosine})*{apart},(IntCst(2)*{turn})*{other_normal}),{turn}*{cosine})"
    return _reduction(genred, formula, "own=Vi(8)", "other=Vj(8)")(faces, others)
