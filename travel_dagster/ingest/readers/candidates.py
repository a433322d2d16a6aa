"""Apply the mapping of impressions to a caller's candidates, so that serving matches training."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from travel_dagster.dataset.compact import cast_to_strings
from travel_dagster.dataset.schema import COLUMNS, NUMBER, TEXT
from travel_dagster.ingest.mapping import Computed, TableConfig
from travel_dagster.ingest.readers.columns import Mapper
from travel_dagster.ingest.readers.files import read_sheet
from travel_dagster.ingest.readers.loading import parse_batches
from travel_dagster.ingest.readers.read_report import FILE, ORIGIN, ReadReport
from travel_dagster.ingest.readers.rows import RowParser
from travel_dagster.ingest.readers.sheet import LINE, Sheet, drop_filler_rows
from travel_dagster.ingest.readers.single import raise_for_bad_rows
from travel_dagster.ingest.readers.words import normalize_name

_STANDARD_TYPES = {"request_id": TEXT, "item_id": TEXT, "position": NUMBER}
# Labels and columns of the request, which a candidate does not have.
_EXCLUDED_COLUMNS = COLUMNS["impressions"].keys() - _STANDARD_TYPES.keys()


def read_candidates(
    source: Path | pl.DataFrame,
    mapping: TableConfig | None,
    timezone: str,
    like: Mapping[str, pl.DataType] | None = None,
) -> pl.DataFrame:
    """Read candidates whose columns have the export's names or the standard ones.

    Args:
        source: A file or a frame with a row for each candidate.
        mapping: The `[tables.impressions]` settings with which the ranker was trained.
        timezone: The project's time zone.
        like: The types that further columns had in training.

    Returns:
        `request_id`, `item_id`, `position` if `source` has it, and the further columns under
        their names in training, in the order of `source`. A mapped column is absent if its
        inputs are.

    Raises:
        TravelError: A required column is missing, or a cell cannot be read.
    """
    path = source if isinstance(source, Path) else Path("candidates")
    mapping = mapping or TableConfig(path=str(path))
    if isinstance(source, Path):
        sheet = read_sheet(source, _build_mapper(mapping).expected)
    else:
        sheet = Sheet(source.with_row_index(LINE, 1))
    report = ReadReport("candidates", [str(path)])
    file_index = pl.lit(0, pl.UInt32).alias(FILE)
    broken = sheet.malformed.with_columns(file_index)
    report.quarantine_rows(broken, "lines", None, broken["value"], broken["reason"])

    mapper = _build_mapper(_adapt_mapping(mapping, sheet.names))
    rows = drop_filler_rows(sheet) if isinstance(source, Path) else sheet.rows
    rows, _ = mapper.apply(path, _add_export_names(rows, mapping))
    parser = RowParser(mapper.config, timezone, report, sheet.has_semicolons)
    rows = parse_batches([(parser, rows.with_columns(file_index))], mapper, like)
    raise_for_bad_rows(report)
    return cast_to_strings(rows.drop(ORIGIN))


def _build_mapper(mapping: TableConfig) -> Mapper:
    standard = _STANDARD_TYPES | dict.fromkeys(mapping.categorical, TEXT)
    return Mapper("candidates", mapping, standard, keep_further=True, configurable=False)


def _adapt_mapping(mapping: TableConfig, names: list[str]) -> TableConfig:
    """Return the part of `mapping` that applies to candidates with the columns `names`."""
    columns = {key: value for key, value in mapping.columns.items() if key not in _EXCLUDED_COLUMNS}
    incoming_position = mapping.columns.get("incoming_position", "incoming_position")
    if isinstance(incoming_position, Computed) or incoming_position in names:
        columns["position"] = incoming_position
    # It must match the caller's requests, which a line number does not.
    if "request_id" in names or columns.get("request_id") == Computed(row_id=True):
        columns.pop("request_id", None)
    excluded_sources = [
        source
        for key, source in mapping.columns.items()
        if key not in columns and isinstance(source, str)
    ]
    ignore = (*mapping.ignore, *_EXCLUDED_COLUMNS, *excluded_sources)
    return mapping.model_copy(update={"columns": columns, "ignore": ignore, "where": None})


def _add_export_names(rows: pl.DataFrame, mapping: TableConfig) -> pl.DataFrame:
    """Copy standard columns to the export's names, which the `sql` expressions refer to."""
    names = {normalize_name(name): name for name in rows.columns}
    return rows.with_columns(
        **{
            source: pl.col(names[normalize_name(key)])
            for key, source in mapping.columns.items()
            if isinstance(source, str) and normalize_name(key) in names
            if normalize_name(source) not in names and source not in mapping.explode
        }
    )
