"""B-scans saved as pictures: one file, or a folder of numbered files."""

import re
from io import BytesIO
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from cohort_engine.readers.raw import RawScan, check_shape
from cohort_engine.schema.errors import ScanError

SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
_FORMATS = ("PNG", "TIFF", "BMP", "JPEG")


def pictures_in(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
    )


def read(path: Path) -> RawScan:
    files = _in_numeric_order(pictures_in(path)) if path.is_dir() else [path]
    bscans: list[NDArray] = []
    for position, file in enumerate(files, 1):
        which = f"Picture {position} of {len(files)}" if path.is_dir() else "The picture"
        content = BytesIO(file.read_bytes())
        try:
            # Decoding alone skips a PNG's checksums.
            Image.open(content, formats=_FORMATS).verify()
            picture = Image.open(content, formats=_FORMATS)
            for page in ImageSequence.Iterator(picture):
                check_shape((max(len(files), len(bscans) + 1), page.height, page.width))
                bscans.append(np.asarray(page if page.mode.startswith(("I", "F")) else page.convert("L")))
        except (OSError, SyntaxError, ValueError, TypeError, EOFError, Image.DecompressionBombError):
            raise ScanError(f"{which} is corrupt or truncated. Export it again.") from None
        if len({(bscan.shape, bscan.dtype) for bscan in (bscans[0], *bscans[position - 1 :])}) > 1:
            raise ScanError(f"{which} differs from the first in size or bit depth. Keep only one scan's B-scans.")
    return RawScan(np.stack(bscans))


def _in_numeric_order(files: list[Path]) -> list[Path]:
    """By the one number that changes from name to name."""
    if not files:
        raise ScanError(f"The folder holds no pictures ({', '.join(SUFFIXES)}). Point `path` at the B-scans.")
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
