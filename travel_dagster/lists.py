"""Scored lists of items, one per request or key, as sources and the engine exchange them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numba import njit

from travel_dagster.kernels.selection import allocate_workspace, find_lower_bound, select_top


def compute_offsets(sizes: np.ndarray) -> np.ndarray:
    """Return the offsets of a ragged array whose rows have these `sizes`."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=offsets[1:])
    return offsets


def compute_row_indices(offsets: np.ndarray) -> np.ndarray:
    """Return the row index of each entry of the ragged array with these `offsets`."""
    return np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])


def compute_indices_in_rows(offsets: np.ndarray) -> np.ndarray:
    """Return each entry's index within its row, for the ragged array with these `offsets`."""
    return np.arange(offsets[-1]) - offsets[:-1].repeat(offsets[1:] - offsets[:-1])


def concatenate_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and values of the concatenated `range(starts[i], stops[i])`."""
    offsets = compute_offsets(stops - starts)
    return offsets, np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(stops - starts)


def take(values: np.ndarray, ids: np.ndarray, fill: float = np.nan) -> np.ndarray:
    """Return `values[ids]`, with `fill` for ids that are negative or beyond `values`."""
    # Negative ids wrap around to huge ones, so one comparison checks both bounds.
    in_range = ids.astype(np.uint64) < len(values)
    if np.count_nonzero(in_range) == len(ids):
        return values.take(ids, axis=0)
    result = np.full((len(ids), *values.shape[1:]), fill, values.dtype)
    result[in_range] = values[ids[in_range]]
    return result


@dataclass(frozen=True)
class Lists:
    """A lightweight CSR matrix: list r is `items[offsets[r]:offsets[r + 1]]` with its `scores`."""

    offsets: np.ndarray  # int64
    items: np.ndarray  # int32
    scores: np.ndarray  # float32

    @classmethod
    def from_sorted_entries(
        cls, rows: np.ndarray, items: np.ndarray, scores: np.ndarray, size: int
    ) -> Self:
        """Build `size` lists from entries that are already sorted by `rows`."""
        offsets = compute_offsets(np.bincount(rows, minlength=size))
        return cls(offsets, items.astype(np.int32), scores.astype(np.float32))

    @classmethod
    def from_entries(
        cls, rows: np.ndarray, items: np.ndarray, scores: np.ndarray, size: int
    ) -> Self:
        """Build `size` lists, each sorted by item, from unsorted entries. Duplicates are summed."""
        if min(rows.min(initial=0), items.min(initial=0)) < 0:
            raise ValueError("Rows and items must not be negative.")
        # The counting sort is linear in the highest item code, so sparse codes are renumbered.
        is_sparse = items.max(initial=0) > 8 * len(items)
        distinct, codes = np.unique(items, return_inverse=True) if is_sparse else (None, items)
        offsets, codes, sums = _sum_duplicates(
            rows.astype(np.uint32), codes.astype(np.uint32), scores.astype(float), size
        )
        return cls(offsets, codes if distinct is None else distinct[codes].astype(np.int32), sums)

    @classmethod
    def empty(cls, size: int) -> Self:
        """Build `size` empty lists."""
        return cls(np.zeros(size + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.offsets, self.items, self.scores

    @property
    def spans(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each list's start and stop index, and the items and scores that they index. No copy."""
        return self.offsets[:-1], self.offsets[1:], self.items, self.scores

    @cached_property
    def rows(self) -> np.ndarray:
        """The list index of each entry."""
        return compute_row_indices(self.offsets)

    @cached_property
    def width(self) -> int:
        """The highest item code plus 1."""
        return int(self.items.max(initial=-1)) + 1

    def row(self, index: int) -> dict[int, float]:
        """Return list `index` as a mapping from item to score."""
        span = slice(self.offsets[index], self.offsets[index + 1])
        return dict(zip(self.items[span].tolist(), self.scores[span].tolist(), strict=True))

    def with_scores(self, scores: np.ndarray) -> "Lists":
        """Return the same entries with new `scores`."""
        return Lists(self.offsets, self.items, scores.astype(np.float32, copy=False))

    def filter_entries(self, keep: np.ndarray) -> "Lists":
        """Return the entries for which the boolean mask `keep` is true."""
        return Lists(*_filter_entries(*self.arrays, keep))

    def select_rows(self, rows: np.ndarray) -> "Lists":
        """Return the lists at `rows`. An index that is out of range gives an empty list."""
        return _RowSelection(self, rows)

    def transpose(self, size: int) -> "Lists":
        """Swap rows and items, giving `size` lists."""
        return Lists.from_entries(self.items, self.rows, self.scores, size)

    def select_top(self, size: int, tiebreak: np.ndarray) -> "Lists":
        """Return each list's top `size` entries, best first, with ties by `tiebreak[item]`."""
        offsets, indices = select_top_entries(*self.arrays, size, tiebreak)
        return Lists(offsets, self.items[indices], self.scores[indices])

    def __matmul__(self, table: "Lists") -> "Lists":
        """Return the sparse matrix product. An item that is not a row of `table` adds nothing."""
        return sum_weighted_spans(
            self, *get_row_bounds(table.offsets, self.items), table, table.width
        )

    def look_up_scores(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the score of each (row, item), or 0. Each list must be sorted by item."""
        return _look_up_scores(
            *self.arrays, rows.astype(np.int32, copy=False), items.astype(np.int32, copy=False)
        )


def sum_weighted_spans(
    weights: Lists, starts: np.ndarray, stops: np.ndarray, table: Lists, width: int
) -> Lists:
    """For each list of `weights`, sum `score × table[start:stop]` over its entries.

    `starts` and `stops` give each entry a span of the entries of `table`, whose item codes must be
    less than `width`.
    """
    arrays = _sum_spans(
        weights.offsets, weights.scores, starts, stops, table.items, table.scores, width
    )
    return Lists(*arrays)


class _RowSelection(Lists):
    """A lazy selection of rows. Many requests share a stored list, and `spans` needs no copy."""

    def __init__(self, table: Lists, rows: np.ndarray) -> None:
        starts, stops = get_row_bounds(table.offsets, rows.astype(np.int64, copy=False))
        self._spans = (starts, stops, table.items, table.scores)

    @property
    def spans(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self._spans

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _gather_spans(*self._spans)

    offsets = property(lambda self: self.arrays[0])
    items = property(lambda self: self.arrays[1])
    scores = property(lambda self: self.arrays[2])


@njit(cache=True, nogil=True)
def select_top_entries(
    offsets: np.ndarray, items: np.ndarray, scores: np.ndarray, size: int, tiebreak: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and entry indices of each list's top `size` entries."""
    top_offsets, max_length = np.zeros(len(offsets), np.int64), 0
    for row in range(len(offsets) - 1):
        length = offsets[row + 1] - offsets[row]
        max_length = max(max_length, length)
        top_offsets[row + 1] = top_offsets[row] + min(size, length)
    top_indices = np.empty(top_offsets[-1], np.int64)
    workspace = allocate_workspace(max_length)
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        indices = top_indices[top_offsets[row] : top_offsets[row + 1]]
        select_top(scores[start:stop], items[start:stop], tiebreak, False, indices, workspace)
        for rank in range(len(indices)):
            indices[rank] += start
    return top_offsets, top_indices


@njit(cache=True, nogil=True)
def get_row_bounds(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop index of each of `rows`; both are 0 for a row out of range."""
    starts, stops = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
    for index, row in enumerate(rows):
        if 0 <= row < len(offsets) - 1:
            starts[index], stops[index] = offsets[row], offsets[row + 1]
    return starts, stops


@njit(cache=True, nogil=True)
def _sum_duplicates(
    rows: np.ndarray, items: np.ndarray, scores: np.ndarray, row_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Convert coordinates to CSR arrays with two counting sorts: by item, then by row."""
    width = 0
    for index in range(len(items)):
        width = max(width, items[index] + 1)
        row_count = max(row_count, rows[index] + 1)
    item_stops = np.zeros(width + 1, np.int64)
    for item in items:
        item_stops[item + 1] += 1
    item_stops = item_stops.cumsum()
    sorted_rows, sorted_scores = np.empty_like(rows), np.empty_like(scores)
    for index, item in enumerate(items):
        sorted_rows[item_stops[item]] = rows[index]
        sorted_scores[item_stops[item]] = scores[index]
        item_stops[item] += 1

    sizes = np.zeros(row_count + 1, np.int64)
    last_item = np.full(row_count, -1, np.int32)
    start = 0
    for item in range(width):
        for row in sorted_rows[start : item_stops[item]]:
            sizes[row + 1] += last_item[row] != item
            last_item[row] = item
        start = item_stops[item]
    offsets = sizes.cumsum()

    slots = offsets - 1
    distinct_items, sums = np.empty(offsets[-1], np.int32), np.zeros(offsets[-1])
    last_item[:] = -1
    start = 0
    for item in range(width):
        for index in range(start, item_stops[item]):
            row = sorted_rows[index]
            slots[row] += last_item[row] != item
            last_item[row] = distinct_items[slots[row]] = item
            sums[slots[row]] += sorted_scores[index]
        start = item_stops[item]
    return offsets, distinct_items, sums.astype(np.float32)


@njit(cache=True, nogil=True)
def _filter_entries(
    offsets: np.ndarray, items: np.ndarray, scores: np.ndarray, keep: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    new_offsets = np.zeros_like(offsets)
    new_items, new_scores = np.empty_like(items), np.empty_like(scores)
    count = 0
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            new_items[count], new_scores[count] = items[index], scores[index]
            count += keep[index]
        new_offsets[row + 1] = count
    return new_offsets, new_items[:count], new_scores[:count]


@njit(cache=True, nogil=True)
def _gather_spans(
    starts: np.ndarray, stops: np.ndarray, items: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets = np.zeros(len(starts) + 1, np.int64)
    for row in range(len(starts)):
        offsets[row + 1] = offsets[row] + stops[row] - starts[row]
    new_items, new_scores = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32)
    for row, start in enumerate(starts):
        for index in range(stops[row] - start):
            new_items[offsets[row] + index] = items[start + index]
            new_scores[offsets[row] + index] = scores[start + index]
    return offsets, new_items, new_scores


@njit(cache=True, nogil=True)
def _sum_spans(
    offsets: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    table_items: np.ndarray,
    table_scores: np.ndarray,
    width: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    capacity = min(stops.sum() - starts.sum(), width * (len(offsets) - 1)) + 1
    new_offsets = np.zeros(len(offsets), np.int64)
    items, scores = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    # -0 marks an item without any term. Adding +0 to each term keeps a sum from becoming -0.
    sums = np.full(width, -0.0, np.float32)
    unset_bits = np.float32(-0.0).view(np.int32)
    count = np.uint64(0)
    for row in range(len(offsets) - 1):
        row_start = count
        for span in range(offsets[row], offsets[row + 1]):
            weight = weights[span]
            for entry in range(np.uint64(starts[span]), np.uint64(stops[span])):
                item = np.uint32(table_items[entry])
                previous_sum = sums[item]
                items[count] = item
                count += np.uint64(np.float32(previous_sum).view(np.int32) == unset_bits)
                sums[item] = previous_sum + (weight * table_scores[entry] + np.float32(0))
        for slot in range(row_start, count):
            item = np.uint32(items[slot])
            scores[slot], sums[item] = sums[item], -0.0
        new_offsets[row + 1] = count
    return new_offsets, items[:count], scores[:count]


@njit(cache=True, nogil=True)
def _look_up_scores(
    offsets: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
    query_rows: np.ndarray,
    query_items: np.ndarray,
) -> np.ndarray:
    result = np.zeros(len(query_rows), np.float32)
    for index, row in enumerate(query_rows):
        if 0 <= row < len(offsets) - 1:
            entry = find_lower_bound(items, offsets[row], offsets[row + 1], query_items[index])
            if entry < offsets[row + 1] and items[entry] == query_items[index]:
                result[index] = scores[entry]
    return result
