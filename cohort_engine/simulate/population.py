"""Draws eyes from healthy, glaucomatous and swollen populations."""

from dataclasses import replace

import numpy as np

from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.simulate.anatomy import OUTER_COMPLEX_UM, Bundle, Eye, Vessel
from cohort_engine.simulate.truth import true_onh_volume_mm3

CONDITIONS = ("healthy", "suspect", "glaucoma", "papilledema")

# ONH volume (mm³), pRNFL and pTR (µm) by Frisén grade: Wang 2016, Table 7.2. Grade 5 repeats the last step.
_GRADE_MEANS = np.array(
    [
        [11.18, 84.08, 309.31],
        [12.32, 113.00, 341.48],
        [14.30, 185.19, 418.56],
        [16.53, 270.49, 525.68],
        [21.45, 464.54, 805.72],
        [26.37, 658.59, 1085.76],
    ]
)
_STANDARD_ERRORS = np.array(
    [[0.26, 9.50, 12.96], [0.24, 5.35, 9.21], [0.40, 14.95, 19.02], [0.58, 34.47, 39.62], [1.36, 74.10, 80.68]]
)
_EYES_IN_GRADE = np.array([5, 25, 28, 7, 5])
_GRADE_SPREADS = (_STANDARD_ERRORS * np.sqrt(_EYES_IN_GRADE)[:, None])[[0, 1, 2, 3, 4, 4]]
_SWELLING_RADIUS_MM = (1.45, 1.6, 1.85, 1.95, 2.1, 2.25)


def draw_eye(seed: int | list[int], condition: str = "healthy", *, grade: float = 0.0) -> Eye:
    """One eye. A seed always gives the same anatomy, so only the swelling changes with `grade` (0 to 5)."""
    if condition not in CONDITIONS:
        raise UsageError(f"Unknown condition {condition!r}. {suggest(condition, CONDITIONS)}")
    if not 0 <= grade <= 5:
        raise UsageError(f"A Frisén grade runs from 0 to 5, not {grade}.")
    rng = np.random.default_rng(seed)
    eye = _healthy_eye(rng)
    if condition == "papilledema":
        return _swell(eye, grade, size=float(np.clip(rng.normal(), -1.3, 1.3)))
    if condition == "healthy":
        return eye
    loss = rng.uniform(0.05, 0.15) if condition == "suspect" else rng.uniform(0.22, 0.45)
    # Glaucoma takes the inferior-temporal bundle first.
    defects = (Bundle(rng.normal(-2.0, 0.1), 0.3, -1.4 * loss), Bundle(rng.normal(2.0, 0.1), 0.3, -0.6 * loss))
    return replace(
        eye,
        rnfl_um=eye.rnfl_um * (1 - loss),
        defects=defects,
        middle_um=eye.middle_um - 25 * loss,
        cup_depth_um=eye.cup_depth_um + 400 * loss,
        cup_ratio=min(eye.cup_ratio + 0.6 * loss, 0.72),
        deflection_um=eye.deflection_um + 90 * loss,
    )


def _healthy_eye(rng: np.random.Generator) -> Eye:
    bmo_radius = np.sqrt(np.clip(rng.lognormal(np.log(1.8), 0.17), 1.1, 3.0) / np.pi)
    ovality = rng.normal(1.05, 0.03)
    trunks = [(1.75, 0.2, 62), (1.5, 0.17, 48), (0.95, -0.05, 42), (0.35, 0.0, 28), (2.55, 0.06, 22)]
    return Eye(
        bmo_semi_axes_mm=(bmo_radius / ovality, bmo_radius * ovality),
        rnfl_um=rng.normal(94, 9),
        bundles=tuple(
            Bundle(side * rng.normal(angle, 0.12), rng.normal(0.38, 0.03), rng.normal(height, 0.12))
            for side in (1, -1)
            for angle, height in ((1.9, 1.15), (1.1, 0.5))
        ),
        middle_um=rng.normal(163, 9),
        periphery_um=rng.normal(-15, 4),
        cup_depth_um=rng.uniform(300, 620),
        cup_ratio=rng.uniform(0.38, 0.58),
        deflection_um=rng.normal(40, 25),
        curvature_um_per_mm2=rng.uniform(4, 22),
        choroid_um=float(np.clip(rng.normal(185, 40), 90, 300)),
        vessels=tuple(
            Vessel(side * rng.normal(angle, 0.1), side * rng.normal(bend, 0.03), rng.uniform(0, 6.3), size)
            for side in (1, -1)
            for angle, bend, size in trunks
        ),
        texture_seed=int(rng.integers(2**31)),
    )


def _swell(eye: Eye, grade: float, *, size: float) -> Eye:
    """Size the eye to the grade's volume, pRNFL and pTR, `size` standard deviations from their means."""
    grades = np.arange(len(_GRADE_MEANS))
    volume, prnfl, ptr = (np.interp(grade, grades, column) for column in (_GRADE_MEANS + size * _GRADE_SPREADS).T)
    rnfl = min(eye.rnfl_um, prnfl)
    middle = min(eye.middle_um, ptr - prnfl - OUTER_COMPLEX_UM)
    radius = np.interp(grade + 0.6 * size, grades, _SWELLING_RADIUS_MM)
    eye = replace(
        eye,
        rnfl_um=rnfl,
        middle_um=middle,
        rnfl_swelling_um=prnfl - rnfl,
        middle_swelling_um=ptr - prnfl - OUTER_COMPLEX_UM - middle,
        swelling_radius_mm=radius,
        cup_depth_um=0.5 * eye.cup_depth_um,
        cup_ratio=0.8 * eye.cup_ratio,
        deflection_um=eye.deflection_um - 55 * grade,
    )
    # Volume is linear in the periphery's thickness, which leaves the circle alone.
    thin, thick = (true_onh_volume_mm3(replace(eye, periphery_um=um), samples=48) for um in (-45, 70))
    return replace(eye, periphery_um=float(np.interp(volume, (thin, thick), (-45, 70))))
