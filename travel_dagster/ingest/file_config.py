"""The location and format of an input table."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from travel_dagster.core.settings import Settings
from travel_dagster.errors import TravelError
from travel_dagster.ingest.database import Database, DatabaseUrl, Relation
from travel_dagster.ingest.directories import (
    SUFFIXES,
    get_disk_path,
    list_data_files,
    match_pattern,
    sort_naturally,
)

__all__ = ["SUFFIXES", "FileConfig", "Source", "format_source", "list_data_files"]

Source = Path | Relation


def format_source(source: Source, root: Path) -> str:
    """Return the name of `source` in reports: relative to `root`, so that a project can move."""
    if isinstance(source, Relation):
        return source.name
    return (source.relative_to(root) if source.is_relative_to(root) else source).as_posix()


class FileConfig(Settings):
    """The location and format of an input table, and the limits on its bad rows."""

    path: str | tuple[str, ...] = ()
    """A file, glob, directory or zip archive, or a list of them, relative to the project."""
    url: DatabaseUrl | None = None
    """A PostgreSQL, MySQL, SQLite or DuckDB database. `${NAME}` is an environment variable."""
    table: str | tuple[str, ...] = ()
    """The table or view to read from `url`, or a list of them."""
    query: str | None = None
    """A SELECT statement to run on `url`, instead of `table`."""
    encoding: str | None = None
    """The encoding of text files without a byte order mark, such as `gbk`. UTF-8 by default."""
    separator: str | None = Field(default=None, min_length=1)
    """The text between fields, such as `;` or `::`. Detected by default."""
    header: bool = True
    """Whether the files have a header row. Without one, columns are `column_1`, `column_2`, ..."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only when no number in a column shows it."""
    date_format: str | None = None
    """A strftime pattern such as `%d/%m/%Y`. Needed only if day and month are ambiguous."""
    sheet: str | None = None
    """The sheet of a workbook. By default, every visible sheet that has the table's columns."""
    duplicates: Literal["fail", "first", "last"] = "fail"
    """For rows of one file that share a key and differ: fail the `keys` check, or keep one."""
    files_overlap: bool = True
    """Whether events that overlapping exports share count once. If false, every row counts."""
    max_quarantined: float = Field(default=0.02, ge=0, le=1)
    """The share of rows that may be quarantined before the table's check fails."""
    stray_gap_days: int = Field(default=31, ge=1, le=100_000)
    """A few rows that follow the rest of a log by more than this are deferred as outliers."""

    @model_validator(mode="after")
    def _validate_database(self) -> Self:
        if self.url and bool(self.table) == bool(self.query):
            raise ValueError("with `url`, set either `table` or `query`")
        if not self.url and (self.table or self.query):
            raise ValueError("`table` and `query` need the `url` of a database")
        return self

    @property
    def patterns(self) -> tuple[str, ...]:
        return _to_tuple(self.path)

    def list_files(self, root: Path) -> list[Path]:
        """Return the files on disk that hold the table, for fingerprints."""
        return sort_naturally(map(get_disk_path, self._list_data_files(root)))

    def list_sources(self, root: Path) -> list[Source]:
        """Return the relations and files to read. A later one overrides an earlier one."""
        return [*self.list_relations(root), *self._list_data_files(root)]

    def list_relations(self, root: Path) -> list[Relation]:
        if not self.url:
            return []
        database = Database(self.url, root)
        if self.query:
            return [Relation(database, "query", self.query)]
        return [Relation(database, name) for name in _to_tuple(self.table)]

    def list_skipped_files(self, root: Path) -> list[str]:
        """Return the names of the files under `path` that have no supported format."""
        files = self._match_files(root)
        return [format_source(path, root) for path in sort_naturally(files) if not files[path]]

    def _list_data_files(self, root: Path) -> list[Path]:
        paths = [path for path, is_data in self._match_files(root).items() if is_data]
        if self.patterns and not paths:
            raise TravelError(
                f"No file matches {', '.join(self.patterns)} in {root}. Correct `path` in "
                f"travel.toml; the files of a directory must end in {', '.join(SUFFIXES)}."
            )
        return sort_naturally(paths)

    def _match_files(self, root: Path) -> dict[Path, bool]:
        files: dict[Path, bool] = {}
        for pattern in self.patterns:
            for path, is_data in match_pattern(pattern, root).items():
                files[path] = is_data or files.get(path, False)
        return files


def _to_tuple(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value
