"""The settings of the fshape model and of the atlas."""

from typing import Annotated

from pydantic import Field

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
