import numpy as np
import pytest
from scipy import ndimage

from cohort_engine.backend import imaging
from cohort_engine.device import to_device, to_host
from tests.backend.calls import on_device

pytestmark = pytest.mark.usefixtures("each_device")


def test_to_ascans_transposes():
    image = np.random.default_rng(0).integers(256, size=(3, 70, 41), dtype=np.uint8)
    np.testing.assert_array_equal(on_device(imaging.to_ascans, image), image.transpose(0, 2, 1))


@pytest.mark.parametrize("axis", range(3))
def test_correlate_matches_scipy(axis):
    rng = np.random.default_rng(axis)
    values, taps = rng.normal(size=(4, 9, 17)), rng.normal(size=7)
    expected = ndimage.correlate1d(values, taps, axis, mode="nearest")
    np.testing.assert_allclose(to_host(imaging.correlate(to_device(values), taps, axis)), expected, atol=1e-5)


def test_sample_band_averages_slabs_and_bins_even_beyond_the_window():
    rng = np.random.default_rng(0)
    ascans = rng.integers(256, size=(5, 7, 30), dtype=np.uint8)
    quarter_rows = rng.integers(-160, 160, size=(5, 7))
    band = imaging.sample_band(to_device(ascans), quarter_rows / 4, step=2.5, n_samples=6, bins=(2, 3), outside=11)
    fine = np.pad(np.repeat(ascans, 4, axis=2), [(0, 0), (0, 0), (200, 200)], constant_values=11)
    slabs = np.take_along_axis(fine, 200 + quarter_rows[..., None] + np.arange(60), 2).reshape(5, 7, 6, 10).mean(-1)
    expected = [[slabs[y : y + 2, x : x + 3].mean(axis=(0, 1)) for x in (0, 3, 6)] for y in (0, 2, 4)]
    np.testing.assert_allclose(to_host(band), expected, atol=1e-3)


def test_bounded_variation_reaches_the_exact_solution_of_a_step():
    step = np.zeros((1, 3, 8), np.float32)
    step[..., 4:] = 1
    # Each plateau moves towards the other by the strength over its length.
    expected = np.where(step, 1 - 0.2 / 4, 0.2 / 4)
    np.testing.assert_allclose(on_device(imaging.bounded_variation, step, 0.2, iterations=300), expected, atol=1e-4)
    turned = on_device(imaging.bounded_variation, step.transpose(0, 2, 1), 0.2, iterations=300)
    np.testing.assert_allclose(turned, expected.transpose(0, 2, 1), atol=1e-4)
    np.testing.assert_array_equal(on_device(imaging.bounded_variation, step, 0), step)


def test_bounded_variation_removes_speckle_and_keeps_the_edge():
    clean = np.repeat([[[0.0, 1.0]]], 20, axis=2) * np.ones((1, 40, 1))
    smooth = on_device(imaging.bounded_variation, clean + np.random.default_rng(0).normal(0, 0.1, clean.shape), 0.1)
    assert np.std(smooth - clean) < 0.035
    assert (smooth[..., 20] - smooth[..., 19]).mean() > 0.85


@pytest.mark.parametrize("length", [1, 7, 8, 75])
def test_running_and_weighted_sums(length):
    values = np.random.default_rng(length).normal(size=(3, 101, length)).astype(np.float32)
    for operation in (np.add, np.maximum, np.minimum):
        for way in (1, -1):
            found = to_host(imaging.running(operation, to_device(values), upwards=way < 0))
            np.testing.assert_array_equal(found, operation.accumulate(values[..., ::way], axis=-1)[..., ::way])
    found = to_host(imaging.weighted_sum(to_device(values), values[0, 0]))
    np.testing.assert_allclose(found, values @ values[0, 0], atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_every_device_gives_the_same_bits_at_awkward_sizes(seed):
    rng = np.random.default_rng(seed)
    shape = [(1, 1, 1), (1, 300, 2), (2, 1, 257), (5, 53, 129), (9, 31, 40), (3, 77, 1024)][seed]
    ascans, taps = rng.integers(256, size=shape, dtype=np.uint8), rng.normal(size=2 * rng.integers(12) + 1)
    top = rng.uniform(-1.5, 1.5, shape[:2]) * shape[2] * rng.choice([1, 1, 1, 1e4], shape[:2])
    layout = {"step": rng.uniform(0.3, 9), "n_samples": 1 + 19 * seed, "bins": rng.integers(1, 5, 2), "outside": 17.3}

    def stages(ascans):
        band = imaging.sample_band(ascans[:, ::-1], top, **layout) / 255
        filtered = [imaging.correlate(band, taps, axis) for axis in range(3)]
        return band, *filtered, imaging.bounded_variation(band, 0.05), imaging.weighted_sum(band, weights)

    weights = rng.normal(size=layout["n_samples"])
    for found, expected in zip(stages(to_device(ascans)), stages(ascans), strict=True):
        np.testing.assert_array_equal(to_host(found), expected, strict=True)
