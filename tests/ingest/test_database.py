"""Reading and writing real SQLite, DuckDB and PostgreSQL databases.

Set TEST_MYSQL_URL to an empty MySQL or MariaDB database to test that too.
"""

import os
from datetime import UTC, datetime

import polars as pl
import pytest
from pydantic import ValidationError

from tests.cluster import machines
from travel_dagster.errors import TravelError
from travel_dagster.ingest.database import (
    Database,
    Relation,
    compute_database_stamps,
    split_password,
)
from travel_dagster.ingest.mapping import TableConfig

INSTANT = datetime(2024, 3, 5, 10, tzinfo=UTC)
UUID = "0191e2f4-7b3c-7c11-8a55-3f9d2b6e4a10"
LONG_ID = "1234567890123456789"
LISTS = pl.DataFrame(
    {"user id": ["007", "北'; --"], "rank": [1, 2], "score": [0.5, None], "as_of": [INSTANT] * 2},
    schema_overrides={"user id": pl.Categorical, "rank": pl.UInt32},
)


@pytest.fixture(scope="module")
def postgresql_url():
    if not machines.find_program("initdb"):
        pytest.skip("PostgreSQL is not installed")
    with machines.postgres_server() as url:
        yield url


@pytest.fixture(
    params=["sqlite", "duckdb", "postgresql", *["mysql"] * ("TEST_MYSQL_URL" in os.environ)]
)
def dialect(request):
    return request.param


@pytest.fixture
def database(dialect, request, tmp_path, monkeypatch):
    """A database with a table of bookings. Its password, if any, is in the environment."""
    url = os.environ["TEST_MYSQL_URL"] if dialect == "mysql" else f"{dialect}:///shop.db"
    if dialect == "postgresql":
        url = request.getfixturevalue("postgresql_url")
    url, environment = split_password(url)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    database = Database(url, tmp_path)
    id_type, time_type = {"mysql": ("CHAR(36)", "TIMESTAMP")}.get(dialect, ("UUID", "TIMESTAMPTZ"))
    time = "FROM_UNIXTIME(1709632800)" if dialect == "mysql" else "'2024-03-05 15:30:00+05:30'"
    execute_sql(
        database,
        "DROP VIEW IF EXISTS top_lists",
        "DROP TABLE IF EXISTS lists",
        "DROP TABLE IF EXISTS bookings",
        f"CREATE TABLE bookings (user_id {id_type}, item_id BIGINT, timestamp {time_type}, "
        "price DECIMAL(9, 2), city VARCHAR(20))",
        f"INSERT INTO bookings VALUES ('{UUID}', {LONG_ID}, {time}, 12.5, '杭州'), "
        f"('{UUID}', 2, {time}, NULL, NULL)",
    )
    return database


def execute_sql(database, *statements):
    with database.connect(writable=True) as driver:
        for statement in statements:
            driver.cursor.execute(statement)
        driver.connection.commit()


def read_column(database, table, name):
    return sorted(Relation(database, table).read_rows(list)[name].to_pylist())


def test_a_table_and_a_query_keep_their_values(inputs, database):
    query = "SELECT item_id, city AS name FROM bookings WHERE city LIKE '%州' -- a comment\n;"
    tables = inputs.read(
        events={"url": database.url, "table": "bookings"},
        items={"url": database.url, "query": query},
    )
    assert tables["events"].rows() == [
        (UUID, LONG_ID, INSTANT, "purchase", "杭州", 12.5),
        (UUID, "2", INSTANT, "purchase", None, None),
    ]
    assert tables["items"].rows() == [(LONG_ID, "杭州"), ("2", None)]
    assert tables["reading"]["file"].to_list() == ["bookings", "query"]
    assert "bookings" in [relation.name for relation in database.list_relations()]


def test_stamps_follow_the_rows_and_nothing_else(database, tmp_path):
    config = TableConfig(url=database.url, table="bookings")

    def compute_stamps():
        return [
            compute_database_stamps({name: config}, tmp_path, exact=exact)
            for name, exact in (("events", False), ("events", True), ("items", False))
        ]

    def list_changes(statement):
        before = compute_stamps()
        execute_sql(database, statement)
        return [old != new for old, new in zip(before, compute_stamps(), strict=True)]

    assert list_changes("CREATE TABLE lists (a INT)") == [False, False, False]
    assert list_changes("UPDATE bookings SET price = 1 WHERE item_id = 2") == [False, True, True]
    assert list_changes("INSERT INTO bookings SELECT * FROM bookings") == [True, True, True]


def test_replace_table_keeps_views_or_else_changes_the_columns(database):
    database.replace_table("lists", LISTS)
    execute_sql(database, "CREATE VIEW top_lists AS SELECT * FROM lists")
    assert read_column(database, "top_lists", "user id") == ["007", "北'; --"]
    database.replace_table("lists", LISTS[:1, ::-1])
    assert read_column(database, "top_lists", "user id") == ["007"]
    execute_sql(database, "DROP VIEW top_lists")
    database.replace_table("lists", pl.DataFrame({"item_id": ["a"]}))
    assert Relation(database, "lists").read_rows(list).to_pylist() == [{"item_id": "a"}]


def test_a_failed_replacement_keeps_the_old_rows(database):
    execute_sql(
        database, "CREATE TABLE lists (name TEXT NOT NULL)", "INSERT INTO lists VALUES ('a')"
    )
    with pytest.raises(TravelError, match=r"(?i)null"):
        database.replace_table("lists", pl.DataFrame({"name": ["b", None]}))
    assert read_column(database, "lists", "name") == ["a"]


def test_a_wrong_table_or_query_is_named(inputs, database):
    with pytest.raises(TravelError, match=r"no table 'booking'. Did you mean 'bookings'"):
        inputs.read(events={"url": database.url, "table": "booking"})
    with pytest.raises(TravelError, match=r"reports: .*missing_column"):
        inputs.read(events={"url": database.url, "query": "SELECT missing_column FROM bookings"})


def test_a_sqlite_column_may_mix_types(inputs, tmp_path):
    database = Database("sqlite:///shop.db", tmp_path)
    execute_sql(
        database,
        "CREATE TABLE log AS "
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 3000) "
        "SELECT i AS user_id, iif(i < 3000, i, 'x') AS item_id, '2024-01-01' AS timestamp, "
        "iif(i % 2, '', 41.1234567) AS lat, iif(i = 3000, 'Porto', NULL) AS city FROM n",
    )
    events = inputs.read(events={"url": database.url, "table": "log"})["events"]
    assert events.height == 3000
    assert events.filter(item_id="x").select("city", "lat").row(0) == ("Porto", 41.1234567)


def test_postgresql_types(inputs, postgresql_url, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_URL", postgresql_url)
    query = (
        "SELECT 'u' AS user_id, 'i' AS item_id, now() AS timestamp, '{a,b}'::text[] AS category, "
        "'infinity'::timestamptz AS available_until, '90 minutes'::interval AS duration, "
        "'10.0.0.1'::inet AS address, '{\"a\": 1}'::jsonb AS extra, true AS on_sale"
    )
    source = {"url": "${WAREHOUSE_URL}", "query": query}
    item = inputs.read(events=source, items=source)["items"].drop("user_id", "timestamp")
    assert item.row(0) == ("i", "a,b", True, "10.0.0.1/32", 5400, '{"a": 1}')


def test_the_password_stays_out_of_settings_and_messages(postgresql_url, tmp_path, monkeypatch):
    with pytest.raises(ValidationError, match="holds a password"):
        TableConfig(url=postgresql_url, table="bookings")
    database = Database(split_password(postgresql_url)[0], tmp_path)
    monkeypatch.delenv("DATABASE_PASSWORD", raising=False)
    with pytest.raises(TravelError, match="Set the environment variable DATABASE_PASSWORD"):
        database.list_relations()
    monkeypatch.setenv("DATABASE_PASSWORD", "wrong/p@ss")
    with pytest.raises(TravelError, match="password authentication failed") as error:
        database.list_relations()
    assert "wrong" not in str(error.value)


@pytest.mark.parametrize(
    ("url", "password"),
    [
        ("postgresql://me:p%40ss@host:5432/shop", "p@ss"),
        ("mysql://me:p@s/s@host/shop", "p@s/s"),
        ("postgresql://host:5432/shop?user=me@site&password=secret", "secret"),
        ("postgresql://me:${SECRET}@host/shop", None),
        ("postgresql://me@host:5432/shop", None),
        ("sqlite:///C:/me@site/shop.db", None),
    ],
)
def test_split_password(url, password):
    safe_url, environment = split_password(url)
    assert environment.get("DATABASE_PASSWORD") == password
    assert (safe_url == url) == (password is None)


def test_urls_of_one_file_are_the_same_database(tmp_path):
    database = Database("sqlite:///shop.db", tmp_path)
    relocated = Database(database.relocate_url(tmp_path / "project"), tmp_path / "project")
    assert relocated.url == "sqlite:///../shop.db"
    assert relocated.is_same(database)
    assert not Database(database.url, tmp_path / "project").is_same(database)


def test_reading_does_not_create_a_database_file(tmp_path):
    with pytest.raises(TravelError, match=r"shop.db does not exist"):
        Database("sqlite:///shop.db", tmp_path).list_relations()
    assert not any(tmp_path.iterdir())
