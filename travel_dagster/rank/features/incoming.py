"""What arrives with a caller's candidates: their order, and the columns logged with them."""

import numpy as np
from numba import njit

from travel_dagster.lists import take
from travel_dagster.rank.blend import INCOMING_POSITION
from travel_dagster.rank.candidates import Candidates
from travel_dagster.rank.features.base import Blocks, FeatureContext, feature_group
from travel_dagster.rank.features.table import Block

PRICE_COLUMN = "price"


@feature_group(
    "list",
    {
        INCOMING_POSITION: "The log of its position in the list as it arrived, before reranking.",
        "incoming_first": "Whether it arrived first.",
        "incoming_depth": "Its incoming position as a share of the list's length.",
        "list_length": "The log of the number of candidates.",
        "list_price_rank": "The share of the list that is cheaper.",
        "list_price_ratio": "The log of its price over the list's median.",
        "list_price_over_earlier": "Its log price less the mean of the items above it.",
        "list_price_over_usual": "Its log price less its mean log price in earlier lists.",
    },
)
def compute_list_features(context: FeatureContext) -> Blocks:
    candidates = context.candidates
    pairs = candidates.pairs
    if pairs.batch.offered is None:
        return
    positions = get_incoming_positions(candidates)
    lengths = np.diff(pairs.offsets)[pairs.request]
    log_prices = compute_log_prices(candidates)
    price_ranks, median_prices, earlier_prices = _compare_prices(pairs.offsets, log_prices)
    usual_prices = context.knowledge.statistics.get("lists", {}).get("log_prices", np.zeros(0))
    features = {
        INCOMING_POSITION: np.log(positions),
        "incoming_first": positions == 1,
        "incoming_depth": positions / lengths,
        "list_length": np.log(lengths),
        "list_price_rank": price_ranks,
        "list_price_ratio": log_prices - median_prices,
        "list_price_over_earlier": np.where(positions > 0, log_prices - earlier_prices, np.nan),
        "list_price_over_usual": log_prices - take(usual_prices, pairs.item),
    }
    yield Block(features, context.select_rows(np.array(list(features.values()), np.float32).T))


def get_logged_column(feature: str) -> str:
    """Return the candidate column from which `feature` is computed, or "" if there is none."""
    if feature.startswith(("list_price_", "session_price_")):
        return PRICE_COLUMN
    if feature.startswith(("logged_", "relative_logged_")):
        return feature.partition("logged_")[2].partition("=")[0]
    return ""


def get_incoming_positions(candidates: Candidates) -> np.ndarray:
    """Return the position, from 1, at which each of a caller's `candidates` arrived, or NaN."""
    offered = candidates.pairs.batch.offered
    assert offered is not None
    return offered.scores[candidates.offered_indices]


def compute_log_prices(candidates: Candidates) -> np.ndarray:
    """Return the log of 1 + each candidate's logged `price`, or else of its catalogue price."""
    batch = candidates.pairs.batch
    prices = batch.logged.get(PRICE_COLUMN)
    if prices is None or prices.dtype == object:
        return take(batch.catalogue.log_price, candidates.pairs.item)
    return np.log1p(np.maximum(prices[candidates.offered_indices], 0), dtype=float)


@njit(cache=True, nogil=True)
def _compare_prices(offsets: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """Return three rows: the share of the list that is cheaper, its median, and the mean above."""
    result = np.full((3, len(prices)), np.nan)
    for request in range(len(offsets) - 1):
        list_prices = prices[offsets[request] : offsets[request + 1]]
        sorted_prices = np.sort(list_prices[np.isfinite(list_prices)])
        price_count = len(sorted_prices)
        earlier_total, earlier_count = 0.0, 0
        for pair in range(offsets[request], offsets[request + 1]):
            if not np.isfinite(prices[pair]):
                continue
            result[0, pair] = np.searchsorted(sorted_prices, prices[pair]) / price_count
            result[1, pair] = sorted_prices[(price_count - 1) // 2]
            result[2, pair] = earlier_total / earlier_count if earlier_count else prices[pair]
            earlier_total += prices[pair]
            earlier_count += 1
    return result


@feature_group(
    "logged",
    {
        "logged_*": "A further column of impressions and candidates. For a text column, "
        "`logged_COLUMN=VALUE` says whether it has that value.",
        "relative_logged_*": "A logged number in standard deviations from the mean of its list.",
    },
)
def compute_logged_features(context: FeatureContext) -> Blocks:
    pairs = context.candidates.pairs
    levels = context.knowledge.statistics.get("lists", {}).get("levels", {})
    for name, offered_values in pairs.batch.logged.items():
        values = offered_values[context.candidates.offered_indices]
        if levels.get(name):
            indicators = values.astype(object)[:, None] == np.array(levels[name], object)
            names = [f"logged_{name}={level}" for level in levels[name]]
            yield Block(names, context.select_rows(indicators.astype(np.float32)))
        elif values.dtype != object:
            deviation = values - pairs.average_by_request(values)
            z_score = deviation / (np.sqrt(pairs.average_by_request(deviation * deviation)) + 1e-6)
            names = [f"logged_{name}", f"relative_logged_{name}"]
            yield Block(names, context.select_rows(np.column_stack([values, z_score])))
