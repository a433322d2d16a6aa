"""Metrics of how well a list predicts what the user did next."""

import numpy as np

from travel_dagster.evaluation.metrics import formulas
from travel_dagster.evaluation.metrics.base import MetricInput, register
from travel_dagster.evaluation.position_bias import average_by_request


@register("ndcg", "NDCG")
def measure_ndcg(answers: MetricInput) -> np.ndarray:
    """The discounted gain of the top k items, as a share of that of the ideal order."""
    truth = answers.truth
    return formulas.compute_ndcg(truth.labels, answers.ranks, answers.k, truth.weights)


@register("hit_rate")
def measure_hit_rate(answers: MetricInput) -> np.ndarray:
    """The share of requests whose top k items include one that the user went on to choose."""
    return _weight_first_hits(answers)[0]


@register("mrr", "MRR")
def measure_mrr(answers: MetricInput) -> np.ndarray:
    """1 divided by the rank of the first chosen item, or 0 if none is in the top k."""
    return _weight_first_hits(answers)[1]


@register("auc", "AUC")
def measure_auc(answers: MetricInput) -> np.ndarray:
    """The probability that a chosen item outranks another item that the request could be offered.
    0.5 is a random order.
    """
    truth = answers.truth
    auc = formulas.compute_auc(
        truth.labels.filter_entries(truth.in_item_set),
        answers.item_set_ranks,
        truth.descriptions["candidates"].to_numpy(),
        truth.weights[truth.in_item_set],
    )
    return np.nan_to_num(auc, nan=0.5)


@register("ndcg_seen", "NDCG on seen items", has_interval=False)
def measure_ndcg_seen(answers: MetricInput) -> np.ndarray:
    """NDCG on the chosen items on which the user had an earlier event, over the requests that have
    one.
    """
    return _compute_partial_ndcg(answers, answers.truth.is_seen)


@register("ndcg_new", "NDCG on unseen items", has_interval=False)
def measure_ndcg_new(answers: MetricInput) -> np.ndarray:
    """NDCG on the chosen items on which the user had no earlier event, over the requests that have
    one.
    """
    return _compute_partial_ndcg(answers, ~answers.truth.is_seen)


@register("candidate_auc", "AUC among candidates", has_interval=False)
def measure_candidate_auc(answers: MetricInput) -> np.ndarray:
    """AUC among the strategy's own candidates, over the requests where they include a chosen item.
    It cannot be compared between strategies.
    """
    truth, is_recalled = answers.truth, answers.candidate_ranks.tied > 0
    return formulas.compute_auc(
        truth.labels.filter_entries(is_recalled),
        answers.candidate_ranks.select(is_recalled),
        answers.candidate_counts,
        truth.weights[is_recalled],
    )


@register("candidate_recall", has_interval=False)
def measure_candidate_recall(answers: MetricInput) -> np.ndarray:
    """The share of the chosen items' gain that is among the strategy's candidates."""
    return average_by_request(answers.truth.labels, answers.candidate_ranks.tied > 0)


@register("user_coverage", has_interval=False)
def measure_user_coverage(answers: MetricInput) -> np.ndarray:
    """The share of requests that got a candidate, and not only back-fill."""
    return answers.candidate_counts > 0


def _weight_first_hits(answers: MetricInput) -> np.ndarray:
    """Return the hit rate and the MRR, each request weighted by the mean weight of its labels."""
    labels = answers.truth.labels
    first_hits = formulas.compute_hit_rate_and_mrr(labels, answers.ranks, answers.k)
    return np.array(first_hits) * average_by_request(labels, answers.truth.weights)


def _compute_partial_ndcg(answers: MetricInput, mask: np.ndarray) -> np.ndarray:
    labels, weights = answers.truth.labels.filter_entries(mask), answers.truth.weights[mask]
    ndcg = formulas.compute_ndcg(labels, answers.ranks.select(mask), answers.k, weights)
    return np.where(np.diff(labels.offsets) > 0, ndcg, np.nan)
