"""Every array variable: its dimensions, type, unit and meaning."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from cohort_engine.schema import atlas, disc, inputs, layers

if TYPE_CHECKING:
    import xarray as xr


VARIABLES = {
    **inputs.VARIABLES,
    **layers.VARIABLES,
    **disc.VARIABLES,
    **atlas.VARIABLES,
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
