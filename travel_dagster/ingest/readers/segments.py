"""The mapped rows of a set of sources, and the cache that keeps a file from being parsed again.

A segment holds what follows from each file alone. Whatever compares files (the order of day and
month, types of further columns, overlaps) is computed from all segments on every read, so the
result does not depend on which files were cached.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl

from travel_dagster.errors import DamagedFileError
from travel_dagster.ingest.readers.read_report import FILE
from travel_dagster.store.artifact import Artifact, compute_digest, load_artifact, save_artifact
from travel_dagster.store.files import remove_path, write_atomically


class SheetRecord(NamedTuple):
    """What is known of one file or worksheet, besides its rows. Every field is a JSON value."""

    source_key: str
    file_index: int
    """The `FILE` of its rows in the segment."""
    worksheet: str | None
    """Set if the source has several."""
    encoding: str | None = None
    names: Sequence[str] = ()
    """Empty if the file is."""
    mapped_names: Sequence[str] = ()
    frame_keys: Sequence[str] = ()
    row_counts: Sequence[tuple[str, int]] = ()
    malformed: Sequence[tuple[int, str | None, str]] = ()
    """The line, text and reason of each line that could not be split."""
    currencies: Sequence[tuple[str, int]] = ()
    """Each currency, with its first line."""


@dataclass(frozen=True)
class Segment:
    sheets: list[SheetRecord]
    frames: dict[str, pl.DataFrame]
    """The rows by format, and `RECORD_IDS`. Each frame has the column `FILE`."""

    @property
    def source_keys(self) -> set[str]:
        return {sheet.source_key for sheet in self.sheets}

    def select_sources(self, source_keys: Collection[str]) -> Self:
        sheets = [sheet for sheet in self.sheets if sheet.source_key in source_keys]
        is_selected = pl.col(FILE).is_in([sheet.file_index for sheet in sheets])
        # A format that only the other sources have must not leave its columns behind.
        used_keys = {key for sheet in sheets for key in sheet.frame_keys}
        frames = {key: self.frames[key].filter(is_selected) for key in sorted(used_keys)}
        return type(self)(sheets, frames)

    def to_artifact(self) -> Artifact:
        return {"sheets": self.sheets, "frames": self.frames}


@dataclass(frozen=True)
class SegmentCache:
    """The segments of one table, each in a directory that is named by its digest."""

    directory: Path

    def load_segments(self, source_keys: Collection[str]) -> Iterator[Segment]:
        """Yield the cached rows of `source_keys`, each once, and delete all other rows."""
        missing_keys = set(source_keys)
        for path in sorted(self.directory.glob("[0-9a-f]*")):
            stored = _load_segment(path)
            used_keys = stored.source_keys & missing_keys
            missing_keys -= used_keys
            if not used_keys:
                remove_path(path)
            elif used_keys == stored.source_keys:
                yield stored
            else:
                segment = stored.select_sources(used_keys)
                self.save_segment(segment)
                remove_path(path)
                yield segment

    def save_segment(self, segment: Segment) -> None:
        artifact = segment.to_artifact()
        with write_atomically(self.directory / compute_digest(artifact)) as draft:
            save_artifact(artifact, draft)


def _load_segment(path: Path) -> Segment:
    """Return an empty segment for a damaged one, whose files are then parsed again."""
    with suppress(DamagedFileError, KeyError, TypeError, ValueError):
        artifact = load_artifact(path)
        if compute_digest(artifact) == path.name:
            return Segment(
                [SheetRecord(*sheet) for sheet in artifact["sheets"]], artifact["frames"]
            )
    return Segment([], {})
