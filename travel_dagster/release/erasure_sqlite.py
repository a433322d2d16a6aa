"""Erasure from SQLite files, where a deleted row stays readable until its page is reused."""

import json
import re
import sqlite3
from collections.abc import Collection
from contextlib import closing
from itertools import filterfalse
from pathlib import Path
from typing import Any

BUSY_TIMEOUT_SECONDS = 30
FREE_TEXT_KEYS = {"md_str", "text", "description", "message", "user_message", "data"}
"""The keys of Dagster's serialized events whose values can quote rows, cells or errors."""
MAX_MATCH_LENGTH = 60
"""Previews truncate long cells, so only this much of an id is matched."""


def purge_deleted_rows(connection: sqlite3.Connection) -> None:
    """Rewrite the database without its free pages, and empty its write-ahead log."""
    connection.execute("VACUUM")
    is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        raise sqlite3.OperationalError("another process is holding the write-ahead log")


def redact_run_history(path: Path, visitor_ids: Collection[str]) -> int:
    """Remove the lines that contain one of `visitor_ids` from the events in a Dagster database.

    Returns the number of records that changed. The runs themselves are kept.
    """
    pattern = _compile_id_pattern(visitor_ids)
    record_count = 0
    with closing(sqlite3.connect(path, BUSY_TIMEOUT_SECONDS)) as connection:
        connection.create_function("redact", 1, lambda text: _redact_json(text, pattern))
        columns = connection.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table'"
        ).fetchall()
        with connection:
            for table, column in columns:
                record_count += connection.execute(
                    f'UPDATE "{table}" SET "{column}" = redact("{column}") '
                    f"""WHERE "{column}" LIKE '{{%' AND redact("{column}") != "{column}" """
                ).rowcount
        purge_deleted_rows(connection)
    return record_count


def _compile_id_pattern(visitor_ids: Collection[str]) -> re.Pattern[str]:
    """Match each id as a whole word, in text from which backslashes have been removed."""
    alternatives = []
    for visitor_id in visitor_ids:
        text = " ".join(visitor_id.replace("\\", "").split())
        word_end = r"(?!\w)" if len(text) <= MAX_MATCH_LENGTH else ""
        alternatives.append(re.escape(text[:MAX_MATCH_LENGTH]) + word_end)
    return re.compile(rf"(?<!\w)(?:{'|'.join(alternatives)})")


def _redact_json(text: str, pattern: re.Pattern[str]) -> str:
    is_changed = False

    def contains_id(value: Any) -> bool:
        return isinstance(value, str) and bool(pattern.search(value.replace("\\", "")))

    def redact_fields(fields: dict[str, Any]) -> dict[str, Any]:
        nonlocal is_changed
        for key in FREE_TEXT_KEYS & fields.keys():
            value = fields[key]
            if contains_id(value):
                fields[key] = "\n".join(filterfalse(contains_id, value.split("\n")))
            elif isinstance(value, list):
                fields[key] = list(filterfalse(contains_id, value))
            is_changed |= fields[key] != value
        return fields

    try:
        value = json.loads(text, object_hook=redact_fields)
    except ValueError:
        return text
    return json.dumps(value) if is_changed else text
