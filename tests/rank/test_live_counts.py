from dataclasses import replace

import numpy as np
import polars as pl
from pytest import approx

from tests.rank.test_reranker import compute_linear_utility, simulate_choices, train_on
from tests.world import build_batch, build_dataset, build_engine, get_feature_columns, get_time
from travel_dagster.dataset.order_feed import MAX_DAILY_ORDERS, MIN_USERS, OrderFeed, encode_orders
from travel_dagster.rank.features import compute_features, live

OLD_EVENTS = [(f"old {user}", item, 0) for user in range(10) for item in "abcdefgh"]
DATA = build_dataset(OLD_EVENTS)
ENGINE = build_engine(DATA)


def build_orders(item_id, count, days=1, **columns):
    return [
        {"user_id": f"{item_id} {user}", "item_id": item_id, "time": get_time(days), **columns}
        for user in range(count)
    ]


def compute_live_features(orders, *request_days):
    """Return `live_popularity` and `live_trend` for each request and each item from a to h."""
    feed = OrderFeed(DATA.catalogue, encode_orders(DATA.catalogue, pl.DataFrame(orders)))
    requests = [{"time": get_time(days)} for days in request_days or [1.01]]
    batch = replace(build_batch(DATA, *requests), order_feed=feed)
    candidates = ENGINE.get_candidates(batch, ENGINE.strategies["test"])
    features = compute_features(ENGINE.knowledge, candidates, groups={"live"})
    return np.column_stack(list(get_feature_columns(features).values()))


def test_an_item_is_compared_with_the_volume_of_the_feed():
    features = compute_live_features(build_orders("a", 30) + build_orders("b", 10))
    popularity = ENGINE.knowledge.statistics["counts"]["popularity_medium"][0] + 0.3
    total = 8 * popularity + 0.3
    expected_popularity = np.log((1 + np.array([30, 10, 0]) / popularity) / (1 + 40 / total))
    expected_trend = np.log((np.array([30, 10, 0]) + 3) / (40 * popularity / total + 3))
    assert features[:3, 0] == approx(expected_popularity)
    assert features[:3, 1] == approx(expected_trend)


def test_only_earlier_orders_count_in_any_batch(monkeypatch):
    monkeypatch.setattr(live, "MAX_ORDERS", 40)
    orders = build_orders("a", 30) + build_orders("b", 30, days=2) + build_orders("c", 5, days=3)
    request_days = [3.01, 1, 2, 9, 2.01]
    singles = [compute_live_features(orders, days) for days in request_days]
    assert np.array_equal(compute_live_features(orders, *request_days), np.vstack(singles))
    assert not singles[1].any()
    assert np.array_equal(singles[2], compute_live_features(orders[:30], 2))
    assert np.array_equal(singles[3], compute_live_features(orders[-40:], 9))


def test_a_few_users_and_what_is_not_an_order_count_for_nothing():
    orders = build_orders("a", MIN_USERS - 1, event_type="purchase", rating=None)
    orders += build_orders("b", 50, event_type="view")
    orders += build_orders("c", 50, event_type="purchase", rating=1.0)
    orders += build_orders("d", 50, days=0, event_type="purchase")
    orders += build_orders("unlisted", 50, event_type="purchase")
    assert not compute_live_features(orders).any()


def test_one_account_counts_once_for_an_item_and_a_few_times_a_day():
    orders = build_orders("a", MIN_USERS)
    flood = [{**orders[0], "user_id": "bot", "item_id": item} for item in "bcdefgh" * 100]
    expected = compute_live_features(orders + flood[:MAX_DAILY_ORDERS])
    assert np.array_equal(compute_live_features(orders + flood), expected)


def test_without_a_feed_the_scores_are_those_of_a_model_that_never_had_one():
    samples = simulate_choices(compute_linear_utility, lists=400)
    groups = {"logged_a": "logged", "live_trend": "live", "noise": "context"}
    samples = replace(samples, groups=groups)
    reranker, static = train_on(samples), train_on(samples, without=["live"])
    assert reranker.names == ["logged_a", "noise", "live_trend"]
    # The true weight is -1. The penalty and the frozen first stage both shrink it.
    assert -1 < reranker.live_weights[0] < -0.5
    x = samples.select_features(reranker.names).features * np.float32([1, 1, 0])
    assert np.array_equal(reranker.score(x), static.score(x[:, :2]))
