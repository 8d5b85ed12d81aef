"""Every array variable: its dimensions, type, unit and meaning."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from cohort_engine.schema import disc, inputs, layers
from cohort_engine.schema.kinds import Variable

if TYPE_CHECKING:
    import xarray as xr


_ON_TEMPLATE = ("vertex",)

VARIABLES = {
    **inputs.VARIABLES,
    **layers.VARIABLES,
    **disc.VARIABLES,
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
