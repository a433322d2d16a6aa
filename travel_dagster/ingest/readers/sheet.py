"""The untyped rows of one source, and the detection of its header."""

import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import polars as pl

from travel_dagster.dataset.compact import map_distinct
from travel_dagster.ingest.readers.limits import check_width
from travel_dagster.ingest.readers.words import normalize_name

LINE = "__line__"
DAY_COUNT = "{} in days"
"""The name under which a date that is mapped with `days_after` is parsed as a number."""
HEADER_SEARCH_ROWS = 50
MALFORMED_SCHEMA = {LINE: pl.UInt32, "value": pl.String, "reason": pl.String}
RAW = pl.Categorical(pl.Categories("cells"))
"""The type of untyped text. Its categories are separate, so they are freed after parsing."""
_CARDINALITY_SAMPLE_ROWS = 100_000
_NUMBER_OR_DATE = re.compile(r"[\d\s:/.+\-]+|\d{4}-\d\d-\d\d[Tt ][\d:.+\-]+[Zz]?")
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")


@dataclass(frozen=True)
class Sheet:
    rows: pl.DataFrame
    """The source's columns, and `LINE`: the line of a text file or else the row number, from 1.

    A text column with many repeated values has the type `RAW`.
    """
    malformed: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=MALFORMED_SCHEMA))
    """The lines that could not be split into the columns."""
    encoding: str | None = None
    has_semicolons: bool = False
    """Whether the separator is a semicolon, in which case a comma may be the decimal mark."""
    is_truncated: bool = False
    """Whether the source has more rows than these."""
    worksheet: str | None = None
    partition_names: tuple[str, ...] = ()
    """The columns that come from Hive partition directories."""

    @property
    def names(self) -> list[str]:
        return [name for name in self.rows.columns if name != LINE]

    def looks_headerless(self, known_names: Collection[str]) -> bool:
        """Return whether the header is a data row: it has no known name, but a number or date."""
        names = [name for name in self.names if name not in self.partition_names]
        has_known_name = any(normalize_name(name) in known_names for name in names)
        return not has_known_name and any(map(_NUMBER_OR_DATE.fullmatch, names))


def make_sheet(source: object, rows: pl.DataFrame, first_line: int = 1) -> Sheet:
    """Return `rows` with normalized column names, compacted text and line numbers."""
    check_width(source, rows.width)
    names = normalize_names(rows.columns)
    columns = [compact_text(column).alias(name) for name, column in zip(names, rows, strict=True)]
    return Sheet(pl.DataFrame(columns).with_row_index(LINE, first_line))


def choose_text_type(distinct_count: int, row_count: int) -> pl.DataType:
    """Categories cost more than they save for mostly distinct values, such as timestamps."""
    return RAW if 2 * distinct_count <= row_count else pl.String()


def compact_text(column: pl.Series) -> pl.Series:
    """Return a text `column` as `RAW` if its values repeat, and any other column unchanged."""
    if column.dtype != pl.String:
        return column
    sample = column.head(_CARDINALITY_SAMPLE_ROWS)
    return column.cast(choose_text_type(sample.n_unique(), len(sample)))


def find_header(rows: Sequence[Sequence[str | None]], known_names: Collection[str]) -> int:
    """Return the index of the row with the most `known_names`, or else of the first full row."""
    cells = [[normalize_name(name) for name in map(_clean_name, row) if name] for row in rows]
    scores = [
        len(set(row).intersection(known_names)) - any(map(_NUMBER_OR_DATE.fullmatch, row)) / 2
        for row in cells
    ]
    if max(scores) >= 1:
        return scores.index(max(scores))
    median_width = statistics.median([len(row) for row in cells if row] or [0])
    return next((index for index, row in enumerate(cells) if len(row) > 0.6 * median_width), 0)


def select_names(names: list[str], only: Collection[str] | None) -> list[str]:
    """Return the `names` that start a name in `only`, as a struct does its fields; at least one."""

    def is_selected(name: str) -> bool:
        return only is None or any(selected.startswith(normalize_name(name)) for selected in only)

    return list(filter(is_selected, names)) or names[:1]


def normalize_names(header: Sequence[str | None]) -> list[str]:
    """Return distinct, trimmed column names. An empty name becomes `Unnamed: N`, as in pandas."""
    names: list[str] = []
    counts: Counter[str] = Counter()
    for index, cell in enumerate(header):
        name = _clean_name(cell) or f"Unnamed: {index}"
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            name = f"[{name}]"  # Polars would interpret it as a pattern.
        counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return names


def make_default_names(column_count: int) -> list[str]:
    return [f"column_{number}" for number in range(1, column_count + 1)]


def _clean_name(cell: str | None) -> str:
    name = " ".join(unicodedata.normalize("NFC", cell or "").split()).strip("\ufeff")
    return _RECBOLE_TYPE.sub("", name)


def is_unnamed(name: str) -> bool:
    """Return whether column `name` has no header, as the index that pandas writes has not."""
    return name.startswith(("Unnamed: ", "__index_level_", "__null_dask_index__"))


def drop_filler_rows(sheet: Sheet) -> pl.DataFrame:
    """Return the rows without empty ones and the repeated headers of concatenated files."""
    filler = sheet.rows
    for name in sheet.names:
        if name not in sheet.partition_names:
            filler = filler.filter(map_distinct(filler[name], _is_filler))
    if filler.is_empty():
        return sheet.rows
    return sheet.rows.filter(~pl.col(LINE).is_in(filler[LINE].implode()))


def _is_filler(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells.is_null()
    return cells.str.strip_chars().is_in(["", cells.name, "\ufeff" + cells.name]).fill_null(True)
