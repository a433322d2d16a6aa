"""The files in `releases/`: each release's description and content, the pointer and the log."""

import hashlib
import json
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

from travel_dagster.errors import DamagedFileError, TravelError
from travel_dagster.store.artifact import Artifact, load_artifact, save_artifact
from travel_dagster.store.files import read_json, remove_path, write_atomically, write_json

FORMAT = 2
"""Format 1 has no checksums, and records less for the gate."""
POINTER, DESCRIPTION, DECISIONS = "current.json", "release.json", "log.json"
CATALOGUE, CONTENT = "catalogue.parquet", "content"
STORAGE_KEYS = ("format", "content", "files")
"""The keys of a description that say how the release is stored."""

Description = dict[str, Any]
"""The value of release.json."""


def save_release(directory: Path, content: Artifact, description: Description) -> None:
    with write_atomically(directory) as draft:
        draft.mkdir()
        _write_files(draft, CONTENT, content, {"format": FORMAT, **description})


def load_release(directory: Path) -> tuple[Description, Artifact]:
    """Return the description and the content, after `verify_release`."""
    description = verify_release(directory)
    return description, load_artifact(directory / description.get("content", CONTENT))


def rewrite_release(directory: Path, transform: Callable[[Artifact], Artifact]) -> None:
    """Replace the content by `transform(content)`. Replacing release.json commits the change."""
    description, content = load_release(directory)
    content_name = f"{CONTENT}-{uuid.uuid4().hex[:8]}"
    _write_files(directory, content_name, transform(content), description)
    for path in directory.iterdir():
        if path.name not in (DESCRIPTION, content_name):
            remove_path(path)


def read_description(directory: Path) -> Description:
    """Return release.json, or raise DamagedFileError if it is missing or fails its checksum."""
    path = directory / DESCRIPTION
    description = read_json(path)
    if not isinstance(description, dict) or not isinstance(description.get("format"), int):
        raise DamagedFileError(f"{path} is missing or damaged.")
    if description["format"] > FORMAT:
        raise TravelError(
            f"{directory} has format {description['format']}, but this travel-dagster reads "
            f"formats up to {FORMAT}. Upgrade travel-dagster."
        )
    has_checksum = description["format"] > 1 or "checksum" in description
    checksum = description.pop("checksum", None)
    if has_checksum and checksum != _hash_description(description):
        raise DamagedFileError(f"{path} is damaged: its checksum does not match.")
    return description


def verify_release(directory: Path) -> Description:
    """Return the description, or raise DamagedFileError for the first file that is damaged."""
    description = read_description(directory)
    for name, checksum in description.get("files", {}).items():
        path = directory / description["content"] / name
        if not path.is_file():
            raise DamagedFileError(f"{path} is missing.")
        if _hash_file(path) != checksum:
            raise DamagedFileError(f"{path} is damaged: its checksum does not match.")
    return description


def read_pointer(releases_directory: Path) -> dict[str, Any]:
    """Return current.json: the live `release`, and its `suspended_routes`. It may be empty."""
    return read_json(releases_directory / POINTER) or {}


def compute_live_state(releases_directory: Path) -> list[Any]:
    """Return a value that changes when the pointer moves or a file that answers is damaged."""
    catalogue_path = releases_directory / CATALOGUE
    try:
        pointer = read_pointer(releases_directory)
        if pointer:
            verify_release(releases_directory / pointer["release"])
    except DamagedFileError as error:
        return [str(error)]
    return [pointer, catalogue_path.exists() and _hash_file(catalogue_path)]


def list_former_releases(releases_directory: Path) -> list[str]:
    """Return the releases on disk that went live and were not withdrawn, the latest first."""
    decisions = read_json(releases_directory / DECISIONS) or []
    last_outcomes = {decision["release"]: decision["outcome"] for decision in decisions}
    went_live = [each["release"] for each in reversed(decisions) if each["outcome"] == "live"]
    return [
        name
        for name in dict.fromkeys(went_live)
        if last_outcomes[name] != "withdrawn" and (releases_directory / name).is_dir()
    ]


def _write_files(
    directory: Path, content_name: str, content: Artifact, description: Description
) -> None:
    with write_atomically(directory / content_name) as draft:
        save_artifact(content, draft)
        checksums = {path.name: _hash_file(path) for path in sorted(draft.iterdir())}
    description = description | {"content": content_name, "files": checksums}
    write_json(directory / DESCRIPTION, description | {"checksum": _hash_description(description)})


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # type: ignore[arg-type]


def _hash_description(description: Description) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(description).encode())
