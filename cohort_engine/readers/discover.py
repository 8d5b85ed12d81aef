"""Walks a folder of exports and drafts a manifest. It reads headers, and pixels only to confirm a duplicate."""

import csv
import hashlib
import io
import os
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cohort_engine.readers import cirrus, formats, tracks
from cohort_engine.readers.layout import missing_columns
from cohort_engine.readers.raw import Series, check_shape
from cohort_engine.readers.series import scans_in
from cohort_engine.readers.source import source_digest
from cohort_engine.schema.errors import ScanError, UsageError

_COLUMNS = ("subject", "eye", "visit", "days", "path", "series", "pattern", "use", "pair_id")
_SPACINGS = ("spacing_x_um", "spacing_y_um", "spacing_z_um")
_STRAYS = ("thumbs.db", "desktop.ini", "__macosx")
_MOST_SHOWN = 20
_SALT = secrets.token_bytes(16)  # Without it, trying every id and birth date would undo the digest.

Row = dict[str, Any]
Note = tuple[str, str]  # A path below the folder, and what is the matter with it.


@dataclass
class Discovery:
    output: Path
    rows: list[Row] = field(default_factory=list)
    duplicates: list[Note] = field(default_factory=list)
    unsupported: list[Note] = field(default_factory=list)
    incomplete: list[Note] = field(default_factory=list)

    def summary(self) -> str:
        """It holds paths, so it is for the user's own terminal."""
        patterns = Counter(row["pattern"] or "of unknown pattern" for row in self.rows if row["use"] != "no")
        counts = ", ".join(f"{count} {pattern}" for pattern, count in patterns.most_common())
        lines = [f"Wrote {self.output} with {patterns.total()} scan(s): {counts}."]
        for title, notes in {
            "Duplicates, with `use` set to no": self.duplicates,
            "Unsupported, and left out": self.unsupported,
            "To fill in before running": self.incomplete,
        }.items():
            lines += [f"{title} ({len(notes)}):"] * bool(notes) + _listed(notes)
        if any(row["subject"].startswith("anon-") for row in self.rows):
            lines.append("Each `anon-` subject stands for an id in a header. Replace it with the trial's own id.")
        if any(row["visit"] for row in self.rows):
            lines.append(
                "Visits count days from each subject's first scan in this folder. Rename them as your protocol and "
                "clinical table do: `day 88` and `day 93` would be two visits."
            )
        return "\n".join(lines)


def _listed(notes: list[Note]) -> list[str]:
    more = len(notes) - _MOST_SHOWN
    return [f"  {path}: {note}" for path, note in notes[:_MOST_SHOWN]] + [f"  And {more} more."] * (more > 0)


@dataclass
class _Found:
    path: Path
    shown: str
    series: Series
    row: Row


def discover(folder: str | Path, output: str | Path) -> Discovery:
    folder, result = Path(folder), Discovery(Path(output))
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Give the folder that holds the exports.")
    if result.output.exists():
        raise UsageError(f"{output} is already there. Choose another name, or remove it.")
    scans = [scan for path in _candidates(folder, result) for scan in _scans_at(path, folder, result)]
    if not scans:
        raise UsageError("\n".join([f"No usable scan was found in {folder}.", *_listed(result.unsupported)]))
    _mark_duplicates(scans, result)
    _name_visits(scans)
    _pair(scans)
    for scan in scans:
        lacking = [name for name in ("subject", "eye") if not scan.row[name]] + missing_columns(scan.series)
        scan.row |= dict.fromkeys(lacking, "")
        if lacking and scan.row["use"] != "no":
            scan.row["discover_note"] = f"needs {', '.join(lacking)}"
            result.incomplete.append((scan.shown, scan.row["discover_note"]))
    result.rows = [scan.row for scan in scans]
    _write(result.rows, result.output)
    return result


def _candidates(folder: Path, result: Discovery) -> Iterator[Path]:
    """Files, and folders that are one scan."""

    def unreadable(error: OSError) -> None:
        result.unsupported.append((os.path.relpath(error.filename, folder), f"Cannot be read: {error.strerror}."))

    seen = set()
    for root, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        here = Path(root)
        is_new, is_dataset = here.resolve() not in seen, any(name in names for name in formats.ZARR_MARKERS)
        seen.add(here.resolve())
        folders[:] = sorted(filter(_is_visible, folders)) if is_new and not is_dataset else []
        if not is_new or is_dataset:
            yield from [here] * is_new
            continue
        files = [here / name for name in sorted(filter(_is_visible, names))]
        companions = {file for xml in files if xml.suffix.lower() == ".xml" for file in _companions(xml)}
        files = [file for file in files if file not in companions]
        pictures = [file for file in files if file.suffix.lower() in formats.PICTURE_SUFFIXES]
        if not companions and len(pictures) > 1 and not _are_separate(here):
            yield here
            files = sorted(set(files) - set(pictures))
        yield from files


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in _STRAYS


def _companions(xml: Path) -> list[Path]:
    try:
        return formats.files_of(xml)[1:]
    except (ScanError, OSError):
        return []


def _are_separate(folder: Path) -> bool:
    """Whether a folder's pictures are scans in their own right. A gap in their numbers does not make them so."""
    try:
        formats.read_headers(folder, formats.PICTURES)
    except ScanError as error:
        return "only in one number" in str(error) or "multi-page" in str(error)
    return False


def _scans_at(path: Path, folder: Path, result: Discovery) -> Iterator[_Found]:
    shown = os.path.relpath(path, folder)
    try:
        found = formats.require_format(path)
        with formats.parsing(f"The {found.name} file"):
            listed = scans_in(path, found, {})
    except ScanError as error:
        result.unsupported.append((shown, str(error).partition(" Give one of:")[0]))
        return
    written = Path(os.path.relpath(path.absolute(), result.output.parent.resolve())).as_posix()
    for series in listed:
        name = series.name if len(listed) > 1 else ""
        label = f"{shown}, series {name}" if name else shown
        try:
            if series.unusable:
                raise ScanError(series.unusable)
            check_shape(series.shape)
            with formats.parsing("The series"):
                series = tracks.settle(series)
        except ScanError as error:
            result.unsupported.append((label, str(error)))
            continue
        row = dict.fromkeys(_COLUMNS, "") | {
            "subject": _subject(path, found, series),
            "eye": series.eye or "",
            "path": f"./{written}" if written[0] in "=+-@ \t\r" else written,  # Or a spreadsheet would run it.
            "series": name,
            "pattern": series.pattern or "",
            "scan_date": series.day.isoformat() if series.day else "",
        }
        yield _Found(path, label, series, row)


def _subject(path: Path, found: formats.Format, series: Series) -> str:
    if found is formats.CIRRUS:
        subject = cirrus.subject_in_name(path) or ""
        return subject if subject[:1].isalnum() else ""
    return f"anon-{hashlib.sha256(_SALT + series.identity).hexdigest()[:10]}" if series.identity else ""


def _mark_duplicates(scans: list[_Found], result: Discovery) -> None:
    alike = defaultdict(list)
    for scan in scans:
        alike[scan.series.name, scan.series.shape, scan.series.eye, scan.series.day, scan.row["subject"]].append(scan)
    for group in (group for group in alike.values() if len(group) > 1):
        by_name, by_content = {scan.path.name: scan for scan in group}, dict[str, _Found]()
        for scan in group:
            original = by_name.get(cirrus.preferred_twin(scan.path.name) or "")
            try:
                original = original or by_content.setdefault(source_digest(scan.path, {}), scan)
            except OSError:  # The run will say so.
                continue
            if original is not scan:
                scan.row |= {"use": "no", "discover_note": f"duplicates {original.shown}"}
                result.duplicates.append((scan.shown, scan.row["discover_note"]))


def _name_visits(scans: list[_Found]) -> None:
    dated = sorted((day, place) for place, scan in enumerate(scans) if scan.row["subject"] and (day := scan.series.day))
    first_days: dict[str, Any] = {}
    for day, place in dated:
        row = scans[place].row
        days = (day - first_days.setdefault(row["subject"], day)).days
        row |= {"visit": f"day {days}", "days": days}


def _pair(scans: list[_Found]) -> None:
    """A `pair_id` keeps a day's cube and raster together when visits are renamed."""
    together = defaultdict(list)
    for row in (scan.row for scan in scans):
        if row["visit"] and row["eye"] and row["use"] != "no" and row["pattern"] in ("cube", "raster"):
            together[row["subject"], row["eye"], row["days"]].append(row)
    for (_, eye, days), rows in together.items():
        if len({row["pattern"] for row in rows}) > 1:
            for row in rows:
                row["pair_id"] = f"{eye} day {days}"


def _write(rows: list[Row], output: Path) -> None:
    last = ("scan_date", "discover_note")
    extra = sorted({name for row in rows for name in row} - {*_COLUMNS, *_SPACINGS, *last})
    header = [*_COLUMNS, *_SPACINGS, *extra, *last]
    table = [header, *([row.get(name, "") for name in header] for row in rows)]
    content = io.BytesIO()
    if output.suffix.lower() == ".xlsx":
        import openpyxl

        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet("scans")
        for cells in table:
            sheet.append(cells)
        book.save(content)
    else:
        text = io.StringIO()
        csv.writer(text, delimiter="\t" if output.suffix.lower() == ".tsv" else ",").writerows(table)
        content.write(text.getvalue().encode("utf-8-sig", "replace"))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with output.open("xb") as stream:
            stream.write(content.getvalue())
    except OSError as error:
        raise UsageError(f"Cannot write {output}: {error.strerror}. Choose another place.") from None
