"""Lifts: how much more often than expected a group of users or times orders an item."""

from collections.abc import Mapping, Sequence

import numpy as np
from numba import njit

from travel_dagster.dataset.batch import Pairs, is_local
from travel_dagster.dataset.catalogue import find_sorted, get_column_array, get_prefixed_columns
from travel_dagster.dataset.clock import WallClock
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.stays import Stays
from travel_dagster.lists import Lists, take
from travel_dagster.rank.stay_statistics import assign_stay_groups
from travel_dagster.recall.tables import compute_recency_weights
from travel_dagster.store.artifact import Artifact

IDLE_BANDS = np.array([1, 30, np.inf], np.float32)
HALF_LIFE_FACTOR = 6
"""Lifts need more orders than popularity does, so their half-life is this multiple of the log's."""
MAX_GROUPS, MAX_LIFTS = 5_000, 50_000_000
"""`MAX_LIFTS` limits groups × items. The groups with the fewest orders are dropped first."""
LOG_RESOLUTION = np.float32(2**-12)
"""Logarithms are stored as 16-bit multiples of this."""


def assign_groups(
    home: np.ndarray,
    city: np.ndarray,
    age: np.ndarray,
    idle_days: np.ndarray,
    clock: WallClock,
    context: Mapping[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """Return the group codes of orders or requests by grouping, negative where unknown."""
    return {
        "home": home,
        "local": np.where(home == -1, -1, is_local(home, city)),
        "age": np.where(age >= 0, age // 10, -1).astype(np.int32),
        "idle": get_idle_band(idle_days),
        "month": clock.month,
        "week": (clock.day % 365.2425 // 7.03).astype(np.int32),
        "weekday": clock.weekday,
        "daypart": clock.hour // 3,
        "hour": clock.hour,
        **{f"context_{name}": codes for name, codes in context.items() if codes.dtype.kind == "i"},
    }


def get_idle_band(idle_days: np.ndarray) -> np.ndarray:
    """Return 0 to 3 for `idle_days` within a day, within 30 days, longer, or NaN."""
    return IDLE_BANDS.searchsorted(idle_days.astype(np.float32))


def fit_lifts(data: Dataset) -> Artifact:
    """Return the smoothed log lift of each item in each group, relative to its city."""
    orders, catalogue = data.orders, data.catalogue
    item, weights = (
        get_column_array(orders, "item"),
        compute_recency_weights(data, orders, HALF_LIFE_FACTOR * data.half_life),
    )
    groups = assign_groups(
        get_column_array(orders, "home"),
        get_column_array(orders, "city"),
        get_column_array(orders, "age"),
        data.log.compute_idle_days(
            get_column_array(orders, "user"), get_column_array(orders, "time")
        ),
        WallClock(*(get_column_array(orders, name) for name in WallClock._fields)),
        get_prefixed_columns(orders, "context."),
    )
    groups |= assign_stay_groups(Stays.from_log(orders), get_column_array(orders, "day"))
    market, market_count = catalogue.city + 1, len(data.vocabularies["city"]) + 1
    groups = {
        name: codes for name, codes in groups.items() if _has_several_values(codes[codes >= 0])
    }
    if not groups:
        return {}
    max_groups = min(MAX_GROUPS, MAX_LIFTS // catalogue.size)
    keys = _select_most_frequent(_build_keys(list(groups.values())), max_groups)
    logs = np.empty((len(keys), catalogue.size), np.int16)
    for grouping, codes in enumerate(groups.values()):
        is_known = codes >= 0
        ordered_items, code, weight = item[is_known], codes[is_known], weights[is_known]
        totals = np.bincount(ordered_items, weight, catalogue.size)
        share = (totals / np.maximum(np.bincount(market, totals)[market], 1e-30)).astype(np.float32)
        observed = Lists.from_entries(code, ordered_items, weight, 0)
        market_orders = Lists.from_entries(code, market[ordered_items], weight, 0)
        prior = _estimate_prior(observed, market_orders, share, market)
        for row in np.flatnonzero(keys % len(groups) == grouping):
            group_code = keys[row] // len(groups)
            expected = share * _get_dense_row(market_orders, group_code, market_count)[market]
            counts = _get_dense_row(observed, group_code, catalogue.size)
            lifts = (counts + prior) / (expected + prior)
            logs[row] = np.rint(np.log(lifts) / LOG_RESOLUTION).clip(-(2**15), 2**15 - 1)
    return {"groupings": list(groups), "keys": keys, "logs": logs}


def get_log_lifts(lifts: Artifact, pairs: Pairs, groups: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the log lifts by pair and grouping. `groups` is from `assign_groups`."""
    keys = _build_keys([groups[name] for name in lifts["groupings"]])
    rows = find_sorted(lifts["keys"], keys.ravel()).reshape(keys.shape)
    return _gather_logs(pairs.offsets, pairs.item, rows, lifts["logs"])


def _build_keys(codes: Sequence[np.ndarray]) -> np.ndarray:
    """Return one key for each grouping and code, negative where the code is negative."""
    return np.array(codes, np.int64) * len(codes) + np.arange(len(codes))[:, None]


def _select_most_frequent(keys: np.ndarray, count: int) -> np.ndarray:
    distinct, sizes = np.unique(keys[keys >= 0], return_counts=True)
    return np.sort(distinct[np.argsort(-sizes, kind="stable")[:count]])


def _get_dense_row(lists: Lists, row: int, width: int) -> np.ndarray:
    span = slice(lists.offsets[row], lists.offsets[row + 1])
    dense = np.zeros(width, np.float32)
    dense[lists.items[span]] = lists.scores[span]
    return dense


def _has_several_values(codes: np.ndarray) -> bool:
    return len(codes) > 0 and codes.min() < codes.max()


def _estimate_prior(
    observed: Lists, market_orders: Lists, share: np.ndarray, market: np.ndarray
) -> float:
    """Return the empirical Bayes prior weight: lower the more the counts are overdispersed."""
    expected = share[observed.items] * market_orders.look_up_scores(
        observed.rows, market[observed.items]
    )
    market_totals = np.bincount(market_orders.items, market_orders.scores.astype(float) ** 2)
    expected_squares = float(share.astype(float) ** 2 @ take(market_totals, market, 0))
    squared_error = (
        float(np.sum(observed.scores.astype(float) * (observed.scores - 2 * expected)))
        + expected_squares
    )
    # Decayed orders weigh below 1, which about halves their Poisson variance.
    variance = (squared_error - observed.scores.sum(dtype=float) / 2) / max(expected_squares, 1e-9)
    return float(np.clip(1 / max(variance, 1e-9), 3, 30))


@njit(cache=True, nogil=True)
def _gather_logs(
    offsets: np.ndarray, items: np.ndarray, rows: np.ndarray, logs: np.ndarray
) -> np.ndarray:
    out = np.zeros((len(items), len(rows)), np.float32)
    for request in range(len(offsets) - 1):
        for grouping, row in enumerate(rows[:, request]):
            stop = offsets[request + 1] if row >= 0 else offsets[request]
            for pair in range(np.uint64(offsets[request]), np.uint64(stop)):
                # The negative code of an unknown item wraps around to a large one.
                if np.uint32(items[pair]) < logs.shape[1]:
                    out[pair, grouping] = (
                        LOG_RESOLUTION * logs[np.uint64(row), np.uint32(items[pair])]
                    )
    return out
