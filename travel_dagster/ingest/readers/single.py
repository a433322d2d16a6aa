"""Read one file or frame from a caller. Each row needs an answer, so a bad one is an error."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from travel_dagster.dataset.compact import cast_to_strings
from travel_dagster.dataset.schema import COLUMNS
from travel_dagster.errors import TravelError
from travel_dagster.ingest.mapping import TableConfig
from travel_dagster.ingest.readers.cells import PADDING, nullify_tokens, to_text
from travel_dagster.ingest.readers.columns import Mapper
from travel_dagster.ingest.readers.files import read_sheet
from travel_dagster.ingest.readers.loading import load_sources
from travel_dagster.ingest.readers.read_report import ORIGIN, ReadReport, format_first_entry
from travel_dagster.ingest.readers.sheet import LINE


def read_table(
    path: Path, name: str, timezone: str, like: Mapping[str, pl.DataType] | None = None
) -> pl.DataFrame:
    """Read the table `name` from a file with the standard column names, in the file's order.

    `like` has the project's types of further columns.
    """
    report = ReadReport(name, [str(path)])
    mapper = Mapper(
        name, TableConfig(path=str(path)), COLUMNS[name], keep_further=True, configurable=False
    )
    rows = load_sources([path], mapper, report, timezone, like)
    if name == "requests":
        duplicates = rows.filter(~pl.col("request_id").is_first_distinct())
        reason = "is the id of an earlier request"
        report.quarantine_rows(duplicates, "keys", "request_id", duplicates["request_id"], reason)
    raise_for_bad_rows(report)
    return cast_to_strings(rows.drop(ORIGIN))


def raise_for_bad_rows(report: ReadReport) -> None:
    bad_rows = report.build_quarantine()
    if bad_rows.height:
        others = f" There are {bad_rows.height - 1:,} more bad rows." * (bad_rows.height > 1)
        raise TravelError(f"{format_first_entry(bad_rows)}.{others}")


def read_text_table(path: Path) -> pl.DataFrame:
    """Read every column as trimmed text. Blank lines are skipped; `""` is a row of nulls."""
    sheet = read_sheet(path, {"name", "category"})
    if not sheet.names:
        raise TravelError(f"{path} is empty: it has not even a header.")
    if sheet.malformed.height:
        line, value, reason = sheet.malformed.row(0)
        raise TravelError(f"{path} line {line}: {value[:80]!r} {reason}.")
    rows = sheet.rows.drop(LINE).filter(pl.any_horizontal(pl.all().is_not_null()))
    return pl.DataFrame(
        [nullify_tokens(to_text(column).str.strip_chars(PADDING), [""]) for column in rows]
    )
