"""Row-wise top-k of a score matrix that is too large to hold in memory."""

from collections.abc import Callable

import numpy as np

from travel_dagster.lists import Lists, compute_offsets

MAX_BLOCK_SCORES = 4_000_000


def select_top_in_blocks(
    compute_scores: Callable[[slice], np.ndarray],
    row_count: int,
    items: np.ndarray,
    count: int,
    tiebreak: np.ndarray,
) -> Lists:
    """Return each row's `count` highest positive scores, best first.

    `compute_scores` returns a slice of the matrix's rows, with a column for each of `items`.
    """
    block_height = max(1, MAX_BLOCK_SCORES // max(1, len(items)))
    block_items = np.tile(items.astype(np.int32), min(block_height, row_count))
    parts = [Lists.empty(0)]
    for start in range(0, row_count, block_height):
        scores = compute_scores(slice(start, start + block_height)).astype(np.float32, copy=False)
        offsets = np.arange(len(scores) + 1) * len(items)
        top = Lists(offsets, block_items[: scores.size], scores.ravel()).select_top(count, tiebreak)
        parts.append(top.filter_entries(top.scores > 0))
    return concatenate_lists(parts)


def concatenate_lists(parts: list[Lists]) -> Lists:
    """Return the lists of all `parts`, in order."""
    return Lists(
        compute_offsets(np.concatenate([np.diff(part.offsets) for part in parts])),
        np.concatenate([part.items for part in parts]),
        np.concatenate([part.scores for part in parts]),
    )
