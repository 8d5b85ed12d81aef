"""A two-arm trial, written as Cirrus exports with a manifest and the ground truth."""

from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cohort_engine.schema.errors import UsageError
from cohort_engine.simulate.acquisition import Acquisition, scan_cube, scan_raster
from cohort_engine.simulate.population import draw_eye
from cohort_engine.simulate.truth import true_measures

_GROUPS = ("papilledema", "healthy", "glaucoma", "papilledema", "suspect", "papilledema")
_BASELINE_GRADES = (3, 4, 2, 1, 5, 0)
_DAYS_BETWEEN_VISITS = 91
_GRADE_LEFT_AFTER_A_VISIT = {"treated": 0.55, "placebo": 0.85}
_MAX_VISITS = 100_000

Row = dict[str, Any]


class PlannedVisit(NamedTuple):
    """One eye at one visit."""

    seed: int
    subject_number: int
    side: str
    visit_number: int
    group: str
    arm: str
    age: int
    grade: float


def plan_trial(*, subjects: int, visits: int, seed: int) -> list[PlannedVisit]:
    """Both eyes of every subject at every visit. Adding subjects or visits changes no earlier scan."""
    if min(subjects, visits) < 1 or subjects * visits > _MAX_VISITS or seed < 0:
        raise UsageError(f"Give 1 or more subjects and visits, {_MAX_VISITS:,} in all at most, and a seed from 0.")
    planned = []
    for subject in range(subjects):
        rng = np.random.default_rng([seed, subject])
        group = _GROUPS[subject % len(_GROUPS)]
        rank = subject // len(_GROUPS) * _GROUPS.count(group) + _GROUPS[: subject % len(_GROUPS)].count(group)
        # Arms alternate within each group, and swap each time the grades come round again.
        arm = ("treated", "placebo")[(rank + rank // len(_BASELINE_GRADES)) % 2]
        age = int(rng.normal(30, 6) if group == "papilledema" else rng.normal(60, 9))
        for side in ("OD", "OS"):
            baseline = np.clip(_BASELINE_GRADES[rank % len(_BASELINE_GRADES)] + rng.uniform(-0.4, 0.4), 0, 5)
            for visit in range(visits):
                grade = baseline * _GRADE_LEFT_AFTER_A_VISIT[arm] ** visit if group == "papilledema" else 0
                planned.append(PlannedVisit(seed, subject, side, visit, group, arm, age, float(grade)))
    return planned


def write_visit(folder: Path, visit: PlannedVisit) -> tuple[list[Row], Row]:
    """Write one cube and its raster. Returns their manifest rows and the true measures."""
    eye_seed = [visit.seed, visit.subject_number, 1 + (visit.side == "OS")]
    eye = draw_eye(eye_seed, visit.group, grade=visit.grade)
    acquisition = Acquisition.draw([*eye_seed, 1 + visit.visit_number], visit.side)
    subject, days = f"S{visit.subject_number + 1:02}", visit.visit_number * _DAYS_BETWEEN_VISITS
    name = f"month{3 * visit.visit_number}" if days else "baseline"
    day = date(2020, 1, 6) + timedelta(days)
    cube_id = f"{subject}-{visit.side}-{name}"
    labels = {"subject": subject, "eye": visit.side, "visit": name, "days": days, "device": "simulated"}
    covariates = {"group": visit.group, "arm": visit.arm, "age": visit.age, "frisen": round(visit.grade)}
    exports = (
        (cube_id, scan_cube, "Optic Disc Cube 200x200", "cube_z"),
        (f"{cube_id}-raster", scan_raster, "HD 5 Line Raster", "lineEnhanced"),
    )
    rows = []
    for counter, (scan_id, scanner, scan_type, kind) in enumerate(exports):
        scan = scanner(eye, acquisition)
        stamp = f"{day.month}-{day.day}-{day.year}_9-{5 + counter}-0_{visit.side}_sn{1000 + counter}"
        path = f"scans/{subject}_{scan_type}_{stamp}_{kind}.img"
        for subfolder in ("scans", "truth"):
            (folder / subfolder).mkdir(parents=True, exist_ok=True)
        # Cirrus stores each B-scan turned by 180 degrees.
        (folder / path).write_bytes(scan.image[:, ::-1, ::-1].tobytes())
        np.savez(folder / "truth" / f"{scan_id}.npz", allow_pickle=False, **scan.truth)
        spacing = {} if counter == 0 else {"spacing_x_um": scan.spacing_um[0], "spacing_y_um": scan.spacing_um[1]}
        rows.append({"scan_id": scan_id, **labels, "path": path, **covariates, **spacing})
    return rows, {"scan_id": cube_id, "grade": visit.grade, **true_measures(eye, acquisition.centre_mm)}


def write_manifest(folder: Path, written: list[tuple[list[Row], Row]]) -> Path:
    pd.DataFrame([truth for _, truth in written]).to_csv(folder / "truth.csv", index=False)
    pd.DataFrame([row for rows, _ in written for row in rows]).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"
