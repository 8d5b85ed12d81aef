"""Small analytic fshapes."""

import numpy as np

from cohort_engine.fshape import FShape, FshapeSettings

QUICK = FshapeSettings(control_points=128, data_scales_mm=((0.8, 0.3), (0.3, 0.12)))


def eye(lift=0.0, thickening=0.0, rings=10, spokes=48, turn=0.0):
    """A dome of height `lift`, whose thickness has two bundles, turned by `turn` radians."""
    radius, angle = np.meshgrid(np.linspace(1, 2.4, rings), np.arange(spokes) * 2 * np.pi / spokes, indexing="ij")
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle), lift * np.exp(-(radius**2) / 4)], -1)
    bundles = np.exp(-2 * (1 + np.cos(2 * (angle - turn))))
    return FShape.annulus(points, (0.1 + thickening) * (1 + 1.5 * bundles) / radius)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))
