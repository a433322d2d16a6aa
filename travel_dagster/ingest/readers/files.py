"""Any supported source as a `Sheet`."""

import csv
import re
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow as pa
from python_calamine import CalamineError

from travel_dagster.errors import TravelError
from travel_dagster.ingest import directories
from travel_dagster.ingest.database import Relation
from travel_dagster.ingest.file_config import FileConfig, Source
from travel_dagster.ingest.readers.columnar import read_parquet, read_relation
from travel_dagster.ingest.readers.decoding import read_utf8
from travel_dagster.ingest.readers.delimited import read_delimited
from travel_dagster.ingest.readers.json_lines import read_json_lines
from travel_dagster.ingest.readers.sheet import RAW, Sheet, make_sheet
from travel_dagster.ingest.readers.words import normalize_name
from travel_dagster.ingest.readers.workbooks import read_workbook

TOP_ROWS, TOP_BYTES = 50_000, 16 << 20
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".orc", ".avro", ".bz2", ".xz", ".zst", ".7z", ".tar")
_JSON_START = re.compile(rb'\{\s*"')
_READ_ERRORS = (
    *(OSError, EOFError, NotImplementedError, zlib.error, zipfile.BadZipFile, csv.Error),
    *(pl.exceptions.PolarsError, pa.ArrowException, CalamineError),
)


def read_sheets(
    source: Source,
    known_names: Collection[str],
    config: FileConfig | None = None,
    *,
    top: bool = False,
    only: Collection[str] | None = None,
) -> list[Sheet]:
    """Read `source` as one sheet, or a workbook as one sheet for each worksheet.

    Args:
        source: A file, a member of a zip archive or a database relation.
        known_names: The expected normalized column names, which tell the header from a title.
        config: The format settings.
        top: Whether the first `TOP_ROWS` rows or `TOP_BYTES` bytes suffice.
        only: The `normalize_name` names of the columns that suffice.
    """
    if isinstance(source, Relation):
        return [read_relation(source, only, TOP_ROWS if top else None)]
    if not directories.get_disk_path(source).exists():
        raise TravelError(f"{source} does not exist.")
    if source.suffix.lower() == ".zip":
        members = directories.list_data_files(source)
        if len(members) != 1:
            raise TravelError(f"{source} has {len(members)} data files. Name one: {source}/FILE.")
        source = members[0]
    try:
        sheets = _read_file(source, known_names, config or FileConfig(), top, only)
    except _READ_ERRORS as error:
        cause = str(error).strip().partition("\n")[0]
        raise TravelError(
            f"{source} cannot be read ({cause}). "
            "If it is damaged or still being written, export it again."
        ) from error
    sheets = [_add_partition_columns(sheet, source) for sheet in sheets if sheet.names]
    return sheets or [make_sheet(source, pl.DataFrame())]


def read_sheet(
    source: Source,
    known_names: Collection[str],
    config: FileConfig | None = None,
    *,
    top: bool = False,
    only: Collection[str] | None = None,
) -> Sheet:
    """Return the first of `read_sheets` that has the most `known_names`."""
    sheets = read_sheets(source, known_names, config, top=top, only=only)
    return max(
        sheets, key=lambda sheet: sum(normalize_name(name) in known_names for name in sheet.names)
    )


def _read_file(
    path: Path,
    known_names: Collection[str],
    config: FileConfig,
    top: bool,
    only: Collection[str] | None,
) -> list[Sheet]:
    suffix = directories.get_format_suffix(path)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise TravelError(
            f"{path}: {suffix} files cannot be read. Save it as CSV, JSON Lines, Parquet or xlsx."
        )
    if suffix == ".txt" or suffix not in directories.SUFFIXES:
        with directories.open_binary(path) as stream:
            head = stream.read(4)
        suffix = ".parquet" if head == b"PAR1" else ".jsonl" if _JSON_START.match(head) else ".txt"
    if suffix == ".parquet":
        return [read_parquet(path, only, TOP_ROWS if top else None)]
    if suffix == ".xlsx":
        return read_workbook(path, known_names, config)
    data, encoding, is_truncated = read_utf8(path, config.encoding, TOP_BYTES if top else None)
    if not data or data.isspace():
        return []
    if suffix not in directories.JSON_SUFFIXES:
        sheet = read_delimited(path, data, known_names, config, only, is_truncated=is_truncated)
    elif is_truncated and data.lstrip()[:1] == b"[":  # An array cannot be parsed in part.
        return _read_file(path, known_names, config, False, only)
    else:
        sheet = read_json_lines(path, data)
    return [replace(sheet, encoding=encoding, is_truncated=is_truncated)]


def _add_partition_columns(sheet: Sheet, path: Path) -> Sheet:
    stored_names = set(map(normalize_name, sheet.names))
    columns = {
        name: pl.lit(value, pl.String).cast(RAW)
        for name, value in directories.parse_partition_values(path).items()
        if normalize_name(name) not in stored_names
    }
    return replace(sheet, rows=sheet.rows.with_columns(**columns), partition_names=tuple(columns))
