"""Settings of the segment stage."""

from typing import Literal

from pydantic import Field

from cohort_engine.schema.section import Section


class SegmentSettings(Section):
    solver: Literal["implicit", "pymaxflow"] = "implicit"
    """The minimum-cut solver. Both give the same surfaces; `pymaxflow` is the slow reference."""
    stiffness: float = Field(default=1.0, ge=0.1, le=10)
    """Scales every smoothness prior. Higher values give smoother surfaces."""
    speckle_reduction: float = Field(default=1.0, ge=0, le=10)
    """Scales the bounded-variation smoothing of the inner retina. 0 turns it off. Stored images are never changed."""
    recover_ilm: bool = True
    """Whether to carry the ILM over a swollen disc that the top of the window cuts off. Otherwise it is NaN there."""
