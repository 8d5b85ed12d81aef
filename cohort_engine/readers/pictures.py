"""B-scans saved as pictures: one file of one or many pages, or a folder of numbered files."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from io import BytesIO
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cohort_engine.readers.formats import PICTURE_SUFFIXES, head_of, parsing, visible_files
from cohort_engine.readers.raw import AXES, MAX_SIDE, Series, check_limits, check_size
from cohort_engine.schema.errors import ScanError

_FORMATS = ("PNG", "TIFF", "BMP", "JPEG")
for _library in ("tifffile", "PIL"):  # They log file names and tags.
    logging.getLogger(_library).setLevel(logging.CRITICAL + 1)


def list_series(path: Path, *, as_labels: bool = False) -> list[Series]:
    """With `as_labels`, a palette picture gives its indices and not their brightness."""
    files = in_numeric_order(visible_files(path, PICTURE_SUFFIXES)) if path.is_dir() else [path]
    with parsing(_which(0, files)):
        n_pages, *size = _shape(files[0])
    if n_pages > 1 and len(files) > 1:
        raise ScanError("The folder holds multi-page pictures. List each in its own row.")
    shape = (n_pages * len(files), *size)
    return [Series(shape, lambda: load(files, shape, as_labels=as_labels), axes=AXES)]


def load(files: Sequence[Path], shape: Sequence[int], *, as_labels: bool = False) -> NDArray:
    image, filled = None, 0
    for place, file in enumerate(files):
        with parsing(_which(place, files)):
            differs = f"{_which(place, files)} differs from the first in size or bit depth. Keep only one scan's."
            if _shape(file) != (shape[0] // len(files), *shape[1:]):
                raise ScanError(differs)
            for page in _pages(file, as_labels):
                image = np.empty(shape, page.dtype) if image is None else image
                if page.dtype != image.dtype:
                    raise ScanError(differs)
                image[filled], filled = page, filled + 1
    if image is None or filled != shape[0]:
        raise ScanError("The picture is truncated: it has fewer pages than it declares. Export it again.")
    return image


def _which(place: int, files: Sequence[Path]) -> str:
    return f"Picture {place + 1} of {len(files)}" if len(files) > 1 else "The picture"


def _is_tiff(file: Path) -> bool:
    return head_of(file, 2) in (b"II", b"MM")


def _shape(file: Path) -> tuple[int, ...]:
    if not _is_tiff(file):
        with Image.open(file, formats=_FORMATS) as picture:
            return 1, picture.height, picture.width
    import tifffile

    with tifffile.TiffFile(file, is_ome=False) as tiff:
        pages = [page.aspage() for page in islice(tiff.pages, MAX_SIDE + 1)]
        needed = max(sum(strip) for page in pages for strip in zip(page.dataoffsets, page.databytecounts, strict=True))
        check_size("The TIFF file", needed=needed, present=tiff.filehandle.size)
        # The library stops quietly at a link that leads nowhere, which would give a thinner cube.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        link = tiff.filehandle.read(tiff.tiff.offsetsize)
        declared = (tiff.imagej_metadata or {}).get("images", len(pages))
        if len(pages) <= MAX_SIDE and (link != bytes(tiff.tiff.offsetsize) or declared != len(pages)):
            raise ScanError(f"The TIFF file is truncated after {len(pages)} page(s). Export it again.")
        if len({(page.shape, page.dtype) for page in pages}) > 1:
            raise ScanError("The TIFF file's pages differ in size or bit depth. Keep only one scan's B-scans.")
        check_limits((len(pages), *pages[0].shaped))
        return len(pages), pages[0].imagelength, pages[0].imagewidth


def _pages(file: Path, as_labels: bool) -> Iterator[NDArray]:
    if _is_tiff(file):
        import tifffile

        with tifffile.TiffFile(file, is_ome=False) as tiff:
            first = tiff.pages.first
            # Pillow has the codecs and colours; tifffile has the deep pixel types.
            if first.photometric == 1 and first.samplesperpixel == 1 and first.compression in (1, 8, 32946):
                yield from (page.asarray(maxworkers=1) for page in tiff.pages)
                return
    content = BytesIO(file.read_bytes())
    # Decoding alone skips a PNG's checksums.
    Image.open(content, formats=_FORMATS).verify()
    with closing(Image.open(content, formats=_FORMATS)) as picture:
        for page in range(getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1):
            picture.seek(page)
            is_plain = picture.mode.startswith(("I", "F", "P") if as_labels else ("I", "F"))
            yield np.asarray(picture if is_plain else picture.convert("L"))


def in_numeric_order(files: list[Path]) -> list[Path]:
    """By the one number that changes from name to name."""
    if not files:
        suffixes = ", ".join(PICTURE_SUFFIXES)
        raise ScanError(f"The folder holds no pictures ({suffixes}). Point `path` at a scan's file or its B-scans.")
    files = _without_fundus_pictures(files)
    if len(files) == 1:
        return files
    parts = [re.split(r"(\d+)", file.stem.lower()) for file in files]
    varying = [place for place, values in enumerate(zip(*parts, strict=False)) if len(set(values)) > 1]
    if len({len(part) for part in parts}) > 1 or len(varying) != 1 or varying[0] % 2 == 0:
        raise ScanError("The pictures' names must differ only in one number, which orders them. Move any others out.")
    numbered = sorted((int(part[varying[0]]), file) for part, file in zip(parts, files, strict=True))
    for (before, _), (after, _) in pairwise(numbered):
        if after != before + 1:
            fault = "is there twice" if after == before else "is missing"
            raise ScanError(f"The picture after the first {before - numbered[0][0] + 1} {fault}. Number them in a row.")
    return [file for _, file in numbered]


def _without_fundus_pictures(files: list[Path]) -> list[Path]:
    """A few pictures that differ from the B-scans in both name and size cannot be B-scans."""
    families = defaultdict(list)
    for file in files:
        families[re.sub(r"\d+", "#", file.stem.lower())].append(file)
    bscans = max(families.values(), key=len)
    others = set(files) - set(bscans)
    if 0 < 2 * len(others) <= len(bscans) and _shape(bscans[0]) not in map(_shape, others):
        return bscans
    return files
