import html
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from cohort_engine import Cohort
from cohort_engine.engine.cluster import Workers
from cohort_engine.pipeline.analyses import storage
from cohort_engine.pipeline.report import figures
from cohort_engine.pipeline.report.records import Records
from cohort_engine.pipeline.report.trial import Trial
from cohort_engine.report.pages import page_stem
from cohort_engine.schema.errors import UsageError
from tests.helpers import SMALL_ATLAS, cli, write_manifest

HOSTILE = "</script><script>document.title='run'</script>$\\x$"
ODD_ID = "../A <b>/#?%41"
ARMS = ("SECRETX", "SECRETY")


@pytest.fixture(scope="module")
def reported(finished, client, tmp_path_factory):
    """Four eyes at two visits, from the three finished cubes, with a failure, a skip and masked statistics."""
    folder = tmp_path_factory.mktemp("MARKER-PHI-report")
    cohort = Cohort.open(shutil.copytree(finished[0].path, folder / "store"))
    rows = [
        finished[1][(number + later) % 3]
        | {"scan_id": f"{'cd'[later]}{number}", "subject": HOSTILE if number == 3 else f"S{number}", "age": 40 + number}
        | {"visit": ("baseline", "$m^$")[later], "days": 90 * later, "device": "simulated"}
        | {"ARM": ARMS[number % 2], "group": ("<i>a", "$b_$")[number // 2], "site": ("007", "<u>")[number % 2]}
        for number in range(4)
        for later in (0, 1)
    ]
    rows += [rows[0] | {"scan_id": ODD_ID, "subject": "S8", "path": folder / "gone.npy"}]
    rows += [rows[0] | {"scan_id": "C0", "subject": "S9", "skip_reason": "moved to arm SECRETZ"}]
    cohort.add(write_manifest(folder, [rows[0] | {"ARM": "SECRETOLD"}]))
    cohort.add(write_manifest(folder, rows))
    cohort.run(client=client, progress=False)
    cohort.corrections.reject("d1", f"looks like {ARMS[1].lower()}", by="a <grader>")
    options = {"include_unreviewed": True, "where": "is_baseline"}
    cohort.stats.correlate("prnfl_um", "age", name="with-age", **options)
    cohort.stats.correlate("ptrt_um", "age", name="hidden", **options | {"where": "is_baseline and ARM is not null"})
    cohort.report(client=client, progress=False)
    return cohort, rows


@pytest.fixture
def cohort(reported, tmp_path):
    return Cohort.open(shutil.copytree(reported[0].path, tmp_path / "store"))


@pytest.fixture
def no_cluster(monkeypatch):
    monkeypatch.setattr(Workers, "client", property(lambda self: pytest.fail("A cluster was started.")))


@pytest.fixture
def browser():
    from tests.review.browser import chromium

    with chromium() as page:
        yield page.driver


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", Path(page).read_text("utf-8"))).split())


def page_of(cohort, scan_id):
    return cohort.path / "report" / "scans" / f"{page_stem(scan_id)}.html"


def times_written(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.rglob("*.*") if path.name != "contents.json"}


def links_of(folder):
    return [
        (page.parent / html.unescape(link).partition("#")[0]).resolve()
        for page in folder.rglob("*.html")
        for link in re.findall(r'(?:href|src)="(?!#|data:)([^"]*)"', page.read_text("utf-8"))
    ]


def test_the_cohort_page_accounts_for_every_scan(reported):
    cohort, rows = reported
    first, qc = text_of(cohort.path / "report/index.html"), cohort.table("features").qc.value_counts()
    assert (
        f"{qc.get('pass', 0)} Passed QC {qc.get('review', 0)} For review 1 Failed QC 1 Not processed 1 Skipped" in first
    )
    assert "10 scans of 6 eyes of 6 subjects" in first and "The file is missing" in first and "<u> 4 " in first
    median = cohort.query("""select median(prnfl_um) from visits where is_baseline and "group" = '<i>a'""").iloc[0, 0]
    assert f"{median:.1f} (" in first
    atlas_id = cohort.atlas().attrs["atlas_id"]
    assert f"fitted on 3 eyes (model {atlas_id}). Its surface was the RNFL's lower edge" in first
    assert "24 × 8 vertices" in first
    assert "circle of 3.46 mm" in first and "accepted 0 scans and rejected 1" in first
    assert "principal components" not in first  # Three eyes are too few for shape models.
    pages = list((cohort.path / "report").rglob("*.html"))
    assert len({page.name.lower() for page in pages}) == len(rows) + 2
    assert all("Simulated data" in text_of(page) for page in pages)
    assert all(link.is_file() for link in links_of(cohort.path / "report"))


def test_a_scan_shows_its_measures_and_other_visits_unless_it_was_rejected(reported):
    cohort = reported[0]
    change = cohort.query("select prnfl_um from changes where scan_id = 'd0'").iloc[0, 0]
    kept, rejected = text_of(page_of(cohort, "d0")), text_of(page_of(cohort, "d1"))
    assert f"{change:+.1f} from baseline".replace("-", "−") in kept
    assert "TSNIT profile" in kept and "Axial thickness at baseline" in kept
    assert "Rejected by a <grader>" in rejected and "Surfaces and" in rejected and "TSNIT profile" not in rejected
    assert f"Subject {HOSTILE}" in text_of(page_of(cohort, "c3"))


def test_nothing_masked_and_no_path_is_in_any_file(reported):
    cohort = reported[0]
    assert "SECRETZ" in " ".join(cohort.table("scans").reason.dropna()) and "SECRETOLD" in set(
        cohort.table("history").old
    )
    everything = b"".join(path.read_bytes() for path in (cohort.path / "report").rglob("*.*")).lower()
    assert not any(word in everything for word in (b"secret", b"marker-phi", b".npy", b"<script>doc", b"<u>", b"<i>"))
    first = text_of(cohort.path / "report/index.html")
    assert "1 analysis is withheld" in first and "with-age" in first and "ptrt_um" not in first
    assert "SECRET" not in cohort._repr_html_() and "10 scans" in cohort._repr_html_()


def test_an_unmasked_copy_stands_alone_and_overwrites_nothing(cohort, tmp_path, no_cluster):
    own, folder = times_written(cohort.path / "report"), tmp_path / "for the board"
    shutil.rmtree(cohort.path / "private")
    first = text_of(cohort.report(folder, unmask=True))
    assert "Unmasked" in first and ARMS[0] in first and "ptrt_um" in first and "withheld" not in first
    assert all(link.is_file() and link.is_relative_to(folder) for link in links_of(folder))
    sent = times_written(folder)
    for output, message in ((None, "--output"), (folder, "overwrites none"), (cohort.path / "x", "inside the store")):
        with pytest.raises(UsageError, match=message):
            cohort.report(output, unmask=True)
    assert times_written(cohort.path / "report") == own and times_written(folder) == sent


def test_only_what_changed_is_written_again(cohort, no_cluster):
    folder = cohort.path / "report"
    before = times_written(folder)
    cohort.report()
    assert times_written(folder) == before
    page_of(cohort, "c2").unlink()
    (folder / "scans" / "withdrawn.html").write_text("gone")
    cohort.corrections.accept("c0", by="grader")
    cohort.report()
    after = times_written(folder)
    pages = {name for name in after if after[name] != before[name] and name.endswith(".html")}
    assert after.keys() == before.keys()
    assert pages - {page_of(cohort, "d0").name} == {
        "index.html",
        "scans.html",
        *(page_of(cohort, i).name for i in ("c0", "c2")),
    }


def test_a_lock_is_reported_as_it_was_under_the_masks_of_then_and_now(cohort, tmp_path, client):
    cohort.lock("interim")
    cohort.corrections.reject("c0", "blurred", by="grader")
    cohort.run(settings=SMALL_ATLAS | {"masked": ["Site", "GROUP"]}, until="measure", client=client, progress=False)
    locked = Cohort.open(cohort.path, at="interim")
    with pytest.raises(UsageError, match="--output"):
        locked.report()
    first = text_of(locked.report(tmp_path / "interim", client=client, progress=False))
    assert "at the lock interim" in first and "1 Failed QC" in first
    assert not any(word in first for word in ("<u>", "<i>a", ARMS[0], "blurred"))


def test_python_draws_the_same_figures_under_the_same_mask(reported):
    cohort, plot = reported[0], reported[0].plot
    with pytest.raises(UsageError, match="unmask=True"):
        plot.changes(by="arm")
    with pytest.raises(UsageError, match="failed QC"):
        plot.maps("d1")
    with pytest.raises(UsageError, match="no shape models"):
        plot.shape_modes()
    figure = plot.distributions("prnfl_um", visit="$m^$")
    figure.savefig(io.BytesIO(), dpi=20)
    drawn = np.concatenate([line.get_ydata() for line in figure.axes[0].lines])
    assert sorted(drawn) == sorted(cohort.query("select prnfl_um from visits where days = 90").prnfl_um.dropna())
    assert ARMS[1] in [
        label.get_text() for label in plot.distributions("prnfl_um", unmask=True).axes[0].get_xticklabels()
    ]
    assert np.allclose(plot.tsnit("c0").axes[0].lines[0].get_ydata(), cohort.scan("c0").rnfl_tsnit_um, equal_nan=True)


def test_whatever_a_trend_took_as_its_arm_is_masked(cohort):
    about = cohort.stats.correlate("prnfl_um", "age", include_unreviewed=True, where="is_baseline").about
    storage.save(cohort._reader, "main", about | {"kind": "trend", "settings": {"arm": "group"}}, {}, {})
    trial = Trial(cohort._reader)
    assert "main" not in trial.analyses and trial.groupings == [None] and "group" in trial.masked_columns


def test_a_mean_map_is_the_mean_of_the_eyes_that_count(reported, monkeypatch):
    cohort = reported[0]
    monkeypatch.setattr(figures, "draw_maps", lambda rows: rows)
    expected = cohort.maps().trt_um.sel(scan=["d0", "d2", "d3"]).to_numpy()[:, 40:110:2, 40:110:2].mean(axis=0)
    records = Records(cohort._reader)
    records.figures.pop("d2", None)  # So that one comes from its measures, as before the figures are drawn.
    (row,) = figures.mean_maps(Trial(cohort._reader), records, None, "$m^$").draw()
    in_all = np.isfinite(expected)
    assert row.label == "All eyes (n = 3)" and in_all.mean() > 0.9
    assert row.thickness_um[1, 20:55, 20:55][in_all] == pytest.approx(expected[in_all], abs=0.3)


@pytest.mark.slow
def test_gc_keeps_the_pictures_of_the_report_until_it_is_written_again(cohort, client):
    scan, folder = cohort.scan("c2"), cohort.path / "report"
    for scan_id in ("c2", "d1"):  # They share their pixels, and so their pictures.
        cohort.corrections.pin_surface(scan_id, "ilm", [(14, 32, float(scan.ilm[14, 32]) / scan.spacing_z_um + 3)])
    shown = links_of(folder)
    cohort.gc()
    assert all(link.is_file() for link in shown)
    cohort.report(client=client, progress=False)
    cohort.gc()
    assert all(link.is_file() for link in links_of(folder)) and not all(link.is_file() for link in shown)


@pytest.mark.slow
def test_a_withdrawn_subject_leaves_the_report(cohort, client):
    cohort.withdraw("S2")
    assert "Nothing is kept of 1 withdrawn subject" in text_of(cohort.report(client=client, progress=False))
    assert not page_of(cohort, "c2").exists() and all(link.is_file() for link in links_of(cohort.path / "report"))


def test_a_store_with_nothing_measured_has_a_report_too(tmp_path, no_cluster):
    cohort = Cohort.create(tmp_path / "store")
    assert "0 scans" in text_of(cohort.report()) and "0 scans" in cohort._repr_html_()
    cohort.add(write_manifest(tmp_path, [{"subject": "S1", "path": "a.npy"}]))
    assert "1 Pending" in text_of(cohort.report()) and "Simulated" not in text_of(cohort.report())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "cells", "expected"),
    [
        ({"measure": {"correct_magnification": True}}, {}, "No eye has thickness maps"),
        ({"masked": ["visit", "days", "device", "prnfl_um"]}, {}, "Simulated data"),
        ({"masked": []}, {}, ARMS[1].lower()),
        ({}, {"days": None}, "The visits have no order"),
        ({}, {"days": None, "visit": None, "group": None, "site": None}, "Measures at baseline"),
        ({}, {"use": "no"}, "10 Skipped"),
        ({}, {"ARM": lambda row: row["group"]}, "Grouping by “group” is withheld"),
    ],
)
def test_unusual_trials_have_reports(reported, cohort, tmp_path, client, settings, cells, expected):
    rows = [row | {name: cell(row) if callable(cell) else cell for name, cell in cells.items()} for row in reported[1]]
    manifest = write_manifest(tmp_path, rows)
    cohort.run(manifest=manifest, settings=SMALL_ATLAS | settings, until="measure", client=client, progress=False)
    assert expected in text_of(cohort.report(client=client, progress=False)) and "10 scans" in cohort._repr_html_()


@pytest.mark.slow
def test_the_command_prints_the_first_page(cohort, tmp_path):
    done = cli("report", cohort.path, "--unmask", "--output", tmp_path / "out")
    assert done.returncode == 0 and ARMS[0] in text_of(done.stdout.strip())
    assert cli("report", cohort.path, "--unmask").returncode == 2


@pytest.mark.slow
def test_the_pages_work_from_disk_in_a_browser(cohort, tmp_path, browser):
    more = [{"scan_id": f"p{number}", "subject": f"P{number}", "path": f"{number}.npy"} for number in range(150)]
    cohort.add(write_manifest(tmp_path, more))

    def listed():
        return browser.execute_script("return [...document.querySelectorAll('td.scan_id')].map(td => td.textContent)")

    def images_load():
        return browser.execute_script("return [...document.images].every(image => image.naturalWidth)")

    browser.get(Path(cohort.report()).as_uri())
    assert images_load()
    browser.find_element("link text", "<u>").click()
    assert sorted(listed()) == ["c1", "c3", "d1", "d3"] and listed()[0] == "d1"
    assert HOSTILE in browser.find_element("id", "scans").text and browser.title.startswith("All scans")
    browser.get((cohort.path / "report/scans.html").as_uri())
    assert len(listed()) == 100 and listed()[0] == ODD_ID
    browser.find_element("id", "next").click()
    assert len(listed()) == 60
    browser.find_element("css selector", "[data-column=prnfl_um]").click()
    thinnest = cohort.table("features").set_index("scan_id").prnfl_um
    assert list(thinnest[listed()[:7]]) == sorted(thinnest.dropna())
    browser.find_element("name", "search").send_keys("FILE missing")
    assert listed() == [ODD_ID]
    browser.find_element("link text", ODD_ID).click()
    assert browser.find_element("tag name", "h1").text.startswith(ODD_ID)
    browser.get(page_of(cohort, "c3").as_uri())
    assert images_load() and HOSTILE in browser.find_element("class name", "lead").text
    browser.find_element("link text", "This subject's scans").click()
    assert sorted(listed()) == ["c3", "d3"]
    assert not browser.get_log("browser")
