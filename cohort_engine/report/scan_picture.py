"""One scan at a glance: where it lies on the fundus, and its surfaces on some of its B-scans."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cohort_engine.schema.layers import SURFACES

_COLOURS = dict(zip(SURFACES, ("red", "lime", "cyan", "yellow", "orange"), strict=True))


def draw_scan(scan: xr.Dataset, title: str) -> Figure:
    n_bscans = scan.sizes["bscan"]
    shown = np.unique(np.rint(np.array([0.25, 0.5, 0.75]) * (n_bscans - 1)).astype(int))
    figure = Figure(figsize=(4.2 * (1 + len(shown)), 4.6), layout="constrained")
    fundus, *panels = figure.subplots(1, 1 + len(shown))
    image = scan["image"].to_numpy()
    _draw_fundus(fundus, scan, image.mean(axis=1))
    for axes, bscan in zip(panels, shown, strict=True):
        fundus.plot(scan["x_mm"][bscan], scan["y_mm"][bscan], color="deepskyblue", linewidth=0.6)
        extent = -0.5, image.shape[2] - 0.5, image.shape[1] * scan.attrs["spacing_z_um"], 0
        axes.imshow(image[bscan], cmap="gray", aspect="auto", extent=extent)
        for name in (name for name in SURFACES if name in scan):
            axes.plot(scan[name][bscan], color=_COLOURS[name], linewidth=0.8, label=name)
        axes.set(title=f"B-scan {bscan}", xlabel="A-scan", ylabel="depth (µm)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(SURFACES))
    figure.suptitle(title, parse_math=False)
    return figure


def _draw_fundus(axes: Axes, scan: xr.Dataset, brightness: np.ndarray) -> None:
    x, y = scan["x_mm"].to_numpy(), scan["y_mm"].to_numpy()
    low, high = np.percentile(brightness, [1, 99])
    if scan.attrs["pattern"] == "cube":
        axes.pcolormesh(x, y, brightness, cmap="gray", vmin=low, vmax=high)
    else:
        axes.scatter(x, y, 4, brightness, cmap="gray", vmin=low, vmax=high)
    if "bmo_x_mm" in scan:
        axes.plot(scan["bmo_x_mm"], scan["bmo_y_mm"], ".", color="magenta", markersize=3)
    left, right = "TN" if scan.attrs["eye"] == "OD" else "NT"
    for letter, place in {"S": (0.5, 0.96), "I": (0.5, 0.04), left: (0.04, 0.5), right: (0.96, 0.5)}.items():
        axes.annotate(letter, place, xycoords="axes fraction", ha="center", va="center", backgroundcolor="white")
    reach = 1.02 * max(np.abs(x).max(), np.abs(y).max())
    axes.set(title=f"En face, {scan.attrs['eye']}, with the BMO", xlabel="mm", ylabel="mm", aspect="equal")
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
