"""The formulas of ranking metrics, one value a request, averaged over all orders of tied items.

`labels` holds the relevant items of each request with their gains as scores. `weights` are inverse
propensities, one a label. A request with an empty list, or without a label, scores 0.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from travel_dagster.lists import Lists, compute_indices_in_rows, compute_row_indices


class Ranks(NamedTuple):
    """For each label, where its item stands among the scored items of its request."""

    entries: np.ndarray
    """Its index in the scored lists, or -1 if they lack it."""
    above: np.ndarray
    """How many items score higher. For an absent item, all of them."""
    tied: np.ndarray
    """How many items have its score, itself included. For an absent item, 0."""

    def select(self, mask: np.ndarray) -> "Ranks":
        return Ranks(*(values[mask] for values in self))


def compute_ranks(scored: Lists, labels: Lists) -> Ranks:
    return Ranks(*_count_ranks(*scored.arrays, labels.offsets, labels.items))


def compute_ndcg(
    labels: Lists, ranks: Ranks, k: int, weights: np.ndarray | float = 1.0
) -> np.ndarray:
    """Return NDCG@`k` with linear gain. Tied items share the mean discount of their ranks."""
    discounts = np.append(1 / np.log2(np.arange(k) + 2), 0)
    cumulative = np.append(0, discounts.cumsum())
    first, last = np.minimum(ranks.above, k), np.minimum(ranks.above + ranks.tied, k)
    mean_discounts = (cumulative[last] - cumulative[first]) / np.maximum(ranks.tied, 1)
    dcg = sum_by_request(labels, weights * labels.scores * mean_discounts)
    sorted_gains = labels.scores[np.lexsort([-labels.scores, labels.rows])]
    ideal_discounts = discounts[np.minimum(compute_indices_in_rows(labels.offsets), k)]
    ideal_dcg = sum_by_request(labels, sorted_gains * ideal_discounts)
    return dcg / np.where(ideal_dcg > 0, ideal_dcg, 1)


def compute_hit_rate_and_mrr(labels: Lists, ranks: Ranks, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the probability of a hit in the top `k`, and its expected reciprocal rank."""
    above = np.where(ranks.tied > 0, ranks.above, k)
    first_above = np.full(len(labels), k)
    np.minimum.at(first_above, labels.rows, above)
    # Only the highest group of ties that holds a label can give the first hit.
    is_first = (above == first_above[labels.rows]) & (above < k)
    label_counts = sum_by_request(labels, is_first)
    group_sizes = np.ones(len(labels))
    group_sizes[labels.rows[is_first]] = ranks.tied[is_first]
    miss_probability, mrr = np.ones(len(labels)), np.zeros(len(labels))
    for offset in range(min(k, int(group_sizes.max(initial=0)))):
        rank = first_above + offset + 1
        hit_share = np.minimum(label_counts / np.maximum(group_sizes - offset, 1), 1)
        hit_probability = miss_probability * hit_share * (rank <= k)
        mrr += hit_probability / rank
        miss_probability -= hit_probability
    return 1 - miss_probability, mrr


def compute_auc(
    labels: Lists, ranks: Ranks, item_counts: np.ndarray, weights: np.ndarray | float = 1.0
) -> np.ndarray:
    """Return the probability that a label outranks another of the request's `item_counts` items.

    Items without a score tie for the last rank. NaN if no item, or every item, is a label.
    """
    totals = item_counts[labels.rows]
    tied = np.where(ranks.tied > 0, ranks.tied, totals - ranks.above)
    distances_from_middle = (totals - tied) / 2 - ranks.above
    label_counts = np.diff(labels.offsets)
    pair_counts = label_counts * (item_counts - label_counts)
    wins = sum_by_request(labels, weights * distances_from_middle)
    return 0.5 + wins / np.where(pair_counts > 0, pair_counts, np.nan)


def compute_pooled_auc(
    positives: np.ndarray, negatives: np.ndarray, negative_counts: np.ndarray
) -> float:
    """Return the AUC of scores from many requests, or 0.5 without both classes.

    The requests have `negative_counts` negatives. Those that `negatives` lack tie at -inf, which is
    also the score of an unscored positive.
    """
    negative_count = int(negative_counts.sum())
    unscored_count = negative_count - len(negatives)
    if not negative_count or not len(positives):
        return 0.5
    negatives = np.sort(negatives)
    lower, upper = (negatives.searchsorted(positives, side) for side in ("left", "right"))
    wins = (lower + upper) / 2 + unscored_count * np.where(positives > -np.inf, 1, 0.5)
    return float(wins.mean() / negative_count)


def sum_by_request(lists: Lists, values: np.ndarray) -> np.ndarray:
    return np.bincount(compute_row_indices(lists.offsets), values, len(lists)).astype(float)


@njit(cache=True, nogil=True)
def _count_ranks(
    offsets: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
    label_offsets: np.ndarray,
    label_items: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    entries = np.full(len(label_items), -1, np.int64)
    above, tied = np.zeros(len(label_items), np.int64), np.zeros(len(label_items), np.int64)
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        for label in range(label_offsets[row], label_offsets[row + 1]):
            for entry in range(start, stop):
                if items[entry] == label_items[label]:
                    entries[label] = entry
            if entries[label] < 0:
                above[label] = stop - start
                continue
            for entry in range(start, stop):
                above[label] += scores[entry] > scores[entries[label]]
                tied[label] += scores[entry] == scores[entries[label]]
    return entries, above, tied
