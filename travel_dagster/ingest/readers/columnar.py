"""Parquet files and database results, whose Arrow columns become flat Polars columns."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow as pa
from pyarrow import parquet

from travel_dagster.ingest.database import Relation
from travel_dagster.ingest.directories import open_binary
from travel_dagster.ingest.readers.limits import check_width
from travel_dagster.ingest.readers.sheet import Sheet, compact_text, make_sheet, select_names

MAX_NESTED_FIELDS = 100
"""An object with more fields is a map from data to data, and stays one column of JSON text."""
_LABEL_COLUMNS = ("exclude", "category", "categories")
"""The columns whose text is later split at `|`."""


def read_parquet(path: Path, only: Collection[str] | None, max_rows: int | None) -> Sheet:
    with open_binary(path) as stream:
        file = parquet.ParquetFile(stream, coerce_int96_timestamp_unit="us")
        check_width(path, len(file.schema_arrow))
        # Spark and Hive write INT96 timestamps, which are in UTC but do not declare it.
        utc_names = {column.path for column in file.schema if column.physical_type == "INT96"}

        def read_column(name: str) -> pa.ChunkedArray:
            batches = file.iter_batches(max_rows, columns=[name]) if max_rows else iter(())
            batch = next(batches, None)
            column = (pa.table(batch) if batch else file.read([name]))[name]
            return column.cast(pa.timestamp("us", "UTC")) if name in utc_names else column

        names = select_names(file.schema_arrow.names, only)
        return _convert_columns(path, ((name, read_column(name)) for name in names), max_rows)


def read_relation(relation: Relation, only: Collection[str] | None, max_rows: int | None) -> Sheet:
    table = relation.read_rows(lambda names: select_names(names, only), max_rows)
    return _convert_columns(relation, zip(table.column_names, table.columns, strict=True), max_rows)


def _convert_columns(
    source: object, columns: Iterable[tuple[str, pa.ChunkedArray]], max_rows: int | None
) -> Sheet:
    """Convert `columns` one at a time, so that only one of them is held uncompacted."""
    converted: dict[str, pl.Series] = {}
    for name, array in columns:
        column = pl.Series(name, array.cast(_to_portable_type(array.type)))
        converted[name] = compact_text(_to_scalars(column))
        converted |= {nested.name: compact_text(nested) for nested in iterate_nested_fields(column)}
    pa.default_memory_pool().release_unused()  # Polars cannot reuse what Arrow has freed.
    sheet = make_sheet(source, pl.DataFrame(converted))
    return replace(sheet, is_truncated=sheet.rows.height == max_rows)


def _to_portable_type(arrow_type: pa.DataType) -> pa.DataType:
    """Polars has no extension types and no time zones such as +05:30."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return arrow_type.storage_type
    if pa.types.is_timestamp(arrow_type) and arrow_type.tz:
        return pa.timestamp(arrow_type.unit, "UTC")
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(_to_portable_type(field.type)) for field in arrow_type])
    return arrow_type


def iterate_nested_fields(column: pl.Series) -> Iterator[pl.Series]:
    """Yield each leaf field of a struct `column` under a dotted name: `properties.item_id`."""
    if isinstance(column.dtype, pl.Struct) and len(column.dtype.fields) <= MAX_NESTED_FIELDS:
        for name in column.struct.fields:
            field = column.struct.field(name).alias(f"{column.name}.{name}")
            if isinstance(field.dtype, pl.Struct):
                yield from iterate_nested_fields(field)
            else:
                yield _to_scalars(field)


def _to_scalars(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Struct):
        return column.struct.json_encode()
    if isinstance(column.dtype, pl.List | pl.Array):
        has_objects = isinstance(column.dtype.inner, pl.Struct)
        separator = "|" if column.name.lower() in _LABEL_COLUMNS else ","

        def format_list(cell: list[object]) -> str:
            if has_objects:
                return json.dumps(cell, default=str, ensure_ascii=False)
            return separator.join(map(str, cell))

        cells = [None if cell is None else format_list(cell) for cell in column.to_list()]
        return pl.Series(column.name, cells, pl.String)
    if isinstance(column.dtype, pl.Duration):
        return column.dt.total_seconds(fractional=True)
    if isinstance(column.dtype, pl.Binary):
        return _decode_binary(column)
    if isinstance(column.dtype, pl.Categorical | pl.Enum | pl.Null):
        return column.cast(pl.String)
    return column


def _decode_binary(column: pl.Series) -> pl.Series:
    """Values of 16 bytes that are not printable text are UUIDs, declared as such or not."""
    if (column.bin.size() == 16).all():
        digits = column.bin.encode("hex")
        if not digits.str.contains("^(?:[2-7].)*$").all():
            return digits.str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    cells = [None if cell is None else cell.decode(errors="backslashreplace") for cell in column]
    return pl.Series(column.name, cells, pl.String)
