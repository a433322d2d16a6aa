"""Features from all users' orders between the models' last event and the request."""

from typing import NamedTuple

import numpy as np
from numba import njit

from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.clock import DAY
from travel_dagster.lists import take
from travel_dagster.rank.blend import POPULARITY
from travel_dagster.rank.features.base import Blocks, FeatureContext, FittedModels, feature_group
from travel_dagster.rank.features.item import PRIOR_ORDERS
from travel_dagster.rank.features.table import Block

LIVE_FEATURES = {
    "live_popularity": "The change in `popularity_medium` when the orders since the models were "
    "fitted are added.",
    "live_trend": "The log of its latest orders over those that its popularity predicts, smoothed.",
}
MAX_ORDERS = 50_000
"""Only the latest orders count, which bounds the time of a request."""
TREND_PRIOR = 3


class _Popularity(NamedTuple):
    """The recency-weighted orders that the models have seen."""

    markets: np.ndarray
    """By item, 1 + its city, or 0."""
    by_item: np.ndarray
    by_market: np.ndarray


def _build_popularity(knowledge: FittedModels) -> _Popularity:
    counts = get_column_array(knowledge.statistics["counts"], POPULARITY).astype(float)
    markets = knowledge.catalogue.city.astype(np.int64) + 1
    by_item = take(counts, np.arange(len(markets)), 0) + PRIOR_ORDERS
    # Items newer than the models stay out of the totals, because they may not exist yet.
    by_market = np.bincount(
        markets[: len(counts)], by_item[: len(counts)], markets.max(initial=0) + 1
    )
    return _Popularity(markets, by_item, by_market + PRIOR_ORDERS)


@feature_group("live", LIVE_FEATURES)
def compute_live_features(context: FeatureContext) -> Blocks:
    """Both compare an item with the feed's own volume, so they shrink to 0 as the feed thins."""
    pairs, statistics = context.pairs, context.knowledge.statistics
    values = np.zeros((len(pairs), len(LIVE_FEATURES)), np.float32)
    feed, times = pairs.batch.order_feed, pairs.batch.time
    if feed is not None:
        orders = feed.select_after(statistics["now"])
        stops = orders.time.searchsorted(times) * (times > orders.usable_after)
        trend_starts = orders.time.searchsorted(
            times - int(statistics["horizons"]["trend_fast"] * DAY)
        )
        starts = np.maximum(stops - MAX_ORDERS, 0)
        bounds = np.column_stack([starts, trend_starts.clip(starts, stops), stops])
        popularity = context.knowledge.get_or_build(_build_popularity)
        _sweep_orders(
            orders.item, bounds, times.argsort(), pairs.offsets, pairs.item, *popularity, values
        )
    yield Block(LIVE_FEATURES, values)


@njit(cache=True, nogil=True)
def _sweep_orders(
    ordered_items: np.ndarray,
    bounds: np.ndarray,
    requests_by_time: np.ndarray,
    offsets: np.ndarray,
    items: np.ndarray,
    markets: np.ndarray,
    item_popularity: np.ndarray,
    market_popularity: np.ndarray,
    values: np.ndarray,
) -> None:
    """Write the features of `items` to `values`.

    `bounds` has each request's indices into `ordered_items`: the start of the long window, the
    start of the trend's window, and the stop of both. Column n of the counts covers the orders
    from the first request's start up to bound n.
    """
    item_counts = np.zeros((len(markets), 3), np.int32)
    market_counts = np.zeros((len(market_popularity), 3), np.int32)
    cursors = np.full(3, bounds[:, 0].min() if len(bounds) else 0)
    for request in requests_by_time:
        for bound in range(3):
            for item in ordered_items[cursors[bound] : bounds[request, bound]]:
                item_counts[item, bound] += 1
                market_counts[markets[item], bound] += 1
            cursors[bound] = bounds[request, bound]
        for pair in range(offsets[request], offsets[request + 1]):
            item = items[pair]
            if item < 0:
                continue
            counts, totals = item_counts[item], market_counts[markets[item]]
            popularity, market_total = item_popularity[item], market_popularity[markets[item]]
            item_growth = 1 + (counts[2] - counts[0]) / popularity
            market_growth = 1 + (totals[2] - totals[0]) / market_total
            expected = (totals[2] - totals[1]) * popularity / market_total
            values[pair, 0] = np.log(item_growth / market_growth)
            values[pair, 1] = np.log(
                (counts[2] - counts[1] + TREND_PRIOR) / (expected + TREND_PRIOR)
            )
