"""Settings of the bmo and measure stages."""

from pydantic import Field

from cohort_engine.schema.section import Section


class BmoSettings(Section):
    max_radius_mm: float = Field(default=1.6, ge=0.8, le=3)
    """The furthest that the opening's edge may lie from its centre."""


class MeasureSettings(Section):
    circle_diameter_mm: float = Field(default=3.46, ge=2, le=6)
    """The peripapillary circle in cubes. A circle scan is measured on its own circle."""
    max_gap_fraction: float = Field(default=0.05, ge=0, le=0.5)
    """The unmeasured share of a region that is interpolated. With more, its measure is NULL."""
    correct_magnification: bool = False
    """Scale lateral lengths by each eye's `axial_length_mm`. A scan without one then has NULL measures."""
    reference_axial_length_mm: float = Field(default=24.46, ge=20, le=28)
    """The eye for which the device's nominal scale is true. The default is the figure usually given for Cirrus."""
