"""Metrics of what lists earn, and of how they spread attention over the catalogue."""

import numpy as np
import polars as pl

from travel_dagster.evaluation.metrics.base import MetricInput, register
from travel_dagster.evaluation.metrics.formulas import sum_by_request
from travel_dagster.lists import concatenate_ranges


@register("revenue")
def measure_revenue(answers: MetricInput) -> np.ndarray:
    """The price of the booked items that are in the top k, per request."""
    truth = answers.truth
    if not (answers.catalogue.has_prices or np.isfinite(truth.prices).any()):
        return np.full(len(answers.lists), np.nan)
    earned = np.nan_to_num(truth.prices) * truth.is_booked * answers.shown_shares
    return sum_by_request(truth.labels, truth.weights * earned)


@register("diversity")
def measure_diversity(answers: MetricInput) -> np.ndarray:
    """The mean distance between two items of a list in category, location, price, capacity and
    class, from 0 to 1.
    """
    lists, attributes = answers.lists, answers.truth.attributes
    if attributes.is_empty:
        return np.full(len(lists), np.nan)
    # Each entry is paired with the entries above it.
    entries = np.arange(len(lists.items))
    offsets, above = concatenate_ranges(lists.offsets[lists.rows], entries)
    counts = np.diff(offsets)
    distances = attributes.compute_distances(lists.items.repeat(counts), lists.items[above])
    sums = np.bincount(lists.rows.repeat(counts), distances, len(lists))
    return sums / np.maximum(answers.lengths * (answers.lengths - 1) / 2, 1)


@register("new_item_share")
def measure_new_item_share(answers: MetricInput) -> np.ndarray:
    """The share of a list's items that had no event before the evaluated period."""
    return answers.average_over_lists(answers.truth.is_new_item)


@register("exposure_gini", "exposure Gini", higher_is_better=False)
def measure_exposure_gini(answers: MetricInput) -> np.ndarray:
    """The Gini coefficient of how often the catalogue's items were shown in a period. 0 is equal
    exposure, and near 1 a few items get all of it.

    A request's value is the coefficient plus its jackknife influence, so that the mean is exact and
    the usual interval applies. Without one exposure, an item is the lowest of those it tied with.
    """
    lists, item_count = answers.lists, answers.catalogue.size
    if not len(lists.items):
        return np.full(len(lists), np.nan)
    exposures = pl.Series(np.bincount(lists.items, minlength=item_count))
    mean_ranks, lowest_ranks = (
        exposures.rank(method).to_numpy()[lists.items] for method in ("average", "min")
    )
    gini = (2 * mean_ranks.mean() - 1) / item_count - 1
    influences = sum_by_request(lists, 2 * (lowest_ranks - lowest_ranks.mean()) / item_count)
    return gini + influences / answers.lengths.mean()


@register("novelty")
def measure_novelty(answers: MetricInput) -> np.ndarray:
    """The mean over a list's items of -log2 of their share of all target events."""
    return answers.average_over_lists(answers.truth.surprisals)
