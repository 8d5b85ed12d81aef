import numpy as np
import pytest

from cohort_engine.backend import pairs


def dense_hamiltonian(state, scales):
    apart, p = state[:, None, :3] - state[None, :, :3], state[:, 3:]
    gaussians = [np.exp(-(apart**2).sum(-1) / scale**2) for scale in scales]
    slope = sum(2 * gaussian / scale**2 for gaussian, scale in zip(gaussians, scales, strict=True))
    return np.hstack([sum(gaussians) @ p, ((slope * (p @ p.T))[..., None] * apart).sum(1)])


@pytest.mark.parametrize("scales", [(2.4, 1.2, 0.6, 0.3), (0.25, 2.0, 0.7, 1.1)])
@pytest.mark.parametrize(("count", "n_controls"), [(1, 1), (37, 37), (600, 21), (600, 530)])
def test_hamiltonian_and_adjoint_at_awkward_sizes(scales, count, n_controls):
    rng = np.random.default_rng(count)
    state, weights, direction = rng.normal(size=(3, count, 6))
    state[n_controls:, 3:] = direction[n_controls:, 3:] = weights[n_controls:, 3:] = 0
    np.testing.assert_allclose(
        pairs.hamiltonian(state[None], scales, n_controls)[0], dense_hamiltonian(state, scales), atol=1e-10
    )
    slope = (weights * dense_hamiltonian(state + 1e-20j * direction, scales)).sum().imag / 1e-20
    gradient = pairs.hamiltonian_adjoint(state[None], weights[None], scales, n_controls)[0]
    assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-10)


def test_skipping_distant_blocks_loses_nothing():
    faces = np.random.default_rng(0).uniform(size=(333, 8))
    faces[:, 0] = np.linspace(0, 40, 333)
    kernel = np.exp2(-((faces[:, None, :4] - faces[None, :, :4]) ** 2).sum(-1)) * (faces[:, 4:7] @ faces[:, 4:7].T) ** 2
    sums = pairs.varifold_sums(faces[None].astype(np.float32), faces[None], "binet", 1.0)[0]
    np.testing.assert_allclose(sums[:, 7], kernel @ faces[:, 7], rtol=2e-5)
