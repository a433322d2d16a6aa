"""Parse and map sources, each independently of the others."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from travel_dagster.dataset.compact import cast_to_strings
from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.dataset.schema import LOGS, get_schema
from travel_dagster.errors import TravelError
from travel_dagster.ingest.file_config import Source
from travel_dagster.ingest.readers.cells import clean_cells, to_ids
from travel_dagster.ingest.readers.columns import Mapper
from travel_dagster.ingest.readers.currencies import find_currencies
from travel_dagster.ingest.readers.erased import drop_erased_rows, redact_values
from travel_dagster.ingest.readers.files import read_sheets
from travel_dagster.ingest.readers.read_report import FILE
from travel_dagster.ingest.readers.segments import Segment, SheetRecord
from travel_dagster.ingest.readers.sheet import LINE, RAW, Sheet, drop_filler_rows
from travel_dagster.ingest.readers.words import normalize_name

RECORD_IDS = "record ids"
"""The frame of a segment that has the hashes of unmapped id columns, such as `order_id`."""


def format_group_key(rows: pl.DataFrame, *, has_semicolons: bool) -> str:
    """Return a key that is equal for files of one format. It starts with `;` for semicolons."""
    return ";" * has_semicolons + repr(cast_to_strings(rows.clear()).schema)


@dataclass(frozen=True)
class SourceParser:
    mapper: Mapper
    erased_users: ErasedUsers
    has_many_sources: bool

    def parse_sources(self, sources: Iterable[tuple[str, int, Source]]) -> Segment:
        """Each of `sources` comes with its key and its number, from 1, among the table's."""
        records: list[SheetRecord] = []
        groups: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
        for key, number, source in sources:
            path, sheets = read_table_sheets(source, self.mapper)
            for sheet_index, sheet in enumerate(sheets):
                worksheet = sheet.worksheet if len(sheets) > 1 else None
                record = SheetRecord(key, len(records), worksheet)
                if sheet.names:
                    row_prefix = f"{number}.{sheet_index}:" if sheet_index else f"{number}:"
                    record, frames = self._map_sheet(record, path, sheet, row_prefix)
                    file_index = pl.lit(record.file_index, pl.UInt32).alias(FILE)
                    for group_key, rows in frames.items():
                        groups[group_key].append(rows.with_columns(file_index))
                records.append(record)
        return Segment(records, {key: concat_frames(frames) for key, frames in groups.items()})

    def _map_sheet(
        self, record: SheetRecord, path: Path, sheet: Sheet, row_prefix: str
    ) -> tuple[SheetRecord, dict[str, pl.DataFrame]]:
        mapper, rows = self.mapper, drop_filler_rows(sheet)
        mapped, header = mapper.apply(path, rows, row_prefix)
        kept = drop_erased_rows(mapped, mapper.config, self.erased_users)
        line_count = mapped[LINE].n_unique() if mapper.config.explode else mapped.height
        added_count = mapped.height - line_count
        row_counts = {
            "rows": sheet.rows.height + sheet.malformed.height + added_count,
            "empty": sheet.rows.height - rows.height,
            "filtered": rows.height + added_count - kept.height,
        }
        frames = {format_group_key(kept, has_semicolons=sheet.has_semicolons): kept}
        if mapper.table == "events" and (self.has_many_sources or sheet.worksheet):
            frames[RECORD_IDS] = _hash_record_ids(rows, mapper)
        record = record._replace(
            encoding=sheet.encoding,
            names=header.names,
            mapped_names=header.mapped_names,
            frame_keys=list(frames),
            row_counts=list(row_counts.items()),
            malformed=redact_values(sheet.malformed, self.erased_users).rows(),
            currencies=list(find_currencies(rows, kept, mapper).items()),
        )
        return record, frames


def get_source_path(source: Source) -> Path:
    """Return the path that the file name patterns of a table's settings are matched against."""
    return source if isinstance(source, Path) else Path(source.name)


def read_table_sheets(
    source: Source, mapper: Mapper, *, top: bool = False
) -> tuple[Path, list[Sheet]]:
    """Return the path by which `mapper` knows `source`, and its sheets that hold the table."""
    path = get_source_path(source)
    only = mapper.expected if mapper.narrow else None
    sheets = read_sheets(source, mapper.expected, mapper.config, top=top, only=only)
    return path, sheets if len(sheets) == 1 else _select_worksheets(sheets, path, mapper)


def _select_worksheets(sheets: list[Sheet], path: Path, mapper: Mapper) -> list[Sheet]:
    """Return the worksheets that hold the table of `mapper`, or else the nearest match."""
    expected_names, key = mapper.expected, get_schema(mapper.table).required[0]
    key_names = set(
        map(normalize_name, mapper.list_sources(key) if key in mapper.config.columns else [key])
    )

    def has_required_columns(sheet: Sheet) -> bool:
        try:
            mapper.apply(path, sheet.rows.clear())
        except TravelError:
            return False
        return True

    def get_known_names(sheet: Sheet) -> set[str]:
        return expected_names.intersection(map(normalize_name, sheet.names))

    def score_sheet(sheet: Sheet) -> tuple[bool, bool, int, int]:
        has_table_name = mapper.table in normalize_name(sheet.worksheet or "")
        # The sheet of a log names items and users too, but repeatedly.
        has_key = any(
            column.drop_nulls().is_unique().all() and column.count() > 0
            for column in sheet.rows
            if normalize_name(column.name) in key_names
        )
        return has_table_name, has_key, len(get_known_names(sheet)), sheet.rows.height

    usable_sheets = list(filter(has_required_columns, sheets))
    if usable_sheets and mapper.table in LOGS:
        return usable_sheets
    best_sheet = max(usable_sheets or sheets, key=score_sheet)
    best_names = get_known_names(best_sheet)
    matches = [sheet for sheet in usable_sheets if get_known_names(sheet) == best_names]
    return matches or [best_sheet]


def _hash_record_ids(rows: pl.DataFrame, mapper: Mapper) -> pl.DataFrame:
    """Return `LINE` and the hashes of the unmapped id columns whose values rarely repeat."""
    expected_names = mapper.expected
    hashes = {
        normalize_name(column.name): to_ids(clean_cells(column)).hash()
        for column in rows
        if normalize_name(column.name).endswith(("id", "编号"))
        and normalize_name(column.name) not in expected_names
        if column.dtype != RAW and 2 * column.n_unique() > len(column)
    }
    return rows.select(LINE, **hashes) if hashes else rows.select(LINE).clear()


def concat_frames(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """A column may be categorical in one file and not in another. The longest file decides."""
    types = max(frames, key=len).schema

    def cast_columns(rows: pl.DataFrame) -> pl.DataFrame:
        changes = pl.Schema({name: types[name] for name in rows.columns if name in types})
        return rows if rows.schema == types else rows.cast(changes)

    return pl.concat(map(cast_columns, frames), how="diagonal")
