import pandas as pd
import pytest

from cohort_engine.report.accounting import count_reasons
from cohort_engine.report.masking import WITHHELD, Mask

SCANS = pd.DataFrame(
    {
        "Study Arm": ["Placebo", "Placebo", "high dose", "high dose", None],
        "group": ["mild", "severe", "mild", "severe", "healthy"],
        "kit": [1, 1, 2, 3, 4],
    }
)
MASK = Mask(["study arm"], SCANS)


def about(kind="compare", read=("group",), sql="select 1", scores_from=(), model_id=None, **settings):
    return {
        "kind": kind,
        "columns_read": list(read),
        "sql": sql,
        "scores_from": list(scores_from),
        "model_id": model_id,
        "settings": settings,
    }


@pytest.mark.parametrize("spelling", ["STUDY ARM", "study_arm", "Study-Arm", "StudyArm"])
def test_a_masked_name_matches_however_the_setting_spells_it(spelling):
    assert Mask([spelling], SCANS).columns == ["Study Arm"]


def test_a_name_hides_the_columns_that_hold_it_as_a_word():
    assert list(map(Mask(["arm"], SCANS).hides, ["treatment_arm", "pharmacy"])) == [True, False]


@pytest.mark.parametrize(
    "text",
    ["Study Arm is 'A' in one table and 'B' in another.", "probably on PLACEBO", "High-dose eye", "by_studyArm2"],
)
def test_text_that_names_a_masked_column_or_value_is_withheld(text):
    assert MASK.clean(text) == WITHHELD


def test_other_text_stays_and_paths_go():
    assert Mask(["arm"], SCANS).clean("a harmless pharmacy alarm, 3 mm/deg and/or 1/2") == (
        "a harmless pharmacy alarm, 3 mm/deg and/or 1/2"
    )
    for path in ("/data/Jane Doe/a.img", r"C:\scans\a.img", r"\\host\share\a.img", "s3://bucket/a.img", "~/scans/a"):
        assert MASK.clean(f"see '{path}' again") == "see '[a path]' again"


def test_a_column_stands_in_for_a_masked_one_only_if_it_decides_it():
    assert [MASK.stands_in(name, SCANS) for name in SCANS] == [True, False, True]


@pytest.mark.parametrize(
    ("name", "analysis"),
    [
        ("a", about(read=["Study Arm"])),
        ("a", about(where="\"STUDY ARM\" = 'x'")),
        ("a", about(sql='select "study arm" from visits')),
        ("a", about(reference="kit = 1 or note = 'placebo'")),
        ("a", about(groups=["high dose"])),
        ("placebo-only", about()),
        ("a", about(where="columns('Stu.*') like 'P%'")),
        ("a", about(where="visits::text like '%Plac%'")),
        ("a", about(train_where="scan_id in (select scan_id from history where new like 'P%')")),
        ("a", about("apply", model_id="from another store")),
    ],
)
def test_an_analysis_that_could_show_it_is_withheld(name, analysis):
    analyses = {name: analysis, "plain": about(where="visits.age > 40", arm="group")}
    assert MASK.withheld_analyses(analyses, stale=set()) == {name}
    assert Mask([], SCANS).withheld_analyses(analyses, stale=set()) == set()


def test_so_is_whatever_draws_on_one():
    analyses = {
        "third": about(scores_from=["second"]),
        "second": about("apply", model_id="m1"),
        "first": about("severity", model_id="m1", where="\"Study Arm\" = 'x'"),
        "open": about("severity", model_id="m2"),
        "open-applied": about("apply", model_id="m2"),
        "open-scores": about(scores_from=["open"]),
        "old-scores": about(scores_from=["open"]),
    }
    assert MASK.withheld_analyses(analyses, stale={"old-scores"}) == {"first", "second", "third", "old-scores"}


def test_like_reasons_are_counted_together_with_the_range_of_their_figures():
    def scan(name, site, qc_reasons):
        return {"scan_id": name, "site": site, "outcome": "review", "qc_reasons": qc_reasons, "reason": None}

    first, second = count_reasons(
        [
            scan("a", "Oslo", "only 84% of the 6 x 6 mm was measured; no optic disc was found; this may be macular"),
            scan("b", "Oslo", "only 9% of the 6 x 6 mm was measured"),
        ]
    )
    assert first[2:] == ("only 9 to 84% of the 6 x 6 mm was measured", ["a", "b"], [("Oslo", 2)])
    assert second.text == "no optic disc was found; this may be macular"
