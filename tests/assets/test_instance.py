import sqlite3
from contextlib import closing

import sqlalchemy

from travel_dagster.assets.sqlite_tuning import reuse_connections


def insert_row(path):
    """Write as Dagster does, with a connection for each transaction."""
    engine = sqlalchemy.create_engine(f"sqlite:///{path}", poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("INSERT INTO events VALUES (1)")


def test_only_the_run_history_keeps_its_write_ahead_log_between_transactions(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    paths = [home / "index.db", tmp_path / "journal.db"]
    for path in paths:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript("PRAGMA journal_mode=WAL; CREATE TABLE events (id)")

    with reuse_connections(home):
        for path in paths:
            insert_row(path)
        assert list(tmp_path.rglob("*-wal")) == [home / "index.db-wal"]

    assert not list(tmp_path.rglob("*-wal"))
    with closing(sqlite3.connect(paths[0])) as connection:
        assert connection.execute("SELECT id FROM events").fetchall() == [(1,)]
