"""Long text columns as categoricals, which take 4 bytes a cell instead of 16 or more."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import polars as pl
import polars.selectors as cs
from numba import njit

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)


def to_categorical(table: Frame) -> Frame:
    """Return `table` with its text columns as categoricals."""
    return table.cast({pl.String: pl.Categorical})


def cast_to_strings(table: Frame) -> Frame:
    """Return `table` with its categorical columns as text."""
    return table.cast({cs.categorical(): pl.String})


def is_categorical(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.Categorical)


class DistinctValues:
    """The distinct `values` of a categorical `column`, as text in order of first occurrence.

    Null is included. For a column of another type, `values` is the column itself.
    """

    def __init__(self, column: pl.Series) -> None:
        self.values, self._rows = column, None
        if is_categorical(column):
            codes = (column.to_physical() + 1).fill_null(0).to_numpy(writable=True)
            first_rows, rows = _find_first_rows(codes)
            self.values, self._rows = column.gather(first_rows).cast(pl.String), pl.Series(rows)

    def expand_results(self, results: pl.Series) -> pl.Series:
        """Return a result for each row, from `results` for each of `values`."""
        return results if self._rows is None else results.gather(self._rows)


@njit(cache=True, nogil=True)
def _find_first_rows(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each code, and each row's index into those. Overwrites `codes`."""
    ordinals = np.zeros(codes.max() + 1 if len(codes) else 0, np.uint32)
    first_rows, distinct_count = np.empty(min(len(codes), len(ordinals)), np.uint32), 0
    for row, code in enumerate(codes):
        if not ordinals[code]:
            first_rows[distinct_count] = row
            ordinals[code] = distinct_count = distinct_count + 1
        codes[row] = ordinals[code] - 1
    return first_rows[:distinct_count], codes


def map_distinct(column: pl.Series, function: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply `function` to the distinct values of `column`. Categorical text stays categorical."""
    distinct = DistinctValues(column)
    results = function(distinct.values)
    if is_categorical(column) and results.dtype == pl.String:
        if results.equals(distinct.values):
            return column
        results = results.cast(column.dtype)
    return distinct.expand_results(results)


def sort_table(table: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """Return `table` stably sorted by `columns`, without expanding categoricals to text."""
    keys = pl.DataFrame(list(map(_get_sort_key, table.select(columns))))
    order = keys.select(pl.arg_sort_by(keys.columns, maintain_order=True)).to_series()
    del keys
    return table if order.is_sorted() else table[order]


def _get_sort_key(column: pl.Series) -> pl.Series:
    return (
        map_distinct(column, lambda texts: texts.rank("dense"))
        if is_categorical(column)
        else column
    )


@njit(cache=True, nogil=True)
def argsort_dense(keys: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the stable argsort of `keys`, where the rows of key k start at `offsets[k]`."""
    order, next_indices = np.empty(len(keys), np.int32), offsets.copy()
    for row, key in enumerate(keys):
        order[next_indices[key]] = row
        next_indices[key] += 1
    return order


def flag_possible_duplicates(table: pl.DataFrame) -> pl.Series:
    """Flag every duplicated row, and rarely another, with less memory than grouping takes."""
    hashes = table.hash_rows()
    ordered = np.sort(hashes.to_numpy())
    return hashes.is_in(pl.Series(ordered[1:][ordered[1:] == ordered[:-1]]).implode())
