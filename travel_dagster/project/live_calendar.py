"""The calendar that every release follows: the newest checked table, and the posted updates."""

import io
import sqlite3
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path

import polars as pl

from travel_dagster.dataset.availability import SCHEMA, UNSTATED, Calendar, encode_availability
from travel_dagster.dataset.clock import ALWAYS, SECOND
from travel_dagster.dataset.vocabulary import Vocabulary
from travel_dagster.errors import DamagedFileError
from travel_dagster.store.files import report_damage, write_atomically

TABLE_FILE, UPDATES_FILE = "availability.parquet", "availability.sqlite"
BUSY_TIMEOUT_SECONDS = 30
CELL = ["item_id", "night"]
EMPTY_VALUES = {"state": UNSTATED, "price": None}

Update = tuple[str, int, int, int, float | None]
"""A row in `dataset.availability.SCHEMA`."""

_CREATE_STATEMENT = """
CREATE TABLE IF NOT EXISTS updates (
    number INTEGER PRIMARY KEY AUTOINCREMENT, item_id TEXT, night INTEGER, time INTEGER,
    state INTEGER, price REAL, UNIQUE (item_id, night)
)"""
# Replacing a cell's row gives it a new `number`, which is how readers find it.
_WRITE_STATEMENT = f"""
INSERT OR REPLACE INTO updates (item_id, night, time, state, price)
SELECT ?1, ?2, ?3, coalesce(nullif(?4, {UNSTATED}), state, {UNSTATED}), coalesce(?5, price)
FROM (SELECT 1) LEFT JOIN updates ON item_id = ?1 AND night = ?2
WHERE time IS NULL OR time <= ?3"""


class PostedUpdates:
    """The latest posted state and price of each item and night, in SQLite."""

    def __init__(self, releases_directory: Path) -> None:
        self.path = releases_directory / UPDATES_FILE

    def write(self, updates: Sequence[Update]) -> int:
        """Store all of `updates` or none, and return how many are not older than a stored one."""
        with closing(self._connect()) as connection, connection:
            return connection.executemany(_WRITE_STATEMENT, updates).rowcount

    def read(self, after_number: int = 0) -> pl.DataFrame | None:
        """Return the rows, with their `number`, that follow `after_number`, or None if none do."""
        if not self.path.exists():
            return None
        query = "SELECT * FROM updates WHERE number > ?"
        rows = self._reader.execute(query, (after_number,)).fetchall()
        return pl.DataFrame(rows, {"number": pl.Int64, **SCHEMA}, orient="row") if rows else None

    def clear_values(self, column: str, numbers: pl.Series) -> None:
        """Withdraw the state or the price, as `column` says, of the rows with `numbers`."""
        statement = f"UPDATE updates SET {column} = ? WHERE number = ?"
        with closing(self._connect()) as connection, connection:
            connection.executemany(statement, ((EMPTY_VALUES[column], each) for each in numbers))

    @cached_property
    def _reader(self) -> sqlite3.Connection:
        """It stays open, because connecting would cost each request a quarter of a millisecond."""
        connection = self._connect()
        weakref.finalize(self, connection.close)
        return connection

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, BUSY_TIMEOUT_SECONDS, check_same_thread=False)
        connection.execute(_CREATE_STATEMENT)
        return connection


class LiveCalendar:
    """Loads the calendar on first use, and then follows the updates of every process."""

    def __init__(self, releases_directory: Path, ids: Vocabulary) -> None:
        """`ids` are the places of the release."""
        self.updates = PostedUpdates(releases_directory)
        self._releases_directory, self.ids = releases_directory, ids
        self._calendar: Calendar | None = None
        self._last_number = 0
        self._lock = threading.Lock()

    def load_calendar(self) -> Calendar:
        """Return the calendar with every update that has been stored so far."""
        with self._lock:
            if self._calendar is None:
                self._calendar = Calendar(_read_table(self._releases_directory), self.ids)
            with report_damage(self.updates.path):
                updates = self.updates.read(self._last_number)
            if updates is not None:
                self._calendar.apply_updates(updates)
                self._last_number = updates["number"][-1]
            return self._calendar


def serialize_table(table: pl.DataFrame | None) -> bytes:
    """Return the input table `availability` as the live file, or no bytes if there is none."""
    buffer = io.BytesIO()
    if table is not None:
        encode_availability(table).write_parquet(buffer, compression="lz4", statistics=False)
    return buffer.getvalue()


def publish_calendar(releases_directory: Path, content: bytes) -> None:
    """Replace the live table by `content`, and withdraw the posted updates that it outdates.

    `content` is the result of `serialize_table`.
    """
    path, posted_updates = releases_directory / TABLE_FILE, PostedUpdates(releases_directory)
    if content == (path.read_bytes() if path.exists() else b""):
        return
    if not content:
        path.unlink()
        return
    updates = posted_updates.read()
    if updates is not None:
        table = pl.read_parquet(content)
        try:
            previous_table = _read_table(releases_directory)
        except DamagedFileError:
            previous_table = table
        for column in EMPTY_VALUES:
            outdated_numbers = _find_outdated(updates, previous_table, table, column)
            posted_updates.clear_values(column, outdated_numbers)
    with write_atomically(path) as draft:
        draft.write_bytes(content)


def _find_outdated(
    updates: pl.DataFrame, previous_table: pl.DataFrame, table: pl.DataFrame, column: str
) -> pl.Series:
    """Return the numbers of the `updates` for whose `column` the `table` has a newer value.

    A row without `valid_from` is newer if it differs from the `previous_table`.
    """
    is_stated = pl.col(column).ne_missing(EMPTY_VALUES[column])
    has_begun = pl.col("time") <= int(time.time() * SECOND)

    def select_newest(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.join(updates, on=CELL, how="semi", maintain_order="left")
        return rows.filter(is_stated, has_begun).unique(CELL, keep="last")

    cells = updates.join(select_newest(table), on=CELL, suffix="_new").join(
        select_newest(previous_table), on=CELL, how="left", suffix="_previous"
    )
    has_changed = pl.col(f"{column}_new").ne_missing(pl.col(f"{column}_previous"))
    is_later = pl.col("time_new") > pl.col("time")
    is_outdated = pl.when(pl.col("time_new") == ALWAYS).then(has_changed).otherwise(is_later)
    return cells.filter(is_outdated)["number"]


def _read_table(releases_directory: Path) -> pl.DataFrame:
    path = releases_directory / TABLE_FILE
    if not path.exists():
        return SCHEMA.to_frame()
    with report_damage(path):
        return pl.read_parquet(path, glob=False).match_to_schema(SCHEMA)
