"""Layer segmentation on simulated cubes: whole, cut off by the window, and useless."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
from layers_common import analyse, draw_cube

from cohort_engine.simulate import Acquisition, draw_eye, scan_cube, true_measures

SEED = 2016


def grades(options):
    rows, worst = [], -1.0
    for grade in range(6):
        for index in range(options.eyes):
            seed = [SEED, grade, index]
            eye, acquisition = draw_eye(seed, "papilledema", grade=grade), Acquisition.draw(seed)
            simulated = scan_cube(eye, acquisition)
            scan, row = analyse(simulated.image, "cube", simulated.spacing_um)
            true = pd.Series(true_measures(eye, acquisition.centre_mm))
            error = (pd.Series({name: row[name] for name in true.index if name in row}, dtype=float) - true).abs()
            allowed = np.maximum(0.02 * true[["prnfl_um", "ptrt_um"]], 4)
            allowed["onh_volume_mm3"] = 0.015 * true.onh_volume_mm3
            share = (error / allowed).dropna()
            rows.append(
                {"grade": grade, "volume_percent": 100 * error.onh_volume_mm3 / true.onh_volume_mm3}
                | error[["prnfl_um", "ptrt_um"]].to_dict()
                | {"within": len(share) == 3 and share.max() <= 1, "null": len(share) < 3}
                | {verdict: row["qc"] == verdict for verdict in ("pass", "review", "fail")}
            )
            if row["qc"] != "pass":
                print(f"grade {grade}, eye {index}: {row['qc']}: {row['qc_reasons']}")
            if share.max() > worst:
                worst, worst_scan = share.max(), scan
    draw_cube(worst_scan, options.overlays / "simulated-worst.png")
    by_grade = pd.DataFrame(rows).groupby("grade")
    print(f"\nSimulated cubes, {options.eyes} a grade: the largest errors, then counts")
    errors, counts = ["volume_percent", "prnfl_um", "ptrt_um"], ["within", "null", "pass", "review", "fail"]
    print(by_grade[errors].max().round(2).join(by_grade[counts].sum()).to_string())


def recovery(options):
    rows = []
    for index in range(options.eyes // 2):
        seed = [SEED, 9, index]
        cupped = draw_eye(seed, "papilledema", grade=3.5 + index % 3 / 4)
        for cup, eye in (("kept", cupped), ("filled", replace(cupped, cup_depth_um=0))):
            simulated = scan_cube(eye, Acquisition.draw(seed))
            whole = analyse(simulated.image, "cube", simulated.spacing_um)[1]["onh_volume_mm3"]
            for voxels in (50, 100, 150):
                top = int(simulated.truth["ilm"].min() / simulated.spacing_um[2]) + voxels
                volume = analyse(simulated.image[:, top:], "cube", simulated.spacing_um)[1]["onh_volume_mm3"]
                rows.append(
                    {"cup": cup, "voxels": voxels, "error": abs(volume - whole) if volume and whole else np.nan}
                )
    print("\nSimulated domes cut off: absolute error of the recovered volume in mm³")
    print(pd.DataFrame(rows).groupby(["cup", "voxels"]).error.agg(["mean", "max", "count", "size"]).round(3))


def useless(options):
    simulated = scan_cube(draw_eye(SEED), Acquisition.draw(SEED))
    image, middle = simulated.image, int(np.median(simulated.truth["ilm"] + 130) / simulated.spacing_um[2])
    background = np.resize(image[:, :100], image.shape)
    cases = {
        "good": image,
        "noise": np.random.default_rng(SEED).integers(256, size=image.shape, dtype=np.uint8),
        "background alone": background,
        "blank": np.zeros_like(image),
        "half above the window": np.concatenate([image[:, middle:], background[:, :middle]], axis=1),
        "half below the window": np.concatenate([background[:, middle:], image[:, :middle]], axis=1),
        "upside down": image[:, ::-1],
    }
    analyse(image, "cube", simulated.spacing_um)
    print("\nSimulated useless cubes: CPU seconds from file to row, and the verdict")
    for name, pixels in cases.items():
        start = time.process_time()
        row = analyse(pixels, "cube", simulated.spacing_um)[1]
        print(f"{name}: {time.process_time() - start:.2f} s, {row['qc']}: {row['qc_reasons']}")
