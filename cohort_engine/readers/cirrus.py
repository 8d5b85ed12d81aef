"""Zeiss Cirrus research exports: bare bytes, described only by the file's name."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cohort_engine.readers.raw import RawScan
from cohort_engine.schema.errors import ScanError

# Ids may hold anything, even "_OD_", so the eye is read only between the time and the scan counter.
_NAME = re.compile(r"(?P<title>.*)_\d+-\d+-\d{4}_\d+-\d+-\d+_(?P<eye>O[DS])_sn\d+_.*", re.IGNORECASE)
_FIELD_UM, _WINDOW_UM = 6000.0, 2000.0


class _Layout(NamedTuple):
    name: str
    title: str
    pattern: str
    shape: tuple[int, int, int]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]


_LAYOUTS = (
    _Layout("200x200 cube", r"200x200", "cube", (200, 1024, 200)),
    _Layout("512x128 cube", r"512x128", "cube", (128, 1024, 512)),
    _Layout("HD 5-line raster", r"HD 5 Line", "raster", (5, 1024, 1024)),
    _Layout("5-line raster", r"(?<!HD )5 Line", "raster", (5, 1024, 4096)),
    _Layout("HD 21-line raster", r"21 Line", "raster", (21, 1024, 1024)),
)


class Description(NamedTuple):
    eye: str | None
    layouts: list[_Layout]
    other_region: str | None


def describe_name(path: Path) -> Description:
    """What a name says about the scan, without the patient's id or the date."""
    named = _NAME.fullmatch(path.stem)
    title = (named["title"] if named else path.stem).replace("_", " ")
    other = re.search(r"(Macular|Anterior Segment)( Cube)? \d+x\d+", title, re.IGNORECASE)
    layouts = [layout for layout in _LAYOUTS if re.search(layout.title, title, re.IGNORECASE)]
    return Description(
        named["eye"].upper() if named else None, layouts or list(_LAYOUTS), other[1].lower() if other else None
    )


def read(path: Path) -> RawScan:
    eye, expected, other_region = describe_name(path)
    if other_region:
        raise ScanError(f"This is a Cirrus {other_region} scan, which has no optic disc. Set `use` to no.")
    size = path.stat().st_size
    layout = next((layout for layout in expected if layout.size == size), None)
    if layout is None:
        sizes = "; ".join(f"{layout.size:,} for a {layout.name}" for layout in expected)
        raise ScanError(
            f"The Cirrus file has {size:,} bytes, not {sizes}. It is truncated or misnamed: export it again."
        )
    # Each B-scan is stored turned by 180 degrees.
    image = np.fromfile(path, np.uint8).reshape(layout.shape)[:, ::-1, ::-1]
    is_cube = layout.pattern == "cube"
    return RawScan(
        image,
        eye=eye,
        pattern=layout.pattern,
        spacing_x_um=_FIELD_UM / layout.shape[2] if is_cube else None,
        spacing_y_um=_FIELD_UM / layout.shape[0] if is_cube else None,
        spacing_z_um=_WINDOW_UM / layout.shape[1],
        device="Cirrus",
    )


def preferred_twin(path: Path) -> str | None:
    """For a `cube_raw` export, the name of the `cube_z` export of the same acquisition."""
    return path.name.replace("_cube_raw.", "_cube_z.") if "_cube_raw." in path.name else None
