"""What a strategy ranks by besides relevance: priors, comparability, value and diversity."""

import numpy as np

from travel_dagster.dataset.batch import Pairs
from travel_dagster.dataset.bookability import compute_nightly_prices
from travel_dagster.dataset.item_attributes import ItemAttributes, read_numeric_column
from travel_dagster.engine.strategy import VALUE_COLUMNS, Strategy
from travel_dagster.engine.trace import record_rescoring
from travel_dagster.lists import select_top_entries, take
from travel_dagster.rank.candidates import Candidates
from travel_dagster.rank.features import FittedModels
from travel_dagster.rank.reranker import Reranker
from travel_dagster.recall.new_listings import NewListings

MISMATCH_EXPONENT = 3
"""A mismatch of 1, such as twice the price, divides a score by 2 to this power."""
RELEVANCE_RANGE = np.log(1000)
"""In maximal marginal relevance, the best score counts as 1 and a thousandth of it as 0."""
MIN_SCORE = 1e-30
SPARE_SELECTIONS = 50
"""How many items to diversify beyond k if later rules can skip or move some."""


def apply_objectives(
    knowledge: FittedModels,
    candidates: Candidates,
    scores: np.ndarray,
    strategy: Strategy,
    reranker: Reranker | None,
    k: int,
) -> np.ndarray:
    """Return the scores by which `strategy` orders `candidates`, given their relevance `scores`."""
    pairs, value_column = candidates.pairs, VALUE_COLUMNS.get(strategy.rank_by)

    def rescore(setting: str, new_scores: np.ndarray) -> np.ndarray:
        record_rescoring(setting, pairs, scores, new_scores)
        return new_scores

    for name in candidates.sources if reranker and reranker.trained else ():
        source = knowledge.sources[name]
        if isinstance(source, NewListings):
            scores = rescore(name, source.apply_prior(pairs, scores))
    if not (strategy.comparable or value_column or strategy.diversify):
        return scores
    scores = compute_probabilities(pairs, scores, reranker)
    if strategy.comparable:
        attributes = knowledge.get_or_build(index_attributes)
        mismatches = attributes.compute_mismatches(pairs.batch.anchor[pairs.request], pairs.item)
        scores = rescore("comparable", scores / (1 + mismatches) ** MISMATCH_EXPONENT)
    if value_column:
        values = compute_booking_values(pairs, value_column, candidates.offered_indices)
        values = _fill_missing_values(pairs, values)
        factors = np.sign(values) * np.abs(values) ** strategy.value_weight
        scores = rescore("rank_by", scores * factors)
    if strategy.diversify:
        count = k + SPARE_SELECTIONS * bool(strategy.per_category or strategy.promoted)
        scores = rescore(
            "diversify", _diversify(knowledge, pairs, scores, strategy.diversify, count)
        )
    return scores.astype(np.float32)


def index_attributes(knowledge: FittedModels) -> ItemAttributes:
    return ItemAttributes(knowledge.catalogue)


def compute_probabilities(
    pairs: Pairs, scores: np.ndarray, reranker: Reranker | None
) -> np.ndarray:
    """Return each candidate's probability of the target event, given that one of them gets it.

    Only the scores of a trained `reranker` are calibrated. Others are just normalised.
    """
    odds = scores.astype(float)
    if reranker and reranker.trained:
        odds = np.exp(reranker.model.get("score_scale", 1) * _subtract_maximum(pairs, odds))
    return odds / np.maximum(pairs.sum_by_request(odds), MIN_SCORE)


def _subtract_maximum(pairs: Pairs, values: np.ndarray) -> np.ndarray:
    maxima = np.full(len(pairs.batch), -np.inf)
    np.maximum.at(maxima, pairs.request, values)
    return values - maxima[pairs.request]


def compute_booking_values(
    pairs: Pairs, column: str, offered_indices: np.ndarray | None
) -> np.ndarray:
    """Return `column` for each of `pairs`, times the nights of a request with dates, or NaN.

    A caller's value, at `offered_indices`, overrides that of the calendar or the catalogue.
    """
    batch = pairs.batch
    if column == "price":
        values = compute_nightly_prices(pairs)
    else:
        values = take(read_numeric_column(batch.catalogue, column), pairs.item)
    logged = batch.logged.get(column)
    if logged is not None and logged.dtype != object:
        values = np.where(np.isfinite(logged[offered_indices]), logged[offered_indices], values)
    if batch.stays is None:
        return values
    return values * np.nan_to_num(batch.stays.nights, nan=1).clip(1)[pairs.request]


def _fill_missing_values(pairs: Pairs, values: np.ndarray) -> np.ndarray:
    """Replace NaN with the mean of the list, or with 1 if the list has no value at all."""
    is_known = np.isfinite(values)
    defaults = np.where(pairs.sum_by_request(is_known) > 0, pairs.average_by_request(values), 1)
    return np.where(is_known, values, defaults)


def _diversify(
    knowledge: FittedModels, pairs: Pairs, scores: np.ndarray, weight: float, count: int
) -> np.ndarray:
    """Return marginal relevances (Carbonell and Goldstein, 1998) after `count` greedy selections.

    A selected item keeps the value that it had then. These never rise, so sorting by the result
    gives the order of selection.
    """
    attributes = knowledge.get_or_build(index_attributes)
    log_scores = _subtract_maximum(pairs, np.log(np.maximum(scores, MIN_SCORE)))
    relevance = ((1 - weight) * (1 + log_scores / RELEVANCE_RANGE)).astype(np.float32)
    marginal, unselected = relevance.copy(), relevance.copy()
    keys, tiebreak = pairs.item, knowledge.catalogue.tiebreak
    if pairs.batch.offered is not None:
        keys = tiebreak = np.arange(len(pairs), dtype=np.int32)
    sizes = np.diff(pairs.offsets)
    for _ in range(min(count, sizes.max(initial=0)) - 1):
        _, best = select_top_entries(pairs.offsets, keys, unselected, 1, tiebreak)
        unselected[best] = -np.inf
        distances = attributes.compute_distances(
            pairs.item[best].repeat(sizes[sizes > 0]), pairs.item
        )
        np.minimum(unselected, relevance - weight * (1 - distances), out=unselected)
        np.copyto(marginal, unselected, where=unselected > -np.inf)
    return marginal
