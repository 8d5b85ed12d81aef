"""The settings of each stage. They are part of its results' keys, and are in physical units."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from cohort_engine.schema.disc_settings import BmoSettings, MeasureSettings
from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.schema.section import Section

_Scale = Annotated[float, Field(ge=0.001, le=100)]


class FshapeSettings(Section):
    """The model and its optimiser. The scales are those of Lee et al. 2017."""

    deformation_scales_mm: tuple[_Scale, ...] = Field(default=(2.4, 1.2, 0.6, 0.3), min_length=1, max_length=8)
    """Widths of the Gaussians whose sum is the deformation kernel."""
    data_scales_mm: tuple[tuple[_Scale, _Scale], ...] = Field(
        default=((0.8, 0.3), (0.4, 0.2), (0.2, 0.1)), min_length=1, max_length=8
    )
    """The fvarifold's (σ_g, σ_f), coarse to fine."""
    gamma_deformation: float = Field(default=1.0, gt=0)
    """γ_V. Larger values make deformation cheaper."""
    gamma_signal: float = Field(default=0.5, gt=0)
    """γ_f. Larger values make signal residuals cheaper."""
    gamma_data: float = Field(default=0.16, gt=0)
    """γ_W. Smaller values demand a closer fit."""
    control_points: int = Field(default=600, ge=1, le=6000)
    """How many of the template's vertices carry momenta."""
    max_rounds: int = Field(default=8, ge=1, le=1000)
    """The most template updates at the finest scale."""
    tolerance: float = Field(default=0.01, gt=0, lt=1)
    """The fit has converged when a round lowers the objective by less than this fraction."""


class AtlasSettings(FshapeSettings):
    bmo_margin_mm: float = Field(default=0.25, ge=0, le=1)
    """How far outside the opening each eye's surface begins."""
    outer_radius_mm: float = Field(default=2.6, ge=2, le=6)
    """Where it ends, measured from the opening's centroid."""
    spokes: int = Field(default=105, ge=12, le=400)
    """Vertices around the mesh."""
    rings: int = Field(default=51, ge=4, le=200)
    """Vertices from its inner edge to its outer."""
    max_training_eyes: int = Field(default=200, ge=2)
    """A larger cohort is fitted on a fixed sample of this size, and the rest are projected."""


class Settings(Section):
    visit_order: tuple[str, ...] = ()
    """Visit names from first to last, for manifests that have no `days`."""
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
