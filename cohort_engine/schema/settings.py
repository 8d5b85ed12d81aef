"""The settings of each stage. They are part of its results' keys, and are in physical units."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.disc_settings import BmoSettings, MeasureSettings
from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.schema.section import Section


class Settings(Section):
    visit_order: tuple[str, ...] = ()
    """Visit names from first to last, for manifests that have no `days`."""
    masked: tuple[str, ...] = ("arm",)
    """Covariates that no report or figure shows, unless it is asked to unmask them."""
    time_limit_s: float = Field(default=900, gt=0, le=1e6)
    """A scan whose stage takes longer than this counts as hung, and fails."""
    segment: SegmentSettings = SegmentSettings()
    bmo: BmoSettings = BmoSettings()
    measure: MeasureSettings = MeasureSettings()
    atlas: AtlasSettings = AtlasSettings()


SettingsSource = Settings | Mapping[str, Any] | str | Path


def load_settings(source: SettingsSource) -> Settings:
    """Settings from a TOML file or a nested mapping. What it omits takes its default."""
    if isinstance(source, str | Path):
        try:
            source = tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read the settings {source}: {error}. Give a UTF-8 TOML file.") from None
    try:
        return Settings.model_validate(source)
    except ValidationError as error:
        raise UsageError("\n".join(["The settings are wrong:", *map(_explain, error.errors())])) from None


def _explain(error: Mapping[str, Any]) -> str:
    place = ".".join(map(str, error["loc"]))
    if error["type"] != "extra_forbidden":
        return f"  {place}: {error['msg']}."
    known = [name for name, value in Settings() if not isinstance(value, Section)]
    known += [f"{name}.{key}" for name, value in Settings() if isinstance(value, Section) for key, _ in value]
    return f"  {place} is not a setting. {suggest(place, known)}"
