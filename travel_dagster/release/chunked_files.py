"""A table written to CSV or Parquet one chunk at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import polars as pl

from travel_dagster.store.files import format_csv, is_csv, write_atomically, write_table

WriteChunk = Callable[[pl.DataFrame], object]


def write_chunks(chunks: Iterator[pl.DataFrame], path: Path) -> int:
    """Write `chunks` to `path` atomically, and return the row count."""
    first_chunk, *second_chunk = islice(chunks, 2)
    if not second_chunk:  # This spares a small table the import of PyArrow.
        write_table(first_chunk, path)
        return first_chunk.height
    open_writer, row_count = _open_csv if is_csv(path) else _open_parquet, 0
    with write_atomically(path) as draft, open_writer(draft, first_chunk.clear()) as write_chunk:
        for chunk in chain([first_chunk], second_chunk, chunks):
            write_chunk(chunk)
            row_count += chunk.height
    return row_count


@contextmanager
def _open_csv(path: Path, empty_table: pl.DataFrame) -> Iterator[WriteChunk]:
    header = format_csv(empty_table)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(header)
        yield lambda chunk: file.write(format_csv(chunk).removeprefix(header))


@contextmanager
def _open_parquet(path: Path, empty_table: pl.DataFrame) -> Iterator[WriteChunk]:
    from pyarrow.parquet import ParquetWriter

    with ParquetWriter(path, empty_table.to_arrow().schema) as writer:
        yield lambda chunk: writer.write_table(chunk.to_arrow())
