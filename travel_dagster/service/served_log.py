"""The served log: a Parquet file a day of posted events and of served lists, in input format."""

import math
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from pathlib import Path

import polars as pl
import polars.selectors as cs
from filelock import BaseFileLock, FileLock

from travel_dagster.dataset.deals import attribute_orders, select_deal_events
from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.dataset.requests import with_time
from travel_dagster.dataset.schema import (
    COLUMNS,
    NUMBER,
    SERVING_COLUMNS,
    TEXT,
    TIME,
    with_visitor_ids,
)
from travel_dagster.errors import TravelError
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.service.attribution import IMPRESSION_KEY, attribute_events
from travel_dagster.service.journal import Journal, PendingRow
from travel_dagster.store.files import DRAFT_PREFIX, remove_path, write_table
from travel_dagster.store.fingerprint import hash_file

IMPRESSION_TABLES = {"places": "impressions", "deals": "deal_impressions"}
"""Lists of deals have their own table: read as impressions, their ids would be taken for items."""
STAY_DATES = ("check_in", "check_out")
BATCH_SIZE = 50_000
VISITOR_COLUMNS = ("user_id", "session_id")
_SCHEMAS = {
    "events": COLUMNS["events"] | {"event_id": TEXT, "request_id": TEXT},
    "requests": dict.fromkeys(["request_id", *VISITOR_COLUMNS, "release", "strategy"], TEXT)
    | {"timestamp": TIME, "degraded": TEXT, "request": TEXT, "exploration_pool": TEXT},
    **dict.fromkeys(
        IMPRESSION_TABLES.values(),
        COLUMNS["impressions"]
        | dict.fromkeys(SERVING_COLUMNS, TEXT)
        | {"exploration_propensity": NUMBER},
    ),
}


class ServedLog:
    """Several hosts can write one directory.

    Every step is idempotent, so a kill neither loses nor duplicates a row.
    """

    def __init__(self, project: ProjectFolder) -> None:
        self.project = project
        self.directory = project.path / project.config.service.log
        self.window = timedelta(hours=project.config.service.attribution_hours)

    def validate_output_paths(self) -> None:
        """Raise `TravelError` if the log or the journal would be written among the input files."""
        project_directory = self.project.path.resolve()
        input_paths = [
            (project_directory / Path(pattern).expanduser()).resolve()
            for table in self.project.config.tables.get_configured_tables().values()
            for pattern in table.patterns
        ]
        for path in input_paths:
            data_directory = path if path.is_dir() else path.parent
            # A file beside travel.toml, or above it, does not make its parent a data directory.
            is_beside_project = not path.is_dir() and project_directory.is_relative_to(path.parent)
            if is_beside_project or path.is_relative_to(self.directory.resolve()):
                continue
            for setting in ("log", "journal"):
                output_path = project_directory / getattr(self.project.config.service, setting)
                if output_path.resolve().is_relative_to(data_directory):
                    raise TravelError(
                        f"service.{setting} would be written into your data in {data_directory}. "
                        "Set it elsewhere."
                    )

    def list_files(self, table: str) -> list[Path]:
        return sorted((self.directory / table).glob("[0-9]*.parquet"))

    def compute_file_digests(self) -> list[tuple[str, str, str]]:
        """Return the table, name and digest of every file."""
        return [
            (table, path.name, hash_file(path))
            for table in _SCHEMAS
            for path in self.list_files(table)
        ]

    def read_table(
        self, table: str, days: Iterable[date] | None = None, columns: Sequence[str] | None = None
    ) -> pl.DataFrame:
        """Return `table` for `days`, or all of it. Columns that an older file lacks are null."""
        paths = self.list_files(table)
        if days is not None:
            paths = [self._get_path(table, day) for day in sorted(days)]
        empty_table = self._apply_schema(table, pl.DataFrame(schema={"time": pl.Int64}))
        scans = [pl.scan_parquet(path, glob=False) for path in paths if path.exists()]
        local_time = pl.col("timestamp").dt.convert_time_zone(self.project.config.timezone)
        parts = [empty_table.lazy(), *(scan.with_columns(local_time) for scan in scans)]
        return pl.concat(parts, how="diagonal_relaxed").select(columns or pl.all()).collect()

    def update(self, journal: Journal, deals: pl.DataFrame) -> None:
        """Add the journal's pending rows, and attribute clicks and purchases to earlier lists."""
        with self._lock():
            while True:
                events = journal.read_pending("events", "logged", BATCH_SIZE)
                lists = journal.read_pending("lists", "logged", BATCH_SIZE)
                changed_days = self._add_events(events) | self._add_lists(lists)
                self._update_outcomes(changed_days, deals)
                # Only now are the files synced, so a power cut cannot lose a flagged row.
                journal.set_flag("events", "logged", events)
                journal.set_flag("lists", "logged", lists)
                if max(len(events), len(lists)) < BATCH_SIZE:
                    return

    def erase_users(self, erased_users: ErasedUsers) -> int:
        """Delete the rows of `erased_users` from every file, and return how many there were."""
        row_count = 0
        with self._lock():
            for table in _SCHEMAS:
                for temporary_path in (self.directory / table).glob(f"{DRAFT_PREFIX}*"):
                    remove_path(temporary_path)
                for path in self.list_files(table):
                    rows = pl.read_parquet(path, glob=False)
                    remaining_rows = rows.filter(~erased_users.match_rows(rows))
                    if remaining_rows.height < rows.height:
                        write_table(remaining_rows, path)
                        row_count += rows.height - remaining_rows.height
        return row_count

    def _lock(self) -> BaseFileLock:
        self.directory.mkdir(parents=True, exist_ok=True)
        return FileLock(self.directory / ".lock")

    def _add_events(self, events: list[PendingRow]) -> set[date]:
        if not events:
            return set()
        rows = _decode_rows(events).drop("click", strict=False)
        return self._merge_rows("events", rows, key=[*VISITOR_COLUMNS, "event_id"])

    def _add_lists(self, lists: list[PendingRow]) -> set[date]:
        changed_days: set[date] = set()
        if not lists:
            return changed_days
        served = _decode_rows(lists)
        requests = self._apply_schema("requests", served).select(*_SCHEMAS["requests"])
        self._merge_rows("requests", with_time(requests), key=["request_id"])
        served = served.drop("request", "exploration_pool", strict=False)
        served = served.filter(pl.col("items").list.len() > 0)
        for (offers,), rows in served.group_by("offers"):
            rows = rows.drop("offers").explode("items").unnest("items")
            rows = rows.with_columns(randomized=False)
            changed_days |= self._merge_rows(IMPRESSION_TABLES[offers], rows, key=["request_id"])
        return changed_days

    def _merge_rows(self, table: str, rows: pl.DataFrame, key: list[str]) -> set[date]:
        """Add `rows` to the daily files. Of the events or lists with one `key`, keep the first."""
        rows = self._apply_schema(table, rows).with_columns(day=pl.col("timestamp").dt.date())
        rows_by_day = rows.partition_by("day", as_dict=True, include_key=False)
        is_first = pl.col("timestamp") == pl.col("timestamp").min().over(key)
        sort_keys = ["timestamp", *key, *["position"] * (table in IMPRESSION_TABLES.values())]
        for (day,), new_rows in sorted(rows_by_day.items()):
            # A retry can fall on the day after the original.
            previous_keys = self.read_table(table, [day - timedelta(1)], key)
            new_rows = new_rows.join(previous_keys, on=key, how="anti", nulls_equal=True)
            merged = pl.concat([self.read_table(table, [day]), new_rows], how="diagonal_relaxed")
            merged = merged.filter(is_first).unique(sort_keys, keep="first").sort(sort_keys)
            if merged.height:
                write_table(merged, self._get_path(table, day))
        return {day for (day,) in rows_by_day}

    def _update_outcomes(self, changed_days: set[date], deals: pl.DataFrame) -> None:
        """Recompute `clicked` and `purchased` wherever events of `changed_days` can affect them."""
        window_days = math.ceil(self.window / timedelta(1))
        affected_days = _shift_days(changed_days, range(-window_days, 1))
        context_days = _shift_days(affected_days, range(-window_days, window_days + 1))
        events = with_visitor_ids(self.read_table("events", context_days))
        columns = [*IMPRESSION_KEY, *VISITOR_COLUMNS, "timestamp"]
        for offers, table in IMPRESSION_TABLES.items():
            item_events = (
                select_deal_events(events) if offers == "deals" else attribute_orders(events, deals)
            )
            impressions = with_visitor_ids(self.read_table(table, context_days, columns))
            outcomes = attribute_events(impressions, item_events, self.window)
            for day in sorted(affected_days):
                rows = self.read_table(table, [day])
                updated_rows = (
                    rows.drop("clicked", "purchased")
                    .join(outcomes, on=IMPRESSION_KEY, how="left", maintain_order="left")
                    .with_columns(pl.col("clicked", "purchased").fill_null(False))
                    .select(rows.columns)
                )
                if not updated_rows.equals(rows):
                    write_table(updated_rows, self._get_path(table, day))

    def _apply_schema(self, table: str, rows: pl.DataFrame) -> pl.DataFrame:
        """Return journal `rows` with every standard column of `table` first, in its type."""
        schema = _SCHEMAS[table]
        # The journal holds dates as ISO text.
        text_dates = cs.string() & cs.by_name(*STAY_DATES, require_all=False)
        rows = rows.with_columns(text_dates.str.to_date("%F"))
        columns = {
            name: (pl.col(name) if name in rows else pl.lit(None)).cast(dtype)
            for name, dtype in schema.items()
        }
        utc_time = pl.col("time").cast(pl.Datetime("us", "UTC"))
        columns["timestamp"] = utc_time.dt.convert_time_zone(self.project.config.timezone)
        return rows.with_columns(**columns).select(*schema, pl.exclude(*schema, "time"))

    def _get_path(self, table: str, day: date) -> Path:
        return self.directory / table / f"{day}.parquet"


def _shift_days(days: set[date], offsets: range) -> set[date]:
    return {day + timedelta(offset) for day in days for offset in offsets}


def _decode_rows(rows: list[PendingRow]) -> pl.DataFrame:
    return pl.read_ndjson(b"\n".join(row.body for row in rows), infer_schema_length=None)
