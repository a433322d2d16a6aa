"""The data files of a directory, glob or zip archive.

A member of an archive is addressed as if the archive were a directory: `export.zip/events.csv`.
"""

import glob
import gzip
import re
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast
from urllib.parse import unquote

from travel_dagster.errors import TravelError
from travel_dagster.ingest.delta import exclude_removed_files

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".data", ".inter", ".item", ".user")
SUFFIXES = (*TEXT_SUFFIXES, *JSON_SUFFIXES, ".parquet", ".xlsx")

# Hidden files, Excel's lock files, and what Spark, Hadoop and macOS write beside the data.
_AUXILIARY_NAME = re.compile(
    r"\.|~\$|__MACOSX$|_(temporary|delta_log|change_data|spark_metadata|(common_)?metadata)$"
    r"|_(SUCCESS$|started_|committed_)|.*(\._COPYING_|\.crdownload|\.part|\.tmp|_\$folder\$)$"
)
# Hive, Athena and Redshift number their output files and add no suffix: 000000_0, part-0.c000.
_NUMBERED_NAME = re.compile(r"[^.]*\d[^.]*(\.c\d+)?(\.gz)?")
_PARTITION_NAME = re.compile(r"(\w+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_JSON_PROBE_BYTES = 1 << 20
QUIET_SECONDS = 2.0
WRITE_TIMEOUT_SECONDS = 60.0


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def get_disk_path(path: Path) -> Path:
    """Return the zip archive that contains `path`, or else `path` itself."""
    return next(filter(_is_archive, path.parents), path)


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """Open a file or an archive member for reading, and decompress it if it ends in `.gz`."""
    disk_path = get_disk_path(path)
    with ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(disk_path.open("rb"))
        if disk_path != path:
            archive = stack.enter_context(zipfile.ZipFile(stream))
            member = _list_members(archive, disk_path).get(path)
            if member is None:
                raise TravelError(f"{path} does not exist.")
            if member.flag_bits & 1:
                raise TravelError(f"{disk_path} is encrypted. Extract it first.")
            stream = stack.enter_context(archive.open(member))
        if path.suffix.lower() == ".gz":
            stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
        yield stream


def wait_until_written(list_files: Callable[[], list[Path]]) -> None:
    """Return once no file of `list_files` has been modified for `QUIET_SECONDS`.

    Raises:
        TravelError: A file is still changing after `WRITE_TIMEOUT_SECONDS`.
    """
    deadline = time.monotonic() + WRITE_TIMEOUT_SECONDS
    while True:
        # The absolute value keeps a modification time in the future from causing a timeout.
        ages = {path: abs(time.time() - path.stat().st_mtime) for path in list_files()}
        newest_path = min(ages, key=ages.__getitem__, default=None)
        if newest_path is None or ages[newest_path] >= QUIET_SECONDS:
            return
        if time.monotonic() > deadline:
            raise TravelError(
                f"{newest_path} is still being written. Run again once it is complete."
            )
        time.sleep(QUIET_SECONDS - ages[newest_path])


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort `paths` with their numbers compared by value: `items_9` precedes `items_10`."""

    def pad_numbers(path: Path) -> tuple[list[str], Path]:
        parts = [re.sub(r"\d+", lambda match: match[0].zfill(30), part) for part in path.parts]
        return parts, path

    return sorted(set(paths), key=pad_numbers)


def parse_partition_values(path: Path) -> dict[str, str | None]:
    """Return the columns that the Hive `key=value` directories directly above `path` encode."""
    values: dict[str, str | None] = {}
    for parent in path.parents:
        match = _PARTITION_NAME.fullmatch(parent.name)
        if not match:
            break
        values[match[1]] = None if match[2] == _NULL_PARTITION else unquote(match[2])
    return values


def list_data_files(directory: Path) -> list[Path]:
    """Return the data files in and below `directory`, which may be a zip archive."""
    return [path for path in _list_files(directory) if _is_data_file(path)]


def match_pattern(pattern: str, root: Path) -> dict[Path, bool]:
    """Map each file that `pattern` covers to whether it is a data file.

    `pattern` is a file, directory, archive or glob, relative to `root`. A file that it names
    directly is a data file whatever its suffix.
    """
    archive_match = re.fullmatch(r"(.*\.zip)/(.+)", pattern, re.IGNORECASE)
    if archive_match and not (root / archive_match[1]).is_dir():
        return _match_members(_expand_glob(archive_match[1], root), archive_match[2])
    files: dict[Path, bool] = {}
    for match in _expand_glob(pattern, root):
        if match.is_dir() or _is_archive(match):
            files |= {path: _is_data_file(path) for path in _list_files(match)}
        else:
            files[match] = True
    return files


def _match_members(archives: list[Path], pattern: str) -> dict[Path, bool]:
    files = {}
    for archive in archives:
        for path in _list_files(archive):
            member = path.relative_to(archive)
            if member == Path(pattern) or Path("/", member).match(f"/{pattern}"):
                files[path] = True
            elif member.is_relative_to(pattern):
                files[path] = _is_data_file(path)
    return files


def _expand_glob(pattern: str, root: Path) -> list[Path]:
    expanded = Path(pattern).expanduser()
    if (root / expanded).exists():
        return [root / expanded]
    if not set(pattern) & set("*?["):
        raise TravelError(f"{root / expanded} does not exist. Correct `path` in travel.toml.")
    names = glob.glob(str(expanded), root_dir=root, recursive=True)  # noqa: PTH207
    return exclude_removed_files(
        root / name for name in names if not _is_auxiliary({*Path(name).parts} - {*expanded.parts})
    )


def _list_files(directory: Path) -> list[Path]:
    paths = [directory] if directory.is_file() else filter(Path.is_file, directory.rglob("*"))
    return sort_naturally(
        member
        for path in exclude_removed_files(paths)
        if not _is_auxiliary(path.relative_to(directory).parts)
        for member in _expand_archive(path)
        if not _is_auxiliary(member.relative_to(path).parts)
    )


def _expand_archive(path: Path) -> list[Path]:
    if not _is_archive(path):
        return [path]
    try:
        with zipfile.ZipFile(path) as archive:
            return list(_list_members(archive, path))
    except zipfile.BadZipFile as error:
        raise TravelError(
            f"{path} cannot be read ({error}). If it is damaged or incomplete, export it again."
        ) from error


def _list_members(archive: zipfile.ZipFile, path: Path) -> dict[Path, zipfile.ZipInfo]:
    return {
        path / member.filename.replace("\\", "/").lstrip("/"): member
        for member in archive.infolist()
        if not member.is_dir()
    }


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def _is_auxiliary(names: Iterable[str]) -> bool:
    return any(map(_AUXILIARY_NAME.match, names))


def _is_data_file(path: Path) -> bool:
    suffix = get_format_suffix(path)
    if suffix == ".json":
        return _has_json_records(path)
    return suffix in SUFFIXES or bool(_NUMBERED_NAME.fullmatch(path.name))


def _has_json_records(path: Path) -> bool:
    """Tell JSON Lines and JSON arrays from a single object, such as an export's manifest."""
    try:
        with open_binary(path) as stream:
            head = stream.read(_JSON_PROBE_BYTES).decode(errors="ignore").replace("\0", "")
    except (OSError, EOFError, zipfile.BadZipFile):
        return True  # Reading it reports the error.
    lines = head.lstrip("\ufeff").strip().splitlines()
    if not lines or lines[0].startswith("["):
        return bool(lines)
    is_numbered = bool(re.search(r"\d", path.name))
    return lines[0].rstrip().endswith("}") and (len(lines) > 1 or is_numbered)
