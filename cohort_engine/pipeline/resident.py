"""Keeps a scan's image on the GPU from one stage to the next."""

import weakref
from typing import TYPE_CHECKING

from cohort_engine.device import active_device, to_device

if TYPE_CHECKING:
    import xarray as xr

_uploaded: dict[int, "xr.Dataset"] = {}


def on_device(scan: "xr.Dataset") -> "xr.Dataset":
    """The scan, with its image on this process's device. The copy lasts as long as the unit of work holds `scan`."""
    if active_device() == "cpu":
        return scan
    if id(scan) not in _uploaded:
        _uploaded[id(scan)] = scan.assign(image=scan["image"].copy(data=to_device(scan["image"].to_numpy())))
        weakref.finalize(scan, _uploaded.pop, id(scan))
    return _uploaded[id(scan)]
