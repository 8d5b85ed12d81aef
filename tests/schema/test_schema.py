from pathlib import Path

import pytest

from cohort_engine import UsageError
from cohort_engine.schema.generate import generated_files
from cohort_engine.schema.settings import Settings, load_settings

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("place", "content"), generated_files().items(), ids=generated_files())
def test_generated_files_are_current(place, content):
    assert (ROOT / place).read_text(encoding="utf-8") == content, "Run: python -m cohort_engine.schema.generate"


def test_settings_come_from_toml(tmp_path):
    (tmp_path / "s.toml").write_text("\ufeff[measure]\ncircle_diameter_mm = 3.4\n", encoding="utf-8")
    settings = load_settings(tmp_path / "s.toml")
    assert settings.measure.circle_diameter_mm == 3.4
    assert settings.segment == Settings().segment


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"measure": {"circle_diametre_mm": 3}}, "Did you mean 'measure.circle_diameter_mm'"),
        ({"measure": {"circle_diameter_mm": 3460}}, "less than or equal to 6"),
        ("no-such.toml", "Cannot read"),
    ],
)
def test_wrong_settings_name_the_cause(given, message):
    with pytest.raises(UsageError, match=message):
        load_settings(given)
