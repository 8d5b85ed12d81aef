"""Writes a simulated trial, with the scans rendered on the workers."""

import json
from functools import partial
from pathlib import Path

from cohort_engine.engine.driver import Driver, Lost
from cohort_engine.schema.errors import CohortError, UsageError
from cohort_engine.simulate import plan_trial, write_manifest, write_visit


def write_trial(folder: Path, driver: Driver, *, subjects: int, visits: int, seed: int) -> Path:
    """Returns the manifest. It writes only into an empty folder, or one that holds this same simulation."""
    planned = plan_trial(subjects=subjects, visits=visits, seed=seed)
    marker, recipe = (folder / "simulation.json", json.dumps({"subjects": subjects, "visits": visits, "seed": seed}))
    if marker.is_file() and marker.read_text() == recipe:
        if (folder / "manifest.csv").is_file():
            return folder / "manifest.csv"
    elif folder.is_file() or any(folder.glob("*")):
        raise UsageError(f"{folder} is not empty. Name a new folder for the simulated trial.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        marker.write_text(recipe)
        written = dict(driver.map(partial(write_visit, folder.resolve()), planned, title="simulate"))
        finished = [rows for visit in planned if not isinstance(rows := written[visit], Lost)]
        if len(finished) < len(planned):
            raise CohortError("A worker died while simulating. Run again with fewer workers.")
        return write_manifest(folder, finished)
    except OSError as error:
        raise CohortError(f"Cannot write to {folder}: {error.strerror}. Each visit of each eye needs 47 MB.") from None
