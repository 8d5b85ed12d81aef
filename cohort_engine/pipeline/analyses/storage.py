"""Stored analyses. Each is a folder that never changes, and a series of indexes says which ones stand."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cohort_engine.schema.analyses import TABLES
from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.schema.places import absolute
from cohort_engine.store import Series, Snapshot, Store, files, parquet

if TYPE_CHECKING:
    import pandas as pd

    from cohort_engine.pipeline.reading import Reader

ABOUT, MODEL, _INDEX = "about.json", "model.npz", "index.json"

# By lock, or "" for none, and then by name: a folder and its files.
Index = dict[str, dict[str, dict[str, Any]]]


@dataclass(frozen=True, repr=False)
class Analysis:
    """One stored analysis. Printing it gives its summary."""

    name: str
    reader: "Reader"
    folder: Snapshot

    def __repr__(self) -> str:
        warning = "STALE: its inputs have changed since. Run it again.\n" if self.stale else ""
        figures = "".join(f"\nFigure: {path}" for path in self.figures.values())
        stored = f"Stored as analysis = '{self.name}' in: {', '.join(self.table_names)}."
        return f"{warning}{self.about['summary']}\n\n{stored}{figures}"

    @cached_property
    def about(self) -> dict[str, Any]:
        return json.loads(self.folder.read(ABOUT))

    @property
    def settings(self) -> dict[str, Any]:
        return self.about["settings"]

    @property
    def table_names(self) -> list[str]:
        return list(parquet.tables_in(self.folder))

    def table(self, name: str) -> "pd.DataFrame":
        if name not in self.table_names:
            raise UsageError(f"The analysis {self.name!r} has no table {name!r}. {suggest(name, self.table_names)}")
        return parquet.read_table(self.folder, name).to_pandas()

    @property
    def figures(self) -> dict[str, Path | str]:
        """Each one's path, or on S3 its URL."""
        return {name: absolute(self.folder.root.address(file)) for name, file in self.figure_files.items()}

    @property
    def figure_files(self) -> dict[str, str]:
        """Each one's name in the store."""
        return {name[:-4]: f"{self.folder.folder}/{name}" for name in self.folder.files if name.endswith(".png")}

    @property
    def stale(self) -> bool:
        return self._is_stale(type(self.reader)(self.reader.store, self.reader.at), frozenset())

    def model_bytes(self) -> bytes:
        if MODEL not in self.folder.files:
            raise UsageError(f"{self.name!r} has no model. Those of `classify`, `severity` and `normative` have.")
        return self.folder.read(MODEL)

    def save_model(self, path: str | Path) -> None:
        """Write the frozen model to a new file, for `apply` in another store."""
        content = self.model_bytes()
        try:
            with Path(path).open("xb") as stream:
                stream.write(content)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}. Name a new file in a folder.") from None

    def _is_stale(self, reader: "Reader", visited: frozenset[str]) -> bool:
        if reader.at is not None or self.name in visited:
            return False
        try:
            changed = digest(query(reader, self.about["sql"])) != self.about["digest"]
            return changed or any(
                find(reader, name)._is_stale(reader, visited | {self.name}) for name in self.about["scores_from"]
            )
        except UsageError:  # A column or an analysis that it read is gone.
            return True


def query(reader: "Reader", sql: str) -> pa.Table:
    """Without `analyses`, whose staleness is found by asking these same queries."""
    tables = {**reader.tables, **analysis_tables(reader)}
    del tables["analyses"]
    return parquet.select(tables, sql)


def digest(table: pa.Table) -> str:
    return files.sha256(json.dumps(table.to_pydict(), default=str).encode())


def stored(reader: "Reader") -> dict[str, Analysis]:
    entries = _latest(reader.store)[1].get(reader.at or "", {})
    return {name: Analysis(name, reader, Snapshot(reader.store.root, 0, **entry)) for name, entry in entries.items()}


def find(reader: "Reader", name: str) -> Analysis:
    known = stored(reader)
    if name not in known:
        raise UsageError(f"There is no analysis {name!r}. {suggest(name, known) if known else 'None is stored.'}")
    return known[name]


def save(
    reader: "Reader", name: str | None, about: dict[str, Any], tables: Mapping[str, Any], others: Mapping[str, bytes]
) -> Analysis:
    """A name replaces its earlier analysis. Without one, only a repeat of the same call is replaced."""
    contents = {table + parquet.SUFFIX: parquet.encode_table(_typed(table, rows)) for table, rows in tables.items()}
    contents |= {**others, ABOUT: json.dumps(about).encode()}
    folder, entries = files.write_attempt(reader.store.root, f"analyses/results/{about['kind']}", contents)
    chosen = name or ""

    def add(index: Index) -> None:
        nonlocal chosen
        taken = {name for name, other in stored(reader).items() if other.settings != about["settings"]}
        names = (about["kind"] + f"-{number}" * (number > 1) for number in count(1))
        chosen = name or next(candidate for candidate in names if candidate not in taken)
        index.setdefault(reader.at or "", {})[chosen] = {"folder": folder, "files": entries}

    _update(reader.store, add)
    return Analysis(chosen, reader, Snapshot(reader.store.root, 0, folder, entries))


def analysis_tables(reader: "Reader") -> dict[str, Callable[[], pa.Table]]:
    """Each table over all the analyses made at the reader's lock, or at none."""
    return {table: partial(_gather, reader, table) for table in TABLES}


def analysis_folders(store: Store) -> list[Snapshot]:
    """Of every analysis that stands, at any lock."""
    return [Snapshot(store.root, 0, **entry) for named in _latest(store)[1].values() for entry in named.values()]


def forget_subject(store: Store, is_subject: Callable[[str], bool], scan_ids: Collection[str]) -> list[str]:
    """Delete every analysis that read or names the subject, at any lock, with its files. Returns their names."""
    forgotten: list[str] = []

    def has_read(folder: Snapshot) -> bool:
        rows = parquet.read_table(folder, "analysis_rows").to_pylist()
        quoted = re.findall(r"'((?:[^']|'')*)'", json.loads(folder.read(ABOUT))["sql"])
        named = [{"subject": text, "scan_id": text} for text in (one.replace("''", "'") for one in quoted)]
        return any(is_subject(row["subject"]) or row["scan_id"] in scan_ids for row in [*rows, *named])

    def remove(index: Index) -> None:
        forgotten.clear()
        for named in index.values():
            for name in [name for name, entry in named.items() if has_read(Snapshot(store.root, 0, **entry))]:
                forgotten.append(name)
                del named[name]

    if analysis_folders(store):
        _update(store, remove)
    return forgotten


def _latest(store: Store) -> tuple[Snapshot | None, Index]:
    snapshot = Series(store.root, "analyses").latest()
    return snapshot, json.loads(snapshot.read(_INDEX)) if snapshot else {}


def _update(store: Store, change: Callable[[Index], None]) -> None:
    def folders(index: Index) -> set[str]:
        return {entry["folder"] for named in index.values() for entry in named.values()}

    while True:
        previous, index = _latest(store)
        before = folders(index)
        change(index)
        if Series(store.root, "analyses").publish({_INDEX: json.dumps(index).encode()}, after=previous):
            break
    for folder in before - folders(index):
        store.root.delete(folder)


def _schema(table: str) -> pa.Schema:
    return pa.schema({name: parquet.ARROW_TYPES[column.kind] for name, column in TABLES[table].columns.items()})


def _typed(table: str, rows: "pd.DataFrame") -> pa.Table:
    """Without `analysis`, which the index holds."""
    return pa.table(
        {
            field.name: pa.array(rows[field.name], from_pandas=True).cast(field.type)
            if field.name in rows
            else pa.nulls(len(rows), field.type)
            for field in _schema(table).remove(0)
        }
    )


def _gather(reader: "Reader", table: str) -> pa.Table:
    analyses, schema = stored(reader), _schema(table)
    if table == "analyses":
        return pa.Table.from_pylist([_listing(analysis) for analysis in analyses.values()], schema)
    if table == "analysis_figures":
        rows = [
            {"analysis": name, "figure": figure, "path": path}
            for name, analysis in analyses.items()
            for figure, path in analysis.figure_files.items()
        ]
        return pa.Table.from_pylist(rows, schema)
    parts = {name: parquet.read_table(one.folder, table) for name, one in analyses.items() if table in one.table_names}
    named = (part.add_column(0, "analysis", pa.repeat(name, len(part))) for name, part in parts.items())
    return pa.concat_tables([schema.empty_table(), *named], promote_options="default")


def _listing(analysis: Analysis) -> dict[str, Any]:
    encoded = {name: json.dumps(analysis.about[name]) for name in ("settings", "columns_read")}
    stale = analysis._is_stale(analysis.reader, frozenset())
    return analysis.about | encoded | {"analysis": analysis.name, "stale": stale, "lock_name": analysis.reader.at}
