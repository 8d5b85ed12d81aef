"""Checks the readers against public vendor files, and draws their circles with the device's lines and ours.

python validation/vendor_files.py DATA [--overlay FILE.png]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cohort_engine import Cohort, ScanError
from cohort_engine.readers.clinical import read_clinical
from cohort_engine.readers.iowa import read_iowa
from cohort_engine.readers.scan import read_scan
from cohort_engine.readers.sheet import type_column

MARKER = b"MARKER-PHI-0042"
CIRCLES = ("circle-a", "circle-foldover")
DEVICE_BINS_UM = (92, 119, 173, 116, 122, 75, 58, 78, 136, 189, 111, 64)


def check(is_met, finding):
    print("ok  " if is_met else "MISS", finding)
    return is_met


def device_lines(folder):
    scan = read_scan(folder / "circle-a.vol", {"surfaces": "device"})
    rnfl, retina = ((scan[name] - scan.given_ilm).to_numpy()[0] for name in ("given_rnfl_bottom", "given_rpe_bottom"))
    means, bins = (round(float(rnfl.mean()), 1), round(float(retina.mean()), 1)), rnfl.reshape(12, -1).mean(axis=1)
    diameter = scan.sizes["ascan"] * scan.spacing_x_um / np.pi / 1000
    yield check(means == (110.9, 341.8), f"circle-a, device lines: RNFL and retina are {means} µm")
    yield check(np.abs(bins - DEVICE_BINS_UM).max() <= 0.5, f"circle-a, device RNFL by twelfths: {bins.round()}")
    yield check(round(diameter, 3) == 3.599, f"circle-a is {diameter:.3f} mm across")
    seen = int(read_scan(folder / "macular-line.vol", {"surfaces": "device"}).given_rpe_bottom.count())
    yield check(seen == 633, f"macular-line has the device's membrane in {seen} of 768 A-scans")


def other_files(folder):
    for path in sorted(folder.glob("*_minimized.*")):
        try:
            yield check(True, f"{path.name} loads as {read_scan(path).image.shape}")
        except ScanError as error:
            yield check("truncated:" in str(error) or "cut down" in str(error), f"{path.name}: {error}")
    rows = read_iowa(folder / "macula_Surfaces_Iowa.xml", "OD")
    thickness = np.nanmedian(rows["rpe_bottom"] - rows["ilm"]) * 3.872
    is_met = len(rows) == 4 and rows["ilm"].shape == (19, 512) and 250 < thickness < 350
    yield check(is_met, f"Iowa XML gives {', '.join(rows)}; the retina's median is {thickness:.0f} µm")


def clinical_table(path):
    rows = read_clinical(path, sheet="Baseline").rows
    n_null = type_column([row.values["oct_rnfl_thickness_mean"] for row in rows]).count(None)
    yield check((len(rows), n_null) == (263, 19), f"GRAPE's baseline has {len(rows)} eyes, {n_null} with NULL RNFL")


def whole_run(folder, overlay):
    with tempfile.TemporaryDirectory() as name:
        work, files = Path(name), [path for path in sorted(folder.resolve().iterdir()) if path.suffix != ".xml"]
        rows = [{"scan_id": path.stem, "subject": f"S{place}", "path": path} for place, path in enumerate(files)]
        pd.DataFrame(rows).to_csv(work / "manifest.csv", index=False)
        cohort = Cohort.create(work / "store")
        cohort.add(work / "manifest.csv")
        cohort.run(workers=1)
        features = cohort.table("features").set_index("scan_id")
        ours, verdict = features.prnfl_um["circle-a"], features.qc["circle-foldover"]
        yield check(abs(ours - 110.9) <= 5, f"circle-a, our pRNFL: {ours:.1f} µm")
        yield check(verdict != "pass", f"circle-foldover is {verdict}: {features.qc_reasons['circle-foldover']}")
        tables = "".join(cohort.table(table).to_csv() for table in ("scans", "features", "history", "results")).encode()
        stored = (path.read_bytes() for path in (work / "store").rglob("*") if path.is_file())
        yield check(not any(MARKER in content for content in (tables, *stored)), "the headers' id is not in the store")
        if overlay:
            draw(cohort, folder, overlay)


def draw(cohort, folder, file):
    figure = Figure(figsize=(16, 7), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), CIRCLES, strict=True):
        ours, device = cohort.scan(name), read_scan(folder / f"{name}.vol", {"surfaces": "device"})
        axes.imshow(device.image[0], cmap="gray", aspect="auto")
        for surface in ("ilm", "rnfl_bottom", "rpe_bottom"):
            for depth, colour in ((device[f"given_{surface}"], "red"), (ours[surface], "cyan")):
                axes.plot(depth[0] / device.spacing_z_um - 0.5, color=colour, linewidth=0.7)
        axes.set_title(f"{name}: the device's lines in red, ours in cyan")
    figure.savefig(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--overlay", type=Path)
    options = parser.parse_args()
    folder, workbook = options.data / "vendor-files", options.data / "clinical-table" / "grape.xlsx"
    results = [
        *device_lines(folder),
        *other_files(folder),
        *clinical_table(workbook),
        *whole_run(folder, options.overlay),
    ]
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
