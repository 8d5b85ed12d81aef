import pytest
from selenium.webdriver import Keys

from cohort_engine.review import Server
from tests.review.browser import chromium
from tests.review.conftest import HOSTILE

pytestmark = pytest.mark.slow

REASON = '2 <img src=x onerror="alert(1)"> blinks'


@pytest.fixture(scope="module")
def page():
    with chromium() as opened:
        yield opened


def search(page, words):
    page.press("/", words, Keys.ENTER)


def test_rejecting_and_correcting_change_the_features_for_good(cohort, rerun, page):
    before = cohort.table("features").set_index("scan_id")
    with Server(cohort, reviewer="<b>R</b>") as server:
        page.open(server.url)
        assert page.text("#title") == f"{HOSTILE} · OD · baseline · cube"
        assert page.text("#queue li").startswith(HOSTILE)
        assert page.find("#reviewer").get_attribute("textContent") == "Reviewing as <b>R</b>"

        page.press("r", REASON, Keys.ENTER)
        assert page.text("#scan-id") != "c2"
        page.press(Keys.LEFT)
        assert REASON in page.text("#history")
        page.wait(lambda: page.text("#tables") == "Tables up to date")
        assert cohort.table("features").qc.tolist() == ["pass", "pass", "fail"]

        search(page, "c0")
        page.press(Keys.HOME, Keys.PAGE_UP, Keys.PAGE_UP, Keys.DOWN, "+")
        bscan = page.evaluate("return viewer.scan.first_bscan") - 19
        page.wait(lambda: page.text("#position") == f"B-scan {bscan} of 0–63")
        row = page.evaluate("return viewer.scan.surfaces.rnfl_bottom[64 * given[0] + 32]", bscan) + 6
        page.press("2")
        page.click_image(32, row)
        page.press("a")
        assert "unsaved points" in page.text("#message")
        page.press(Keys.ENTER)
        assert "RNFL, lower edge: 1 point" in page.text("#history")
        page.press("a")

        assert "MARKER-ARM" not in page.driver.page_source
        assert page.evaluate("return document.querySelectorAll('body script, img, b').length") == 0
        assert page.errors() == []

    after = cohort.table("features").set_index("scan_id")
    assert after.loc["c2", ["qc", "review_reason", "reviewed_by"]].tolist() == ["fail", REASON, "<b>R</b>"]
    assert after.loc["c0", ["review_verdict", "review_outdated"]].tolist() == ["accepted", False]
    assert after.prnfl_um.isna().tolist() == [False, False, True]
    assert after.prnfl_um["c0"] > before.prnfl_um["c0"] and after.prnfl_um["c1"] == before.prnfl_um["c1"]
    scan = cohort.scan("c0")
    assert float(scan.rnfl_bottom[bscan, 32]) / scan.spacing_z_um - 0.5 == pytest.approx(row, abs=1)
    assert rerun().n_computed == 0
    assert cohort.table("features").set_index("scan_id").equals(after)


def test_bmo_points_choosing_undoing_and_a_scan_that_changes_meanwhile(cohort, page):
    with Server(cohort) as server:
        page.open(server.url)
        search(page, "c1")
        ends = page.evaluate("return viewer.scan.bmo[viewer.wanted].toSorted((a, b) => a[0] - b[0])")
        area = page.evaluate("return viewer.scan.row.bmo_area_mm2")
        page.press("b")
        for (ascan, row), outwards in zip([ends[0], *ends], (-5, -2, 2), strict=True):
            page.click_image(ascan + outwards, row)
        page.press(Keys.ENTER)
        assert "BMO: 2 points" in page.text("#history")
        assert page.evaluate("return viewer.scan.row.bmo_area_mm2") > area
        page.press("u")
        assert page.evaluate("return viewer.scan.row.bmo_area_mm2") == area
        page.press("c")
        assert "chosen" in page.text("#siblings [aria-current]")

        page.press("r", "2", Keys.ENTER)
        assert "Motion or blink" in page.text("#history")
        page.press("u")

        cohort.corrections.place_bmo("c1", [(32, *end) for end in ends])
        page.press("a")
        assert "since you opened it" in page.text("#message")
        cohort.corrections.choose("c1", by="another reader")
        page.press("a")
        assert "reviewed since" in page.text("#message") and "another reader" in page.text("#history")

        page.driver.get(server.url.rsplit("/", 2)[0])
        assert page.text("body").startswith("Refused")
    assert cohort.table("features").review_verdict.isna().all()
    assert cohort.query("select scan_id from visits where subject = 'S0'").scan_id.item() == "c1"
