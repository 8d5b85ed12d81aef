"""Every array variable: its dimensions, type, unit and meaning."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import xarray as xr


class Variable(NamedTuple):
    dims: tuple[str, ...]
    dtype: str
    unit: str
    meaning: str


SURFACES = ("ilm", "rnfl_bottom", "rpe_top", "rpe_bottom")
PATTERNS = ("cube", "raster", "radial", "circle", "line")

_MAP = ("bscan", "ascan")
_ON_TEMPLATE = ("vertex",)

VARIABLES = {
    "image": Variable(("bscan", "depth", "ascan"), "uint8", "", "Grey levels; depth 0 is in the vitreous."),
    "x_mm": Variable(_MAP, "float32", "mm", "Position from the scan's centre, rightwards in the fundus view."),
    "y_mm": Variable(_MAP, "float32", "mm", "Position from the scan's centre, towards superior."),
    "ilm": Variable(_MAP, "float32", "um", "Inner limiting membrane."),
    "rnfl_bottom": Variable(_MAP, "float32", "um", "Lower edge of the nerve fibre layer; NaN in the disc."),
    "rpe_top": Variable(_MAP, "float32", "um", "Upper edge of the ellipsoid zone; NaN in the disc."),
    "rpe_bottom": Variable(_MAP, "float32", "um", "Bruch's membrane, bridged across its opening."),
    "axial_shift_um": Variable(("bscan",), "float32", "um", "Axial eye motion; subtract it from a surface."),
    "membrane_evidence": Variable(
        _MAP, "float32", "", "How clearly the outer retina is seen: about 1 if whole, 0 if absent."
    ),
    "bmo_x_mm": Variable(("bmo_point",), "float32", "mm", "Bruch's membrane opening, in the frame of `x_mm`."),
    "bmo_y_mm": Variable(("bmo_point",), "float32", "mm", "The same in the frame of `y_mm`."),
    "bmo_z_um": Variable(("bmo_point",), "float32", "um", "Its depth, with `axial_shift_um` subtracted."),
    "vertices": Variable(("vertex", "xyz"), "float64", "mm", "A mesh: nasal, superior and anterior."),
    "faces": Variable(("face", "corner"), "int32", "", "The mesh's triangles."),
    "signal": Variable(_ON_TEMPLATE, "float64", "mm", "The thickness that the mesh carries."),
    "momenta": Variable(("vertex", "xyz"), "float64", "mm", "Initial momenta from the template to an eye."),
    "residuals": Variable(_ON_TEMPLATE, "float64", "mm", "An eye's signal less the template's."),
    "covered": Variable(_ON_TEMPLATE, "bool", "", "Whether the eye was measured at this vertex."),
}


def make_dataset(arrays: Mapping[str, Any], **attrs: Any) -> "xr.Dataset":
    """A Dataset of known variables, each with its declared dimensions, type and unit."""
    import xarray as xr

    variables = {}
    for name, array in arrays.items():
        dims, dtype, unit, meaning = VARIABLES[name]
        variables[name] = xr.Variable(dims, array.astype(dtype, copy=False), {"units": unit, "long_name": meaning})
    return xr.Dataset(variables, attrs=attrs)


def join_datasets(parts: "Iterable[xr.Dataset]") -> "xr.Dataset":
    """The results of several stages for one scan, as one Dataset."""
    import xarray as xr

    return xr.merge(parts, compat="no_conflicts", join="exact", combine_attrs="no_conflicts")
