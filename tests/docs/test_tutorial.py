"""Follows the tutorial as written, except that `simulate` gives a few small scans."""

import re
import signal
import subprocess
from contextlib import chdir
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

from cohort_engine import Cohort
from cohort_engine.cli import app
from cohort_engine.simulate import Acquisition, draw_eye, plan_trial, scan_cube
from tests.docs import manual
from tests.helpers import SMALL, command, write_manifest
from tests.readers import writers

pytestmark = pytest.mark.slow

DOCS = manual.ROOT / "docs"
# The others need the reader's own meshes or files, or points in a cube of full size.
RUNNABLE = {
    "export.md": "write_arrays",
    "measures.md": "shape_models",
    "report.md": "cohort.plot",
    "segmentation.md": "find_surfaces|true_measures",
    "statistics.md": "cohort.stats",
}


def simulate_small(folder, *, subjects, visits, seed, workers):
    """The right eyes of up to six subjects, as Heidelberg files."""
    (folder / "scans").mkdir(parents=True)
    rows, ends = [], writers.raster(1 + np.arange(SMALL[0]) * 6 / SMALL[0])
    for planned in plan_trial(subjects=min(subjects, 6), visits=visits, seed=seed):
        if planned.side == "OD":
            number, days = planned.subject_number, 91 * planned.visit_number
            eye = draw_eye([seed, number], planned.group, grade=planned.grade)
            cube = scan_cube(eye, Acquisition.draw([seed, number, days], "OD"), SMALL)
            labels = {"subject": f"S{number + 1:02}", "eye": "OD", "visit": "month3" if days else "baseline"}
            scan_id, day = "-".join(labels.values()), date(2020, 1, 6) + timedelta(days)
            path = f"scans/{scan_id}.vol"
            writers.vol(folder / path, cube.image[::-1], ends[::-1], row_um=cube.spacing_um[2], day=day)
            covariates = {"arm": ("treated", "placebo")[number % 2], "age": planned.age, "frisen": round(planned.grade)}
            rows.append({"scan_id": scan_id, **labels, "days": days, "path": path, "group": planned.group} | covariates)
    return write_manifest(folder, rows)


def type_in(arguments):
    """In this process, so that the libraries are imported once. The review page needs one that Ctrl-C can stop."""
    if arguments[0] != "review":
        assert not app(arguments, standalone_mode=False), arguments
        return
    with subprocess.Popen(command(*arguments), stdout=subprocess.PIPE, text=True) as server:
        address = server.stdout.readline()
        server.send_signal(signal.SIGINT)
    assert (address[:17], server.returncode) == ("http://127.0.0.1:", 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("tutorial")), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cohort, "simulate", simulate_small)
        for block in manual.blocks(DOCS / "tutorial.md"):
            if block.file_name:
                Path(block.file_name).write_text(block.text, encoding="utf-8")
            elif block.language == "python":
                exec(block.text, {"__name__": "__main__"})
            else:
                for line in block.text.splitlines():
                    (arguments,) = manual.commands_in(line)
                    type_in(arguments)
    return folder


def test_the_tutorial_gives_what_it_promises(folder):
    first, second = Cohort.open(folder / "trial.store", at="interim"), Cohort.open(folder / "second.store")
    (effect,) = first.table("trend").itertuples()
    assert effect.low < effect.estimate < effect.high
    assert first.query("select distinct weight_kg from visits where subject = 'S04'").weight_kg.tolist() == [97]
    assert len((folder / "draft.csv").read_text().splitlines()) == 13
    assert len(list(folder.glob("atlas/template*.vtk"))) == 4
    assert "placebo" in (folder / "for-the-board/index.html").read_text()
    assert "placebo" not in (folder / "trial.store/report/index.html").read_text()
    assert (folder / "results/tables.xlsx").exists()
    projected = second.table("atlas")
    assert projected.atlas_id.tolist() == [first.table("atlas").atlas_id[0]] * 2
    assert second.status().atlas.endswith("(imported)")
    assert projected.reason.isna().all()
    assert not projected.in_training.any()
    assert Cohort.open(folder / "trial.store").table("mine").thickest_um.between(200, 2000).all()


@pytest.mark.parametrize("page", RUNNABLE)
def test_other_pages_python_runs_on_the_reviewed_trial(folder, page):
    cohort = Cohort.open(folder / "trial.store")
    for scan_id in cohort.query("select scan_id from features where qc = 'review'").scan_id:
        cohort.corrections.accept(scan_id, by="reader1")
    examples = [block.text for block in manual.blocks(DOCS / page, "python") if re.search(RUNNABLE[page], block.text)]
    assert examples
    with chdir(folder):
        for example in examples:
            exec(example, {"cohort": cohort})
