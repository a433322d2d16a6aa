"""Tables and queries in PostgreSQL, MySQL, SQLite and DuckDB.

A URL names its password as an environment variable, `${NAME}`. Only an open connection holds the
value, so it cannot reach travel.toml, a message or a stored result.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote, unquote

from pydantic import AfterValidator

from travel_dagster.errors import TravelError, format_suggestion, require_extra

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

    from travel_dagster.ingest.database_drivers import Driver
    from travel_dagster.ingest.file_config import FileConfig

PASSWORD_VARIABLE = "DATABASE_PASSWORD"
_DIALECTS = {
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "duckdb": "duckdb",
}
_FILE_DIALECTS = ("sqlite", "duckdb")
_URL = re.compile(r"(?P<scheme>\w+)(?:\+\w+)?://(?P<location>.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_PASSWORD = re.compile(r"(?<=[?&]password=)([^&]+)|^[\w+]+://[^:/?]*:(?!\d+/.*\?)(.+)(?=@)")
_URL_ADVICE = (
    "a database URL is postgresql://USER@HOST/DATABASE, mysql://USER@HOST/DATABASE, "
    "sqlite:///FILE, duckdb:///FILE, or ${NAME} for an environment variable that holds one"
)


def is_database_url(text: str) -> bool:
    return bool(_URL.fullmatch(text) or _VARIABLE.fullmatch(text))


def split_password(url: str) -> tuple[str, dict[str, str]]:
    """Return `url` with a variable instead of a literal password, and the variable's value."""
    for match in _PASSWORD.finditer(url):
        start, end = match.span(match.lastindex or 0)
        if not _VARIABLE.fullmatch(url[start:end]):
            safe_url = f"{url[:start]}${{{PASSWORD_VARIABLE}}}{url[end:]}"
            return safe_url, {PASSWORD_VARIABLE: unquote(url[start:end])}
    return url, {}


def _validate_url(url: str) -> str:
    match = _URL.fullmatch(url)
    if not (match["scheme"] in _DIALECTS if match else _VARIABLE.fullmatch(url)):
        raise ValueError(_URL_ADVICE)
    if split_password(url)[1]:
        raise ValueError(
            f"the URL holds a password. Write ${{{PASSWORD_VARIABLE}}} instead, "
            "and set that environment variable"
        )
    return url


DatabaseUrl = Annotated[str, AfterValidator(_validate_url)]
"""The type of a setting that holds a URL. It rejects a literal password."""


@dataclass(frozen=True, repr=False)
class Database:
    url: str
    base_directory: Path
    """The directory to which the path of a SQLite or DuckDB file is relative."""

    def __repr__(self) -> str:
        return split_password(self.url)[0]

    def is_same(self, other: "Database") -> bool:
        """Return whether `other` has the same file or server URL, however each spells it."""
        locations = {
            os.path.realpath(location) if dialect in _FILE_DIALECTS else location.rpartition("@")[2]
            for dialect, location in (self._resolve_url(), other._resolve_url())
        }
        return len(locations) == 1

    def list_relations(self) -> list["Relation"]:
        """Return the tables and views that the user can see, sorted by name."""
        with self.connect() as driver:
            return [Relation(self, name) for name in driver.list_tables()]

    def relocate_url(self, project_directory: Path) -> str:
        """Return the URL to write into the travel.toml of `project_directory`."""
        dialect, location = self._resolve_url()
        if dialect not in _FILE_DIALECTS or _VARIABLE.search(self.url):
            return str(self)
        path, project_directory = Path(location).resolve(), project_directory.resolve()
        if path.is_relative_to(project_directory.parent):
            path = Path(os.path.relpath(path, project_directory))
        return f"{dialect}:///{path.as_posix()}"

    def replace_table(self, name: str, rows: "pl.DataFrame") -> None:
        """Make `rows` the content of table `name`. Readers see the old rows or the new rows.

        A table that has the columns of `rows` keeps its indexes, grants and dependent views.
        """
        with self.connect(writable=True) as driver:
            driver.replace_table(name, rows)

    @contextmanager
    def connect(self, *, writable: bool = False) -> Iterator["Driver"]:
        """Yield a connection. Its errors become a `TravelError` without the password."""
        from travel_dagster.ingest.database_drivers import DRIVERS

        dialect, location = self._resolve_url()
        driver_class = DRIVERS[dialect]
        require_extra(dialect, f"Connecting to {self}", *driver_class.modules)
        if dialect in _FILE_DIALECTS and not writable and not Path(location).is_file():
            raise TravelError(
                f"{location} does not exist. Write {dialect}:///relative/path or "
                f"{dialect}:////absolute/path."
            )
        try:
            with closing(driver_class(location, writable=writable)) as driver:
                yield driver
        except driver_class.get_error_types() as error:
            cause = " ".join(str(error).split())
            for password in split_password(location)[1].values():
                cause = cause.replace(password, "***").replace(quote(password, safe=""), "***")
            raise TravelError(f"The database {self} reports: {cause}") from None

    def _resolve_url(self) -> tuple[str, str]:
        """Return the dialect, and the file's path or the server's URL with its password."""
        is_variable = _VARIABLE.fullmatch(self.url)
        match = _URL.fullmatch(self._get_variable(is_variable) if is_variable else self.url)
        if not match or match["scheme"] not in _DIALECTS:
            raise TravelError(f"{self} cannot be opened: {_URL_ADVICE}.")
        dialect, location = _DIALECTS[match["scheme"]], match["location"]
        if dialect in _FILE_DIALECTS:
            path = Path(_VARIABLE.sub(self._get_variable, location.removeprefix("/")))
            return dialect, str(self.base_directory.absolute() / path.expanduser())
        location = _VARIABLE.sub(lambda name: quote(self._get_variable(name), safe=""), location)
        return dialect, f"{dialect}://{location}"

    def _get_variable(self, match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise TravelError(f"Set the environment variable {match[1]}, which {self} needs.")
        return os.environ[match[1]]


@dataclass(frozen=True)
class Relation:
    """A table, a view or the result of `query`."""

    database: Database
    name: str
    query: str | None = None

    def __str__(self) -> str:
        return f"{'the query' if self.query else f'table {self.name}'} of {self.database}"

    def read_rows(
        self, select_names: Callable[[list[str]], list[str]], max_rows: int | None = None
    ) -> "pa.Table":
        """Read the columns that `select_names` returns when it is passed all column names."""
        with self.database.connect() as driver:
            return driver.read_rows(self._format_subquery(driver), select_names, max_rows)

    def count_rows(self) -> int:
        with self.database.connect() as driver:
            return driver.fetch_rows(f"SELECT count(*) FROM {self._format_subquery(driver)}")[0][0]

    def compute_checksum(self) -> str:
        """Return a value that changes with any row, but not with the order of the rows."""
        with self.database.connect() as driver:
            return driver.compute_checksum(self._format_subquery(driver))

    def _format_subquery(self, driver: "Driver") -> str:
        """Return the relation as an item of a FROM clause, with the alias `input_rows`."""
        if self.query:
            return f"(\n{self.query.strip().rstrip(';')}\n) AS input_rows"
        name = driver.find_table(self.name)
        if name is None:
            raise TravelError(
                f"{self.database} has no table {self.name!r}. "
                f"{format_suggestion(self.name, driver.list_tables())}"
            )
        return f"{driver.quote_table(name)} AS input_rows"


def compute_database_stamps(
    tables: Mapping[str, "FileConfig"], root: Path, *, exact: bool
) -> list[str]:
    """Return a value for each relation in `tables` that changes when the relation does.

    Unless `exact`, the two logs are only counted, which is cheap enough for a sensor.
    """
    return [
        relation.compute_checksum()
        if exact or name not in ("events", "impressions")
        else str(relation.count_rows())
        for name, config in tables.items()
        for relation in config.list_relations(root)
    ]
