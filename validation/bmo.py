"""The BMO against real masks and simulated truth; the shape measures; and repeatability.

    python validation/bmo.py DATA_FOLDER [--parts radials lines eyes repeats] [--eyes 4] [--seed 100]

DATA_FOLDER holds `radial-and-circles/` (Driessen et al., TVST 2024) and `labelled-lines/` (Li et al., Biomed. Opt.
Express 2021). Errors are lateral, and positive where the opening is found too wide.
"""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np
from PIL import Image

from cohort_engine.measure import ShapeModel, measure_scan, measure_with_arrays
from cohort_engine.schema.geometry import polygon_centroid, polygon_radius
from cohort_engine.schema.variables import join_datasets, make_dataset
from cohort_engine.segment import find_bmo, segment_layers
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube, scan_raster, swell

GROUPS = [("healthy", 0), ("glaucoma", 0), *(("papilledema", grade) for grade in range(1, 6))]
RADIAL_UM, LINE_UM = (5.7, 0, 3.87), (11.7, 0, 2.6)
SWELLINGS_UM, DOME_RADIUS_MM = (300, 600), 1.6
MEMBRANE_LABELS, EPITHELIUM_LABEL, DISC_LABEL = (2, 3, 6, 7, 8), 204, 255


def segmented(image, pattern, spacing_um, eye="OD", positions=None):
    along, across = (np.arange(size) - (size - 1) / 2 for size in image.shape[::-2])
    x, y = positions or np.meshgrid(along * spacing_um[0] / 1000, -across * spacing_um[1] / 1000)
    spacing = dict(zip(("spacing_x_um", "spacing_y_um", "spacing_z_um"), spacing_um, strict=True))
    scan = make_dataset({"image": image, "x_mm": x, "y_mm": y}, eye=eye, pattern=pattern, **spacing)
    return scan, segment_layers(scan)


def report(name, errors_um):
    errors = np.ravel(errors_um)
    rms, median, within = np.sqrt(np.mean(errors**2)), np.median(abs(errors)), np.mean(abs(errors) <= 100)
    print(f"{name:34} RMS {rms:4.0f}  bias {errors.mean():+4.0f}  median {median:4.0f} µm  within 100 µm {within:.0%}")


def gap_about(present, column):
    columns = np.flatnonzero(present)
    return columns[columns < column].max() + 0.5, columns[columns > column].min() - 0.5


def end_errors_um(bmo, true_ends, spacing_um):
    order = np.lexsort((bmo["bmo_ascan"], bmo["bmo_bscan"]))
    return (bmo["bmo_ascan"].values[order].reshape(-1, 2) - true_ends) * [-spacing_um, spacing_um]


def radials(options):
    folder = options.data / "radial-and-circles"
    image = np.array([Image.open(folder / f"OCT-0_{number}.png").convert("L") for number in range(24)])
    masks = np.frombuffer(gzip.decompress((folder / "segmentation.binary.gz").read_bytes()), np.uint8)
    masks = np.isin(masks.reshape(-1, *image.shape[1:])[:24], MEMBRANE_LABELS)
    places = json.loads((folder / "locations.json").read_text())[:24]
    ends = np.array([[(place[end]["x"], -place[end]["y"]) for place in places] for end in ("start", "end")])
    x, y = np.linspace(*(ends - ends.mean(axis=(0, 1))) * RADIAL_UM[0] / 1000, image.shape[2]).T
    scan = segmented(image, "radial", RADIAL_UM, positions=(x, y))
    bmo, truth = find_bmo(*scan), [gap_about(mask.any(axis=0), image.shape[2] // 2) for mask in masks]
    report("real radials", end_errors_um(bmo, truth, RADIAL_UM[0]))
    row = measure_scan(join_datasets([*scan, bmo]))
    print("   ", {name: row[name] and round(row[name], 2) for name in ("bmo_area_mm2", "bmo_mrw_um", "bmo_mra_mm2")})

    row_um, layers = RADIAL_UM[2], scan[1]
    for height_um in SWELLINGS_UM:
        headroom = round(height_um / row_um)
        taller = np.concatenate([np.resize(image[:, :30, 300:460], (24, headroom, image.shape[2])), image], axis=1)
        ilm = layers["ilm"].fillna(0).values + headroom * row_um
        fibres = ilm + (layers["rnfl_bottom"] - layers["ilm"]).fillna(80).values
        swollen, _ = swell(taller, row_um, ilm, fibres, height_um * np.exp(-((np.hypot(x, y) / DOME_RADIUS_MM) ** 3)))
        bmo = find_bmo(*segmented(swollen, "radial", RADIAL_UM, positions=(x, y)))
        report(f"real radials, swollen by {height_um} µm", end_errors_um(bmo, truth, RADIAL_UM[0]))


def lines(options):
    errors, paths = [], sorted((options.data / "labelled-lines" / "images").iterdir())
    for path in paths:
        mask = np.array(Image.open(path.parents[1] / "masks" / path.name))
        truth = gap_about((mask == EPITHELIUM_LABEL).any(axis=0), np.median(np.nonzero(mask == DISC_LABEL)[1]))
        bmo = find_bmo(*segmented(np.array(Image.open(path))[None], "line", LINE_UM))
        errors += [end_errors_um(bmo, truth, LINE_UM[0])] if bmo.sizes["bmo_point"] else []
    report(f"real lines ({len(errors)} of {len(paths)} found)", errors)


def simulated(eye, scanner, pattern, seed, side):
    made = scanner(eye, Acquisition.draw(seed, side))
    return segmented(made.image, pattern, made.spacing_um, side), made.truth


def outline_errors_um(bmo, truth):
    found, true = (np.array([one["bmo_x_mm"], one["bmo_y_mm"]], float) for one in (bmo, truth))
    centre, angle = polygon_centroid(true), np.radians(np.arange(0, 360, 5))
    return 1000 * (polygon_radius(found, centre, angle) - polygon_radius(true, centre, angle))


def eyes(options):
    """Each raster is aimed afresh, so it has its own centre, tilt and motion."""
    landmarks, unregistered = {"2d": [], "2d, cube alone": [], "3d": []}, 0
    for group, (condition, grade) in enumerate(GROUPS):
        errors = {"cube": [], "raster": []}
        for number in range(options.eyes):
            seed, side = [options.seed, group, number], ("OD", "OS")[number % 2]
            eye = draw_eye(seed, condition, grade=grade)
            cube, truth = simulated(eye, scan_cube, "cube", [*seed, 1], side)
            raster, _ = simulated(eye, scan_raster, "raster", [*seed, 2], side)
            found = {"cube": find_bmo(*cube), "raster": find_bmo(*cube, raster=raster)}
            unregistered += found["raster"].attrs["bmo_source"] != "raster"
            for source, bmo in found.items():
                errors[source].append(outline_errors_um(bmo, truth))
                arrays = measure_with_arrays(join_datasets([*cube, bmo])).dataset or {}
                for name in ("2d", "3d") if source == "raster" else ("2d, cube alone",):
                    if (shape := arrays.get(f"landmarks_{name[:2]}")) is not None:
                        landmarks[name].append((shape.values, eye.deflection_um))
        for source, values in errors.items():
            report(f"{condition} {grade or ''}, {source}", values)
    print(f"rasters not used: {unregistered} of {len(GROUPS) * options.eyes}")
    for name, pairs in landmarks.items():
        shapes, deflections = map(np.array, zip(*pairs, strict=True))
        model = ShapeModel.fit(name[:2], shapes)
        r, mode = np.corrcoef([model.bowing(shape) for shape in shapes], deflections)[0, 1], model.bowing_mode
        print(f"bm_shape_{name}: r = {r:.3f} in {len(shapes)} eyes; mode {mode + 1}, {model.explained[mode]:.0%}")


def repeats(options):
    names = ("prnfl_um", "ptrt_um", "bmo_mrw_um", "bmo_area_mm2")
    for group in (0, 1, 3, 5):
        condition, grade = GROUPS[group]
        eye, rows = draw_eye([options.seed, group], condition, grade=grade), []
        for repeat in range(5):
            cube, _ = simulated(eye, scan_cube, "cube", [options.seed, group, repeat], "OD")
            row = measure_scan(join_datasets([*cube, find_bmo(*cube)]))
            rows.append([row[name] for name in names])
        variation = np.std(np.array(rows, float), axis=0, ddof=1) / np.mean(np.array(rows, float), axis=0)
        print(
            f"CV, {condition} {grade or ''}:", ", ".join(f"{n} {v:.2%}" for n, v in zip(names, variation, strict=True))
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (radials, lines, eyes, repeats)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--eyes", type=int, default=4, help="in each of seven groups")
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)
