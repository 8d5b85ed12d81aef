from pathlib import Path

import numpy as np
import pytest

from cohort_engine.backend import pairs
from cohort_engine.fshape import FShape
from cohort_engine.fshape.deformation import MIDPOINT, Flow
from cohort_engine.fshape.energy import SignalNorm, Transport, varifold_term
from cohort_engine.fshape.varifold import Metric, Patches, Target

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-12}
both_precisions = pytest.mark.parametrize("dtype", TOLERANCE)


def golden(name):
    with np.load(Path(__file__).parent / "golden" / f"{name}.npz") as arrays:
        return dict(arrays)


def assert_close(actual, expected, tolerance):
    assert np.linalg.norm(np.subtract(actual, expected)) <= tolerance * np.linalg.norm(expected)


def midpoint_flow(data, dtype):
    return Flow(tuple(data["sigmas"]), np.arange(80), 80, MIDPOINT, int(data["n_steps"]), dtype)


def eye_energy(data, dtype, source, observed, norm, momenta, residual):
    gamma_deformation, gamma_signal, gamma_data = data["gammas"]
    target = Target.of(observed, Metric(float(data["sigma_g"]), float(data["sigma_f"]), dtype=dtype))
    transport = Transport(source, midpoint_flow(data, dtype), norm, gamma_deformation, gamma_signal)
    return transport.energy(momenta, residual, varifold_term(target, Patches.of(source), gamma_data))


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
    shot = midpoint_flow(data, dtype).shoot(data["x"], data["p"])
    path = np.array([*(stages[0] for stages in shot.stages), shot.end])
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
    target = Target.of(FShape(data["y"], data["target_faces"], data["g"]), metric)
    found = target.distance2(Patches.of(source), source.vertices, source.signal)
    for value, name in zip(found, ("dist2", "grad_x", "grad_f"), strict=True):
        assert_close(value, data[name][kernel, scale], TOLERANCE[dtype])
    own = Target.of(source, metric).norm2
    products = own, (own + target.norm2 - found[0]) / 2, target.norm2
    assert_close(products, data["products"][kernel, scale], TOLERANCE[dtype])


def test_signal_norm():
    data = golden("l2")
    norm = SignalNorm.on(FShape(data["x"], data["faces"], data["zeta"]), lumped=False)
    found = norm.areas, *norm.squared(data["zeta"]), norm.by_vertices(data["x"], data["zeta"])
    for value, name in zip(found, ("areas", "norm2", "grad_zeta", "grad_x"), strict=True):
        assert_close(value, data[name], 1e-12)


@both_precisions
def test_matching_energy(dtype):
    data = golden("matching")
    source, observed = (FShape(data["x"], data["faces"], data["f"]), FShape(data["y"], data["target_faces"], data["g"]))
    energy = eye_energy(data, dtype, source, observed, SignalNorm.on(source, lumped=False), data["p"], data["zeta"])
    assert_close(energy.total, data["energy"], TOLERANCE[dtype])
    assert_close([energy.kinetic, energy.residual_norm2], data["terms"][:2], TOLERANCE[dtype])
    assert_close(energy.by_momenta, data["grad_p_exact"], TOLERANCE[dtype])
    assert_close(energy.by_residual, data["grad_zeta"], TOLERANCE[dtype])


@both_precisions
@pytest.mark.parametrize("norm_on_template", [0, 1])
def test_atlas_objective(dtype, norm_on_template):
    data = golden("atlas")
    hypertemplate = FShape(data["x0"], data["faces"], data["f0"])
    fixed_norm = SignalNorm.on(hypertemplate, lumped=False)
    energies = []

    def eyes_term(vertices, signal):
        template = FShape(vertices, data["faces"], signal)
        norm = SignalNorm.on(template, lumped=False) if norm_on_template else fixed_norm
        by_vertices = 0
        for eye in (1, 2):
            observed = FShape(data[f"y{eye}"], data[f"faces{eye}"], data[f"g{eye}"])
            energies.append(eye_energy(data, dtype, template, observed, norm, data["p"][eye], data["zeta"][eye]))
            by_norm = norm.by_vertices(vertices, data["zeta"][eye]) / (2 * data["gammas"][1] ** 2)
            by_vertices += energies[-1].by_vertices + norm_on_template * by_norm
        return sum(e.total for e in energies), by_vertices, sum(e.by_signal for e in energies)

    transport = Transport(hypertemplate, midpoint_flow(data, dtype), fixed_norm, *data["gammas"][:2])
    whole = transport.energy(data["p"][0], data["zeta"][0], eyes_term)
    slope = sum(
        (energy.by_momenta * along_p).sum() + energy.by_residual @ along_zeta
        for energy, along_p, along_zeta in zip([whole, *energies], data["dir_p"], data["dir_zeta"], strict=True)
    )
    assert_close(whole.total, data["J"][norm_on_template], TOLERANCE[dtype])
    # The reference slope is a finite difference, itself good to 1.1e-11.
    assert_close(slope, data["directional"][norm_on_template], max(TOLERANCE[dtype], 2e-11))
