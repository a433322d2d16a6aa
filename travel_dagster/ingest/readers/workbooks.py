"""Excel workbooks. Every cell becomes the text that a CSV export would hold."""

import re
import zipfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import polars as pl
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.ingest.directories import open_binary
from travel_dagster.ingest.file_config import FileConfig
from travel_dagster.ingest.readers.limits import check_size
from travel_dagster.ingest.readers.sheet import (
    HEADER_SEARCH_ROWS,
    Sheet,
    find_header,
    make_default_names,
    make_sheet,
    normalize_names,
)

MAX_EMPTY_CELLS = 10_000_000
_MAX_EXACT_NUMBER = 1e15  # Excel keeps 15 significant digits.
_NONEMPTY_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br=["\']([A-Z]+)(\d+)[^>]*(?<!/)>')
_CHUNK_BYTES = 1 << 22


def read_workbook(path: Path, known_names: Collection[str], config: FileConfig) -> list[Sheet]:
    """Return the worksheet that `config` names, or else every visible one that is not empty."""
    with open_binary(path) as stream:
        with zipfile.ZipFile(stream) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
            for name in archive.namelist():
                with archive.open(name) as member:
                    _check_extent(path, member)
        stream.seek(0)
        workbook = CalamineWorkbook.from_filelike(stream)
    if config.sheet and config.sheet not in workbook.sheet_names:
        advice = format_suggestion(config.sheet, workbook.sheet_names)
        raise TravelError(f"{path} has no sheet {config.sheet!r}. {advice}")
    visible_names = [
        metadata.name
        for metadata in workbook.sheets_metadata
        if metadata.visible == SheetVisibleEnum.Visible and metadata.typ == SheetTypeEnum.WorkSheet
    ]
    sheets = []
    for name in [config.sheet] if config.sheet else visible_names:
        grid = _read_grid(workbook.get_sheet_by_name(name, load_merged_cells=True))
        if not grid:
            continue
        header, skipped_rows = make_default_names(len(grid[0])), 0
        if config.header:
            skipped_rows = find_header(grid[:HEADER_SEARCH_ROWS], known_names) + 1
            header = normalize_names(grid[skipped_rows - 1])
        schema = dict.fromkeys(header, pl.String)
        rows = pl.DataFrame(grid[skipped_rows:], schema=schema, orient="row")
        sheets.append(replace(make_sheet(path, rows, skipped_rows + 1), worksheet=name))
    return sheets


def _check_extent(path: Path, xml: IO[bytes]) -> None:
    """Refuse a sparse worksheet: Calamine allocates the whole rectangle around the cells."""
    cell_count = row_count = 0
    last_column = b""
    while chunk := xml.read(_CHUNK_BYTES):
        chunk += xml.readline(_CHUNK_BYTES)
        cells = _NONEMPTY_CELL.findall(chunk)
        cell_count += len(cells)
        row_count = max([row_count, *(int(row) for _, row in cells)])
        last_column = max({last_column, *(column for column, _ in cells)}, key=_parse_column)
    if row_count * _parse_column(last_column) > MAX_EMPTY_CELLS + 10 * cell_count:
        raise TravelError(
            f"{path} has a sheet that extends to {last_column.decode()}{row_count} but has only "
            f"{cell_count:,} values. Delete the cells outside the table, or save the table as CSV."
        )


def _parse_column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))


def _read_grid(worksheet: CalamineSheet) -> list[list[str | None]]:
    grid = [list(map(_format_cell, row)) for row in worksheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in worksheet.merged_cell_ranges or ():
        # A range within one row is a title or a wide cell, and holds its value only once.
        if bottom > top and top < len(grid) and left < len(grid[top]):
            for row in grid[top : bottom + 1]:
                row[left] = grid[top][left]
    return grid


def _format_cell(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float) and abs(value) >= _MAX_EXACT_NUMBER:
        return f"{value:.15E}"  # Still a number, but `to_ids` refuses it as a rounded id.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) or None
