"""Two simulated studies, each with the design of a published one. They are simulations, not replications.

    python -m validation.studies lee DIR       Tables 1 to 4 and Figures 3 and 5 to 7 of Lee et al. 2017
    python -m validation.studies iihtt DIR     Tables 7.1 to 7.4 of Wang 2016, and a treatment effect

Surfaces and measures come from the simulator's anatomy with added noise; no scan is rendered or segmented.
The exit status is 1 if an analysis misses what was simulated.
"""

import argparse
import shutil
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from cohort_engine.fshape import FShape, build_atlas
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.disc import LEE_RINGS_MM, LEE_SECTORS, QUADRANTS
from cohort_engine.simulate import draw_eye, true_measures
from validation.stats_store import complete, write_atlas, write_store

LOSS_ANGLE, LOSS_WIDTH = -2.0, 0.4  # Inferior-temporal, in radians.
# 53 eyes: 19 healthy, 7 suspect fellows of glaucomatous eyes, and 27 glaucomatous.
LEE_SUBJECTS = [("healthy",) * 2] * 9 + [("healthy",)] + [("glaucoma", "suspect")] * 7 + [("glaucoma",) * 2] * 10
GRADE_LEFT = {"placebo": (1, 0.85, 0.72), "treated": (1, 0.6, 0.4)}
VISITS = ("baseline", "month3", "month6")


def loss_profile(points):
    return np.exp((np.cos(np.arctan2(points[..., 1], points[..., 0]) - LOSS_ANGLE) - 1) / LOSS_WIDTH**2)


def rnfl_surface(subject, condition, settings, rng):
    """Fellow eyes share an anatomy. Glaucoma thins one wedge of the RNFL and bows the membrane a little."""
    loss = {"healthy": 0, "suspect": rng.uniform(0.05, 0.25), "glaucoma": rng.uniform(0.25, 0.65)}[condition]
    eye = draw_eye(subject)
    eye = replace(eye, rnfl_um=eye.rnfl_um + rng.normal(0, 3), deflection_um=eye.deflection_um + 60 * loss)
    angle = np.linspace(0, 2 * np.pi, settings.spokes, endpoint=False)
    radius = np.linspace(eye.bmo_radius_mm(angle) + settings.bmo_margin_mm, settings.outer_radius_mm, settings.rings)
    x, y = radius * np.cos(angle), radius * np.sin(angle)
    layers, rim = eye.layers(x, y), eye.layers(*(eye.bmo_radius_mm(angle) * [np.cos(angle), np.sin(angle)]))
    noise = ndimage.gaussian_filter(rng.normal(0, 14, (2, *x.shape)), (0, 1, 1), mode=("nearest", "nearest", "wrap"))
    points = np.stack([x, y, (rim.rpe_bottom.mean() - layers.rnfl_bottom + noise[0]) / 1000], axis=-1)
    thickness = (layers.rnfl_bottom - layers.ilm) * (1 - loss * loss_profile(points)) + noise[1]
    return FShape.annulus(points, thickness / 1000)


def sector_means(shape, settings):
    radius = np.linalg.norm(shape.vertices[:, :2], axis=1)
    from_bmo = radius - np.tile(radius[: settings.spokes], settings.rings) + settings.bmo_margin_mm
    from_temporal = 180 - np.degrees(np.arctan2(shape.vertices[:, 1], shape.vertices[:, 0]))
    means = {}
    for (ring, (inner, outer)), (sector, (start, end)) in product(LEE_RINGS_MM.items(), LEE_SECTORS.items()):
        within = (inner <= from_bmo) & (from_bmo < outer) & ((from_temporal - start) % 360 < (end - start) % 360)
        means[f"rnfl_{ring}_{sector}_um"] = 1000 * np.average(shape.signal[within], weights=radius[within])
    return means


def atlas_store(folder, rows, shapes, settings):
    atlas = build_atlas(shapes, settings)
    results = write_atlas(folder, settings, atlas.template, rows["scan_id"], atlas.momenta, atlas.residuals)
    return write_store(folder, rows, results), atlas.template


def intervals(rows, scale=1, digits=2):
    numbers = scale * rows[["estimate", "low", "high"]].to_numpy()
    return [f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})" for middle, low, high in numbers]


def publish(folder, number, title, table):
    table.to_csv(folder / f"table{number}.csv")
    print(f"\nTable {number}. {title}\n{table.to_string()}")


def lee(folder, seed, settings):
    rng, rows, shapes = np.random.default_rng(seed), [], []
    for number, conditions in enumerate(LEE_SUBJECTS):
        age = round(rng.normal(56 if conditions[0] == "healthy" else 61, 7))
        for side, condition in zip(("OD", "OS"), conditions, strict=False):
            diagnosis = "glaucoma" if condition == "glaucoma" else "normal"
            rows.append(
                {"subject": f"S{number:02}", "eye": side, "status": condition, "diagnosis": diagnosis, "age": age}
            )
            shapes.append(rnfl_surface([seed, number], condition, settings, rng))
    rows = complete([row | sector_means(shape, settings) for row, shape in zip(rows, shapes, strict=True)])
    stats, template = atlas_store(folder / "bmo.store", rows, shapes, settings)
    recentred = [FShape(s.vertices - s.vertices[: settings.spokes].mean(axis=0), s.faces, s.signal) for s in shapes]
    by_opening, _ = atlas_store(folder / "opening.store", rows, recentred, settings)

    def classify(store, disease, on):
        options = {"groups": ["healthy", disease], "match": "age" if disease == "glaucoma" else None}
        return store.classify("status", on=on, name=f"{disease}-{on}", seed=seed, **options)

    diseases, spaces = ("glaucoma", "suspect"), ("residuals", "momenta")
    tables = {
        "1": ("Residuals and momenta", {name: classify(stats, name, "both") for name in diseases}),
        "2": ("Sector means", {name: classify(stats, name, "sectors") for name in diseases}),
        "3": ("Glaucoma, aligned by the BMO", {on: classify(stats, "glaucoma", on) for on in spaces}),
        "4": ("Glaucoma, aligned by the RNFL's opening", {on: classify(by_opening, "glaucoma", on) for on in spaces}),
    }
    for number, (title, analyses) in tables.items():
        found = {name: analysis.table("performance").set_index("metric") for name, analysis in analyses.items()}
        table = pd.DataFrame({name: pd.Series(intervals(one, 100, 0), one.index) for name, one in found.items()})
        publish(folder, number, f"{title}: against healthy eyes, in %", table.T)

    compared = stats.compare("diagnosis", name="vertices", seed=seed)
    figures = {
        "3a": compared.figures["means"],
        "3b": stats.compare("diagnosis", on="sectors", name="sectors", seed=seed).figures["means"],
        "5": compared.figures["significance"],
        "6": stats.normative("status = 'healthy'", covariates="age").figures["z_scores"],
        "7": tables["1"][1]["glaucoma"].figures["discriminant"],
    }
    for number, path in figures.items():
        shutil.copy(path, folder / f"figure{number}.png")
    print(f"\nFigures {', '.join(figures)} are in {folder}.\n")

    tests, depth, passed = compared.table("comparisons"), loss_profile(template.vertices), True
    for column in ("p_bonferroni", "p_permutation"):
        found = (tests[column] < 0.05).to_numpy()
        inside, core = (depth[found] > 0.05).mean(), found[depth > 0.8].mean()
        print(
            f"{column}: {found.sum()} vertices, {inside:.0%} in the simulated wedge, covering {core:.0%} of its core."
        )
        passed &= inside >= 0.95 and core >= 0.8
    return passed


def iihtt(folder, seed, n_subjects):
    rng, rows, effects = np.random.default_rng(seed), [], []
    for number in range(n_subjects):
        arm, severity = ("placebo", "treated")[number % 2], rng.normal(2.4, 1.0)
        last_visit = rng.choice(3, p=[0.1, 0.1, 0.8])
        for side in ("OD", "OS"):
            start = np.clip(severity + rng.normal(0, 0.4), 0, 5)
            courses = start * np.append(1, rng.lognormal(0, 0.15, 2))

            def measure(arm, visit, anatomy=(seed, number, int(side == "OS")), courses=courses):
                grade = min(courses[visit] * GRADE_LEFT[arm][visit], 5)
                return grade, true_measures(replace(draw_eye(list(anatomy), "papilledema", grade=grade), vessels=()))

            outcomes = {(name, visit): measure(name, visit) for name in GRADE_LEFT for visit in (1, 2)}
            volumes = {key: measures["onh_volume_mm3"] for key, (_, measures) in outcomes.items()}
            effects.append([volumes["treated", visit] - volumes["placebo", visit] for visit in (1, 2)])
            for visit in range(last_visit + 1):
                grade, measures = outcomes[arm, visit] if visit else measure(arm, 0)
                shape = (measures.pop("bm_deflection_um") + 90) / 60 + rng.normal(0, 0.7, 2)
                graders = np.clip(np.round(grade + rng.normal(0, 0.5, 2)), 0, 5)
                rows.append(
                    {"subject": f"S{number:03}", "eye": side, "visit": VISITS[visit], "visit_number": visit, "arm": arm}
                    | {name: value * rng.normal(1, 0.015) for name, value in measures.items()}
                    | dict(
                        zip(("bm_shape_2d", "bm_shape_3d", "clinical", "photographic"), [*shape, *graders], strict=True)
                    )
                )
    stats = write_store(folder / "trial.store", rows)

    features = ["onh_volume_mm3", "prnfl_um", "ptrt_um", *(f"volume_{name}_mm3" for name in QUADRANTS)]
    correlated = stats.correlate(features, "clinical", where="is_baseline")
    means, ranks = correlated.table("group_means"), correlated.table("correlations").query("method == 'spearman'")
    volume = means.query("measure == 'onh_volume_mm3'").set_index("group_name")[["n_rows", "n_subjects", "mean", "sd"]]
    publish(folder, "7.1", f"ONH volume by grade; Spearman's r = {intervals(ranks)[0]}", volume.round(2))
    cells = means.assign(
        cell=[f"{mean:.2f} [{error:.2f}]" for mean, error in means[["mean", "standard_error"]].to_numpy()]
    )
    publish(
        folder,
        "7.2",
        "Mean [standard error] by grade",
        cells.pivot(index="measure", columns="group_name", values="cell"),
    )
    publish(folder, "7.3", "Spearman's r with the grade", pd.DataFrame({"r": intervals(ranks)}, ranks["measure"]))
    study_eyes = {"train_where": "is_baseline and eye = 'OD'", "seed": seed}
    forest = stats.severity("clinical", second_grade="photographic", test_share=0.3, **study_eyes).table("performance")
    table = forest.assign(cell=intervals(forest)).pivot(index=["subset", "metric"], columns="comparison", values="cell")
    publish(folder, "7.4", "Agreement with the clinical grade", table.drop("applied"))
    print(f"\n{stats.severity('clinical', features, method='knn', name='knn', where='is_baseline', seed=seed)}")

    trend = stats.trend("onh_volume_mm3")
    found = trend.table("trend").assign(simulated=np.mean(effects, axis=0))
    print(f"\n{trend}\n\n{found[['visit', 'simulated', 'estimate', 'low', 'high']].round(2).to_string(index=False)}")
    return bool(found["simulated"].between(found["low"], found["high"]).all() and (found["high"] < 0).all())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=["lee", "iihtt"])
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--subjects", type=int, default=126, help="of iihtt")
    parser.add_argument("--full-mesh", action="store_true", help="for lee: 5,355 vertices rather than 400")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True)
    print("These data are simulated.")
    if arguments.study == "iihtt":
        return iihtt(arguments.folder, arguments.seed, arguments.subjects)
    mesh = {} if arguments.full_mesh else {"spokes": 40, "rings": 10, "control_points": 100}
    return lee(arguments.folder, arguments.seed, AtlasSettings(**mesh))


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
