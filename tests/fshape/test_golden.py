from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cohort_engine.backend import pairs
from cohort_engine.fshape import FShape
from cohort_engine.fshape.deformation import Flow, midpoint
from cohort_engine.fshape.energy import SignalNorm, Transport, norm_gradient, varifold_term
from cohort_engine.fshape.varifold import Metric, Patches, Targets
from cohort_engine.fshape.weights import Weights

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-12}
both_precisions = pytest.mark.parametrize("dtype", TOLERANCE)


def golden(name):
    with np.load(Path(__file__).parent / "golden" / f"{name}.npz") as arrays:
        return dict(arrays)


def assert_close(actual, expected, tolerance):
    assert np.linalg.norm(np.subtract(actual, expected)) <= tolerance * np.linalg.norm(expected)


def midpoint_flow(data, dtype):
    return replace(Flow.on(80, np.arange(80), tuple(data["sigmas"]), midpoint(int(data["n_steps"]))), dtype=dtype)


def transport(data, dtype, source, norm):
    return Transport(source.vertices, source.signal, midpoint_flow(data, dtype), norm, Weights(*data["gammas"]))


def eye_energies(data, dtype, source, observed, norm, momenta, residuals):
    metric = Metric(float(data["sigma_g"]), float(data["sigma_f"]), dtype=dtype)
    term = varifold_term(Targets.of(observed, metric), Patches.of(source, metric), data["gammas"][2])
    return transport(data, dtype, source, norm).energy(momenta, residuals, term)


@both_precisions
def test_hamiltonian_and_its_adjoint(dtype):
    data = golden("kernel")
    state = np.hstack([data["x"], data["p"]]).astype(dtype)
    rate = pairs.hamiltonian(state[None], data["sigmas"], 80)[0]
    gradient = pairs.hamiltonian_adjoint(state[None], np.hstack([data["a"], data["b"]])[None], data["sigmas"], 80)[0]
    assert rate.dtype == gradient.dtype == dtype
    found = {
        "velocity": rate[:, :3],
        "dp": rate[:, 3:],
        "vjp_x": gradient[:, :3],
        "vjp_p": gradient[:, 3:],
        "pKp": (data["p"] * rate[:, :3]).sum(),
        "qKp": (data["q"] * rate[:, :3]).sum(),
    }
    for name, value in found.items():
        assert_close(value, data[name], TOLERANCE[dtype])


@both_precisions
def test_shooting(dtype):
    data = golden("shooting")
    shot = midpoint_flow(data, dtype).shoot(data["x"], data["p"][None])
    path = np.concatenate([*(stages[0] for stages in shot.stages), shot.end])
    assert_close(shot.vertices - data["x"], data["x_path"][-1] - data["x"], TOLERANCE[dtype])
    assert_close(path[..., :3] + data["x"][0], data["x_path"], TOLERANCE[dtype])
    assert_close(path[..., 3:], data["p_path"], TOLERANCE[dtype])


@both_precisions
@pytest.mark.parametrize("kernel", range(4))
@pytest.mark.parametrize("scale", range(3))
def test_fvarifold(dtype, kernel, scale):
    data = golden("fvarifold")
    scales = data["sigma_g"][scale], data["sigma_f"][scale]
    metric = Metric(*scales, str(data["normal_kernels"][kernel]), float(data["sigma_n"]), dtype)
    source = FShape(data["x"], data["faces"], data["f"])
    target = Targets.of([FShape(data["y"], data["target_faces"], data["g"])], metric)
    found = target.distance2(Patches.of(source, metric), source.vertices[None], source.signal[None])
    for value, name in zip(found, ("dist2", "grad_x", "grad_f"), strict=True):
        assert_close(value, data[name][kernel, scale], TOLERANCE[dtype])
    own = Targets.of([source], metric).norms2
    products = np.concatenate([own, (own + target.norms2 - found[0]) / 2, target.norms2])
    assert_close(products, data["products"][kernel, scale], TOLERANCE[dtype])


def test_signal_norm():
    data = golden("l2")
    shape = FShape(data["x"], data["faces"], data["zeta"])
    norm = SignalNorm.on(shape, lumped=False)
    found = norm.areas, *norm.squared(data["zeta"][None]), norm_gradient(shape, data["zeta"], lumped=False)
    for value, name in zip(found, ("areas", "norm2", "grad_zeta", "grad_x"), strict=True):
        assert_close(value, data[name], 1e-12)


@both_precisions
def test_matching_energy(dtype):
    data = golden("matching")
    source, observed = (FShape(data["x"], data["faces"], data["f"]), FShape(data["y"], data["target_faces"], data["g"]))
    norm = SignalNorm.on(source, lumped=False)
    energy = eye_energies(data, dtype, source, [observed], norm, data["p"][None], data["zeta"][None])
    assert_close(energy.total, data["energy"], TOLERANCE[dtype])
    assert_close(np.append(energy.kinetic, energy.residual_norm2), data["terms"][:2], TOLERANCE[dtype])
    assert_close(energy.by_momenta, data["grad_p_exact"], TOLERANCE[dtype])
    assert_close(energy.by_residual, data["grad_zeta"], TOLERANCE[dtype])


@both_precisions
@pytest.mark.parametrize("norm_on_template", [0, 1])
def test_atlas_objective(dtype, norm_on_template):
    """The two eyes' meshes differ, and share one batch."""
    data = golden("atlas")
    hypertemplate = FShape(data["x0"], data["faces"], data["f0"])
    observed = [FShape(data[f"y{eye}"], data[f"faces{eye}"], data[f"g{eye}"]) for eye in (1, 2)]
    fixed_norm = SignalNorm.on(hypertemplate, lumped=False)
    energies = []

    def eyes_term(vertices, signal):
        template = FShape(vertices[0], data["faces"], signal[0])
        norm = SignalNorm.on(template, lumped=False) if norm_on_template else fixed_norm
        energies.append(eyes := eye_energies(data, dtype, template, observed, norm, data["p"][1:], data["zeta"][1:]))
        by_norm = np.array([norm_gradient(template, zeta, lumped=False) for zeta in data["zeta"][1:]])
        by_vertices = eyes.by_vertices + norm_on_template * by_norm / (2 * data["gammas"][1] ** 2)
        return tuple(rows.sum(axis=0, keepdims=True) for rows in (eyes.total, by_vertices, eyes.by_signal))

    whole = transport(data, dtype, hypertemplate, fixed_norm).energy(data["p"][:1], data["zeta"][:1], eyes_term)
    slope = np.vdot(np.concatenate([whole.by_momenta, energies[0].by_momenta]), data["dir_p"])
    slope += np.vdot(np.concatenate([whole.by_residual, energies[0].by_residual]), data["dir_zeta"])
    assert_close(whole.total, data["J"][norm_on_template], TOLERANCE[dtype])
    # The reference slope is a finite difference, itself good to 1.1e-11.
    assert_close(slope, data["directional"][norm_on_template], max(TOLERANCE[dtype], 2e-11))
