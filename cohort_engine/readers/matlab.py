"""MAT files of version 5 to 7.3, holding an image as rows x A-scans x B-scans."""

import math
import struct
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cohort_engine.readers.formats import head_of
from cohort_engine.readers.raw import DEFLATE_RATIO, Series, check_limits, check_size, unpack_at, upright
from cohort_engine.schema.errors import ScanError

_AXES = ("depth", "ascan", "bscan")
_IMAGE_NAMES = ("images", "image", "volume")
_LAYER_MAPS = ("ilm", None, "rpe_bottom")  # Duke's second surface is the RPE's own top, which we do not use.
_COMPRESSED, _OPAQUE, _COMPLEX, _NUMERIC_CLASSES = 15, 17, 0x800, range(6, 16)
_BYTES_BY_TYPE = {1: 1, 2: 1, 3: 2, 4: 2, 5: 4, 6: 4, 7: 4, 9: 8, 12: 8, 13: 8}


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
    if not _is_hdf5(path):
        return dict(_checked_arrays(path))
    import h5py

    with h5py.File(path, locking=False) as file:
        return {name: item.shape[::-1] for name, item in file.items() if isinstance(item, h5py.Dataset)}


def _checked_arrays(path: Path) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The real arrays of a version 5 file. SciPy trusts their tags, and crashes on a corrupt one."""
    order, at, file_size = {b"IM": "<", b"MI": ">"}[head_of(path)[126:128]], 128, path.stat().st_size
    with path.open("rb") as stream:
        while at < file_size:
            kind, size = unpack_at(stream, at, f"{order}2I", "a variable")
            at += 8 + size
            check_size("The MAT file", needed=at, present=file_size)
            head = stream.read(min(size, 4096))
            parts = _parts(zlib.decompressobj().decompress(head, 4096)[8:] if kind == _COMPRESSED else head, order)
            (flags,) = struct.unpack_from(f"{order}I", next(parts)[2])
            if flags & 0xFF == _OPAQUE:  # A table or a string, which has no dimensions.
                continue
            (_, n_dimension_bytes, dimensions), (_, n_letters, name) = next(parts), next(parts)
            if (n_dimension_bytes, n_letters) != (len(dimensions), len(name)):
                raise ValueError
            if flags & 0xFF in _NUMERIC_CLASSES and not flags & _COMPLEX:
                shape, (stored_as, n_bytes, _) = tuple(np.frombuffer(dimensions, f"{order}u4").tolist()), next(parts)
                if n_bytes != math.prod(shape) * _BYTES_BY_TYPE[stored_as]:
                    raise ValueError
                yield name.decode("latin-1"), shape


def _parts(head: bytes, order: str) -> Iterator[tuple[int, int, bytes]]:
    """Each one's type, declared size and first bytes. A part of up to four bytes shares its tag."""
    at = 0
    while True:
        kind, size = struct.unpack_from(f"{order}2I", head, at)
        kind, size, start = (kind & 0xFFFF, kind >> 16, at + 4) if kind >> 16 else (kind, size, at + 8)
        yield kind, size, head[start : start + size]
        at = -(-(start + size) // 8) * 8
