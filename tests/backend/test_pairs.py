from pathlib import Path

import numpy as np
import pytest

from cohort_engine.backend import pairs
from cohort_engine.device import to_device, to_host
from tests.backend.calls import on_device

GOLDEN = Path(__file__).parents[1] / "fshape" / "golden"
HALVING = (2.4, 1.2, 0.6, 0.3)
TOLERANCE = {np.float32: 2e-5, np.float64: 1e-11}

pytestmark = pytest.mark.usefixtures("each_device")
both_precisions = pytest.mark.parametrize("dtype", TOLERANCE)


@pytest.fixture
def host_threads(monkeypatch):
    monkeypatch.setattr("tests.backend.double.kernels.RawKernel.on_threads", True)


def assert_close(found, expected, dtype, looseness=1):
    np.testing.assert_allclose(found, expected, rtol=0, atol=looseness * TOLERANCE[dtype] * np.abs(expected).max())


def dense_hamiltonian(state, scales):
    apart, p = state[:, None, :3] - state[None, :, :3], state[:, 3:]
    gaussians = [np.exp(-(apart**2).sum(-1) / scale**2) for scale in scales]
    slope = sum(2 * gaussian / scale**2 for gaussian, scale in zip(gaussians, scales, strict=True))
    return np.hstack([sum(gaussians) @ p, ((slope * (p @ p.T))[..., None] * apart).sum(1)])


def dense_varifold(faces, others):
    apart, cosine = faces[:, None, :4] - others[None, :, :4], faces[:, 4:7] @ others[:, 4:7].T
    nearness = np.exp2(-(apart**2).sum(-1)) * others[:, 7]
    weight = nearness * cosine**2
    return np.column_stack([(weight[..., None] * apart).sum(1), 2 * nearness * cosine @ others[:, 4:7], weight.sum(1)])


def strip_of_faces(count, seed):
    faces = np.random.default_rng(seed).uniform(size=(count, 8))
    faces[:, 0] = np.linspace(5, 45, count)
    return faces


def padded(meshes):
    return np.stack([np.pad(mesh, [(0, max(map(len, meshes)) - len(mesh)), (0, 0)]) for mesh in meshes])


@both_precisions
@pytest.mark.usefixtures("host_threads")
def test_hamiltonian_adjoint_and_shooting_match_golden_values(dtype):
    data = np.load(GOLDEN / "kernel.npz")
    state, weights = np.hstack([data["x"], data["p"]])[None].astype(dtype), np.hstack([data["a"], data["b"]])[None]
    (rate,) = on_device(pairs.hamiltonian, state, tuple(data["sigmas"]), 80)
    (gradient,) = on_device(pairs.hamiltonian_adjoint, state, weights, tuple(data["sigmas"]), 80)
    assert rate.dtype == gradient.dtype == dtype
    for found, name in zip(
        np.hsplit(np.hstack([rate, gradient]), 4), ("velocity", "dp", "vjp_x", "vjp_p"), strict=True
    ):
        assert_close(found, data[name], dtype)

    data = np.load(GOLDEN / "shooting.npz")
    state, scales = to_device(np.hstack([data["x"], data["p"]])[None].astype(dtype)), tuple(data["sigmas"])
    for _ in range(10):
        state = state + 0.1 * pairs.hamiltonian(state + 0.05 * pairs.hamiltonian(state, scales, 80), scales, 80)
    assert_close(to_host(state)[0, :, :3], data["x_path"][-1], dtype)
    assert_close(to_host(state)[0, :, 3:], data["p_path"][-1], dtype)


@both_precisions
@pytest.mark.parametrize("kind", range(4))
@pytest.mark.usefixtures("host_threads")
def test_varifold_matches_golden_values(dtype, kind):
    data = np.load(GOLDEN / "fvarifold.npz")
    stretch = np.sqrt(pairs.LOG2_E) / np.array([*[data["sigma_g"][1]] * 3, data["sigma_f"][1]])

    def diracs(vertices, signal, faces):
        a, b, c = vertices[faces.T]
        normal = np.cross(b - a, c - a) / 2
        area = np.linalg.norm(normal, axis=1, keepdims=True)
        return np.hstack([np.column_stack([vertices, signal])[faces].mean(axis=1) * stretch, normal / area, area])

    faces = data["faces"]
    x, y = diracs(data["x"], data["f"], faces), diracs(data["y"], data["g"], data["target_faces"])
    firsts, seconds = padded([x, x, y]).astype(dtype), padded([x, y, y])
    sums = on_device(pairs.varifold_sums, firsts, seconds, str(data["normal_kernels"][kind]), float(data["sigma_n"]))
    assert_close((firsts[..., 7] * sums[..., 7]).sum(axis=1), data["products"][kind, 1], dtype)

    change, unit = 2 * (sums[0] - sums[1])[: len(x)], x[:, 4:7]
    by_normal = change[:, 4:7] + (change[:, 7] - (change[:, 4:7] * unit).sum(axis=1))[:, None] * unit
    gradient = np.zeros((len(data["x"]), 4))
    for corner, after, before in (np.roll(faces.T, -turn, axis=0) for turn in range(3)):
        np.add.at(gradient, corner, x[:, 7:] * change[:, :4] * stretch * -2 / pairs.LOG2_E / 3)
        np.add.at(gradient[:, :3], corner, np.cross(data["x"][after] - data["x"][before], by_normal) / 2)
    assert_close(gradient[:, :3], data["grad_x"][kind, 1], dtype, looseness=5)
    assert_close(gradient[:, 3], data["grad_f"][kind, 1], dtype, looseness=5)


@pytest.mark.parametrize("scales", [HALVING, (0.25, 2.0, 0.7, 1.1)])
@pytest.mark.parametrize(("count", "n_controls"), [(1, 1), (37, 37), (65, 64), (600, 21), (600, 530)])
def test_hamiltonian_and_adjoint_at_awkward_sizes(scales, count, n_controls):
    states, weights, directions = np.random.default_rng(count).normal(size=(3, 2, count, 6))
    states[:, n_controls:, 3:] = directions[:, n_controls:, 3:] = 0
    rates = on_device(pairs.hamiltonian, states, scales, n_controls)
    gradients = on_device(pairs.hamiltonian_adjoint, states, weights, scales, n_controls)
    expected = dense_hamiltonian(states[1] + 1e-20j * directions[1], scales)
    np.testing.assert_allclose(rates[1], expected.real, atol=1e-10)
    assert (gradients[1] * directions[1]).sum() == pytest.approx((weights[1] * expected).sum().imag / 1e-20, rel=1e-10)
    assert not gradients[:, n_controls:, 3:].any()


@both_precisions
def test_unequal_meshes_share_a_batch_and_skipping_distant_blocks_loses_nothing(dtype):
    firsts = [strip_of_faces(count, seed) for seed, count in enumerate((333, 65, 1))]
    seconds = [strip_of_faces(count, seed) for seed, count in enumerate((31, 700, 290), 3)]
    sums = on_device(pairs.varifold_sums, padded(firsts).astype(dtype), padded(seconds), "binet", 1.0)
    assert np.isfinite(sums).all()
    for found, faces, others in zip(sums, firsts, seconds, strict=True):
        assert_close(found[: len(faces)], dense_varifold(faces, others), dtype)


def test_an_eye_gets_the_same_bits_in_any_batch_and_from_any_strides():
    states, weights = np.random.default_rng(0).normal(size=(2, 3, 150, 6)).astype(np.float32)
    states[:, 40:, 3:] = 0
    strided = [to_device(np.asfortranarray(array))[1:2] for array in (states, weights)]
    together = on_device(pairs.hamiltonian_adjoint, states, weights, HALVING, 40)
    np.testing.assert_array_equal(to_host(pairs.hamiltonian_adjoint(*strided, HALVING, 40))[0], together[1])

    meshes = [strip_of_faces(count, count).astype(np.float32) for count in (300, 150, 500)]
    alone = on_device(pairs.varifold_sums, meshes[0][None], meshes[1][None], "binet", 1.0)
    together = on_device(pairs.varifold_sums, np.stack([meshes[0]] * 2), padded(meshes[1:]), "binet", 1.0)
    np.testing.assert_array_equal(alone[0], together[0])


def test_a_diverged_face_shows_in_its_sums():
    faces = strip_of_faces(200, 0)[None].astype(np.float32)
    faces[0, 128:, :3] = np.nan
    assert np.isnan(on_device(pairs.varifold_sums, faces, faces, "binet", 1.0)[0, 128:, 0]).all()
