"""List the sources under `init --data`, and express a group of them as settings."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from travel_dagster.errors import TravelError
from travel_dagster.ingest.database import Database, is_database_url
from travel_dagster.ingest.file_config import SUFFIXES, Source, list_data_files

_DATABASE_SUFFIXES = {".sqlite": "sqlite", ".sqlite3": "sqlite", ".db": "sqlite"}
_DATABASE_SUFFIXES[".duckdb"] = "duckdb"


@dataclass(frozen=True)
class DataLocation:
    root: Path
    """The directory to which the names of `sources` are relative."""
    sources: Sequence[Source]
    project_directory: Path
    database: Database | None = None

    def build_settings(self, sources: Sequence[Source]) -> dict[str, Any]:
        """Return `path`, or `url` and `table`, for the table that consists of `sources`."""
        if self.database:
            url = self.database.relocate_url(self.project_directory)
            return {"url": url, "table": _unwrap([source.name for source in sources])}
        paths = [path for path in self._list_paths() if path in sources]
        return {"path": _unwrap([self._format_path(path) for path in self._generalize(paths)])}

    def _list_paths(self) -> list[Path]:
        return [source for source in self.sources if isinstance(source, Path)]

    def _generalize(self, paths: list[Path]) -> list[Path]:
        """Return a directory or glob that covers exactly `paths`, and so also the next export."""
        parent = Path(os.path.commonpath([path.parent for path in paths]))
        siblings = [path for path in self._list_paths() if path.is_relative_to(parent)]
        if siblings == paths and (len(paths) > 1 or len(siblings) < len(self.sources)):
            return [parent]
        common_prefix = os.path.commonprefix([path.name for path in paths])  # noqa: RUF071
        prefix = re.sub(r"[\d_\- ]*$", "", common_prefix)
        pattern = f"{prefix}*{paths[0].suffix}"
        matches = [path for path in siblings if path.parent == parent and path.match(pattern)]
        has_wildcards = set("*?[") & set(f"{parent}{prefix}")
        is_exact = len(paths) > 1 and matches == paths and not has_wildcards
        return [parent / pattern] if is_exact else paths

    def _format_path(self, path: Path) -> str:
        """Relative if the data is in or beside the project, so that the two can move together."""
        parent = self.project_directory.parent
        is_nearby = self.root.is_relative_to(parent) or self.root == parent.parent
        return Path(os.path.relpath(path, self.project_directory) if is_nearby else path).as_posix()


def locate_data(data: str | Path, project_directory: Path) -> DataLocation:
    """Return the sources in `data`: a directory, a file, a zip archive or a database URL."""
    project_directory = project_directory.resolve()
    if not is_database_url(str(data)) and Path(data).suffix in _DATABASE_SUFFIXES:
        data = f"{_DATABASE_SUFFIXES[Path(data).suffix]}:///{Path(data).resolve()}"
    if is_database_url(str(data)):
        database = Database(str(data), Path.cwd())
        if not (relations := database.list_relations()):
            raise TravelError(f"The database {database} has no tables.")
        return DataLocation(Path.cwd(), relations, project_directory, database)
    path = Path(data).resolve()
    if not path.exists():
        raise TravelError(f"{data} does not exist.")
    if project_directory.is_relative_to(path):
        raise TravelError(
            f"The project {project_directory} would lie inside the data directory {data}, "
            "which is never written to."
        )
    if path.is_file() and path.suffix.lower() != ".zip":
        return DataLocation(path.parent, [path], project_directory)
    if not (paths := list_data_files(path)):
        raise TravelError(f"{data} holds no file that ends in {', '.join(SUFFIXES)}.")
    return DataLocation(path, paths, project_directory)


def _unwrap(names: list[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else names
