"""MAT files of version 5 to 7.3, holding an image as rows x A-scans x B-scans."""

import math
from collections.abc import Collection
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cohort_engine.readers.formats import head_of
from cohort_engine.readers.raw import DEFLATE_RATIO, Series, check_limits, check_size, upright
from cohort_engine.schema.errors import ScanError

_AXES = ("depth", "ascan", "bscan")
_IMAGE_NAMES = ("images", "image", "volume")
_LAYER_MAPS = ("ilm", None, "rpe_bottom")  # Duke's second surface is the RPE's own top, which we do not use.
_NUMERIC = ("double", "single", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def list_series(path: Path) -> list[Series]:
    shapes = _shapes(path)
    names = [name for name in _IMAGE_NAMES if name in shapes][:1] or [
        name for name, shape in shapes.items() if len(shape) in (2, 3) and sorted(shape)[-2] >= 32
    ]
    names = [name for name in names if len(shapes[name]) == 3] or names
    if len(names) != 1 or len(shapes[names[0]]) not in (2, 3):
        raise ScanError(f"The MAT file has {len(names)} arrays that could be the scan. Name the scan's `images`.")
    n_rows, n_ascans, n_bscans = saved = (*shapes[names[0]], 1)[:3]

    def load() -> NDArray:
        return upright(read_variables(path, names)[names[0]].reshape(saved), _AXES)

    def surfaces() -> dict[str, NDArray]:
        maps = read_variables(path, ["layerMaps"]).get("layerMaps", np.empty(0))
        if maps.shape != (n_bscans, n_ascans, len(_LAYER_MAPS)):
            return {}
        # MATLAB counts rows from 1.
        return {name: maps[..., place] - 0.5 for place, name in enumerate(_LAYER_MAPS) if name}

    return [Series((n_bscans, n_rows, n_ascans), load, axes=_AXES, surfaces=surfaces)]


def read_variables(path: Path, names: Collection[str]) -> dict[str, NDArray]:
    """Those of `names` that the file has, with their axes in MATLAB's order."""
    shapes = {name: shape for name, shape in _shapes(path).items() if name in names}
    for shape in shapes.values():
        check_limits(shape)
        check_size("The MAT file", needed=math.prod(shape) // DEFLATE_RATIO, present=path.stat().st_size)
    if _is_hdf5(path):
        import h5py  # type: ignore[import-untyped]

        with h5py.File(path, locking=False) as file:
            return {name: file[name][()].T for name in shapes}
    from scipy.io import loadmat

    arrays = loadmat(path, variable_names=list(shapes)) if shapes else {}
    return {name: arrays[name] for name in shapes}


def _is_hdf5(path: Path) -> bool:
    return head_of(path).startswith(b"MATLAB 7.3")


def _shapes(path: Path) -> dict[str, tuple[int, ...]]:
    if _is_hdf5(path):
        import h5py

        with h5py.File(path, locking=False) as file:
            return {name: item.shape[::-1] for name, item in file.items() if isinstance(item, h5py.Dataset)}
    from scipy.io import whosmat

    return {name: tuple(map(int, shape)) for name, shape, kind in whosmat(path) if kind in _NUMERIC}
