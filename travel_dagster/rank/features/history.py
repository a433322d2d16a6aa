"""The user's own events up to the request, and how a candidate relates to them."""

import numpy as np
from numba import njit

from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.schema import Event
from travel_dagster.dataset.vocabulary import UNKNOWN
from travel_dagster.lists import take
from travel_dagster.rank.features import taste
from travel_dagster.rank.features.base import Blocks, FeatureContext, FittedModels, feature_group
from travel_dagster.rank.features.table import Block

VIEW, FAVORITE, INQUIRY = Event.view.value, Event.favorite.value, Event.inquiry.value
TASTE_DECAY = 0.85
HALF_HOUR_IN_DAYS = 1 / 48

OWN_EVENTS = {
    "viewed": "The log of 1 + the user's views of the item.",
    "viewed_7d": "The log of 1 + their views of it in the last 7 days.",
    "just_viewed": "The log of 1 + their views of it in the last half hour.",
    "saved": "The log of 1 + their favourites, carts and inquiries of it.",
    "ordered": "The log of 1 + their orders of it.",
    "returns": "The log of 1 + the separate days on which they came to it.",
    "interest_day": "The log of 1 + all their events on it, with a half-life of a day.",
    "interest_week": "The log of 1 + all their events on it, with a half-life of a week.",
    "seen_recency": "1 / √(1 + days since their last event on it), or 0.",
    "seen_steps": "1 / (1 + steps back to it), or 0.",
}
LOCATION_FEATURES = {
    "distance_from_last": "Log km from the user's last item.",
    "distance_from_last_now": "Log km from the user's last item, fading over the hours since.",
    "distance_from_nearest": "Log km from the nearest of their latest 30 items.",
    "closeness_street": "The log density of their items within about 300 m, weighted by recency.",
    "closeness_district": "The log density of their items within about 3 km, weighted by recency.",
}


@feature_group(
    "user",
    {
        "user_age": "Their age.",
        "user_events": "How many events they have, up to 200.",
        "user_orders": "How many target events they have.",
        "user_events_here": "How many of their latest events are on items of the browsed city.",
        "idle_days": "Days since their last event.",
    },
)
def compute_user_features(context: FeatureContext) -> Blocks:
    batch, history = context.pairs.batch, context.pairs.batch.history
    counts = _count_events(
        history.offsets, history.item, batch.purchased.offsets, batch.catalogue.city, batch.city
    )
    names = ["user_age", "user_events", "user_orders", "user_events_here", "idle_days"]
    yield context.build_request_block(
        dict(zip(names, [batch.age, *counts.T, batch.idle_days], strict=True))
    )


@feature_group(
    "user_item",
    {
        **OWN_EVENTS,
        **LOCATION_FEATURES,
        "affinity_*": "The recency-weighted share of the user's items with that attribute's value.",
        "same_as_last_*": "Whether their last item has that category or attribute.",
        "price_gap": "How far its log price is from the mean of the user's items.",
        "fame_by_taste": "Its log orders, times the relative popularity of the user's items.",
        "fame_by_visits": "Its log orders, times the log count of the user's items in this city.",
    },
)
def compute_user_item_features(context: FeatureContext) -> Blocks:
    pairs, batch = context.pairs, context.pairs.batch
    history, catalogue = batch.history, batch.catalogue
    events = (history.offsets, history.item, history.kind, history.age, history.step)
    yield Block(
        OWN_EVENTS,
        *_summarize_own_events(
            pairs.offsets, pairs.item, *events, catalogue.target, catalogue.size
        ),
    )
    pairs_and_seeds = (pairs.offsets, pairs.item, *batch.seeds(TASTE_DECAY).arrays)
    if catalogue.has_points:
        yield Block(
            LOCATION_FEATURES,
            taste.compute_closeness(*pairs_and_seeds, catalogue.points, batch.idle_days),
        )
    names, codes, code_count = context.knowledge.get_or_build(_build_attribute_table)
    yield Block(names, taste.compute_affinities(*pairs_and_seeds, codes, code_count))
    values = taste.compare_popularity_and_price(
        *pairs_and_seeds,
        context.knowledge.get_or_build(_compute_relative_popularity),
        catalogue.log_price,
        catalogue.city,
        batch.city,
    )
    names = ["fame_by_taste", "fame_by_visits", "price_gap"][: 2 + catalogue.has_prices]
    yield Block(names, values[:, : len(names)])


def _build_attribute_table(knowledge: FittedModels) -> tuple[list[str], np.ndarray, int]:
    """Return the feature names, the codes by attribute and item, and the number of codes."""
    codes = {name: values for name, values in knowledge.catalogue.codes.items() if name != "city"}
    names = [f"{feature}_{name}" for name in codes for feature in ("affinity", "same_as_last")]
    table = np.array(list(codes.values()), np.int32)
    return names, table, int(table.max(initial=-1)) + 1


def _compute_relative_popularity(knowledge: FittedModels) -> np.ndarray:
    """Return each item's log orders less their mean over orders, then an unknown item's."""
    orders = get_column_array(knowledge.statistics["counts"], "popularity_long")
    mean = (orders * np.log1p(orders)).sum() / max(orders.sum(), 1e-9)
    return np.log1p(take(orders, np.arange(knowledge.catalogue.size + 1), 0)) - mean


@njit(cache=True, nogil=True)
def _summarize_own_events(
    offsets: np.ndarray,
    items: np.ndarray,
    event_offsets: np.ndarray,
    event_items: np.ndarray,
    kinds: np.ndarray,
    ages: np.ndarray,
    steps: np.ndarray,
    target: int,
    item_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `OWN_EVENTS` features and each pair's row of them. Row 0 means no event."""
    features = np.zeros((len(event_items) + 1, 10), np.float32)
    rows = np.zeros(len(items), np.int64)
    pair_by_item = np.full(item_count, -1, np.int32)
    newer_ages = np.full(len(features), -np.inf)
    row_count = 1
    for request in range(len(offsets) - 1):
        if event_offsets[request] == event_offsets[request + 1]:
            continue
        start, stop = offsets[request], offsets[request + 1]
        for pair in range(start, stop):
            if items[pair] >= 0:
                pair_by_item[items[pair]] = pair
        for event in range(event_offsets[request], event_offsets[request + 1]):
            item, kind, age = event_items[event], kinds[event], ages[event]
            pair = pair_by_item[item] if item >= 0 else -1
            if item <= UNKNOWN:
                for other in range(start, stop):
                    pair = other if items[other] == item else pair
            if pair < start:
                continue
            if not rows[pair]:
                rows[pair] = row_count
                row_count += 1
            row = rows[pair]
            features[row, 0] += kind == VIEW
            features[row, 1] += kind == VIEW and age <= 7
            features[row, 2] += kind == VIEW and age <= HALF_HOUR_IN_DAYS
            features[row, 3] += FAVORITE <= kind <= INQUIRY
            features[row, 4] += kind == target
            features[row, 5] += age - newer_ages[row] > 0.5
            features[row, 6] += 0.5**age
            features[row, 7] += 0.5 ** (age / 7)
            newer_ages[row] = age
            if steps[event] >= 0:
                features[row, 8] = 1 / np.sqrt(1 + age)
                features[row, 9] = 1 / (1 + steps[event])
    features[:row_count, :8] = np.log1p(features[:row_count, :8])
    return features, rows


@njit(cache=True, nogil=True)
def _count_events(
    offsets: np.ndarray,
    items: np.ndarray,
    order_offsets: np.ndarray,
    item_cities: np.ndarray,
    request_cities: np.ndarray,
) -> np.ndarray:
    """Return each request's number of events, of orders, and of events in its city."""
    counts = np.zeros((len(request_cities), 3), np.float32)
    for request, request_city in enumerate(request_cities):
        counts[request, 0] = offsets[request + 1] - offsets[request]
        counts[request, 1] = order_offsets[request + 1] - order_offsets[request]
        for item in items[offsets[request] : offsets[request + 1]]:
            item_city = item_cities[item] if item >= 0 else -1
            counts[request, 2] += item_city == request_city
    return counts
