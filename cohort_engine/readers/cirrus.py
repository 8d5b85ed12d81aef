"""Zeiss Cirrus research exports: bare bytes, described only by the file's name."""

import gzip
import re
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cohort_engine.readers.raw import Line, Series, read_array, unpack_at, unusable
from cohort_engine.schema.errors import ScanError

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Ids may hold anything, even "_OD_", so the eye is read only between the time and the scan counter.
_NAME = re.compile(
    r"(?P<title>.*)_(?P<month>\d+)-(?P<day>\d+)-(?P<year>\d{4})_\d+-\d+-\d+_(?P<eye>O[DS])_sn\d+_(?P<kind>.*)", re.I
)
_SCAN_TYPE = re.compile(r"_(Optic[ _]Disc|Macular|Anterior[ _]Seg|(HD|5)[ _](\d+[ _])?Line|(ONH[ _])?Angio)", re.I)
_WINDOW_UM = 2000.0


class _Layout(NamedTuple):
    name: str
    title: str
    pattern: str
    shape: tuple[int, int, int]
    field_mm: float | None = None

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]


_LAYOUTS = (
    _Layout("200x200 cube", r"200x200", "cube", (200, 1024, 200), 6),
    _Layout("512x128 cube", r"512x128", "cube", (128, 1024, 512), 6),
    _Layout("HD 5-line raster", r"HD 5 Line", "raster", (5, 1024, 1024)),
    _Layout("5-line raster", r"(?<!HD )5 Line", "raster", (5, 1024, 4096)),
    _Layout("HD 21-line raster", r"21 Line", "raster", (21, 1024, 1024)),
    _Layout("3x3 angiography cube", r"Angiography 3x3", "cube", (245, 1024, 245), 3),
    _Layout("4.5x4.5 angiography cube", r"Angiography 4\.5x4\.5", "cube", (350, 1024, 350), 4.5),
    _Layout("6x6 angiography cube", r"Angiography 6x6", "cube", (350, 1024, 350), 6),
)
_CROSSES = tuple(_Layout("hidef pair", "", "radial", (2, 1024, width), 6) for width in (1000, 1024))


class Description(NamedTuple):
    eye: str | None
    layouts: list[_Layout]
    unusable: str | None


def _stem(path: Path) -> str:
    return re.sub(r"\.img(\.gz)?$", "", path.name, flags=re.I)


def describe_name(path: Path) -> Description:
    """What a name says about the scan, without the patient's id or the date."""
    named = _NAME.fullmatch(_stem(path))
    title = (named["title"] if named else _stem(path)).replace("_", " ")
    kind = named["kind"].lower() if named else ""
    reason = None
    if other := re.search(r"(Macular|Anterior Segment)( Cube)? \d+x\d+", title, re.I):
        reason = f"This is a Cirrus {other[1].lower()} scan, which has no optic disc. Set `use` to no."
    elif other := re.search("flow|noise", kind):
        reason = f"This is a Cirrus {other[0]} file, not a structural scan. Set `use` to no."
    layouts = [layout for layout in _LAYOUTS if re.search(layout.title, title, re.I)]
    layouts = list(_CROSSES) if "hidef" in kind else layouts or list(_LAYOUTS)
    return Description(named["eye"].upper() if named else None, layouts, reason)


def subject_in_name(path: Path) -> str | None:
    named = _NAME.fullmatch(_stem(path))
    scan_type = _SCAN_TYPE.search(named["title"]) if named else None
    return named["title"][: scan_type.start()] if named and scan_type else None


def list_series(path: Path) -> list[Series]:
    eye, expected, reason = describe_name(path)
    if reason:
        return [unusable(reason, eye=eye, day=_day(path))]
    is_packed, size = path.suffix.lower() == ".gz", path.stat().st_size
    if is_packed:
        with path.open("rb") as packed:
            (size,) = unpack_at(packed, max(size - 4, 0), "<I", "its gzip trailer")
    fitting = [layout for layout in expected if layout.size == size]
    if not fitting:
        sizes = "; ".join(f"{layout.size:,} for a {layout.name}" for layout in expected)
        raise ScanError(
            f"The Cirrus file has {size:,} bytes, not {sizes}. It is truncated or misnamed: export it again."
        )
    layout = fitting[0]
    field_mm = layout.field_mm if len(fitting) == 1 else None

    def load() -> "NDArray":
        with gzip.open(path) if is_packed else path.open("rb") as stream:
            image = read_array(stream, layout.shape, "u1")
            stream.read(1)  # Reaching the end checks gzip's checksum.
        # Each B-scan is stored turned by 180 degrees: its bytes reversed, which is fastest eight at a time.
        for words in image.reshape(len(image), -1).view("<u8"):
            words[:] = words[::-1].view(">u8").astype("<u8")
        return image

    series = Series(
        layout.shape,
        load,
        eye=eye,
        pattern=layout.pattern,
        spacing_x_um=field_mm and 1000 * field_mm / layout.shape[2],
        spacing_y_um=field_mm and 1000 * field_mm / layout.shape[0],
        spacing_z_um=_WINDOW_UM / layout.shape[1],
        tracks=[Line(3j, -3j), Line(-3, 3)] if layout in _CROSSES else None,
        device="Cirrus",
        day=_day(path),
    )
    return [series]


def _day(path: Path) -> date | None:
    with suppress(ValueError):
        if named := _NAME.fullmatch(_stem(path)):
            return date(int(named["year"]), int(named["month"]), int(named["day"]))
    return None


def preferred_twin(name: str) -> str | None:
    """For a `cube_raw` export, the name of the `cube_z` export of the same acquisition."""
    return name.replace("_cube_raw.", "_cube_z.") if "_cube_raw." in name else None
