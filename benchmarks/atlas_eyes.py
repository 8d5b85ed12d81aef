"""fshapes of simulated eyes, cut by the product from the simulator's true surfaces. No scan is rendered."""

import numpy as np
from scipy import ndimage

from cohort_engine.fshape import FShape, match
from cohort_engine.measure import Retina, sample_annulus
from cohort_engine.simulate import draw_eye

NOISE_UM = 3  # Of each surface, as a segmentation's error, with a grain of two A-scans.
# The paper's 53 eyes, in an order that keeps any first few mixed.
CONDITIONS = ["healthy", "glaucoma"] * 19 + ["suspect", "glaucoma"] * 7 + ["glaucoma"]


def fshape_of(eye, settings, seed=0):
    rng, axis = np.random.default_rng(seed), np.linspace(-3, 3, 150)
    layers = eye.layers(*np.meshgrid(axis, axis))._asdict()
    surfaces = {}
    for name in (settings.surface, settings.thickness_to):
        noise = ndimage.gaussian_filter(rng.normal(size=(150, 150)), 1)
        surfaces[name] = layers[name] + NOISE_UM * noise / noise.std()
    angle = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    x, y = eye.bmo_radius_mm(angle) * [np.cos(angle), np.sin(angle)]
    retina = Retina(axis, axis, surfaces, np.array([x, y, eye.layers(x, y).rpe_bottom / 1000]))
    return FShape.annulus(*sample_annulus(retina, settings)[:2])


def study_eye(number, settings):
    return fshape_of(draw_eye(number, CONDITIONS[number % len(CONDITIONS)]), settings, number)


def swollen_eye(number, settings):
    return fshape_of(draw_eye(number, "papilledema", grade=number % 5), settings, number)


def save_study_eyes(folder, count, settings):
    """Their paths. Those that are there already are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"eye-{settings.rings}x{settings.spokes}-{number}.npz" for number in range(count)]
    for number, path in enumerate(paths):
        if not path.exists():
            shape = study_eye(number, settings)
            np.savez(path, vertices=shape.vertices, faces=shape.faces, signal=shape.signal)
    return paths


def load_shape(path):
    with np.load(path) as arrays:
        return FShape(**arrays)


def load_kernels():
    triangle = FShape(np.eye(3), [[0, 1, 2]], np.zeros(3))
    match(triangle, triangle)
