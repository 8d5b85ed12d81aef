"""The settings of the fshape model and of the atlas."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cohort_engine.schema.section import Section

_Scale = Annotated[float, Field(ge=0.001, le=100)]
_Gamma = Annotated[float, Field(ge=1e-6, le=1e6)]
_Surface = Literal["ilm", "rnfl_bottom", "rpe_top", "rpe_bottom", "choroid_bottom"]


class FshapeSettings(Section):
    """The model and its optimiser. The scales are those of Lee et al. 2017."""

    deformation_scales_mm: tuple[_Scale, ...] = Field(default=(2.4, 1.2, 0.6, 0.3), min_length=1, max_length=8)
    """Widths of the Gaussians whose sum is the deformation kernel."""
    data_scales_mm: tuple[tuple[_Scale, _Scale], ...] = Field(
        default=((0.8, 0.3), (0.4, 0.2), (0.2, 0.1)), min_length=1, max_length=8
    )
    """The fvarifold's (σ_g, σ_f), coarse to fine."""
    gamma_deformation: _Gamma = 1.0
    """γ_V. Larger values make deformation cheaper."""
    gamma_signal: _Gamma | None = None
    """γ_f. Larger values make signal residuals cheaper. Left out, it is suited to the eyes, from 0.2 up."""
    gamma_data: _Gamma | None = None
    """γ_W. Smaller values demand a closer fit. Left out, it is half of γ_f, up to 0.16."""
    geometry_only: bool = False
    """Deform by the surfaces alone, and take each residual from the closest point, as standard LDDMM does."""
    lumped_norm: bool = True
    """Weigh residuals at the vertices. The paper's norm of face means does not see some of them."""
    control_points: int = Field(default=600, ge=1, le=6000)
    """How many of the template's vertices carry momenta."""
    optimiser: Literal["lbfgs", "polak-ribiere"] = "lbfgs"
    """L-BFGS, integrating as finely as each eye needs, or the paper's conjugate gradients with midpoint steps."""
    midpoint_steps: int = Field(default=10, ge=1, le=100)
    """How many, with `polak-ribiere`."""
    max_rounds: int = Field(default=20, ge=1, le=1000)
    """The most template updates at the finest scale."""
    tolerance: float = Field(default=0.002, gt=0, lt=1)
    """The fit has converged when a round lowers the objective by less than this fraction."""


class AtlasSettings(FshapeSettings):
    surface: _Surface = "rnfl_bottom"
    """The surface that becomes each eye's mesh."""
    thickness_to: _Surface = "ilm"
    """Its signal is the closest distance to this surface."""
    alignment: Literal["bmo", "opening"] = "bmo"
    """What is centred and levelled in every eye: the BMO, or the mesh's own opening."""
    bmo_margin_mm: float = Field(default=0.25, ge=0, le=1)
    """How far outside the opening each eye's surface begins."""
    outer_edge: Literal["circle", "frame"] = "circle"
    """Where it ends: on one circle, or at the scan's frame as in the paper, which lets the frame drive the momenta."""
    outer_radius_mm: float = Field(default=2.6, ge=2, le=6)
    """That circle's radius, about the opening's centroid."""
    spokes: int = Field(default=105, ge=12, le=400)
    """Vertices around the mesh."""
    rings: int = Field(default=51, ge=4, le=200)
    """Vertices from its inner edge to its outer."""
    max_training_eyes: int = Field(default=200, ge=2)
    """A larger cohort is fitted on a fixed sample of this size, and the rest are projected."""

    @model_validator(mode="after")
    def _has_a_thickness(self) -> Self:
        if self.surface == self.thickness_to:
            raise ValueError(f"`surface` and `thickness_to` are both {self.surface}. Name two surfaces")
        return self
