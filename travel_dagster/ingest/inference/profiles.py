"""Samples of the user's files or database tables, and statistics of their columns."""

import codecs
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from travel_dagster.errors import TravelError
from travel_dagster.ingest.directories import get_format_suffix, open_binary
from travel_dagster.ingest.file_config import FileConfig, Source, format_source
from travel_dagster.ingest.inference.event_names import classify_event_name
from travel_dagster.ingest.inference.names import KNOWN_NAMES, TABLE_WORDS, rank_name, tokenize
from travel_dagster.ingest.readers.cells import (
    MISSING_NUMBERS,
    AmbiguousError,
    clean_cells,
    map_synonyms,
    nullify_tokens,
    to_ids,
    to_text,
)
from travel_dagster.ingest.readers.files import TOP_ROWS, read_sheets
from travel_dagster.ingest.readers.numbers import to_numbers
from travel_dagster.ingest.readers.sheet import LINE, Sheet, drop_filler_rows, is_unnamed
from travel_dagster.ingest.readers.times import to_times
from travel_dagster.ingest.readers.words import FLAG_WORDS, normalize_name

MIN_EVIDENCE_ROWS = 20
"""With fewer rows, values are no evidence against a name."""
_TOTAL_SAMPLE_ROWS = 500_000
_PARSED_ROWS = 2_000
_ENCODING_PROBE_BYTES = 1 << 20


class Column:
    """A column of a sample, as text."""

    def __init__(self, values: pl.Series) -> None:
        self.name, self.values = values.name, values
        self.non_null = values.drop_nulls()

    @cached_property
    def distinct_count(self) -> int:
        return self.non_null.n_unique()

    @property
    def null_share(self) -> float:
        return self.values.null_count() / max(1, len(self.values))

    @cached_property
    def subsample(self) -> pl.Series:
        """Evenly spaced non-null values, few enough for the slow parsers."""
        values = nullify_tokens(self.non_null, MISSING_NUMBERS).drop_nulls()
        return values.gather_every(len(values) // _PARSED_ROWS + 1)

    @cached_property
    def numbers(self) -> pl.Series:
        """The `subsample` as numbers. An ambiguous column counts as numeric: reading reports it."""
        try:
            return to_numbers(self.subsample)
        except AmbiguousError:
            return pl.zeros(len(self.subsample), eager=True)

    @cached_property
    def times(self) -> pl.Series:
        """The `subsample` as times in UTC. Where the order is ambiguous, the day is first."""
        return self.parse_times("UTC")

    def parse_times(self, timezone: str) -> pl.Series:
        try:
            return to_times(self.subsample, timezone)
        except AmbiguousError:
            year_first = self.subsample.str.replace(r"^(\d+)\D(\d+)\D\d*(\d\d)\b", "20$3-$2-$1")
            return to_times(year_first, timezone, "%Y-%m-%d")

    @cached_property
    def flags(self) -> pl.Series:
        """The `subsample` as booleans; null where it is not 0, 1 or a word such as `yes`."""
        return (
            map_synonyms(to_ids(self.subsample), FLAG_WORDS | {"1": "true", "0": "false"}) == "true"
        )

    @property
    def is_numeric(self) -> bool:
        return compute_share(self.numbers.is_not_null()) >= 0.9

    @property
    def is_flag(self) -> bool:
        return compute_share(self.flags.is_not_null()) == 1

    @property
    def is_date(self) -> bool:
        """Plain numbers do not count: an id can look like an epoch."""
        is_text = self.match_share(r"^\d*\.?\d*$") < 0.5 and self.match_share(r"^.{0,45}$") >= 0.9
        return is_text and compute_share(self.times.is_not_null()) >= 0.9

    def match_share(self, pattern: str) -> float:
        return compute_share(self.subsample.str.contains(pattern))

    def is_determined_by(self, key: "Column") -> bool:
        """Return whether the value hardly ever differs between rows with the same `key`."""
        rows = pl.DataFrame({"key": key.values, "value": self.values}).drop_nulls()
        key_count = rows["key"].n_unique()
        repeat_count = rows.height - key_count
        conflict_count = rows.n_unique() - key_count
        max_conflicts = 0.05 * min(key_count, repeat_count)
        return repeat_count >= MIN_EVIDENCE_ROWS and conflict_count <= max_conflicts

    def format_examples(self) -> str:
        examples = self.non_null.unique(maintain_order=True).head(3).str.head(30)
        return f"{', '.join(examples)} ({self.distinct_count:,} distinct)"


def compute_share(mask: pl.Series) -> float:
    return int(mask.sum()) / max(1, len(mask))


@dataclass(frozen=True)
class _Sample:
    source: Source
    config: FileConfig
    rows: pl.DataFrame
    is_complete: bool
    labels: tuple[str, ...]
    """The names of its worksheet, file and directories, the most specific first."""


@dataclass(frozen=True)
class Reshaping:
    """An `explode` or a `join` that gives a source the columns that it lacks to be a log."""

    column_name: str
    """The column to explode, or to join on."""
    apply: Callable[[pl.DataFrame], pl.DataFrame]
    joined: "tuple[Profile, str] | None" = None
    """The other source of a join, and its key."""


class Profile:
    """Sources that have the same columns and purpose, such as the monthly files of one log."""

    def __init__(self, samples: Sequence[_Sample], reshaping: Reshaping | None = None) -> None:
        self._samples, self.reshaping = samples, reshaping
        self.sources = list(dict.fromkeys(sample.source for sample in samples))
        self.labels = samples[0].labels
        self.table_by_name, self.event_by_name = _classify_labels(self.labels)
        self.has_header = samples[0].config.header
        rows = pl.concat([sample.rows for sample in samples], how="diagonal")
        self.rows = reshaping.apply(rows) if reshaping else rows
        self.columns = {values.name: Column(values) for values in self.rows}

    def with_reshaping(self, reshaping: Reshaping) -> "Profile":
        return Profile(self._samples, reshaping)

    def list_joins(self) -> "list[tuple[Profile, str, str]]":
        """Return each joined source with its key and the column that refers to it, in order."""
        if not self.reshaping or not self.reshaping.joined:
            return []
        other, key = self.reshaping.joined
        return [(other, key, self.reshaping.column_name), *other.list_joins()]

    def __str__(self) -> str:
        others = f" and {len(self.sources) - 1:,} more" * (len(self.sources) > 1)
        return self.sources[0].name + others

    @property
    def format_settings(self) -> dict[str, Any]:
        """The settings of `FileConfig` that all of the sources need."""
        first, *others = (
            sample.config.model_dump(exclude_defaults=True) for sample in self._samples
        )
        return {
            key: value
            for key, value in first.items()
            if all(key in other and other[key] == value for other in others)
        }

    def find_columns(self, words: Sequence[str], excluded: Iterable[str] = ()) -> list[Column]:
        """Return the columns whose names match `words`, the best match first."""
        ranks = {name: rank_name(name, words) for name in self.columns.keys() - set(excluded)}
        matches = sorted((rank, name) for name, rank in ranks.items() if rank is not None)
        return [self.columns[name] for _, name in matches]

    def read_columns(self, *names: str) -> pl.DataFrame:
        """Return all rows of the columns `names` as text, not only those of the sample."""
        names = tuple(dict.fromkeys(names))
        stored_names = set(names).intersection(self._samples[0].rows.columns)
        if self.reshaping:
            stored_names.add(self.reshaping.column_name)
        rows = pl.concat(
            _read_whole_source(sample, sorted(stored_names)) for sample in self._samples
        )
        return (self.reshaping.apply(rows) if self.reshaping else rows).select(names)


def _read_whole_source(sample: _Sample, names: list[str]) -> pl.DataFrame:
    if sample.is_complete:
        return sample.rows.select(names)
    only = set(map(normalize_name, names))
    sheet = read_sheets(sample.source, KNOWN_NAMES, sample.config, only=only)[0]
    return _convert_to_text(drop_filler_rows(sheet).select(names))


def build_profiles(
    sources: Sequence[Source], root: Path, encoding: str | None
) -> tuple[list[Profile], list[TravelError]]:
    """Return the profiles of `sources`, and the errors of .txt files, which may be mere notes."""
    max_rows = min(TOP_ROWS, max(_PARSED_ROWS, _TOTAL_SAMPLE_ROWS // len(sources)))
    groups: defaultdict[object, list[_Sample]] = defaultdict(list)
    errors = []
    for source in sources:
        try:
            for sample in _read_samples(source, root, encoding, max_rows):
                key = frozenset(sample.rows.columns), _classify_labels(sample.labels)
                groups[key].append(sample)
        except TravelError as error:
            if not source.name.endswith(".txt"):
                raise
            errors.append(error)
    return list(map(Profile, groups.values())), errors


def _read_samples(
    source: Source, root: Path, encoding: str | None, max_rows: int
) -> Iterator[_Sample]:
    config = FileConfig(encoding=encoding if encoding and _needs_encoding(source) else None)
    sheets = read_sheets(source, KNOWN_NAMES, config, top=True)
    *directories, file_name = Path(format_source(source, root)).parts
    labels = (*file_name.split("."), *reversed(directories))
    for sheet in filter(lambda sheet: sheet.names, sheets):
        settings: dict[str, Any] = {"sheet": sheet.worksheet} if len(sheets) > 1 else {}
        if sheet.looks_headerless(KNOWN_NAMES):
            settings["header"] = False
        sheet_config = config.model_copy(update=settings)
        rows, is_complete = _take_rows(source, sheet, sheet_config, max_rows)
        sheet_labels = (sheet_config.sheet, *labels) if sheet_config.sheet else labels
        yield _Sample(source, sheet_config, rows, is_complete, sheet_labels)


def _take_rows(
    source: Source, sheet: Sheet, config: FileConfig, max_rows: int
) -> tuple[pl.DataFrame, bool]:
    if not config.header:
        sheet = read_sheets(source, KNOWN_NAMES, config, top=True)[0]
    rows = drop_filler_rows(sheet).drop(LINE, *filter(is_unnamed, sheet.names))
    return _convert_to_text(rows.head(max_rows)), not sheet.is_truncated and rows.height <= max_rows


def _convert_to_text(rows: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([to_text(clean_cells(column)) for column in rows])


def _needs_encoding(source: Source) -> bool:
    """Return False for a binary format, and for text that is evidently UTF-8."""
    if not isinstance(source, Path) or get_format_suffix(source) in (".parquet", ".xlsx"):
        return False
    with open_binary(source) as stream:
        head = stream.read(_ENCODING_PROBE_BYTES)
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(head).isascii()
    except UnicodeDecodeError:
        return True


def _classify_labels(labels: Sequence[str]) -> tuple[str | None, str | None]:
    """Return the table and the event type that a source's names suggest.

    The last word of a name says most: `user_events` holds events.
    """
    words = [
        word for label in labels for word in (normalize_name(label), *reversed(tokenize(label)))
    ]
    table = next((TABLE_WORDS[word] for word in words if word in TABLE_WORDS), None)
    event_types = (classify_event_name(label) for label in labels)
    return table, next(filter(None, event_types), None)
