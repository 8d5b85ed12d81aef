"""Tells a file's format by its content, and hands it to that format's reader."""

import importlib
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from cohort_engine.readers.raw import Series
from cohort_engine.schema.errors import ScanError, SourceUnavailableError

PICTURE_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
ZARR_MARKERS = ("zarr.json", ".zgroup")
DICOM_TOMOGRAPHY = "1.2.840.10008.5.1.4.1.1.77.1.5.4"  # A SOP class.
MAX_XML_BYTES = 400_000_000


class Format(NamedTuple):
    name: str
    module: str  # Imported only when such a file is read.
    signature: bytes | None = None
    suffixes: tuple[str, ...] = ()


CIRRUS = Format("Cirrus IMG", "cirrus", None, (".img", ".img.gz"))
DICOM = Format("DICOM", "dicom", rb".{128}DICM", (".dcm",))
VOL = Format("Heidelberg VOL", "vol", rb"HSF-OCT-", (".vol",))
E2E = Format("Heidelberg E2E", "e2e", rb"CMDb|E2EMultipleVolumeFile", (".e2e",))
HEYEX = Format("Heidelberg XML", "heyex")
NPY = Format("NumPy", "npy", rb"\x93NUMPY", (".npy",))
MAT = Format("MAT", "matlab", rb"MATLAB \d", (".mat",))
NETCDF = Format("NetCDF", "datasets", rb"\x89HDF\r\n|CDF[\x01\x02]", (".nc",))
ZARR = Format("Zarr", "datasets")
PICTURES = Format("pictures", "pictures", rb"\x89PNG\r\n|II[*+]\0|MM\0[*+]|\xff\xd8\xff[\xdb-\xef]", PICTURE_SUFFIXES)
_FILE_FORMATS = (
    DICOM,
    VOL,
    E2E,
    Format("Topcon", "topcon", rb"FOCT", (".fda", ".fds")),
    NPY,
    MAT,
    NETCDF,
    Format("NIfTI", "nifti", rb".{344}n\+1\0|.{4}n\+2\0\r\n", (".nii", ".nii.gz")),
    PICTURES,
    CIRRUS,
)


@contextmanager
def reading_source() -> Iterator[None]:
    """Turns the system's errors, which name the path, into ones that do not."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise SourceUnavailableError("The file is missing. Check the manifest's `path`.") from None
    except OSError as error:
        raise SourceUnavailableError(f"The file cannot be read: {error.strerror}.") from None


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """A parser's own errors and warnings quote paths and headers, so none gets past here."""
    with reading_source(), warnings.catch_warnings(action="ignore"):
        try:
            yield
        except (ScanError, ImportError):
            raise
        except MemoryError:
            raise SourceUnavailableError(f"{what} does not fit in memory, or is corrupt. Use fewer workers.") from None
        except Exception as error:
            # Decoders raise OSError too, but without a number. EINVAL is a seek to a corrupt offset.
            if isinstance(error, OSError) and error.errno not in (None, 22):
                raise
            raise ScanError(f"{what} is corrupt or truncated. Export it again.") from None


def identify(path: Path) -> Format | None:
    if path.is_dir():
        if any((path / name).exists() for name in ZARR_MARKERS):
            return ZARR
        return HEYEX if xml_exports_in(path) else PICTURES
    head, name = head_of(path), path.name.lower()
    if name.endswith(".xml") and b"<HEDX" in head:
        return HEYEX
    by_content = (known for known in _FILE_FORMATS if known.signature and re.match(known.signature, head, re.DOTALL))
    by_name = (known for known in _FILE_FORMATS if name.endswith(known.suffixes))
    found = next(by_content, None)
    # A Cirrus file starts with pixels, which may happen to spell a short signature.
    return (None if found is PICTURES and name.endswith(".img") else found) or next(by_name, None)


def require_format(path: Path) -> Format:
    with reading_source():
        if found := identify(path):
            return found
    names = ", ".join(known.name for known in (*_FILE_FORMATS, HEYEX, ZARR))
    raise ScanError(f"This kind of file is not supported. Give one of: {names}.")


def read_headers(path: Path, found: Format) -> list[Series]:
    with parsing(f"The {found.name} file"):
        return importlib.import_module(f"cohort_engine.readers.{found.module}").list_series(path)


def head_of(path: Path, size: int = 1024) -> bytes:
    if path.exists() and not path.is_file():
        raise ScanError("The path is not a plain file. Check it in the manifest.")
    with path.open("rb") as stream:
        return stream.read(size)


def visible_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if path.suffix.lower() in suffixes and not path.name.startswith(".")
    )


def xml_exports_in(folder: Path) -> list[Path]:
    return [file for file in visible_files(folder, (".xml",)) if file.is_file() and b"<HEDX" in head_of(file)]


def xml_text(path: Path) -> str:
    """Only ASCII fields are used, and Latin-1 never fails on a name, whatever the file declares."""
    if path.stat().st_size > MAX_XML_BYTES:
        raise ScanError(f"The XML file is over the limit of {MAX_XML_BYTES:,} bytes. Export one visit at a time.")
    return path.read_bytes().removeprefix(b"\xef\xbb\xbf").decode("latin-1")


def picture_beside(xml: Path, url: str) -> Path:
    """An export names each picture by its path on the exporting computer."""
    return xml.parent / PureWindowsPath(url.strip()).name


def files_of(path: Path) -> list[Path]:
    """Every file that reading `path` may open."""
    if not path.is_dir():
        if path.suffix.lower() != ".xml" or identify(path) is not HEYEX:
            return [path]
        pictures = {picture_beside(path, url) for url in re.findall(r"<ExamURL>([^<]+)", xml_text(path))}
        return [path, *sorted(picture for picture in pictures if picture.is_file())]
    if identify(path) is ZARR:
        return sorted(file for file in path.rglob("*") if file.is_file())
    return xml_exports_in(path) + visible_files(path, PICTURE_SUFFIXES)
