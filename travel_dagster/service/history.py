"""Which of a visitor's posted events and served lists a request reads."""

from collections.abc import Iterable
from typing import Any, Literal

from travel_dagster.dataset.schema import get_visitor_id

Row = dict[str, Any]
"""An event or a served list: its non-null fields, with `time` in microseconds."""
Table = Literal["events", "lists"]

LATEST_ROW_COUNTS: dict[Table, int] = {"events": 500, "lists": 20}
MAX_RETAINED_EVENTS = 2000
"""The limit on the events with distinct retention keys that are read besides the latest."""
MAX_POSTED_ORDERS = 100_000
"""The limit on the latest target events of all visitors that the live features read."""
_ID_FIELDS: dict[Table, str] = {"events": "event_id", "lists": "request_id"}


def get_row_visitor_id(row: Row) -> str | None:
    return get_visitor_id(row.get("user_id"), row.get("session_id"))


def get_row_id(table: Table, row: Row) -> str:
    return row[_ID_FIELDS[table]]


def get_retention_key(row: Row) -> str | None:
    """Return the type and item of an event such as a purchase or a reject, else None.

    The newest event with each key is read however many events follow it, so that the item stays
    filtered out.
    """
    if row.get("event_type") in (None, "view", "search"):
        return None
    return "\t".join(row.get(name, "") for name in ("event_type", "item_id", "deal_id"))


def select_history(table: Table, rows: Iterable[Row]) -> list[Row]:
    """Return the distinct `rows` that a request reads, newest first."""
    distinct_rows = {get_row_id(table, row): row for row in rows}
    newest_first = sorted(distinct_rows.values(), key=lambda row: -row["time"])
    history = newest_first[: LATEST_ROW_COUNTS[table]]
    older_rows = newest_first[len(history) :]
    keys = {None, *map(get_retention_key, history)} if older_rows else set()
    for row in older_rows:
        key = get_retention_key(row)
        if key not in keys and len(keys) <= MAX_RETAINED_EVENTS:
            keys.add(key)
            history.append(row)
    return history
