"""The measures that the report leads with, in words."""

from typing import NamedTuple


class Measure(NamedTuple):
    name: str
    unit: str
    decimals: int

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


HEADLINES = {
    "onh_volume_mm3": Measure("ONH volume", "mm³", 2),
    "prnfl_um": Measure("Peripapillary RNFL", "µm", 1),
    "ptrt_um": Measure("Peripapillary retina", "µm", 1),
    "bmo_mrw_um": Measure("Minimum rim width", "µm", 0),
    "bmo_area_mm2": Measure("BMO area", "mm²", 2),
    "pchoroid_um": Measure("Peripapillary choroid", "µm", 0),
    "bm_shape_2d": Measure("Membrane shape, 2D", "SD", 2),
    "bm_shape_3d": Measure("Membrane shape, 3D", "SD", 2),
    "bmo_width_mm": Measure("BMO width", "mm", 2),
}

SECTORS = ("temporal", "superior", "nasal", "inferior")
BY_SECTOR = {
    name: [f"{stem}_um", *(f"{stem}_{sector}_um" for sector in SECTORS)]
    for name, stem in {"RNFL": "prnfl", "Total retina": "ptrt", "Choroid": "pchoroid", "Rim width": "bmo_mrw"}.items()
}


def describe(column: str) -> Measure:
    """Any other column's name ends in its unit."""
    return HEADLINES.get(column) or Measure(column, "", 2)
