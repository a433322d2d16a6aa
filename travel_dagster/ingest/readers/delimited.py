"""CSV and other delimited text. Every cell stays text, and every row keeps its line number."""

import csv
import io
import re
from collections.abc import Collection
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl

from travel_dagster.core.threads import map_in_threads
from travel_dagster.dataset.compact import map_distinct
from travel_dagster.errors import TravelError
from travel_dagster.ingest.file_config import FileConfig
from travel_dagster.ingest.readers.limits import MAX_LINE_BYTES, check_width
from travel_dagster.ingest.readers.sheet import (
    HEADER_SEARCH_ROWS,
    LINE,
    Sheet,
    choose_text_type,
    find_header,
    make_default_names,
    normalize_names,
    select_names,
)

SEPARATORS = ("\x01", "\t", "::", ";", "|", ",")  # In order of precedence. Hive writes \x01.
_UNIT_SEPARATOR = "\x1f"
_QUOTED = rb'"(?:[^"]++|"")*+"'
_BACKSLASH_QUOTED = rb'"(?:[^"\\]++|\\[\s\S])*+"'


def read_delimited(
    path: Path,
    data: bytes,
    known_names: Collection[str],
    config: FileConfig,
    only: Collection[str] | None,
    *,
    is_truncated: bool,
) -> Sheet:
    """Split `data`, which is UTF-8 with `\\n` line ends. `only` is as for `read_sheets`."""
    names, separator, skipped_lines = _read_header(path, data, known_names, config)
    offset = sum(map(len, islice(io.BytesIO(data), skipped_lines)))
    if len(separator.encode()) > 1:  # Arrow takes a single byte.
        pattern = rb"(" + _QUOTED + rb")|" + re.escape(separator.encode())
        data = re.sub(pattern, lambda match: match[1] or _UNIT_SEPARATOR.encode(), data[offset:])
        offset, separator = 0, _UNIT_SEPARATOR
    has_quotes = data.find(b'"', offset) >= 0
    if has_quotes:
        data, offset = _standardize_quotes(data, offset, separator)
    body = memoryview(data)[offset:]
    selected_names = select_names(names, only)
    rows, ragged = _split_records(path, body, names, selected_names, separator)
    is_complete = np.ones(rows.height + ragged.height, bool)
    is_complete[ragged["record"].to_numpy() - 1] = False
    line_counts = np.ones(len(is_complete), np.uint32)
    if has_quotes and data.count(b"\n", offset) + (not data.endswith(b"\n")) != len(line_counts):
        cells = rows
        if selected_names != names:
            cells, _ = _split_records(path, body, names, names, separator)
        line_counts[is_complete] += sum(
            map_distinct(cell, _count_breaks).to_numpy() for cell in cells
        )
        line_counts[~is_complete] += _count_breaks(ragged["value"]).to_numpy()
        if not is_truncated:
            _validate_quotes(path, body, separator, skipped_lines)
    lines = np.cumsum(line_counts, dtype=np.uint32) - line_counts + np.uint32(skipped_lines + 1)
    rows = rows.with_columns(pl.Series(LINE, lines[is_complete]))
    ragged = ragged.with_columns(pl.Series(LINE, lines[~is_complete]))
    is_blank = ragged["value"].str.replace_all(separator, "", literal=True).str.strip_chars() == ""
    if is_blank.any():
        rows = pl.concat([rows, ragged.filter(is_blank).select(LINE)], how="diagonal")
    reason = pl.format(f"has {{}} fields where the header has {len(names)}", "field_count")
    malformed = ragged.filter(~is_blank).select(LINE, "value", reason=reason)
    return Sheet(rows, malformed, has_semicolons=separator == ";")


def _read_header(
    path: Path, data: bytes, known_names: Collection[str], config: FileConfig
) -> tuple[list[str], str, int]:
    """Return the column names, the separator and the number of lines before the first record."""
    stream = io.BytesIO(data)
    raw_lines = [stream.readline(MAX_LINE_BYTES) for _ in range(HEADER_SEARCH_ROWS)]
    if max(map(len, raw_lines)) >= MAX_LINE_BYTES:
        raise _make_length_error(path)
    lines = [line.decode() for line in raw_lines if line]
    candidates = [config.separator] if config.separator else SEPARATORS
    pattern = "|".join(map(re.escape, candidates))
    cells = [re.split(pattern, line[:100_000].replace('"', "")) for line in lines]
    index = find_header(cells, known_names if config.header else ())
    separator = config.separator or _detect_separator(lines[index:])
    if '"' in lines[index]:  # This line may continue a header name that has a line break.
        while "".join(lines[:index]).count('"') % 2:
            index -= 1
    reader = csv.reader(
        (line.replace(separator, _UNIT_SEPARATOR) for line in lines[index:]),
        delimiter=_UNIT_SEPARATOR,
        skipinitialspace=True,
    )
    header = [name.replace(_UNIT_SEPARATOR, separator) for name in next(reader)] or [""]
    check_width(path, len(header))
    if not config.header:
        return make_default_names(len(header)), separator, 0
    return normalize_names(header), separator, index + reader.line_num


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that splits most `lines` into as many fields as the first."""
    header, *records = (re.sub(r'"[^"]*"', "", line) for line in lines)

    def count_consistent_records(separator: str) -> int:
        return sum(record.count(separator) == header.count(separator) for record in records)

    candidates = [separator for separator in SEPARATORS if separator in header]
    return max(candidates, key=count_consistent_records, default=",")


def _standardize_quotes(data: bytes, offset: int, separator: str) -> tuple[bytes, int]:
    """Rewrite the quoted fields after `offset` as RFC 4180 has them. Return text and offset."""
    field_start = rb"(^|" + re.escape(separator.encode()) + rb") *+"
    body = memoryview(data)[offset:]

    def convert_escapes(match: re.Match[bytes]) -> bytes:
        cell = re.sub(rb'\\(["\\])', rb"\1", match[2][1:-1])
        return match[1] + b'"' + cell.replace(b'"', b'""') + b'"'

    # Spark writes \" for a quote. In RFC 4180, \" ends a field such as "C:\temp\".
    if _contains(data, b'\\"', offset):
        valid_bytes = _count_valid_bytes(body, separator, _QUOTED)
        if _count_valid_bytes(body, separator, _BACKSLASH_QUOTED) > valid_bytes:
            pattern = field_start + rb"(" + _BACKSLASH_QUOTED + rb")"
            return re.sub(pattern, convert_escapes, data[offset:], flags=re.MULTILINE), 0
    # `a, "b, c"` has two fields, but Arrow accepts a quote only directly after the separator.
    if _contains(data, f'{separator} "'.encode(), offset):
        pattern = field_start + rb"(" + _QUOTED + rb")"
        return re.sub(pattern, rb"\1\2", data[offset:], flags=re.MULTILINE), 0
    return data, offset


def _contains(data: bytes, text: bytes, offset: int) -> bool:
    """Search for each byte of `text` first, which is many times faster if one is absent."""
    return all(data.find(part, offset) >= 0 for part in (*text, text))


def _count_valid_bytes(body: memoryview, separator: str, quoted_pattern: bytes) -> int:
    """Return the length of the leading records whose quoted fields match `quoted_pattern`."""
    delimiter = re.escape(separator.encode())
    field = rb"(?> *+" + quoted_pattern + rb' *+|(?! *")[^\n' + delimiter + rb"]*+)"
    match = re.match(rb"(?:" + field + rb"(?:" + delimiter + field + rb")*+(?:\n|\Z))*+", body)
    return match.end() if match else 0


def _validate_quotes(path: Path, body: memoryview, separator: str, skipped_lines: int) -> None:
    """Refuse an unclosed quote, which would turn the following rows into one cell."""
    # Text after a closing quote is harmless as long as the field stays on one line.
    single_line = rb'"(?:[^"\n]++|"")*+"[^\n' + re.escape(separator.encode()) + rb"]*+"
    valid_bytes = _count_valid_bytes(body, separator, rb"(?:%s|%s)" % (single_line, _QUOTED))
    if valid_bytes < len(body):
        line = skipped_lines + bytes(body[:valid_bytes]).count(b"\n") + 1
        raise TravelError(
            f'{path} line {line} opens a quote (") that is not closed where the field ends, '
            "so the lines after it cannot be separated. Close or remove it."
        )


def _split_records(
    path: Path, body: memoryview, names: list[str], selected_names: list[str], separator: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the records that have a field for each of `names`, and the other records.

    This uses Arrow because Polars pads a short record silently and cannot skip a long one.
    """
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    ragged: list[tuple[int | None, int, str]] = []

    def record_invalid_row(row: arrow_csv.InvalidRow) -> str:
        ragged.append((row.number, row.actual_columns, row.text))
        return "skip"

    def convert_batch(batch: pa.RecordBatch) -> pl.DataFrame:
        # A list, because Polars misreads a generator of more than 1,000 columns.
        return pl.DataFrame(
            [
                pl.Series(name, column.dictionary).cast(dtype).gather(pl.Series(column.indices))
                for name, column, dtype in zip(selected_names, batch.columns, dtypes, strict=True)
            ]
        )

    try:
        reader = arrow_csv.open_csv(
            pa.BufferReader(pa.py_buffer(body or b"\n")),
            # Arrow numbers the records only when it uses a single thread.
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=MAX_LINE_BYTES),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=record_invalid_row,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string())),
                include_columns=selected_names,
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        first_batches = list(islice(reader, 1))
        dtypes = [
            choose_text_type(len(column.dictionary), len(column))
            for batch in first_batches
            for column in batch.columns
        ]
        batches = map_in_threads(convert_batch, chain(first_batches, reader))
    except pa.ArrowInvalid as error:
        raise _make_length_error(path) from error
    if not (body and batches):
        batches = [pl.DataFrame(schema=dict.fromkeys(selected_names, pl.String))]
    schema = {"record": pl.UInt32, "field_count": pl.UInt32, "value": pl.String}
    return pl.concat(batches), pl.DataFrame(ragged, schema=schema, orient="row")


def _count_breaks(cells: pl.Series) -> pl.Series:
    return cells.str.count_matches("\n", literal=True).fill_null(0)


def _make_length_error(path: Path) -> TravelError:
    return TravelError(
        f"{path} has a row longer than the limit of {MAX_LINE_BYTES >> 20} MiB. "
        'Look for a quote (") that is never closed, or for missing line ends.'
    )
