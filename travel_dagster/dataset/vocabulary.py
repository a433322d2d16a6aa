"""Dense codes for ids and other text."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Self

import numpy as np
import polars as pl

from travel_dagster.dataset.clock import NEVER
from travel_dagster.dataset.compact import map_distinct

MISSING, UNKNOWN = -1, -2
MAX_EAGER_INDEX_SIZE, MAX_SCAN_COUNT = 200_000, 4
"""Indexing a million ids takes half a second, so the first lookups scan the table instead."""


def fold_query(query: str | None) -> str | None:
    """Return `query` without differences of case, Unicode form or whitespace; None if blank."""
    return " ".join(unicodedata.normalize("NFKC", query or "").casefold().split()) or None


def fold_name(name: str) -> str:
    """Return the key under which spellings of `name` match. Turkish İ and ı count as i."""
    return (fold_query(name) or "").replace("i\u0307", "i").replace("\u0131", "i")


@dataclass(frozen=True)
class Vocabulary:
    """Values in the order of their first occurrence in the log.

    Later events only append values, so a code has the same meaning in every period. A model treats
    the codes beyond its own size as unknown.
    """

    table: pl.DataFrame  # value, since
    _scans: Iterator[int] = field(default_factory=count, init=False, repr=False, compare=False)

    @classmethod
    def from_occurrences(cls, *occurrences: pl.DataFrame) -> Self:
        """Build from frames of two columns: a value and a time of occurrence (null for none)."""
        frames = (frame.select(value=pl.nth(0), since=pl.nth(1)) for frame in occurrences)
        distinct = pl.concat(
            frame.group_by("value").min().cast({"value": pl.String}) for frame in frames
        )
        first_times = distinct.drop_nulls("value").group_by("value").min()
        return cls(
            first_times.with_columns(pl.col("since").fill_null(NEVER)).sort("since", "value")
        )

    def __len__(self) -> int:
        return self.table.height

    def until(self, end: int) -> Self:
        """Return the values that occurred strictly before `end`."""
        return type(self)(self.table.head(self.table["since"].search_sorted(end, side="left")))

    def extend(self, values: pl.Series) -> Self:
        """Return the vocabulary with those of the distinct `values` appended that it lacks."""
        new_values = values.filter(self.encode(values) == UNKNOWN).to_frame("value")
        if new_values.is_empty():
            return self
        return type(self)(pl.concat([self.table, new_values], how="diagonal"))

    @cached_property
    def values(self) -> list[str]:
        return self.table["value"].to_list()

    @cached_property
    def codes(self) -> dict[str | None, int]:
        codes: dict[str | None, int] = dict(zip(self.values, range(len(self)), strict=True))
        codes[None] = MISSING
        return codes

    def encode(self, values: Iterable[str | None]) -> np.ndarray:
        """Return the code of each of `values`: `MISSING` for None, `UNKNOWN` if it has none."""
        values = list(values)
        should_scan = (
            len(self) > MAX_EAGER_INDEX_SIZE
            and "codes" not in vars(self)
            and next(self._scans) < MAX_SCAN_COUNT
        )
        codes = self._scan_codes(values) if should_scan else self.codes
        return np.array([codes.get(value, UNKNOWN) for value in values], np.int32)

    def encode_column(self, column: str) -> pl.Expr:
        """Return an expression that encodes `column`, with `MISSING` for values without a code."""
        return pl.col(column).map_batches(
            lambda values: map_distinct(values, self._encode_series), pl.Int32
        )

    def decode(self, codes: np.ndarray | pl.Series) -> pl.Series:
        """Return the value of each of `codes`, or null for a negative code."""
        indices = pl.Series(codes)
        return self.table["value"].gather(indices.set(indices < 0, None))

    def _scan_codes(self, values: list[str | None]) -> dict[str | None, int]:
        is_match = pl.col("value").is_in(pl.Series(values, dtype=pl.String).implode())
        matches = self.table.with_row_index().filter(is_match)
        return dict(matches.select("value", "index").rows()) | {None: MISSING}

    def _encode_series(self, values: pl.Series) -> pl.Series:
        codes = pl.int_range(len(self), dtype=pl.Int32, eager=True)
        return values.cast(pl.String).replace_strict(self.table["value"], codes, default=MISSING)


class NameVocabulary(Vocabulary):
    """A vocabulary whose values match by `fold_name`. Each keeps its earliest spelling."""

    @classmethod
    def from_occurrences(cls, *occurrences: pl.DataFrame) -> Self:
        spellings = Vocabulary.from_occurrences(*occurrences)
        keys = pl.Series(map(fold_name, spellings.values), dtype=pl.String)
        return cls(spellings.table.filter(keys.is_first_distinct()))

    @cached_property
    def codes_by_key(self) -> dict[str, int]:
        """The lowest code of each `fold_name` key."""
        return {fold_name(name): code for code, name in reversed(list(enumerate(self.values)))}

    def encode(self, values: Iterable[str | None]) -> np.ndarray:
        # The exact spelling goes first: it is faster, and a format 1 release can hold several.
        codes = [
            self.codes[name]
            if name in self.codes
            else self.codes_by_key.get(fold_name(name or ""), UNKNOWN)
            for name in values
        ]
        return np.array(codes, np.int32)

    def _encode_series(self, values: pl.Series) -> pl.Series:
        names = values.cast(pl.String)
        spellings = names.drop_nulls().unique()
        codes = pl.Series(np.maximum(self.encode(spellings), MISSING))
        return names.replace_strict(spellings, codes, default=MISSING, return_dtype=pl.Int32)
