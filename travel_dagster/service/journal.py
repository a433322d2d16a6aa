"""This host's posted events and served lists, in SQLite."""

import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic_core import from_json, to_json

from travel_dagster.errors import TravelError
from travel_dagster.release.erasure_sqlite import purge_deleted_rows
from travel_dagster.service.history import (
    LATEST_ROW_COUNTS,
    MAX_RETAINED_EVENTS,
    Row,
    Table,
    get_retention_key,
    get_row_visitor_id,
    select_history,
)

Flag = Literal["shared", "logged"]
"""The columns that record whether a row has been copied to Redis, and to the served log."""

BUSY_TIMEOUT_SECONDS = 30
# Entry n upgrades each table from format n. `user_id` holds the visitor id, or "" without one.
_MIGRATIONS = (
    (
        """CREATE TABLE {table} (
            number INTEGER PRIMARY KEY AUTOINCREMENT, user_id TEXT, event_id TEXT, time INTEGER,
            received REAL, body BLOB, shared INTEGER, logged INTEGER DEFAULT 0
        )""",
        "CREATE UNIQUE INDEX {table}_once ON {table} (user_id, event_id) WHERE event_id NOT NULL",
        "CREATE INDEX {table}_by_user ON {table} (user_id, time)",
        "CREATE INDEX {table}_not_shared ON {table} (number) WHERE NOT shared",
        "CREATE INDEX {table}_not_logged ON {table} (number) WHERE NOT logged",
    ),
    (
        "ALTER TABLE {table} ADD COLUMN retention_key TEXT",
        # The default Redis prefix changed with this format, so the rows are shared again.
        "UPDATE {table} SET retention_key = get_retention_key(body), shared = NOT {use_redis}",
        """CREATE INDEX {table}_retained ON {table} (user_id, retention_key, time)
            WHERE retention_key NOT NULL""",
    ),
)
_RETAINED_ROWS_QUERY = """
SELECT body FROM {table} JOIN (
    SELECT number, max(time) AS newest FROM {table} INDEXED BY {table}_retained
    WHERE user_id = ? AND retention_key NOT NULL
    GROUP BY retention_key ORDER BY newest DESC LIMIT ?
) USING (number)
"""


class PendingRow(NamedTuple):
    number: int
    received_time: float
    """In seconds since the epoch."""
    body: bytes
    """The `Row` as JSON."""


class Journal:
    def __init__(self, path: Path, use_redis: bool) -> None:
        self._use_redis = use_redis
        self._read_lock = threading.Lock()
        self._write_lock = threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._writer = sqlite3.connect(path, BUSY_TIMEOUT_SECONDS, check_same_thread=False)
            self._writer.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
            )
            self._migrate(path)
            # With their own connection, reads never wait for a write to reach the disk.
            self._reader = sqlite3.connect(path, check_same_thread=False)
        except sqlite3.Error as error:
            raise TravelError(
                f"{path} cannot be the journal ({error}). Move it, or set service.journal."
            ) from None

    def add_rows(self, table: Table, rows: Sequence[Row]) -> list[bool]:
        """Return whether each of `rows` was new. They are on disk when this returns."""
        statement = f"""
            INSERT OR IGNORE INTO {table}
            (user_id, event_id, time, received, body, shared, retention_key) VALUES (?,?,?,?,?,?,?)
        """
        records = [
            (
                get_row_visitor_id(row) or "",
                row.get("event_id"),
                row["time"],
                time.time(),
                to_json(row),
                not self._use_redis,
                get_retention_key(row),
            )
            for row in rows
        ]
        with self._open_transaction() as writer:
            return [writer.execute(statement, record).rowcount > 0 for record in records]

    def read_history(self, table: Table, visitor_id: str) -> list[Row]:
        """Return the `select_history` of the rows of `visitor_id`."""
        row_limit = LATEST_ROW_COUNTS[table]
        query = f"SELECT body FROM {table} WHERE user_id = ? ORDER BY time DESC LIMIT ?"
        with self._read_lock:
            records = self._reader.execute(query, (visitor_id, row_limit)).fetchall()
            if len(records) == row_limit:
                query = _RETAINED_ROWS_QUERY.format(table=table)
                records += self._reader.execute(query, (visitor_id, MAX_RETAINED_EVENTS))
        return select_history(table, (from_json(body) for (body,) in records))

    def find_unlogged_lists(self, request_id: str) -> list[Row]:
        """Return the lists with `request_id` that are not in the served log yet, oldest first."""
        query = "SELECT body FROM lists WHERE NOT logged AND instr(body, ?) ORDER BY number"
        with self._open_transaction() as writer:
            records = writer.execute(query, (b'"request_id":' + to_json(request_id),)).fetchall()
        return [from_json(body) for (body,) in records]

    def read_new_events(
        self, event_type: str, cursor: int, row_limit: int
    ) -> tuple[int, list[Row]]:
        """Return the next cursor, and the latest events of `event_type` after `cursor`."""
        query = """
            SELECT body FROM events WHERE number > ? AND number <= ? AND instr(body, ?)
            ORDER BY number DESC LIMIT ?
        """
        pattern = b'"event_type":' + to_json(event_type)
        with self._open_transaction() as writer:
            (last,) = writer.execute("SELECT coalesce(max(number), 0) FROM events").fetchone()
            records = writer.execute(query, (cursor, last, pattern, row_limit)).fetchall()
        return max(cursor, last), [from_json(body) for (body,) in reversed(records)]

    def read_pending(self, table: Table, flag: Flag, row_limit: int) -> list[PendingRow]:
        """Return the oldest rows whose `flag` is not set."""
        query = f"SELECT number, received, body FROM {table} WHERE NOT {flag} ORDER BY 1 LIMIT ?"
        with self._open_transaction() as writer:
            return [PendingRow(*record) for record in writer.execute(query, (row_limit,))]

    def set_flag(self, table: Table, flag: Flag, rows: Sequence[PendingRow]) -> None:
        """Set `flag` on the `rows` that `read_pending` returned."""
        if rows:
            statement = f"UPDATE {table} SET {flag} = 1 WHERE NOT {flag} AND number <= ?"
            with self._open_transaction() as writer:
                writer.execute(statement, (rows[-1].number,))

    def delete_expired(self, table: Table, ttl_seconds: float) -> None:
        """Delete the rows received over `ttl_seconds` ago, once they are in the served log.

        No request reads a row without a visitor, so such a row is deleted as soon as it is logged.
        """
        statement = f"DELETE FROM {table} WHERE logged AND (received < ? OR user_id = '')"
        with self._open_transaction() as writer:
            writer.execute(statement, (time.time() - ttl_seconds,))

    def list_visitor_ids(self) -> list[str]:
        query = "SELECT user_id FROM events UNION SELECT user_id FROM lists"
        with self._open_transaction() as writer:
            return [visitor_id for (visitor_id,) in writer.execute(query)]

    def erase_visitors(self, visitor_ids: Collection[str]) -> int:
        """Delete the rows of `visitor_ids`, also from free pages and the write-ahead log.

        Returns the number of rows deleted.
        """
        parameters = [(visitor_id,) for visitor_id in visitor_ids]
        with self._open_transaction() as writer:
            row_count = sum(
                writer.executemany(f"DELETE FROM {table} WHERE user_id = ?", parameters).rowcount
                for table in LATEST_ROW_COUNTS
            )
        with self._write_lock:
            purge_deleted_rows(self._writer)
        return row_count

    def close(self) -> None:
        with self._read_lock, self._write_lock:
            self._reader.close()
            self._writer.close()

    def _migrate(self, path: Path) -> None:
        self._writer.create_function(
            "get_retention_key", 1, lambda body: get_retention_key(from_json(body))
        )
        with self._open_transaction() as writer:
            # Several processes can start on one journal at once.
            writer.execute("BEGIN IMMEDIATE")
            (version,) = writer.execute("PRAGMA user_version").fetchone()
            if version > len(_MIGRATIONS):
                raise TravelError(
                    f"{path} was written by a newer travel-dagster. "
                    "Upgrade, or set service.journal."
                )
            for statement in chain.from_iterable(_MIGRATIONS[version:]):
                for table in LATEST_ROW_COUNTS:
                    writer.execute(statement.format(table=table, use_redis=self._use_redis))
            writer.execute(f"PRAGMA user_version = {len(_MIGRATIONS)}")

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._write_lock, self._writer:
            yield self._writer
