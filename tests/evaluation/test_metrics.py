from itertools import permutations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import ndcg_score, roc_auc_score

from travel_dagster.evaluation.metrics.formulas import (
    compute_auc,
    compute_hit_rate_and_mrr,
    compute_ndcg,
    compute_pooled_auc,
    compute_ranks,
)
from travel_dagster.lists import Lists, compute_indices_in_rows, compute_offsets

UNSCORED = -1
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
scored_items = st.tuples(st.integers(UNSCORED, 2), st.sampled_from([0, 0, 1, 5]))
request_lists = st.lists(st.lists(scored_items, max_size=6), min_size=1, max_size=3)


def rank_labels(requests):
    """Return the labels and their ranks, from a list of (score, gain) for each request."""
    offsets = compute_offsets(np.array([len(request) for request in requests]))
    pairs = np.array([pair for request in requests for pair in request], np.float32).reshape(-1, 2)
    scores, gains = pairs.T.copy()
    scored = Lists(offsets, compute_indices_in_rows(offsets).astype(np.int32), scores)
    labels = scored.with_scores(gains).filter_entries(gains > 0)
    return labels, compute_ranks(scored.filter_entries(scores != UNSCORED), labels)


def test_one_hit_at_rank_two_an_empty_list_and_no_label():
    labels, ranks = rank_labels([[(2, 0), (1, 1), (0, 0)], [(UNSCORED, 1)], [(1, 0), (0, 0)]])
    assert compute_ndcg(labels, ranks, 10) == approx([0.631, 0, 0], abs=1e-3)
    assert np.array(compute_hit_rate_and_mrr(labels, ranks, 10)).T.tolist() == [
        [1, 0.5],
        [0, 0],
        [0, 0],
    ]
    assert compute_hit_rate_and_mrr(labels, ranks, 1)[1].tolist() == [0, 0, 0]


@quick
@given(request_lists, st.integers(1, 7))
def test_list_metrics_are_means_over_all_orders_of_tied_items(requests, k):
    expected = []
    for request in requests:
        ideal_gains = sorted((gain for _, gain in request), reverse=True)
        ideal = sum(gain / np.log2(rank + 2) for rank, gain in enumerate(ideal_gains[:k])) or 1
        outcomes = []
        for order in permutations(pair for pair in request if pair[0] != UNSCORED):
            gains = [gain for _, gain in sorted(order, key=lambda pair: -pair[0])][:k]
            dcg = sum(gain / np.log2(rank + 2) for rank, gain in enumerate(gains))
            mrr = next((1 / rank for rank, gain in enumerate(gains, 1) if gain), 0)
            outcomes.append((dcg / ideal, mrr > 0, mrr))
        expected.append(np.mean(outcomes, axis=0))
    labels, ranks = rank_labels(requests)
    actual = [compute_ndcg(labels, ranks, k), *compute_hit_rate_and_mrr(labels, ranks, k)]
    assert np.transpose(actual) == approx(np.array(expected), abs=1e-6)


def test_ndcg_of_tied_scores_matches_scikit_learn():
    random = np.random.default_rng(0)
    scores, gains = random.integers(0, 4, (10, 20)), random.choice([0, 0, 0, 1, 5], (10, 20))
    expected = [ndcg_score([row], [tied], k=10) for tied, row in zip(scores, gains, strict=True)]
    labels, ranks = rank_labels(np.stack([scores, gains], axis=-1).tolist())
    assert compute_ndcg(labels, ranks, 10) == approx(expected)


@quick
@given(request_lists)
def test_auc_matches_scikit_learn_with_unscored_items_last(requests):
    def compute_expected(pairs, default):
        is_positive = [gain > 0 for _, gain in pairs]
        if len(set(is_positive)) < 2:
            return default
        return roc_auc_score(is_positive, [score for score, _ in pairs])

    item_counts = np.array([len(request) for request in requests])
    expected = [compute_expected(request, np.nan) for request in requests]
    assert compute_auc(*rank_labels(requests), item_counts) == approx(expected, nan_ok=True)

    pairs = [pair for request in requests for pair in request]
    positives = np.array([-np.inf if score == UNSCORED else score for score, gain in pairs if gain])
    negatives = np.array([score for score, gain in pairs if not gain])
    pooled = compute_pooled_auc(
        positives, negatives[negatives != UNSCORED], np.ones(len(negatives))
    )
    assert pooled == approx(compute_expected(pairs, 0.5))
