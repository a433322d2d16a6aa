"""Inverse propensity weights, so that a metric of logged lists does not reward position alone.

The probability that a user examines position p is modelled as p ** exponent. In a randomized list
position is independent of relevance, so the clicks on such lists identify the exponent.
"""

import numpy as np
import polars as pl

from travel_dagster.engine.past_requests import PastRequests
from travel_dagster.evaluation.metrics.formulas import sum_by_request
from travel_dagster.lists import Lists

MIN_RANDOMIZED_LISTS = 20
EXPONENTS = np.linspace(-2, 0, 201)


def estimate_exponent(impressions: pl.DataFrame) -> float | None:
    """Return the maximum likelihood exponent, or None if too few randomized lists have a click."""
    clicks = (
        impressions.select("request_id", "clicked", "randomized")
        .filter("randomized")
        .with_columns(
            position=pl.int_range(1, pl.len() + 1).over("request_id"),
            length=pl.len().over("request_id"),
        )
        .filter("clicked")
    )
    if clicks["request_id"].n_unique() < MIN_RANDOMIZED_LISTS:
        return None
    clicks_by_length = np.bincount(clicks["length"].to_numpy())[1:]
    positions = np.arange(1, len(clicks_by_length) + 1)
    normalisers = (positions ** EXPONENTS[:, None]).cumsum(axis=1)
    log_position_sum = np.log(clicks["position"].to_numpy()).sum()
    log_likelihoods = EXPONENTS * log_position_sum - np.log(normalisers) @ clicks_by_length
    return float(EXPONENTS[log_likelihoods.argmax()])


def compute_label_weights(requests: PastRequests, gains: Lists, exponent: float) -> np.ndarray:
    """Return the inverse propensity of each label of the logged `requests`.

    The weights are self-normalised among randomized lists and among the others, so that metrics
    keep their range.
    """
    every_row = slice(None)
    is_label = requests.get_impression_column("outcome", every_row) > 0
    weights = requests.get_impression_column("shown_position", every_row)[is_label] ** -exponent
    groups = requests.columns["randomized"].astype(np.int64)
    group_sums = np.bincount(groups, average_by_request(gains, weights))
    group_means = group_sums / np.maximum(np.bincount(groups), 1)
    return weights / group_means[groups[gains.rows]]


def average_by_request(gains: Lists, values: np.ndarray) -> np.ndarray:
    """Return the gain-weighted mean of each request's `values`, which are one a label."""
    return sum_by_request(gains, gains.scores * values) / sum_by_request(gains, gains.scores)
