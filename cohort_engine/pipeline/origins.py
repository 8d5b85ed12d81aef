"""A scan's files, wherever they are. Those on S3 are known by their ETags, and are copied to be read."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from cohort_engine.readers import source
from cohort_engine.readers.expand import HEADER_BYTES, expand, may_hold_several
from cohort_engine.readers.formats import PICTURE_SUFFIXES, reading_source
from cohort_engine.schema.errors import ScanError, SourceUnavailableError
from cohort_engine.schema.inputs import DEVICE_SURFACES, PATH_FIELDS
from cohort_engine.schema.places import is_on_s3

_MOST_OBJECTS, _MOST_BYTES = 50_000, 20 * 10**9

Fields = Mapping[str, Any]


def places_of(path: str, fields: Fields) -> dict[str, str]:
    """By the column that names each."""
    return {"path": path} | {
        name: fields[name] for name in PATH_FIELDS if fields.get(name) not in (None, DEVICE_SURFACES)
    }


def is_remote(path: str, fields: Fields) -> bool:
    return any(map(is_on_s3, places_of(path, fields).values()))


def stamp(path: str, fields: Fields) -> str:
    """Changes whenever one of the files is rewritten. It reads no pixels."""
    with reading_source():
        return digest(path, fields) if is_remote(path, fields) else source.source_stamp(Path(path), fields)


def digest(path: str, fields: Fields) -> str:
    with reading_source():
        if not is_remote(path, fields):
            return source.source_digest(Path(path), fields)
        parts = [
            [(name, found["e_tag"], found["size"]) for name, found in _objects(column, place).items()]
            if is_on_s3(place)
            else source.source_digest(Path(place), {})
            for column, place in places_of(path, fields).items()
        ]
    return hashlib.sha256(ascii([list(places_of(path, fields)), parts]).encode()).hexdigest()


def is_there(place: str) -> bool:
    try:
        return bool(_objects("path", place)) if is_on_s3(place) else Path(place).exists()
    except (SourceUnavailableError, OSError):
        return False


@contextmanager
def on_disk(path: str, fields: Fields) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The path and fields that a reader can use."""
    if not is_remote(path, fields):
        yield Path(path), dict(fields)
        return
    with TemporaryDirectory(prefix="cohort-engine-") as scratch:
        places = places_of(path, fields)
        with reading_source():
            places |= {name: _copy(name, url, Path(scratch, name)) for name, url in places.items() if is_on_s3(url)}
        yield Path(places.pop("path")), {**fields, **places}


def list_scans(
    path: str, fields: Fields, remembered: Callable[[], dict[str, list[dict[str, Any]]]]
) -> list[dict[str, Any]]:
    """One row's fields for each series of its file. `remembered` saves fetching a remote file at every run."""
    if not is_remote(path, fields):
        return expand(Path(path), fields)
    try:
        key = hashlib.sha256(ascii([stamp(path, fields), sorted(fields.items())]).encode()).hexdigest()[:32]
        if key not in remembered():
            remembered()[key] = _list_remote(path, fields)
    except ScanError:  # It stays one row, and fails when it is read.
        return [{"skip_reason": None, **fields}]
    return [{"skip_reason": None, **fields, **own} for own in remembered()[key]]


def _list_remote(path: str, fields: Fields) -> list[dict[str, Any]]:
    """What each series adds to the row."""
    if is_on_s3(path) and not fields.get("geometry"):
        objects, name = _objects("path", path), PurePosixPath(path).name
        if name not in objects and not any(file.lower().endswith(".xml") for file in objects):
            return [{}]
        if name in objects:
            with TemporaryDirectory(prefix="cohort-engine-") as scratch, _bucket(path) as bucket:
                size = min(objects[name]["size"], HEADER_BYTES)
                start = bucket.get_range(objects[name]["path"], start=0, end=size) if size else b""
                (head := Path(scratch, name)).write_bytes(start)
                if not may_hold_several(head, fields):
                    return [{}]
    with on_disk(path, fields) as (copy, local):
        return [{name: v for name, v in row.items() if v != local.get(name)} for row in expand(copy, local)]


@contextmanager
def _bucket(url: str) -> Iterator[Any]:
    """The library's messages hold the key, so none gets past here."""
    from cohort_engine.store.s3 import BaseError, connect

    try:
        yield connect("/".join(url.split("/")[:3]))
    except (BaseError, ValueError) as error:
        raise SourceUnavailableError(
            f"The file cannot be read from S3 ({type(error).__name__}). Check its URL and the AWS_* variables."
        ) from None


def _objects(column: str, url: str) -> dict[str, Any]:
    """All that reading `url` may open, by name from the folder that holds it."""
    key = "/".join(url.split("/")[3:])
    parent = key[: key.rfind("/") + 1]
    with _bucket(url) as bucket:
        try:
            found = [bucket.head(key)]
        except FileNotFoundError:
            found = list(islice((one for chunk in bucket.list(key) for one in chunk if one["size"]), _MOST_OBJECTS + 1))
        else:
            if column == "path" and key.lower().endswith(".xml"):
                beside = bucket.list_with_delimiter(parent or None)["objects"]
                found += [one for one in beside if one["path"].lower().endswith(PICTURE_SUFFIXES)]
    if not found:
        raise SourceUnavailableError(f"The file is missing. Check the manifest's `{column}`.")
    if len(found) > _MOST_OBJECTS or sum(one["size"] for one in found) > _MOST_BYTES:
        raise SourceUnavailableError(
            f"`{column}` names over {_MOST_OBJECTS:,} objects or {_MOST_BYTES:,} bytes. Name one scan's file or folder."
        )
    return {one["path"].removeprefix(parent): one for one in sorted(found, key=lambda one: one["path"])}


def _copy(column: str, url: str, folder: Path) -> str:
    with _bucket(url) as bucket:
        for name, found in _objects(column, url).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as stream:
                stream.writelines(bucket.get(found["path"]).stream())
    return str(folder / PurePosixPath(url).name)
