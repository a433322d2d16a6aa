"""Filtering one request's list from each source, and selecting its best entries."""

from typing import NamedTuple

import numpy as np
from numba import njit

from travel_dagster.engine.filters import (
    ALWAYS,
    PURCHASED,
    REJECTED,
    FilterArguments,
    compute_exclusion_bits,
    mark_user_items,
)
from travel_dagster.kernels import inline_kernel
from travel_dagster.kernels.selection import allocate_workspace, select_top


class Recalled(NamedTuple):
    """The `Lists.spans`, filter bits and shortlist size of each source."""

    starts: np.ndarray
    stops: np.ndarray
    items: tuple[np.ndarray, ...]
    scores: tuple[np.ndarray, ...]
    bits: np.ndarray
    sizes: np.ndarray


class Shortlists(NamedTuple):
    """The output of `fill_shortlists`, with a row for each source, followed by its work buffers."""

    scores: np.ndarray
    """The scores of all entries, with 0 for an excluded one."""
    best: np.ndarray
    """The best items in order, as many as `lengths`."""
    lengths: np.ndarray
    marks: np.ndarray
    """For each item, its exclusion bits plus `2 * ALWAYS` times their cache key."""
    entry_marks: np.ndarray
    top_indices: np.ndarray
    workspace: np.ndarray


@njit(cache=True, nogil=True)
def allocate_shortlists(recalled: Recalled, item_count: int) -> Shortlists:
    """Allocate `Shortlists` for the longest list of `recalled`."""
    (source_count, request_count), capacity = recalled.starts.shape, 0
    for source in range(source_count):
        for request in range(request_count):
            length = recalled.stops[source, request] - recalled.starts[source, request]
            capacity = max(capacity, length)
    return Shortlists(
        np.empty((source_count, capacity), np.float32),
        np.empty((source_count, capacity), np.uint32),
        np.empty(source_count, np.int64),
        np.zeros(item_count, np.uint32),
        np.empty(capacity, np.uint32),
        np.empty(capacity, np.int64),
        allocate_workspace(capacity),
    )


@inline_kernel
def fill_shortlists(
    request: int,
    recalled: Recalled,
    filters: FilterArguments,
    tiebreak: np.ndarray,
    out: Shortlists,
) -> int:
    """Write the shortlists of `request` to `out`. Call it for the requests in order.

    Returns the index of a source that gave an item code out of range, or -1.
    """
    mark_user_items(request, filters, out.marks)
    for source in range(len(out.lengths)):
        span = slice(recalled.starts[source, request], recalled.stops[source, request])
        items, source_scores = recalled.items[source][span], recalled.scores[source][span]
        if not _look_up_marks(items, request, filters, out.marks, out.entry_marks):
            return source
        scores, bits = out.scores[source], np.uint32(recalled.bits[source] | REJECTED | ALWAYS)
        for entry in range(len(items)):
            score = source_scores[entry]
            is_allowed = np.uint32(out.entry_marks[entry] & bits) == np.uint32(0)
            scores[entry] = score if is_allowed & (score > 0) else np.float32(0)
        top_indices = out.top_indices[: recalled.sizes[source]]
        out.lengths[source] = select_top(
            scores[: len(items)], items, tiebreak, True, top_indices, out.workspace
        )
        for rank in range(out.lengths[source]):
            out.best[source, rank] = items[np.uint64(top_indices[rank])]
    return -1


@inline_kernel
def _look_up_marks(
    items: np.ndarray, request: int, filters: FilterArguments, marks: np.ndarray, out: np.ndarray
) -> bool:
    """Write the marks of `items` to `out`, or return False if a code is out of range.

    Sources and requests share most items, so each item is checked once for each cache key.
    """
    current_key = np.uint32(filters.cache_keys[request] * 2 * ALWAYS)
    highest_item, oldest_mark = np.uint32(0), current_key
    for entry in range(len(items)):
        # Negative codes wrap around to large ones.
        highest_item = max(highest_item, np.uint32(items[entry]))
    if len(items) and highest_item >= len(marks):
        return False
    for entry in range(len(items)):
        out[entry] = marks[np.uint32(items[entry])]
    for entry in range(len(items)):
        oldest_mark = min(oldest_mark, out[entry])
    for entry in range(len(items) if oldest_mark < current_key else 0):
        if out[entry] < current_key:
            user_bits = out[entry] & (PURCHASED | REJECTED)
            mark = current_key | user_bits | compute_exclusion_bits(items[entry], request, filters)
            out[entry] = marks[np.uint32(items[entry])] = mark
    return True
