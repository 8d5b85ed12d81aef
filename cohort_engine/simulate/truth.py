"""True measures, by fine quadrature of the anatomy. They share no code with the product's measures."""

import numpy as np

from cohort_engine.simulate.anatomy import CIRCLE_RADIUS_MM, Eye

_QUADRANTS = ("nasal", "superior", "temporal", "inferior")


def true_onh_volume_mm3(eye: Eye, centre_mm: tuple[float, float] = (0.0, 0.0), *, samples: int = 240) -> float:
    along = (np.arange(samples) + 0.5) * 6 / samples - 3
    layers = eye.layers(*np.meshgrid(along + centre_mm[0], along + centre_mm[1]))
    return float(np.maximum(layers.rpe_bottom - layers.ilm, 0).mean() * 36 / 1000)


def true_measures(eye: Eye, centre_mm: tuple[float, float] = (0.0, 0.0)) -> dict[str, float]:
    """What a perfect analysis would give for a cube centred `centre_mm` nasal and superior of the BMO."""
    angle = np.radians(np.arange(720) / 2 - 44.75).reshape(4, -1)
    circle = eye.layers(CIRCLE_RADIUS_MM * np.cos(angle), CIRCLE_RADIUS_MM * np.sin(angle))
    rnfl = (circle.rnfl_bottom - circle.ilm).mean(axis=1)
    radius = ((np.arange(80) + 0.5) * CIRCLE_RADIUS_MM / 80)[:, None, None]
    disc = eye.layers(radius * np.cos(angle), radius * np.sin(angle))
    moment = (np.maximum(disc.rpe_bottom - disc.ilm, 0) * radius).mean(axis=(0, 2))
    volumes = moment * CIRCLE_RADIUS_MM * (np.pi / 2) / 1000
    return {
        "onh_volume_mm3": true_onh_volume_mm3(eye, centre_mm),
        "prnfl_um": float(rnfl.mean()),
        "ptrt_um": float((circle.rpe_bottom - circle.ilm).mean()),
        **{f"prnfl_{name}_um": float(value) for name, value in zip(_QUADRANTS, rnfl, strict=True)},
        **{f"volume_{name}_mm3": float(value) for name, value in zip(_QUADRANTS, volumes, strict=True)},
        "volume_peripapillary_mm3": float(volumes.sum()),
        "bmo_area_mm2": float(np.pi * np.prod(eye.bmo_semi_axes_mm)),
        "bm_deflection_um": eye.deflection_um,
    }
