"""Merging the sources' lists into candidates, each with its rank and share in every source."""

from typing import NamedTuple

import numpy as np
from numba import njit

from travel_dagster.engine.filters import FilterArguments
from travel_dagster.engine.shortlists import (
    Recalled,
    Shortlists,
    allocate_shortlists,
    fill_shortlists,
)
from travel_dagster.kernels import inline_kernel
from travel_dagster.kernels.selection import allocate_workspace, select_top


class MergeRule(NamedTuple):
    """How `merge_lists` selects up to `limit` candidates for each request."""

    limit: int
    weights: np.ndarray
    """By request and source, the weight of its shares. Without rows, the sources take turns."""
    slots: np.ndarray
    """The source of each of the first turns, or -1."""


class _Pool(NamedTuple):
    """Work buffers for one request's distinct items."""

    score_by_item: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    top_indices: np.ndarray
    workspace: np.ndarray


@njit(cache=True, nogil=True)
def merge_lists(
    recalled: Recalled,
    filters: FilterArguments,
    tiebreak: np.ndarray,
    rule: MergeRule,
    offered_offsets: np.ndarray,
    offered_items: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the candidates' offsets, items, reciprocal ranks and shares.

    Each list is its offered items, followed by those that `rule` selects.

    Raises:
        IndexError: With the index of a source that gave an item code out of range.
    """
    source_count, request_count = recalled.starts.shape
    item_count = len(tiebreak)
    lists = allocate_shortlists(recalled, item_count)
    pool = _allocate_pool(item_count, lists.scores.size, rule)
    capacity = len(offered_items) + request_count * min(rule.limit, item_count)
    offsets, items = np.zeros(request_count + 1, np.int64), np.empty(capacity, np.int32)
    # Rows count from 1. Row 0 absorbs the writes for other items, which avoids a branch.
    row_by_item = np.zeros(item_count, np.uint32)
    ranks, shares = np.empty((2, capacity + 1, source_count), np.float32)
    heads = np.empty(source_count, np.uint64)
    for request in range(request_count):
        invalid_source = fill_shortlists(request, recalled, filters, tiebreak, lists)
        if invalid_source >= 0:
            raise IndexError(invalid_source)
        _normalize_scores(request, recalled, lists)
        start = stop = offsets[request]
        for index in range(offered_offsets[request], offered_offsets[request + 1]):
            items[stop] = offered_items[index]
            stop += 1
            if offered_items[index] >= 0:
                row_by_item[offered_items[index]] = stop
        if len(rule.weights):
            count = _select_by_mixture(request, recalled, lists, rule.weights, tiebreak, pool)
            for rank in range(count):
                items[stop] = pool.items[pool.top_indices[rank]]
                stop += 1
                row_by_item[items[stop - 1]] = stop
        else:
            stop = _select_in_turns(lists, rule, heads, start, stop, items, row_by_item)
        offsets[request + 1] = stop
        ranks[start + 1 : stop + 1] = shares[start + 1 : stop + 1] = 0
        _write_ranks_and_shares(request, recalled, lists, row_by_item, ranks, shares)
        for pair in range(start, stop):
            row_by_item[max(items[pair], 0)] = 0
    pair_count = offsets[-1]
    return offsets, items[:pair_count], ranks[1 : 1 + pair_count], shares[1 : 1 + pair_count]


@njit(cache=True, nogil=True)
def _allocate_pool(item_count: int, entry_count: int, rule: MergeRule) -> _Pool:
    item_count = item_count if len(rule.weights) else 0
    capacity = min(item_count, entry_count) + 1
    return _Pool(
        np.zeros(item_count, np.float32),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.float32),
        np.empty(min(rule.limit, capacity), np.int64),
        allocate_workspace(capacity),
    )


@inline_kernel
def _get_span(request: int, source: int, recalled: Recalled, lists: Shortlists) -> tuple[int, int]:
    """Return the bounds of a source's whole list. It is empty if the filters excluded all of it."""
    start = recalled.starts[source, request]
    return start, recalled.stops[source, request] if lists.lengths[source] else start


@inline_kernel
def _normalize_scores(request: int, recalled: Recalled, lists: Shortlists) -> None:
    """Turn each row of `lists.scores` into shares that sum to 1."""
    for source in range(len(lists.lengths)):
        start, stop = _get_span(request, source, recalled, lists)
        scores = lists.scores[source][: stop - start]
        scale = 1 / _sum_scores(scores)
        for entry in range(len(scores)):
            scores[entry] *= scale


@njit(cache=True, nogil=True, fastmath={"reassoc"}, _nrt=False)  # type: ignore[call-overload]
def _sum_scores(scores: np.ndarray) -> float:
    total = 0.0
    for entry in range(len(scores)):
        total += scores[entry]
    return total


@inline_kernel
def _select_by_mixture(
    request: int,
    recalled: Recalled,
    lists: Shortlists,
    weights: np.ndarray,
    tiebreak: np.ndarray,
    pool: _Pool,
) -> int:
    """Select the items with the highest weighted sum of shares into `pool`; return their count."""
    size = np.uint64(0)
    for source in range(len(lists.lengths)):
        start, stop = _get_span(request, source, recalled, lists)
        items, weight = recalled.items[source][start:stop], weights[request, source]
        for entry in range(len(items)):
            item, score = np.uint32(items[entry]), weight * lists.scores[source, entry]
            pool.items[size] = item
            size += np.uint64((pool.score_by_item[item] == 0) & (score > 0))
            pool.score_by_item[item] += score
    for index in range(size):
        item = np.uint32(pool.items[index])
        pool.scores[index] = pool.score_by_item[item]
        pool.score_by_item[item] = 0
    return select_top(
        pool.scores[:size], pool.items, tiebreak, True, pool.top_indices, pool.workspace
    )


@inline_kernel
def _select_in_turns(
    lists: Shortlists,
    rule: MergeRule,
    heads: np.ndarray,
    start: int,
    stop: int,
    items: np.ndarray,
    row_by_item: np.ndarray,
) -> int:
    """Append each source's best new item in turn to `items[start:stop]`; return the new stop."""
    heads[:] = 0
    source_count = len(heads)
    turn, exhausted_count, is_slot_exhausted = 0, 0, False
    while stop - start < rule.limit and exhausted_count < source_count:
        slot = rule.slots[stop - start] if stop - start < len(rule.slots) else -1
        is_slot = slot >= 0 and not is_slot_exhausted
        source = np.uint64(slot if is_slot else turn)
        head, length = heads[source], np.uint64(lists.lengths[source])
        while head < length and row_by_item[lists.best[source, head]]:
            head += np.uint64(1)
        heads[source] = head + np.uint64(1)
        if not is_slot:
            turn = turn + 1 if turn + 1 < source_count else 0
        if head < length:
            items[np.uint64(stop)] = lists.best[source, head]
            stop += 1
            row_by_item[lists.best[source, head]] = stop
            exhausted_count, is_slot_exhausted = 0, False
        else:
            exhausted_count += not is_slot
            is_slot_exhausted = True
    return stop


@inline_kernel
def _write_ranks_and_shares(
    request: int,
    recalled: Recalled,
    lists: Shortlists,
    row_by_item: np.ndarray,
    ranks: np.ndarray,
    shares: np.ndarray,
) -> None:
    rows = lists.entry_marks
    for source, length in enumerate(lists.lengths):
        for rank in range(length):
            row = row_by_item[lists.best[source, rank]]
            ranks[row, source] = np.float32(1) / np.float32(rank + 1)
        start, stop = _get_span(request, source, recalled, lists)
        items = recalled.items[source][start:stop]
        # Two loops, because a store whose address takes two loads stalls the pipeline.
        for entry in range(len(items)):
            rows[entry] = row_by_item[np.uint32(items[entry])]
        for entry in range(len(items)):
            shares[rows[entry], source] = lists.scores[source, entry]
