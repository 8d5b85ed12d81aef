"""The atlas on simulated eyes at the paper's size: fit errors, group templates and sharpness (Figures 3, 4 and 9).

    python -m validation.atlas DIR [study] [swollen] [turned]

It draws a figure of each part into DIR. The exit status is 1 if a part misses its bounds.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.atlas_eyes import CONDITIONS, fshape_of, study_eye, swollen_eye
from cohort_engine.fshape import build_atlas, group_atlases
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.simulate import draw_eye

SETTINGS = AtlasSettings()
MOST_SURFACE_ERROR_UM, MOST_THICKNESS_ERROR_UM = 10, 5
TURNS = np.radians(np.linspace(-20, 20, 6))


def draw(file, shapes, columns):
    figure = Figure((3.4 * columns, 3 * len(shapes) // columns), layout="constrained")
    highest = 1000 * max(shape.signal.max() for shape in shapes.values())
    for axes, (title, shape) in zip(figure.subplots(len(shapes) // columns, columns).flat, shapes.items(), strict=True):
        x, y, _ = shape.vertices.T
        colours = axes.tripcolor(x, y, shape.faces, 1000 * shape.signal, shading="gouraud", vmin=0, vmax=highest)
        colours.set_cmap("turbo")
        axes.set(title=title, aspect=1)
    figure.colorbar(colours, ax=figure.axes, label="RNFL thickness (µm)")
    figure.savefig(file)


def fits(name, atlas):
    surface, thickness = 1000 * np.max([(one.surface_error, one.signal_error) for one in atlas.matches], axis=0)
    flipped = sum(one.flipped_faces for one in atlas.matches)
    print(
        f"{name}: {len(atlas.matches)} eyes, γ_f {atlas.weights.signal:.2f}, {len(atlas.rounds)} rounds, converged "
        f"{atlas.converged}; worst RMS error {surface:.1f} µm in surface, {thickness:.1f} in thickness; {flipped} flips"
    )
    return atlas.converged and surface <= MOST_SURFACE_ERROR_UM and thickness <= MOST_THICKNESS_ERROR_UM


def worst_reconstruction(shapes, atlas):
    worst = np.argmax([one.signal_error for one in atlas.matches])
    return {"worst eye": shapes[worst], "its reconstruction": atlas.matches[worst].reconstruction}


def study(folder):
    shapes = [study_eye(number, SETTINGS) for number in range(len(CONDITIONS))]
    atlases = group_atlases(shapes, [None if condition == "suspect" else condition for condition in CONDITIONS])
    templates = {name: atlas.template for name, atlas in atlases.items()}
    draw(folder / "study.png", templates | worst_reconstruction(shapes, atlases["all"]), 5)
    return all([fits(name, atlas) for name, atlas in atlases.items()])  # noqa: C419


def swollen(folder):
    """Two eyes of each Frisén grade from 0 to 4."""
    shapes = [swollen_eye(number, SETTINGS) for number in range(10)]
    atlas = build_atlas(shapes)
    draw(folder / "swollen.png", {"template": atlas.template} | worst_reconstruction(shapes, atlas), 3)
    return fits("swollen", atlas)


def turned(folder):
    """One eye, with its bundles turned about the disc."""
    eye = draw_eye(0)
    eyes = [replace(eye, bundles=[one._replace(angle=one.angle + turn) for one in eye.bundles]) for turn in TURNS]
    shapes = [fshape_of(one, SETTINGS, seed) for seed, one in enumerate(eyes)]
    changes = {"geometry only": {"geometry_only": True}, "fshape": {}, "fshape, γ_f 0.1": {"gamma_signal": 0.1}}
    means = {name: build_atlas(shapes, AtlasSettings(**change)).template for name, change in changes.items()}
    means["not turned"] = fshape_of(eye, SETTINGS)
    draw(folder / "turned.png", means, 4)
    contrasts = [1000 * mean.signal.reshape(SETTINGS.rings, -1).std(axis=1).mean() for mean in means.values()]
    for name, contrast in zip(means, contrasts, strict=True):
        print(f"{name}: thickness varies around each ring by {contrast:.1f} µm")
    return contrasts[1] > contrasts[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (study, swollen, turned)}
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    passed = [parts[name](options.folder) for name in options.parts]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
