"""What a format's reader returns, and the limits that each checks before it allocates."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple

from cohort_engine.schema.errors import ScanError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

MAX_VOXELS = 2**31
MAX_SIDE = 16_384
AXES = ("bscan", "depth", "ascan")
DEFLATE_RATIO = 1_100  # Above the most that zlib can achieve.
EYES = {**dict.fromkeys(("od", "r", "re", "right"), "OD"), **dict.fromkeys(("os", "l", "le", "left"), "OS")}


class Line(NamedTuple):
    """A straight B-scan's outer edges. A point is `x + yj` in the fundus view, with y towards superior."""

    start: complex
    end: complex

    @property
    def length(self) -> float:
        return abs(self.end - self.start)

    @property
    def centre(self) -> complex:
        return (self.start + self.end) / 2


class Circle(NamedTuple):
    start: complex
    centre: complex
    clockwise: bool | None = None  # None: it runs temporal, superior, nasal, inferior, whichever the eye.

    @property
    def length(self) -> float:
        return 2 * math.pi * abs(self.start - self.centre)


Track = Line | Circle


@dataclass(frozen=True)
class Series:
    """One acquisition, as its headers describe it. No pixel is read until `load`."""

    shape: tuple[int, ...]  # B-scans, rows, A-scans.
    load: "Callable[[], NDArray]"
    name: str = ""  # Tells it from others in the file, and gives away nothing of the header.
    frames: tuple[int, ...] | None = None  # The B-scans that this scan takes, if not all.
    eye: str | None = None
    pattern: str | None = None
    pattern_is_derived: bool = False  # Then the manifest may call a cube a raster, or the reverse.
    spacing_x_um: float | None = None
    spacing_y_um: float | None = None
    spacing_z_um: float | None = None
    frame_spacing_z_um: Sequence[float] | None = None
    tracks: Sequence[Track] | None = None
    track_unit: str = "mm"
    needs_geometry: bool = False
    bscan_order: str = "superior_first"  # Where there are no tracks.
    order_status: str = "unverified"
    axes: tuple[str, ...] | None = None  # As the format is presumed to hold them, if it does not say.
    intensity_transform: str | None = None  # If `load` has already made grey levels.
    surfaces: "Callable[[], dict[str, NDArray]] | None" = None  # In rows below the top edge.
    device: str | None = None
    scale_is_corrected: bool = False
    unusable: str | None = None
    # The rest only helps to draft and expand a manifest, and is never stored.
    identity: bytes = b""
    day: date | None = None

    @property
    def bscans(self) -> Sequence[int]:
        return range(self.shape[0]) if self.frames is None else self.frames


def unusable(reason: str, **known: Any) -> Series:
    """A series that is whole, but is not a scan that can be measured."""

    def refuse() -> "NDArray":
        raise ScanError(reason)

    return Series((0, 0, 0), refuse, unusable=reason, **known)


def check_shape(shape: Sequence[int]) -> None:
    size = " x ".join(map(str, shape))
    if len(shape) != 3 or shape[0] < 1 or min(shape[1:]) < 32:
        raise ScanError(f"The image is {size}. A scan is B-scans x rows x A-scans, with at least 32 rows and A-scans.")
    check_limits(shape)


def check_limits(shape: Sequence[int]) -> None:
    if max(shape) > MAX_SIDE or math.prod(map(int, shape)) > MAX_VOXELS:
        size = " x ".join(map(str, shape))
        raise ScanError(
            f"The image is {size}, over the limit of {MAX_SIDE:,} a side or {MAX_VOXELS:,} voxels. Crop it."
        )


def check_size(what: str, *, needed: int, present: int) -> None:
    if present < needed:
        raise ScanError(f"{what} is truncated: it needs {needed:,} bytes but has {present:,}. Export it again.")


def unpack_at(stream: Any, offset: int, layout: str, what: str) -> tuple[Any, ...]:
    size = struct.calcsize(layout)
    stream.seek(offset)
    content = stream.read(size)
    if len(content) < size:
        raise ScanError(f"The file is truncated in {what}. Export it again.")
    return struct.unpack(layout, content)


def read_array(stream: Any, shape: Sequence[int], dtype: "DTypeLike") -> "NDArray":
    """The next bytes of a stream. Memory is touched only as they arrive."""
    import numpy as np

    array = np.empty(shape, dtype)
    view, filled = array.reshape(-1).view(np.uint8).data, 0
    while filled < len(view) and (count := stream.readinto(view[filled : filled + 2**24])):
        filled += count
    check_size("The image", needed=len(view), present=filled)
    return array


def upright(array: "NDArray", axes: Sequence[str]) -> "NDArray":
    """An array whose axes are `axes`, as `(bscan, depth, ascan)`."""
    return array.transpose([axes.index(axis) for axis in AXES])


def require_same_eye(stated: object, eye: str | None) -> None:
    """`stated` is what a file of surfaces says of its eye, if anything."""
    drawn_on = EYES.get(str(stated).strip().lower())
    if eye and drawn_on and drawn_on != eye:
        raise ScanError(f"`surfaces` were drawn on {drawn_on}, but the scan is {eye}. Give this scan's own.")
