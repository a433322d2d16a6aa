"""One connection class for each database dialect. Each imports its library when it is used."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit
from uuid import uuid4

import polars as pl
import polars.selectors as cs
import pyarrow as pa

CONNECT_TIMEOUT_SECONDS = 10
_STAGING_TABLE = "travel_dagster_staging"


class Driver(ABC):
    """An open DB-API connection. Closing it rolls back what has not been committed."""

    modules: ClassVar[tuple[str, ...]]
    quote_character = '"'
    default_schema_sql = "current_schema()"
    cell_hash_sql = "{}"
    row_hash_sql: str
    connection: Any
    cursor: Any

    @abstractmethod
    def __init__(self, location: str, *, writable: bool) -> None: ...

    @staticmethod
    def get_error_types() -> tuple[type[Exception], ...]:
        import adbc_driver_manager

        return adbc_driver_manager.Error, pa.ArrowException, OSError

    def close(self) -> None:
        self.cursor.close()
        self.connection.close()

    def quote_name(self, name: str) -> str:
        quote = self.quote_character
        return quote + name.replace(quote, quote * 2) + quote

    def quote_table(self, name: str) -> str:
        return ".".join(map(self.quote_name, name.split(".", 1)))

    def fetch_rows(self, sql: str) -> list[tuple[Any, ...]]:
        self.cursor.execute(sql)
        return list(self.cursor.fetchall())

    def fetch_arrow(self, sql: str) -> pa.Table:
        self.cursor.execute(sql)
        return self.cursor.fetch_arrow_table()

    def list_tables(self) -> list[str]:
        """Return the tables and views. Those outside the default schema are `schema.name`."""
        rows = self.fetch_rows(
            f"SELECT CASE WHEN table_schema = {self.default_schema_sql} THEN concat(table_name) "
            "ELSE concat(table_schema, '.', table_name) END FROM information_schema.tables "
            "WHERE table_schema NOT IN "
            "('information_schema', 'pg_catalog', 'mysql', 'performance_schema', 'sys')"
        )
        return sorted(name for (name,) in rows)

    def find_table(self, name: str) -> str | None:
        """Return the stored spelling of table `name`, or None if it does not exist."""
        default_schema = self.fetch_rows(f"SELECT concat({self.default_schema_sql})")[0][0]
        name, tables = name.removeprefix(f"{default_schema}."), self.list_tables()
        if name in tables:
            return name
        return next((table for table in tables if table.lower() == name.lower()), None)

    def describe_columns(self, subquery: str) -> dict[str, Any]:
        """Map the column names of `subquery` to the driver's types."""
        self.fetch_rows(f"SELECT * FROM {subquery} LIMIT 0")
        return {column[0]: column[1] for column in self.cursor.description}

    @abstractmethod
    def format_column(self, quoted_name: str, column_type: Any) -> str:
        """Return the SQL expression through which a column reaches Arrow without loss."""

    def read_rows(
        self, subquery: str, select_names: Callable[[list[str]], list[str]], max_rows: int | None
    ) -> pa.Table:
        types = self.describe_columns(subquery)
        names = select_names(list(types))
        columns = ", ".join(
            self.format_column(self.quote_name(name), types[name]) for name in names
        )
        limit = "" if max_rows is None else f" LIMIT {max_rows}"
        return self.fetch_arrow(f"SELECT {columns} FROM {subquery}{limit}").rename_columns(names)

    def compute_checksum(self, subquery: str) -> str:
        names = list(self.describe_columns(subquery))
        cells = ", ".join(self.cell_hash_sql.format(self.quote_name(name)) for name in names)
        sql = f"SELECT count(*), concat(sum({self.row_hash_sql.format(cells)})) FROM {subquery}"
        return repr((names, self.fetch_rows(sql)))

    def replace_table(self, name: str, rows: pl.DataFrame) -> None:
        rows = rows.cast({cs.categorical() | cs.enum() | cs.by_dtype(pl.Null): pl.String})
        self.stage_rows(rows.cast({cs.integer(): pl.Int64}))
        stored_name = self.find_table(name)
        table = self.quote_table(stored_name or name)
        if stored_name and set(self.describe_columns(table)) == set(rows.columns):
            columns = ", ".join(map(self.quote_name, rows.columns))
            self.delete_rows(table)
            self.cursor.execute(f"INSERT INTO {table} ({columns}) SELECT * FROM {_STAGING_TABLE}")
        else:
            self.recreate_table(table)
        self.connection.commit()

    def stage_rows(self, rows: pl.DataFrame) -> None:
        """Copy `rows` to the temporary table `_STAGING_TABLE`."""
        self.cursor.adbc_ingest(_STAGING_TABLE, rows.to_arrow(), temporary=True)

    def delete_rows(self, table: str) -> None:
        self.cursor.execute(f"DELETE FROM {table}")

    def recreate_table(self, table: str) -> None:
        self.cursor.execute(f"DROP TABLE IF EXISTS {table}")
        self.cursor.execute(f"CREATE TABLE {table} AS SELECT * FROM {_STAGING_TABLE}")


class PostgresDriver(Driver):
    modules = ("adbc_driver_postgresql",)
    row_hash_sql = "hashtextextended(ROW({})::text, 0)"

    def __init__(self, location: str, *, writable: bool) -> None:
        from adbc_driver_postgresql import dbapi

        if "connect_timeout=" not in location:
            location += (
                f"{'&' if '?' in location else '?'}connect_timeout={CONNECT_TIMEOUT_SECONDS}"
            )
        self.connection = dbapi.connect(location)
        self.cursor = self.connection.cursor()
        if not writable:
            self.cursor.execute("SET TRANSACTION READ ONLY")

    def list_tables(self) -> list[str]:
        # Unlike information_schema, this has materialized views and omits partitions.
        rows = self.fetch_rows(
            "SELECT concat(nullif(nspname, current_schema()) || '.', relname) "
            "FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
            "WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition "
            "AND nspname !~ '^(pg_|information_schema$)' "
            "AND has_any_column_privilege(pg_class.oid, 'SELECT')"
        )
        return sorted(name for (name,) in rows)

    def format_column(self, quoted_name: str, column_type: pa.DataType) -> str:
        if pa.types.is_interval(column_type):
            return f"extract(epoch FROM {quoted_name})::float8"
        if pa.types.is_timestamp(column_type) or pa.types.is_date(column_type):
            return f"CASE WHEN isfinite({quoted_name}) THEN {quoted_name} END"
        if pa.types.is_list(column_type):
            return f"array_to_string({quoted_name}, ',')"
        if isinstance(column_type, pa.BaseExtensionType):  # uuid, numeric, inet, json, ...
            return f"{quoted_name}::text"
        return quoted_name

    def delete_rows(self, table: str) -> None:
        # Otherwise two concurrent writers would both insert. This lock does not block readers.
        self.cursor.execute(f"LOCK TABLE {table} IN EXCLUSIVE MODE")
        super().delete_rows(table)


class SqliteDriver(Driver):
    modules = ("adbc_driver_sqlite",)
    default_schema_sql = "'main'"

    def __init__(self, location: str, *, writable: bool) -> None:
        from adbc_driver_sqlite import dbapi

        mode = "rwc" if writable else "ro"
        self.connection = dbapi.connect(f"{Path(location).as_uri()}?mode={mode}")
        self.cursor = self.connection.cursor()
        self.fetch_rows(f"PRAGMA busy_timeout = {CONNECT_TIMEOUT_SECONDS * 1000}")

    def quote_table(self, name: str) -> str:
        return self.quote_name(name)

    def list_tables(self) -> list[str]:
        rows = self.fetch_rows(
            "SELECT name FROM sqlite_master "
            "WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        )
        return sorted(name for (name,) in rows)

    def format_column(self, quoted_name: str, column_type: Any) -> str:
        # A column may mix types, and the connector would round its numbers or fail on a late text.
        return (
            f"CASE typeof({quoted_name}) WHEN 'blob' THEN lower(hex({quoted_name})) "
            f"ELSE coalesce(CAST({quoted_name} AS TEXT), '') END"
        )

    def compute_checksum(self, subquery: str) -> str:
        """SQLite has no hash function, but its rows are local."""
        rows = pl.DataFrame(self.read_rows(subquery, list, None))
        return repr((rows.columns, rows.height, rows.hash_rows().sum()))

    def stage_rows(self, rows: pl.DataFrame) -> None:
        super().stage_rows(rows.with_columns(cs.temporal().dt.to_string("iso")))


class DuckdbDriver(Driver):
    modules = ("duckdb",)
    row_hash_sql = "hash({})"

    def __init__(self, location: str, *, writable: bool) -> None:
        import duckdb

        self.connection = self.cursor = duckdb.connect(location, read_only=not writable)
        self.connection.begin()

    @staticmethod
    def get_error_types() -> tuple[type[Exception], ...]:
        import duckdb

        return (duckdb.Error,)

    def fetch_arrow(self, sql: str) -> pa.Table:
        return self.connection.sql(sql).to_arrow_table()

    def format_column(self, quoted_name: str, column_type: Any) -> str:
        if str(column_type) == "INTERVAL":
            return f"epoch({quoted_name})"
        if str(column_type).startswith(("TIMESTAMP", "DATE")) and "[" not in str(column_type):
            return f"CASE WHEN isfinite({quoted_name}) THEN {quoted_name} END"
        return quoted_name

    def stage_rows(self, rows: pl.DataFrame) -> None:
        self.connection.register(_STAGING_TABLE, rows.to_arrow())


class MysqlDriver(Driver):
    """ConnectorX reads the rows. It cannot write, so PyMySQL runs every other statement."""

    modules = ("connectorx", "pymysql")
    quote_character = "`"
    default_schema_sql = "database()"
    cell_hash_sql = "quote(CAST({} AS BINARY))"
    row_hash_sql = "crc32(concat({}))"

    def __init__(self, location: str, *, writable: bool) -> None:
        import pymysql

        self.url, parts = location, urlsplit(location)
        self.connection = pymysql.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=unquote(parts.username or ""),
            password=unquote(parts.password or "").encode(),
            database=unquote(parts.path.removeprefix("/")),
            connect_timeout=CONNECT_TIMEOUT_SECONDS,
        )
        self.cursor = self.connection.cursor()

    @staticmethod
    def get_error_types() -> tuple[type[Exception], ...]:
        import pymysql

        return pymysql.Error, RuntimeError, ValueError

    def fetch_arrow(self, sql: str) -> pa.Table:
        import connectorx

        return connectorx.read_sql(self.url, sql, return_type="arrow", protocol="text")

    def format_column(self, quoted_name: str, column_type: int) -> str:
        """Every column is text: ConnectorX rounds BIGINT UNSIGNED and fails on a zero date."""
        from pymysql.constants import FIELD_TYPE

        value = quoted_name
        if column_type == FIELD_TYPE.TIMESTAMP:
            value = f"concat(convert_tz({value}, @@session.time_zone, '+00:00'), 'Z')"
        elif column_type == FIELD_TYPE.BIT:
            value = f"{value} + 0"
        elif column_type >= FIELD_TYPE.TINY_BLOB:  # The text and binary types.
            text = f"CAST({value} AS CHAR)"
            value = f"IF(charset({value}) = 'binary', lower(hex({value})), {text})"
        return f"CAST({value} AS CHAR) AS {quoted_name}"

    def stage_rows(self, rows: pl.DataFrame) -> None:
        sql_types = {pl.Int64: "BIGINT", pl.Boolean: "BOOLEAN", pl.Date: "DATE"}
        sql_types |= {pl.Float64: "DOUBLE", pl.Float32: "DOUBLE", pl.Datetime: "DATETIME(6)"}
        columns = ", ".join(
            f"{self.quote_name(name)} {sql_types.get(dtype.base_type(), 'TEXT')}"
            for name, dtype in rows.schema.items()
        )
        self.cursor.execute(f"CREATE TEMPORARY TABLE {_STAGING_TABLE} ({columns}) CHARSET utf8mb4")
        rows = rows.with_columns(
            cs.datetime(time_zone="*").dt.convert_time_zone("UTC"), cs.float().fill_nan(None)
        )
        placeholders = ", ".join(["%s"] * rows.width)
        for batch in rows.iter_slices():
            self.cursor.executemany(
                f"INSERT INTO {_STAGING_TABLE} VALUES ({placeholders})", batch.rows()
            )

    def recreate_table(self, table: str) -> None:
        """MySQL commits each CREATE and DROP at once, but it renames several tables atomically."""
        new_table, old_table = (f"travel_dagster_{uuid4().hex}" for _ in range(2))
        try:
            self.cursor.execute(f"CREATE TABLE {new_table} AS SELECT * FROM {_STAGING_TABLE}")
            self.cursor.execute(f"CREATE TABLE IF NOT EXISTS {table} LIKE {new_table}")
            self.cursor.execute(f"RENAME TABLE {table} TO {old_table}, {new_table} TO {table}")
        finally:
            self.cursor.execute(f"DROP TABLE IF EXISTS {old_table}, {new_table}")


DRIVERS: dict[str, type[Driver]] = {
    "postgresql": PostgresDriver,
    "mysql": MysqlDriver,
    "sqlite": SqliteDriver,
    "duckdb": DuckdbDriver,
}
