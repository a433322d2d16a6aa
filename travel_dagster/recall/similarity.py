"""The kernel that computes every co-occurrence similarity."""

from typing import Literal

import numpy as np
from numba import njit

from travel_dagster.core.threads import map_in_threads
from travel_dagster.kernels import inline_kernel
from travel_dagster.kernels.selection import allocate_workspace, select_top
from travel_dagster.lists import Lists
from travel_dagster.recall.baskets import Baskets

Measure = Literal["cosine", "directional", "llr", "rp3beta"]
MAX_BLOCK_SIZE = 1024
"""The most items in one thread's task."""


def compute_neighbours(
    baskets: Baskets,
    measure: Measure,
    count: int,
    tiebreak: np.ndarray,
    alpha: float = 1,
    beta: float = 0,
) -> Lists:
    """Return, for each item i, the `count` items j of highest similarity, best first.

    With N(i) the users of i, `measure` is one of:

    - cosine: |N(i) ∩ N(j)| / √(|N(i)| |N(j)|)
    - directional: Σ α^l / √(|N(i)| |N(j)|), over each time that j follows i by l steps, while α^l
      is at least 0.001
    - llr: Dunning's log-likelihood ratio, for pairs that co-occur more often than by chance
    - rp3beta: Σ (|N(i)| × the user's items)^-α / |N(j)|^β, over their common users
    """
    item_count, lengths = baskets.size, np.diff(baskets.offsets)
    is_directional, max_length = measure == "directional", lengths.max(initial=0)
    item_offsets, spans, user_counts = _index_by_item(
        baskets.offsets, baskets.items, item_count, is_directional
    )
    user_counts = np.maximum(user_counts, 1)
    powers = np.array((-alpha, -alpha, -beta) if measure == "rp3beta" else (0, -0.5, -0.5), float)
    step_weights = alpha ** np.arange(min(max_length, 1000) + 1.0 if is_directional else 0)
    weights = [
        values.astype(np.float32)
        for values in (
            np.arange(max_length + 1).clip(1) ** powers[0],
            user_counts ** powers[1],
            user_counts ** powers[2],
            step_weights[: max(2, (step_weights >= 1e-3).sum())],
        )
    ]
    counts = np.arange(np.count_nonzero(lengths) + 1.0 if measure == "llr" else 0)
    entropies = counts * np.log(counts.clip(1))
    inputs = [baskets.items, baskets.steps, item_offsets, spans, user_counts]
    inputs += [*weights, entropies, tiebreak]
    shape = (item_count, min(count, item_count))
    items, scores = np.full(shape, -1, np.int32), np.empty(shape, np.float32)
    block_size = min(MAX_BLOCK_SIZE, 1 + item_count // 32)

    def process_block(first: int) -> None:
        block = slice(first, first + block_size)
        _compute_neighbours(first, items[block], scores[block], *inputs)

    map_in_threads(process_block, range(0, item_count, block_size))
    return Lists(*_remove_padding(items, scores))


@njit(cache=True, nogil=True)
def _index_by_item(
    offsets: np.ndarray, items: np.ndarray, item_count: int, later_only: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return offsets into the spans of the baskets that hold each item, and its user count."""
    item_offsets, user_counts = np.zeros(item_count + 1, np.int64), np.zeros(item_count, np.int64)
    last_user = np.full(item_count, -1, np.int32)
    for item in items:
        item_offsets[np.uint32(item + 1)] += 1
    for item in range(item_count):
        item_offsets[item + 1] += item_offsets[item]
    spans, cursors = np.empty((len(items), 2), np.uint32), item_offsets.astype(np.uint32)
    for user in range(len(offsets) - 1):
        for entry in range(np.uint64(offsets[user]), np.uint64(offsets[user + 1])):
            item = np.uint32(items[entry])
            spans[cursors[item], 0] = np.int64(entry) + 1 if later_only else offsets[user]
            spans[cursors[item], 1] = offsets[user + 1]
            cursors[item] += 1
            user_counts[item] += last_user[item] != user
            last_user[item] = user
    return item_offsets, spans, user_counts


@njit(cache=True, nogil=True)
def _compute_neighbours(
    first: int,
    top_items: np.ndarray,
    top_scores: np.ndarray,
    items: np.ndarray,
    steps: np.ndarray,
    item_offsets: np.ndarray,
    spans: np.ndarray,
    user_counts: np.ndarray,
    length_weights: np.ndarray,
    row_scale: np.ndarray,
    column_scale: np.ndarray,
    step_weights: np.ndarray,
    entropies: np.ndarray,
    tiebreak: np.ndarray,
) -> None:
    """Write the neighbours of the items from `first` on to `top_items` and `top_scores`."""
    item_count, (row_count, neighbour_count) = len(user_counts), top_items.shape
    sums, scores = np.zeros(item_count, np.float32), np.empty(item_count, np.float32)
    touched = np.empty(item_count + 1, np.uint32)
    all_items = np.arange(item_count).astype(np.uint32)
    top_indices, workspace = np.empty(neighbour_count, np.int64), allocate_workspace(item_count)
    for i in range(first, first + row_count):
        pair_count = 0
        for span in range(item_offsets[i], item_offsets[i + 1]):
            pair_count += int(np.int64(spans[span, 1] - spans[span, 0]))
        # With many co-occurrences, scanning all sums is faster than tracking the nonzero ones.
        is_dense = 6 * pair_count > item_count and len(step_weights) == 0 and len(entropies) == 0
        # Unsigned indices avoid Numba's check for negative ones, and `count +=` avoids a branch.
        count = np.uint64(0)
        for span in range(item_offsets[i], item_offsets[i + 1]):
            start, stop = np.uint64(spans[span, 0]), np.uint64(spans[span, 1])
            weight = length_weights[stop - start]
            if is_dense:
                for entry in range(start, stop):
                    sums[np.uint32(items[entry])] += weight
                continue
            for entry in range(start, stop):
                if len(step_weights):
                    gap = steps[entry] - steps[np.int64(start) - 1]
                    if gap >= len(step_weights):
                        break
                    if gap == 0:
                        continue
                    weight = step_weights[gap]
                j = np.uint32(items[entry])
                touched[count] = j
                count += np.uint64(sums[j] == 0)
                sums[j] += weight
        sums[i], scale = 0, row_scale[i]
        if is_dense:
            for k in range(item_count):
                scores[k], sums[k] = sums[k] * column_scale[k] * scale, 0
        elif len(entropies):
            for slot in range(count):
                j = touched[slot]
                scores[slot] = _compute_llr(int(sums[j]), user_counts[i], user_counts[j], entropies)
                sums[j] = 0
        else:
            for slot in range(count):
                j = touched[slot]
                scores[slot], sums[j] = sums[j] * column_scale[j] * scale, 0
        scored_items = all_items if is_dense else touched[:count]
        top_count = select_top(
            scores[: len(scored_items)], scored_items, tiebreak, True, top_indices, workspace
        )
        for rank in range(top_count):
            top_items[i - first, rank] = scored_items[top_indices[rank]]
            top_scores[i - first, rank] = scores[top_indices[rank]]


@inline_kernel
def _compute_llr(shared: int, first_count: int, second_count: int, entropies: np.ndarray) -> float:
    """Return the log-likelihood ratio. `entropies[n]` is n log n, up to the number of users."""
    user_count = len(entropies) - 1
    if shared * user_count <= first_count * second_count:
        return 0.0
    cells = (
        entropies[shared]
        + entropies[first_count - shared]
        + entropies[second_count - shared]
        + entropies[user_count - first_count - second_count + shared]
    )
    margins = (
        entropies[first_count]
        + entropies[user_count - first_count]
        + entropies[second_count]
        + entropies[user_count - second_count]
    )
    return 2 * (cells - margins + entropies[user_count])


@njit(cache=True, nogil=True)
def _remove_padding(
    items: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Remove the trailing -1 entries of each row in place; return offsets, items and scores."""
    offsets = np.zeros(len(items) + 1, np.int64)
    all_items, all_scores = items.reshape(-1), scores.reshape(-1)
    entry_count = np.uint64(0)
    for row in range(len(items)):
        for rank in range(items.shape[1]):
            if items[row, rank] < 0:
                break
            all_items[entry_count], all_scores[entry_count] = items[row, rank], scores[row, rank]
            entry_count += np.uint64(1)
        offsets[row + 1] = entry_count
    return offsets, all_items[:entry_count], all_scores[:entry_count]
