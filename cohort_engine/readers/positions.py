"""Side files of positions: where the B-scans lie, and points on Bruch's membrane opening."""

import cmath
import json
import math
from pathlib import Path
from typing import Any

from cohort_engine.readers.formats import parsing
from cohort_engine.readers.raw import MAX_SIDE, Circle, Line, Track
from cohort_engine.readers.sheet import parse_number, read_sheet
from cohort_engine.readers.source import require_side_file
from cohort_engine.readers.tracks import are_usable, from_picture
from cohort_engine.schema.errors import ScanError, UsageError

_LINE = ("start_x_mm", "start_y_mm", "end_x_mm", "end_y_mm")
_CIRCLE = ("centre_x_mm", "centre_y_mm", "radius_mm")
_POINT = ("bscan", "ascan", "row")
_MAX_JSON_BYTES = 1000 * MAX_SIDE


def read_geometry(path: Path, n_bscans: int) -> tuple[list[Track], str]:
    """One track for each B-scan, and their unit."""
    require_side_file("geometry", path)
    is_json = path.suffix.lower() == ".json"
    with parsing("The `geometry` file"):
        if is_json and path.stat().st_size > _MAX_JSON_BYTES:
            raise ScanError(f"The `geometry` file is over the limit of {_MAX_JSON_BYTES:,} bytes. Check the manifest.")
        if is_json:
            tracks = [_on_picture(entry) for entry in json.loads(path.read_bytes())]
        else:
            tracks = [_in_mm(*row) for row in _numbers(path, "geometry", _LINE, _CIRCLE)]
    if len(tracks) != n_bscans:
        raise ScanError(f"`geometry` places {len(tracks)} B-scan(s), but the scan has {n_bscans}. Give one for each.")
    if not are_usable(tracks):
        raise ScanError("`geometry` has a B-scan of no length, or puts them all in one place. Correct it.")
    return tracks, "pixels" if is_json else "mm"


def read_points(path: Path, shape: tuple[int, ...]) -> list[tuple[float, ...]]:
    """B-scan, A-scan and row, counted from 0 in the scan's file."""
    require_side_file("bmo_points", path)
    points = []
    for number, values in _numbers(path, "bmo_points", _POINT):
        for name, size in zip(_POINT, (shape[0], shape[2], shape[1]), strict=True):
            if not -0.5 <= values.get(name, math.nan) <= size - 0.5 or not values["bscan"].is_integer():
                raise ScanError(f"Row {number} of `bmo_points` needs a `{name}` from 0 to {size - 1}, on a B-scan.")
        points.append(tuple(values[name] for name in _POINT))
    if not points:
        raise ScanError("`bmo_points` lists no points. Add them, or leave the column empty.")
    return points


def _on_picture(entry: dict[str, Any]) -> Track:
    points = {name: from_picture(**point) for name, point in entry.items() if isinstance(point, dict)}
    if {"start", "end"} <= points.keys():
        return Line(points["start"], points["end"])
    if "centre" not in points or "radius" not in entry:
        raise ScanError("Each entry of `geometry` needs a start and an end, or a centre and a radius.")
    return Circle(points["centre"] + cmath.rect(entry["radius"], -entry.get("start_angle", math.pi)), points["centre"])


def _in_mm(number: int, values: dict[str, float]) -> Track:
    if set(_LINE) <= values.keys():
        start_x, start_y, end_x, end_y = (values[name] for name in _LINE)
        return Line(complex(start_x, start_y), complex(end_x, end_y))
    if not set(_CIRCLE) <= values.keys():
        raise ScanError(f"Row {number} of `geometry` needs {', '.join(_LINE)}, or {', '.join(_CIRCLE)}.")
    centre = complex(values["centre_x_mm"], values["centre_y_mm"])
    return Circle(centre - values["radius_mm"], centre)


def _numbers(path: Path, column: str, *choices: tuple[str, ...]) -> list[tuple[int, dict[str, float]]]:
    try:
        sheet = read_sheet(path, is_header=lambda names: any(set(choice) <= set(names) for choice in choices))
    except UsageError:  # Its message holds the path.
        wanted = ", or ".join(", ".join(choice) for choice in choices)
        raise ScanError(f"`{column}` must name a UTF-8 CSV or XLSX table with the columns {wanted}.") from None
    rows, names = [], set().union(*choices)
    for number, cells in sheet.rows:
        values: dict[str, float] = {}
        for name, cell in zip(sheet.header, cells, strict=False):
            try:
                values |= {name: parse_number(cell)} if cell and name in names else {}
            except ValueError as error:
                raise ScanError(f"Row {number} of `{column}`: `{name}` {error}.") from None
        rows.append((number, values))
    return rows
