"""A snapshot's Parquet tables, and SQL over tables."""

import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cohort_engine.schema.errors import UsageError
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
    return pq.ParquetFile(pa.BufferReader(snapshot.read(name + SUFFIX))).iter_batches(10_000)


def read_table(snapshot: Snapshot, name: str, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(snapshot.read(name + SUFFIX))).read(columns)


def tables_in(snapshot: Snapshot) -> LazyTables:
    names = (name.removesuffix(SUFFIX) for name in snapshot.files if name.endswith(SUFFIX))
    return {name: partial(read_table, snapshot, name) for name in names}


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
                if words & {name, "tables", "information_schema"}:
                    connection.register(name, read())
            return connection.sql(sql, params=list(parameters) or None).to_arrow_table()
    except duckdb.Error as error:
        raise UsageError(f"{error}\nThe tables are: {', '.join(tables)}.") from None
