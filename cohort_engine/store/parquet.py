"""A snapshot's Parquet tables, and SQL over tables."""

import glob
import hashlib
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cohort_engine.schema.errors import DamagedResultError, UsageError
from cohort_engine.schema.places import is_on_s3
from cohort_engine.store.snapshots import Snapshot

SUFFIX = ".parquet"
ARROW_TYPES = {"text": pa.string(), "number": pa.float64(), "integer": pa.int64(), "boolean": pa.bool_()}

LazyTables = Mapping[str, Callable[[], pa.Table]]


def encode_table(table: pa.Table) -> bytes:
    return encode_parts(iter([table]))


def encode_parts(parts: Iterator[pa.Table]) -> bytes:
    first, stream = next(parts), io.BytesIO()
    # Measures seldom repeat, and a dictionary of them only slows reading.
    repetitive = [field.name for field in first.schema if field.type != pa.float64() and field.name != "record"]
    with pq.ParquetWriter(stream, first.schema, compression="zstd", use_dictionary=repetitive) as writer:
        for part in chain([first], parts):
            writer.write_table(part)
    return stream.getvalue()


def read_parts(snapshot: Snapshot, name: str) -> Iterator[pa.RecordBatch]:
    return pq.ParquetFile(pa.BufferReader(snapshot.read(name + SUFFIX))).iter_batches(2_000)


def read_table(snapshot: Snapshot, name: str, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(snapshot.read(name + SUFFIX))).read(columns)


@dataclass(frozen=True)
class StoredTable:
    snapshot: Snapshot
    name: str

    def __call__(self) -> pa.Table:
        return read_table(self.snapshot, self.name)

    def schema(self) -> pa.Schema:
        return pq.read_schema(self.checked_path() or pa.BufferReader(self.snapshot.read(self.name + SUFFIX)))

    def checked_path(self) -> str | None:
        """Of a file that DuckDB can open itself, to read only the columns and rows that a query needs."""
        name = f"{self.snapshot.folder}/{self.name}{SUFFIX}"
        path = self.snapshot.root.address(name)
        if is_on_s3(path) or glob.escape(path) != path or not Path(path).is_file():
            return None
        if _digest(path, Path(path).stat().st_ctime_ns) != self.snapshot.files[self.name + SUFFIX]["sha256"]:
            raise DamagedResultError(name)
        return path


@lru_cache(maxsize=64)
def _digest(path: str, changed_at: int) -> str:
    with Path(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def tables_in(snapshot: Snapshot) -> LazyTables:
    names = (name.removesuffix(SUFFIX) for name in snapshot.files if name.endswith(SUFFIX))
    return {name: StoredTable(snapshot, name) for name in names}


def select(tables: LazyTables, sql: str, parameters: Sequence[Any] = ()) -> pa.Table:
    """Run one read-only DuckDB statement. `?` in it stands for the next of `parameters`."""
    import duckdb

    # Replacement scans would let a query read this process's variables as tables.
    config: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    words = set(re.findall(r"\w+", sql.lower()))
    try:
        with duckdb.connect(config=config) as connection:
            statements = connection.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise UsageError(
                    "A query is one SELECT, and changes nothing. A PIVOT must list its values with IN (...)."
                )
            for name, read in tables.items():
                if not words & {name, "tables", "information_schema"}:
                    continue
                if isinstance(read, StoredTable) and (path := read.checked_path()):
                    connection.read_parquet(path, hive_partitioning=False).create_view(name)
                else:
                    connection.register(name, read())
            return connection.sql(sql, params=list(parameters) or None).to_arrow_table()
    except duckdb.Error as error:
        raise UsageError(f"{error}\nThe tables are: {', '.join(tables)}.") from None
