"""SQLAlchemy event listeners that make Dagster's SQLite run history about twice as fast.

For every event, Dagster creates an engine, opens the database, compiles the statement and syncs.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy


class _PooledConnection(sqlite3.Connection):
    idle_connections: list["_PooledConnection"]

    def close(self) -> None:
        self.idle_connections.append(self)


class _StatementCache(dict[Any, Any]):
    """A `compiled_cache` for several engines, whose keys would otherwise differ by dialect."""

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(_drop_dialect(key), default)

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(_drop_dialect(key), value)


def _drop_dialect(key: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(part for part in key if not isinstance(part, sqlalchemy.Dialect))


@contextmanager
def reuse_connections(home: Path) -> Iterator[None]:
    """Within the block, SQLite databases under `home` keep their connections and statements.

    They are not synced after every transaction. A power cut can then lose the latest events of the
    run history, but cannot corrupt it.
    """
    prefix, statements = f"{home.absolute()}/", _StatementCache()
    idle_by_path: dict[str, list[_PooledConnection]] = defaultdict(list)

    def connect(_dialect: Any, _record: Any, arguments: Any, options: Any) -> Any:
        if not (arguments and str(arguments[0]).startswith(prefix)):
            return None
        idle_connections = idle_by_path[arguments[0]]
        if idle_connections:
            return idle_connections.pop()
        options = options | {"factory": _PooledConnection, "check_same_thread": False}
        connection = sqlite3.connect(*arguments, **options)
        stack.callback(sqlite3.Connection.close, connection)
        connection.idle_connections = idle_connections
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
        return connection

    def share_statements(connection: sqlalchemy.Connection) -> None:
        if isinstance(connection.connection.dbapi_connection, _PooledConnection):
            connection.execution_options(compiled_cache=statements)

    with ExitStack() as stack:
        for name, listener in (("do_connect", connect), ("engine_connect", share_statements)):
            sqlalchemy.event.listen(sqlalchemy.Engine, name, listener)  # type: ignore[arg-type]
            stack.callback(sqlalchemy.event.remove, sqlalchemy.Engine, name, listener)
        yield
