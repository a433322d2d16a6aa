"""The current files of a Delta Lake table, according to its transaction log."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from travel_dagster.errors import TravelError

_LOG_DIRECTORY = "_delta_log"
_VERSION_DIGITS = 20


def exclude_removed_files(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` without the files of a Delta table that its newest version does not list."""

    @cache
    def get_current_files(directory: Path) -> set[Path] | None:
        if (directory / _LOG_DIRECTORY).is_dir():
            return _list_current_files(directory)
        return get_current_files(directory.parent) if directory.parent != directory else None

    def is_current(path: Path) -> bool:
        current_files = get_current_files(path.parent)
        return current_files is None or path in current_files

    return list(filter(is_current, paths))


def _list_current_files(table_directory: Path) -> set[Path]:
    files: dict[str, dict[str, Any]] = {}
    for actions in _read_commits(table_directory / _LOG_DIRECTORY):
        # One commit may remove a file and add it again, in either order.
        for action in actions:
            if action.get("remove"):
                files.pop(action["remove"]["path"], None)
        for action in actions:
            if action.get("add"):
                files[action["add"]["path"]] = action["add"]
            if action.get("sidecar"):
                raise _make_feature_error(table_directory, "V2 checkpoints")
            if "physicalName" in (action.get("metaData") or {}).get("schemaString", ""):
                raise _make_feature_error(table_directory, "column mapping")
    if any(file.get("deletionVector") for file in files.values()):
        raise _make_feature_error(table_directory, "deletion vectors")
    paths = {table_directory / unquote(name) for name in files}
    for path in sorted(paths):
        if not path.exists():
            raise TravelError(f"{path} is listed in the Delta log but missing. Copy it again.")
    return paths


def _read_commits(log_directory: Path) -> Iterator[list[dict[str, Any]]]:
    """Yield the actions of the newest checkpoint, then those of each later commit."""
    from pyarrow import parquet

    checkpoints = sorted(log_directory.glob("*.checkpoint*"))
    checkpoints = [path for path in checkpoints if path.suffix in (".parquet", ".json")]
    version = checkpoints[-1].name[:_VERSION_DIGITS] if checkpoints else ""
    commits = sorted(log_directory.glob("[0-9]" * _VERSION_DIGITS + ".json"))
    paths = [path for path in checkpoints if path.name.startswith(version)]
    for path in paths + [path for path in commits if path.stem > version]:
        try:
            if path.suffix == ".json":
                yield [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
            else:
                yield parquet.read_table(path).to_pylist()
        except ValueError as error:
            raise TravelError(f"{path} cannot be read ({error}). Copy it again.") from error


def _make_feature_error(table_directory: Path, feature: str) -> TravelError:
    return TravelError(
        f"The Delta table {table_directory} uses {feature}, which cannot be read. "
        "Export it as Parquet."
    )
