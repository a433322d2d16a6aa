"""A content-addressed store: each (asset, period) under the fingerprint of its inputs."""

import glob
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from travel_dagster.core.checks import Check
from travel_dagster.errors import TravelError
from travel_dagster.store.artifact import Artifact, compute_digest, load_artifact, save_artifact
from travel_dagster.store.files import (
    DRAFT_PREFIX,
    read_json,
    remove_path,
    write_atomically,
    write_json,
)

FORMAT = 1
UNPARTITIONED = "all"
"""The period of an asset that has no partitions."""
SPARE_VERSIONS = 2
"""Entries kept besides the current one, so that reverting a setting computes nothing."""
POINTER_FILE, ENTRY_FILE, PREVIEW_FILE = "current.json", "entry.json", "preview.json"

StageResult = Artifact | tuple[Artifact, list[Check]]
"""The value of an asset, with the results of its checks if it has any."""


def validate_format(format_version: int, location: Path | str) -> None:
    """Raise TravelError if `format_version` is newer than this package can read."""
    if format_version > FORMAT:
        raise TravelError(
            f"{location} has format {format_version}, but this travel-dagster reads formats up to "
            f"{FORMAT}. Upgrade travel-dagster."
        )


@dataclass(frozen=True)
class Entry:
    """The record of one stored period of an asset."""

    asset: str
    period: str
    fingerprint: str
    digest: str
    """The hash of the content. If a recomputed asset is unchanged, its dependents stay fresh."""
    inputs: dict[str, str]
    """The digest of each "asset/period" that it was computed from."""
    checks: list[Check]

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        checks = [
            Check(**{name: _to_tuple(value) for name, value in check.items()})
            for check in fields["checks"]
        ]
        return cls(**{**fields, "checks": checks})

    @property
    def key(self) -> str:
        return f"{self.asset}/{self.period}"

    @property
    def upstream(self) -> set[str]:
        return {key.split("/")[0] for key in self.inputs}

    @property
    def errors(self) -> list[Check]:
        return [check for check in self.checks if check.blocking and not check.passed]

    def validate_checks(self) -> None:
        """Raise TravelError if a blocking check failed."""
        messages = [f"{self.asset} failed its {c.name} check: {c.message}" for c in self.errors]
        if messages:
            raise TravelError("\n".join(messages))


def create_entry(
    asset: str, period: str, fingerprint: str, inputs: dict[str, str], result: StageResult
) -> tuple[Entry, Artifact]:
    """Return the record and the artifact of a newly computed `result`."""
    artifact, checks = result if isinstance(result, tuple) else (result, [])
    return Entry(asset, period, fingerprint, compute_digest(artifact), inputs, checks), artifact


class Store:
    """Immutable entries, and for each (asset, period) a pointer to the current one."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._format_path = directory / "format.json"
        validate_format((read_json(self._format_path) or {}).get("format", FORMAT), directory)

    def get_current(self, asset: str, period: str = UNPARTITIONED) -> Entry | None:
        """Return the current entry of `asset` for `period`, or None if there is none."""
        return _read_entry(self._get_period_directory(asset, period) / POINTER_FILE)

    def list_entries(self, asset: str | None = None) -> list[Entry]:
        """Return the current entries of `asset` or of all assets, oldest period first."""
        pattern = f"assets/{glob.escape(asset) if asset else '*'}/*/{POINTER_FILE}"
        return list(filter(None, map(_read_entry, sorted(self.directory.glob(pattern)))))

    def find_entry(self, asset: str, period: str, fingerprint: str) -> Entry | None:
        """Return the entry with `fingerprint`, current or not, or None if there is none."""
        return _read_entry(self._get_period_directory(asset, period) / fingerprint / ENTRY_FILE)

    def get_path(self, entry: Entry) -> Path:
        return self._get_period_directory(entry.asset, entry.period) / entry.fingerprint

    def load(self, entry: Entry, lazy: bool = False) -> Artifact:
        """Return the artifact of `entry`, with LazyFrames for tables if `lazy`.

        Raises:
            TravelError: The entry failed a blocking check.
        """
        entry.validate_checks()
        return self.load_unchecked(entry, lazy)

    def load_unchecked(self, entry: Entry, lazy: bool = False) -> Artifact:
        return load_artifact(self.get_path(entry) / "content", lazy)

    def read_preview(self, entry: Entry) -> dict[str, Any] | None:
        return read_json(self.get_path(entry) / PREVIEW_FILE)

    def save_preview(self, entry: Entry, preview: dict[str, Any]) -> None:
        """Replace the preview of `entry`, which is stored already."""
        write_json(self.get_path(entry) / PREVIEW_FILE, preview)

    def save(self, entry: Entry, artifact: Artifact, preview: dict[str, Any] | None = None) -> None:
        """Write `entry` atomically. It becomes current only with `write_pointer`."""
        if not self._format_path.exists():
            write_json(self._format_path, {"format": FORMAT})
        directory = self._get_period_directory(entry.asset, entry.period) / entry.fingerprint
        with write_atomically(directory) as draft:
            draft.mkdir()
            save_artifact(artifact, draft / "content")
            write_json(draft / ENTRY_FILE, asdict(entry))
            if preview:
                write_json(draft / PREVIEW_FILE, preview)

    def mark_used(self, entry: Entry) -> None:
        """Update the modification time by which `prune` chooses the spare versions."""
        os.utime(self.get_path(entry))

    def make_current(self, entry: Entry) -> None:
        if entry != self.get_current(entry.asset, entry.period):
            self.mark_used(entry)
            write_json(self.get_path(entry).with_name(POINTER_FILE), asdict(entry))

    def find_stale_input(self, entry: Entry) -> str | None:
        """Return the key of an input that has changed since `entry` was computed, if any has."""
        for key, input_digest in entry.inputs.items():
            current = self.get_current(*key.split("/"))
            if current is None or current.digest != input_digest:
                return key
        return None

    def prune(self, assets: Collection[str], periods: Collection[str]) -> None:
        """Delete old versions, other periods, pointers of other assets, and incomplete writes."""
        for directory in list(self.directory.glob("assets/*/*")):
            if directory.name not in {*periods, UNPARTITIONED}:
                delete_directory(directory)
                continue
            for draft in directory.glob(f"{DRAFT_PREFIX}*"):
                remove_path(draft)
            if directory.parent.name not in assets:
                remove_path(directory / POINTER_FILE)
            current = _read_entry(directory / POINTER_FILE)
            spares = [
                path
                for path in directory.iterdir()
                if path.is_dir() and not (current and path.name == current.fingerprint)
            ]
            for path in sorted(spares, key=lambda path: -path.stat().st_mtime)[SPARE_VERSIONS:]:
                delete_directory(path)

    def _get_period_directory(self, asset: str, period: str) -> Path:
        return self.directory / "assets" / asset / period


def delete_directory(directory: Path) -> None:
    """Delete `directory`. It is renamed first, so a kill leaves no partial copy under its name."""
    trash_name = f"{DRAFT_PREFIX}{os.getpid()}-{directory.name[-32:]}"
    remove_path(directory.rename(directory.with_name(trash_name)))


def _read_entry(path: Path) -> Entry | None:
    fields = read_json(path)
    return Entry.from_json(fields) if fields else None


def _to_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
