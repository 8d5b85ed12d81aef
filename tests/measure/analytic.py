"""Scans whose surfaces are formulae of mm nasal and superior of the BMO's centre."""

import numpy as np

from cohort_engine.schema.variables import make_dataset

R = 1.73
GOOD_IMAGE = {"qc_retina_fraction": 1.0, "rim_support": 1.0, "touches_edge": False}


def flat(value):
    return lambda x, y: value + 0 * x


def _surfaces(nasal, superior, membrane, rnfl, total, choroid):
    shift = np.random.default_rng(0).normal(0, 30, len(nasal))
    bottom = membrane(nasal, superior) + shift[:, None]
    ilm = bottom - total(nasal, superior)
    return {
        "ilm": ilm,
        "rnfl_bottom": ilm + rnfl(nasal, superior),
        "rpe_top": bottom - 60,
        "rpe_bottom": bottom,
        "choroid_bottom": bottom + (choroid or flat(200))(nasal, superior),
        "axial_shift_um": shift,
        "membrane_evidence": np.ones_like(nasal),
    }


def analytic(
    rnfl,
    total,
    *,
    choroid=None,
    eye="OD",
    centre=(0.3, -0.2),
    tilt=0.0,
    width_mm=6.0,
    semi_axes=(0.7, 0.9),
    bowing_um=0.0,
    form=None,
):
    """A cube with anisotropic spacing and axial motion. `form` is added to the membrane's depth."""

    def membrane(x, y):
        return 1200 + tilt * x + bowing_um * np.exp(-(x**2 + y**2) / 2) + (form or flat(0))(x, y)

    x, y = np.meshgrid(((np.arange(300) + 0.5) / 300 - 0.5) * width_mm, 3 - (np.arange(120) + 0.5) * 0.05)
    sign, angle = 1 if eye == "OD" else -1, np.linspace(0, 2 * np.pi, 360, endpoint=False)
    rim = semi_axes[0] * np.cos(angle), semi_axes[1] * np.sin(angle)
    arrays = {
        "x_mm": x,
        "y_mm": y,
        **_surfaces(sign * x - centre[0], y - centre[1], membrane, rnfl, total, choroid),
        "bmo_x_mm": sign * (centre[0] + rim[0]),
        "bmo_y_mm": centre[1] + rim[1],
        "bmo_z_um": membrane(*rim),
        "swollen_outline_mm": np.array([sign * (centre[0] + 0.2 + 1.5 * np.cos(angle)), 1.5 * np.sin(angle)]),
    }
    return make_dataset(arrays, eye=eye, pattern="cube", spacing_x_um=20, spacing_y_um=50, spacing_z_um=2, **GOOD_IMAGE)


def analytic_radials(rnfl, total, *, eye="OD", count=24, radius=0.8, unknown_motion_um=0.0):
    """Radials 4.8 mm long through the centre of a round BMO."""
    angle, along = np.radians(7 + np.arange(count) * 180 / count)[:, None], (np.arange(480) - 239.5) * 0.01
    x, y, sign = along * np.cos(angle), along * np.sin(angle), 1 if eye == "OD" else -1
    arrays = _surfaces(sign * x, y, flat(1200), rnfl, total, None)
    error = unknown_motion_um * np.random.default_rng(1).normal(size=count)
    arrays["axial_shift_um"] -= error
    bscan, side = np.tile(np.arange(count), 2), np.repeat([1, -1], count)
    points = {
        "bmo_x_mm": side * radius * np.cos(angle[bscan, 0]),
        "bmo_y_mm": side * radius * np.sin(angle[bscan, 0]),
        "bmo_z_um": 1200 + error[bscan],
        "bmo_bscan": bscan,
        "bmo_ascan": 239.5 + side * radius / 0.01,
    }
    arrays |= {"x_mm": x, "y_mm": y, **points}
    return make_dataset(arrays, eye=eye, pattern="radial", spacing_x_um=10, spacing_z_um=4, **GOOD_IMAGE)
