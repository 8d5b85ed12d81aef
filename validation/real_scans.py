"""Scores a store against the public scans' labels, and draws overlays.

cohort-engine run real.store --manifest DATA/manifest.csv
python validation/real_scans.py DATA real.store OVERLAYS
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from cohort_engine import Cohort
from cohort_engine.schema.layers import RETINAL_SURFACES as SURFACES

RNFL, ELLIPSOID, RPE, CHOROID, DISC = 26, 179, 204, 230, 255
COLOURS = ("red", "lime", "cyan", "yellow")


def labelled_rows(mask_file):
    """The four surfaces in rows, NaN in the columns that are not scored."""
    mask = np.asarray(Image.open(mask_file))
    upper = {label: (mask == label).argmax(axis=0) for label in (RNFL, ELLIPSOID)}
    lower = {label: len(mask) - (mask == label)[::-1].argmax(axis=0) for label in (RNFL, RPE)}
    scored = np.all([(mask == label).any(axis=0) for label in (RNFL, ELLIPSOID, RPE, CHOROID)], axis=0)
    scored &= ~(mask == DISC).any(axis=0) & (upper[RNFL] > 3)
    return np.where(scored, [upper[RNFL], lower[RNFL], upper[ELLIPSOID], lower[RPE]], np.nan)


def draw_bscan(axes, scan, bscan, title):
    axes.imshow(scan.image[bscan], cmap="gray", aspect="auto")
    for name, colour in zip(SURFACES, COLOURS, strict=True):
        axes.plot(scan[name][bscan] / scan.spacing_z_um - 0.5, color=colour, linewidth=0.7)
    axes.set_title(title)
    axes.set_axis_off()


def new_page(rows, columns):
    figure = Figure(figsize=(4.5 * columns, 3.6 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns).ravel()


def draw_cube(scan, file):
    figure, panels = new_page(3, 4)
    for axes, share in zip(panels, (0.05, 0.25, 0.38, 0.45, 0.5, 0.55, 0.62, 0.75, 0.95), strict=False):
        bscan = int(share * scan.sizes["bscan"])
        draw_bscan(axes, scan, bscan, f"B-scan {bscan}")
    maps = {
        "en face": scan.image.mean("depth"),
        "RNFL (µm)": scan.rnfl_bottom - scan.ilm,
        "retina (µm)": scan.rpe_bottom - scan.ilm,
    }
    for axes, (title, values) in zip(panels[9:], maps.items(), strict=True):
        figure.colorbar(axes.pcolormesh(scan.x_mm, scan.y_mm, values, cmap="gray" if title == "en face" else "turbo"))
        axes.fill(scan.bmo_x_mm, scan.bmo_y_mm, fill=False, edgecolor="magenta")
        axes.set(title=title, aspect="equal")
    figure.savefig(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "store", "overlays"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    options.overlays.mkdir(exist_ok=True)
    cohort = Cohort.open(options.store)
    features = cohort.table("features").set_index("scan_id")

    lines = features[features.pattern == "line"].copy()
    for scan_id in lines.index:
        scan = cohort.scan(scan_id)
        truth = labelled_rows(options.data / "labelled-lines" / "masks" / f"{scan_id.removeprefix('line-')}.png")
        error = np.abs(np.array([scan[name][0] for name in SURFACES]) / scan.spacing_z_um - truth)
        lines.loc[scan_id, list(SURFACES)] = np.nanmean(error, axis=1)
        lines.loc[scan_id, "with_values"] = np.isfinite(error).sum() / np.isfinite(truth).sum()
    lines["half"] = np.where(lines.subject.str[1:].astype(int) % 2, "held out", "tuning")
    print("Per-scan mean absolute error in pixels:")
    print(lines.groupby("half")[[*SURFACES, "with_values"]].quantile(np.array([0.5, 0.9])).round(2))
    print(pd.crosstab(lines.half, lines.qc), f"\nScored columns with values: {lines.with_values.mean():.1%}")

    worst_first = lines[list(SURFACES)].sum(axis=1).sort_values(ascending=False).index
    for start in range(0, len(lines), 20):
        figure, panels = new_page(4, 5)
        for axes, scan_id in zip(panels, worst_first[start:], strict=False):
            draw_bscan(axes, cohort.scan(scan_id), 0, f"{scan_id} ({lines.qc[scan_id]})")
        figure.savefig(options.overlays / f"lines-{start + 1:02}.png")
    for scan_id, row in features[features.pattern == "cube"].iterrows():
        print(row.to_string())
        draw_cube(cohort.scan(scan_id), options.overlays / f"{scan_id}.png")


if __name__ == "__main__":
    main()
