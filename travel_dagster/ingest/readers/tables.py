"""Read a project's input files as its tables."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import polars.selectors as cs

from travel_dagster.dataset.compact import cast_to_strings
from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.dataset.schema import (
    COLUMNS,
    INPUT_TABLES,
    LOGS,
    REQUIRED,
    SCHEMAS,
    combine_named_tables,
    get_extra_columns,
    get_schema,
)
from travel_dagster.errors import attribute_errors
from travel_dagster.ingest.file_config import format_source
from travel_dagster.ingest.mapping import TableConfig, TablesConfig
from travel_dagster.ingest.readers import deriving, duplicates, linking, recency
from travel_dagster.ingest.readers.columns import ALIAS, Mapper, build_mapper
from travel_dagster.ingest.readers.erased import redact_reports
from travel_dagster.ingest.readers.loading import load_sources
from travel_dagster.ingest.readers.parsing import read_table_sheets
from travel_dagster.ingest.readers.read_report import ORIGIN, ReadReport
from travel_dagster.store.files import remove_path

_KEYS = {"items": "item_id", "users": "user_id", "deals": "deal_id"}
_EVENT_DEFINING_COLUMNS = {
    "events": (*REQUIRED["events"], "session_id", "anonymous_id", "event_type", "deal_id", "query"),
    "impressions": (*REQUIRED["impressions"], "user_id", "session_id", "clicked", "purchased"),
}


def read_tables(
    config: TablesConfig, root: Path, timezone: str, cache_directory: Path | None = None
) -> dict[str, pl.DataFrame]:
    """Return the tables of `schema.Tables` by name, and three reports on the reading.

    `quarantine` lists each rejected row. `reading` counts the outcomes of each file's rows.
    `findings` holds what the checks report: quarantined rows by kind, duplicate keys and
    unresolved references. `unlisted_items` has the ids in `items` that the catalogue lacks.

    With `cache_directory`, only the files that an earlier call has not seen are parsed.
    """
    configs = config.get_configured_tables()
    for path in cache_directory.glob("*") if cache_directory else ():
        if path.name not in configs:
            remove_path(path)
    tables: dict[str, pl.DataFrame] = {}
    reports: dict[str, ReadReport] = {}
    for name, table_config in configs.items():
        if log := table_config.derive_from:
            table_config = deriving.build_derived_config(table_config, configs[log], _KEYS[name])
        with attribute_errors(name.partition(".")[0]):
            mapper = build_mapper(name, table_config, root)
            tables[name], reports[name] = _load_table(mapper, root, timezone, cache_directory)
    tables = _resolve_references(tables, configs, reports)
    for name, table_config in configs.items():
        tables[name] = _finalize_rows(name, tables[name], table_config, reports[name])
    listings = [name for name in _KEYS if name in configs and not configs[name].derive_from]
    _report_findings(tables, listings, reports)
    if config.users and config.users.derive_from:
        tables["users"] = deriving.derive_users(tables["users"])
    if config.items and config.items.derive_from:
        other_log = tables.get("impressions") if config.items.derive_from == "events" else None
        tables["items"] = deriving.derive_items(tables["items"], other_log)
    tables = {name: rows.drop(ORIGIN, strict=False) for name, rows in tables.items()}
    if "events" not in tables:
        tables["events"] = duplicates.sort_rows(deriving.derive_events(tables["impressions"]))
    listed_items = tables["items"] if "items" in listings else None
    for name in ("items", "users"):
        referrers = {
            key: rows
            for key, rows in tables.items()
            if name == "users" or get_schema(key).adds_items
        }
        listing = linking.add_unlisted_ids(tables.get(name), _KEYS[name], referrers)
        tables[name] = duplicates.sort_rows(listing)
    report_tables = {
        "quarantine": pl.concat(report.build_quarantine() for report in reports.values()),
        "reading": pl.concat(report.build_row_counts() for report in reports.values()),
        "findings": pl.concat(report.build_findings() for report in reports.values()),
    }
    item_ids = tables["items"].select("item_id")
    unlisted_items = (
        item_ids.clear()
        if listed_items is None
        else item_ids.join(listed_items, on="item_id", how="anti", maintain_order="left")
    )
    return {
        **_assemble_tables(tables),
        **redact_reports(report_tables, ErasedUsers.load(root)),
        "unlisted_items": cast_to_strings(unlisted_items),
    }


def validate_mappings(config: TablesConfig, root: Path) -> None:
    """Raise TravelError for a setting that does not fit the header of its table's files."""
    for name, table_config in config.get_configured_tables().items():
        if table_config.derive_from:
            continue
        mapper = build_mapper(name, table_config, root)
        headers = []
        for source in table_config.list_sources(root):
            path, sheets = read_table_sheets(source, mapper, top=True)
            headers += [
                mapper.apply(path, sheet.rows.clear())[1] for sheet in sheets if sheet.names
            ]
        mapper.validate_settings(headers)


def read_event_log(
    config: TablesConfig, root: Path, timezone: str
) -> tuple[pl.DataFrame, ReadReport]:
    """Return the user, item, time and type of every event, reading no other columns."""
    name = "events" if config.events else "impressions"
    table_config, names = config.get_configured_tables()[name], _EVENT_DEFINING_COLUMNS[name]
    narrow_config = table_config.model_copy(
        update={
            "columns": {key: value for key, value in table_config.columns.items() if key in names},
            "values": {key: value for key, value in table_config.values.items() if key in names},
            "ignore": tuple(key for key in table_config.ignore if key.lower() in names),
            "context": (),
            "categorical": (),
        }
    )
    mapper = build_mapper(name, narrow_config, root)
    standard = {key: dtype for key, dtype in mapper.standard.items() if key in names}
    mapper = replace(mapper, standard=standard, keep_further=False, narrow=True)
    rows, report = _load_table(mapper, root, timezone)
    rows = _finalize_rows(name, rows, narrow_config, report)
    return (rows if name == "events" else deriving.derive_events(rows)), report


def _load_table(
    mapper: Mapper, root: Path, timezone: str, cache_directory: Path | None = None
) -> tuple[pl.DataFrame, ReadReport]:
    sources = mapper.config.list_sources(root)
    report = ReadReport(mapper.table, [format_source(source, root) for source in sources])
    report.report_skipped_files(mapper.config.list_skipped_files(root))
    rows = load_sources(
        sources,
        mapper,
        report,
        timezone,
        erased_users=ErasedUsers.load(root),
        cache_directory=cache_directory and cache_directory / mapper.table,
    )
    if mapper.table == "events":  # a log may have only sessions, or only deals and searches
        absent_columns = [name for name in ("user_id", "item_id") if name not in rows]
        rows = rows.with_columns(
            pl.lit(None, pl.Categorical).alias(name) for name in absent_columns
        )
    return rows, report


def _resolve_references(
    tables: dict[str, pl.DataFrame], configs: dict[str, TableConfig], reports: dict[str, ReadReport]
) -> dict[str, pl.DataFrame]:
    if "items" in configs and configs["items"].aliases:
        aliases = linking.build_alias_table(tables["items"], configs["items"])
        tables["items"] = tables["items"].drop(cs.starts_with(ALIAS))
        for name in _list_item_referrers(tables):
            tables[name] = linking.resolve_aliases(tables[name], tables["items"], aliases)
    for listing, key in _KEYS.items():
        if listing in tables:
            tables = linking.restore_leading_zeros(tables, listing, key, reports)
    return tables


def _list_item_referrers(tables: dict[str, pl.DataFrame]) -> list[str]:
    return [name for name, rows in tables.items() if name != "items" and "item_id" in rows]


def _finalize_rows(
    name: str, rows: pl.DataFrame, config: TableConfig, report: ReadReport
) -> pl.DataFrame:
    """Sort and deduplicate `rows`, and count those that are kept."""
    if config.derive_from:
        # The log's own report has the rows that are bad as events; only bad attributes are new.
        report.restrict_to_columns(set(config.columns) - {_KEYS[name], "timestamp"})
        rows = rows.drop_nulls("timestamp")
        report.count_rows("kept", rows)
        return rows
    calendar_order = duplicates.argsort_calendar(rows) if name == "availability" else None
    if calendar_order is not None:
        rows = rows[calendar_order]
    elif name == "events":
        rows = duplicates.sort_rows(rows)
        rows = duplicates.drop_overlap(rows, report) if config.files_overlap else rows
        rows = deriving.resolve_anonymous_ids(rows)
    else:
        rows = duplicates.sort_rows(duplicates.deduplicate_keys(rows, config, report))
    if name in LOGS:
        rows = recency.defer_outliers(rows, config, report)
        recency.check_new_rows(rows, config, report)
    report.count_rows("kept", rows)
    return rows


def _report_findings(
    tables: dict[str, pl.DataFrame], listings: list[str], reports: dict[str, ReadReport]
) -> None:
    for name in _list_item_referrers(tables):
        for listing in listings:
            key = _KEYS[listing]
            if key in tables[name] and listing != name:
                listed_ids = tables[listing][key]
                linking.report_unlisted_ids(tables[name], key, listed_ids, listing, reports[name])
    if "impressions" not in tables:
        return
    impressions = tables["impressions"]
    logged_names = get_extra_columns("impressions", impressions.drop(ORIGIN))
    for column in deriving.find_outcome_columns(impressions, logged_names):
        summary = f"{column} looks like an outcome and would leak the label. Add it to `ignore`."
        reason = "has a value only where the user clicked or bought"
        rows = impressions.drop_nulls(column)
        reports["impressions"].report_rows(rows, "outcomes", column, reason, summary)


def _assemble_tables(sections: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Return the `INPUT_TABLES` that have a section, with the named parts of each combined."""
    tables = {}
    for name in INPUT_TABLES:
        parts = {
            section.partition(".")[2]: _drop_empty_columns(name, rows)
            for section, rows in sections.items()
            if section.partition(".")[0] == name
        }
        if parts:
            tables[name] = (
                combine_named_tables(parts) if SCHEMAS[name].has_named_parts else parts[""]
            )
    return tables


def _drop_empty_columns(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    required = (*REQUIRED[name], "event_type")
    standard = [column for column in COLUMNS[name] if column in rows]
    names = [
        column
        for column in (*standard, *get_extra_columns(name, rows))
        if column in required or rows[column].null_count() < rows.height
    ]
    return (rows[names] if SCHEMAS[name].is_long else cast_to_strings(rows[names])).rechunk()
