"""What the checks of layer segmentation share: the product's path from pixels to a row, and overlays."""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cohort_engine.measure import measure_scan
from cohort_engine.readers.scan import read_scan
from cohort_engine.schema.layers import SURFACES
from cohort_engine.schema.variables import join_datasets
from cohort_engine.segment import find_bmo, segment_layers

COLOURS = ("red", "lime", "cyan", "yellow", "orange")


def analyse(image, pattern, spacing_um, eye="OD"):
    """The scan with its surfaces, and its `features` row. `spacing_um` is (x, y, z), with no y for a line."""
    spacing = {f"spacing_{axis}_um": um for axis, um in zip("xyz", spacing_um, strict=True) if um}
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder) / "scan.npy", image)
        scan = read_scan(Path(folder) / "scan.npy", {"eye": eye, "pattern": pattern, **spacing}).load()
    layers = segment_layers(scan)
    scan = join_datasets([scan, layers, find_bmo(scan, layers)])
    return scan, measure_scan(scan)


def new_page(rows, columns):
    figure = Figure(figsize=(4.5 * columns, 3.6 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns).ravel()


def draw_bscan(axes, scan, bscan, title, truth_rows=()):
    axes.imshow(scan.image[bscan], cmap="gray", aspect="auto")
    for rows in truth_rows:
        axes.plot(rows - 0.5, color="magenta", linewidth=0.4)
    for name, colour in zip(SURFACES, COLOURS, strict=True):
        axes.plot(scan[name][bscan] / scan.spacing_z_um - 0.5, color=colour, linewidth=0.7)
    axes.set_title(title)
    axes.set_axis_off()


def draw_cube(scan, file):
    figure, panels = new_page(3, 4)
    for axes, share in zip(panels, (0.02, 0.25, 0.38, 0.45, 0.5, 0.55, 0.65, 0.95), strict=False):
        bscan = int(share * scan.sizes["bscan"])
        draw_bscan(axes, scan, bscan, f"B-scan {bscan}")
    maps = {
        "en face": scan.image.mean("depth"),
        "RNFL (µm)": scan.rnfl_bottom - scan.ilm,
        "retina (µm)": scan.rpe_bottom - scan.ilm,
        "choroid (µm)": scan.choroid_bottom - scan.rpe_bottom,
    }
    for axes, (title, values) in zip(panels[8:], maps.items(), strict=True):
        figure.colorbar(axes.pcolormesh(scan.x_mm, scan.y_mm, values, cmap="gray" if title == "en face" else "turbo"))
        axes.fill(scan.bmo_x_mm, scan.bmo_y_mm, fill=False, edgecolor="magenta")
        axes.set(title=title, aspect="equal")
    figure.savefig(file)
