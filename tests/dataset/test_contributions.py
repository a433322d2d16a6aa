"""No account dominates a statistic or a model."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.world import (
    build_batch,
    build_dataset,
    build_engine,
    fit_source,
    get_datetime,
    get_simulated_dataset,
    get_time,
    recommend_ids,
)
from travel_dagster.dataset.clock import DAY
from travel_dagster.dataset.contributions import MAX_DAILY_EVENTS
from travel_dagster.dataset.schema import Event
from travel_dagster.engine.past_requests import RequestCap, build_replayed_requests
from travel_dagster.rank.statistics import fit_statistics
from travel_dagster.recall.base import get_registered_sources
from travel_dagster.store.artifact import compute_digest

MINUTE = 1 / 1440
SALES = [(f"u{day}", "popular" if day % 4 else "other", day) for day in range(170)]


@pytest.mark.parametrize(
    "days",
    [[169] * 1000, [168 + minute * MINUTE for minute in range(1000)], list(range(170))],
    ids=["copies", "once a minute", "once a day"],
)
def test_one_accounts_repeated_orders_count_once(days):
    data = build_dataset(SALES + [("agent", "bulk", day) for day in days])
    assert data.orders.height == data.visits.height == len(SALES) + 1
    assert recommend_ids(build_engine(data), data) == ["popular", "other", "bulk"]


def test_repeats_change_no_statistic_and_no_registered_source():
    data = get_simulated_dataset()
    data = data.until(data.events["time"][0] + 120 * DAY)
    has_negative_signal = pl.col("kind").is_in([Event.reject, Event.refund]) | (
        pl.col("rating") < 3
    )
    user_events = data.events.filter(~has_negative_signal.any().over("user"))
    user_events = user_events.filter(user=user_events["user"].mode().min())
    repeats = [
        user_events.with_columns(
            time=pl.lit(data.now, pl.Int64), day=pl.lit(data.events["day"][-1], pl.Int32)
        )
    ] * 30
    repeated = replace(data, events=pl.concat([data.events, *repeats]))
    assert repeated.events.height > data.events.height + 300

    assert compute_digest(fit_statistics(repeated)) == compute_digest(fit_statistics(data))
    for name in get_registered_sources():
        assert compute_digest(fit_source(name, repeated).model) == compute_digest(
            fit_source(name, data).model
        ), name


def test_a_user_counts_again_after_half_a_year():
    data = build_dataset([("u", "a", day) for day in (0, 179, 180, 200, 360)])
    assert data.orders["time"].to_list() == [get_time(0), get_time(180), get_time(360)]


def test_a_crawler_has_a_daily_limit_and_does_not_shorten_the_half_life():
    crawl = [("crawler", f"item {number}", 169) for number in range(1000)]
    data = build_dataset(SALES + crawl)
    assert data.orders.height == len(SALES) + MAX_DAILY_EVENTS
    assert data.half_life == pytest.approx(build_dataset(SALES).half_life, abs=1)


def test_searches_count_once_for_a_query_and_city():
    searches = [("spa", "Lyon"), ("Spa", "Lyon"), ("spa", "Nice"), ("zoo", "Lyon")] * 5
    events = [("u", None, 1, "search", {"query": query, "city": city}) for query, city in searches]
    assert build_dataset([("u", "a", 0), *events]).of_kind(Event.search).height == 3


def test_one_accounts_clicks_count_once_and_anonymous_impressions_all_count():
    users = ["agent"] * 100 + ["guest"] * 20 + [None] * 20
    impressions = {
        "request_id": [f"r{number}" for number in range(len(users))],
        "user_id": users,
        "item_id": "a",
        "timestamp": [get_datetime(number * MINUTE) for number in range(len(users))],
        "position": 1,
        "clicked": [user == "agent" for user in users],
    }
    data = build_dataset([("u", "a", 1)], impressions=impressions)
    assert data.counted_impressions["clicked"].to_list() == [True] + [False] * 40
    assert data.until(get_time(0.5 * MINUTE)).counted_impressions.height == 1


def test_a_regulars_history_and_replayed_requests_keep_every_visit():
    data = build_dataset([("regular", "cafe", day) for day in range(20)])
    assert len(build_batch(data, {"user_id": "regular"}).history.item) == 20
    assert len(build_replayed_requests(data, get_time(10), RequestCap(100, 0), repeats=True)) == 10


def test_a_cut_counts_the_same_rows_as_a_log_that_ends_there():
    rng = np.random.default_rng(0)
    kinds = ["view", "purchase", "purchase", "refund", "reject", "review"]
    events = [
        (
            f"u{rng.integers(9)}",
            f"i{rng.integers(4)}",
            day,
            rng.choice(kinds).item(),
            {"rating": rating},
        )
        for day in range(600)
        for rating in [rng.choice([None, None, None, 1.0, 5.0])]
    ]
    data = build_dataset(events)
    for day in (100, 300, 550):
        cut, expected = data.until(get_time(day)), build_dataset(events[:day])
        assert cut.orders.height > 0
        assert cut.orders.equals(expected.orders)
        assert cut.visits.equals(expected.visits)
        assert cut.of_kind(Event.refund).equals(expected.of_kind(Event.refund))
