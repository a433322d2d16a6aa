from datetime import datetime, timedelta
from random import Random

import numpy as np
import polars as pl
import pytest

from tests.evaluation import traffic
from travel_dagster.core.sequential import compute_critical_value, compute_required_size
from travel_dagster.engine.interleaving import draft_teams
from travel_dagster.evaluation.online.ab_test import (
    TrafficGrowth,
    compare_arms,
    compare_teams,
    compute_ab_results,
    plan_duration,
)
from travel_dagster.evaluation.online.summary import check_sample_ratio, summarise_ab_test
from travel_dagster.evaluation.online.visitors import COVARIATES, add_net_revenue
from travel_dagster.simulator.traffic import build_events

START, DAY = datetime(2026, 3, 1), timedelta(days=1)
EQUAL_WEIGHTS = {"a": 1, "b": 1}
EVENT_SCHEMA = {
    **dict.fromkeys(("user_id", "item_id", "deal_id", "event_type"), pl.String),
    "timestamp": pl.Datetime("us"),
    "price": pl.Float64,
}


@pytest.fixture(scope="module")
def market():
    return traffic.create_market(3000)


@pytest.fixture(scope="module")
def daily_visitors(market):
    return list(traffic.read_daily(market, 14))


def build_event_table(*rows):
    """Each of `rows` is a user id, an event type, a day and optionally a dict of other columns."""
    rows = [
        {"user_id": user_id, "item_id": "i", "event_type": event_type}
        | {"timestamp": START + day * DAY, **dict(*columns)}
        for user_id, event_type, day, *columns in rows
    ]
    return pl.DataFrame(rows, EVENT_SCHEMA)


def test_a_random_walk_rarely_crosses_the_boundary_but_often_a_fixed_one():
    sizes = np.unique(np.logspace(1, 7, 600).astype(int))
    steps = np.random.default_rng(0).normal(size=(2000, len(sizes)))
    z_scores = np.abs((steps * np.sqrt(np.diff(sizes, prepend=0))).cumsum(axis=1) / np.sqrt(sizes))
    boundary = [compute_critical_value(size, 0.05) for size in sizes]
    assert 0.02 < (z_scores > boundary).any(axis=1).mean() < 0.05
    assert (z_scores > 1.96).any(axis=1).mean() > 0.5


def test_the_required_size_has_the_stated_power():
    size = compute_required_size(effect=0.02, variance=4, alpha=0.01)
    z_scores = np.random.default_rng(0).normal(0.02 / np.sqrt(4 / size), 1, 20_000)
    assert np.mean(z_scores > compute_critical_value(size, 0.01)) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("weights", [{"a": 9, "b": 1}, {"a": 1, "b": 1, "c": 1}])
def test_a_a_tests_that_are_read_daily_rarely_give_any_verdict(market, daily_visitors, weights):
    revenue = daily_visitors[-1]["revenue"]
    assert revenue.skew() > 5
    has_verdict = [
        any(
            row["verdict"] in ("better", "worse")
            for visitors in traffic.assign_arms(market, daily_visitors, weights)
            for row in compare_arms(visitors, weights)
        )
        for _ in range(20)
    ]
    assert np.mean(has_verdict) <= 0.05


def test_one_large_order_in_a_small_arm_gives_no_verdict(market, daily_visitors):
    weights = {"a": 19, "b": 1}
    [visitors] = traffic.assign_arms(market, daily_visitors[-1:], weights)
    is_first = (pl.col("strategy") == "b") & pl.col("strategy").is_first_distinct()
    for revenue in (is_first * 1e6, pl.col("revenue") * (pl.col("strategy") == "a")):
        rows = list(compare_arms(visitors.with_columns(revenue=revenue), weights))
        assert rows[-1]["metric"] == "revenue_per_user"
        assert rows[-1]["verdict"] == "no clear difference"


def test_a_real_gain_is_detected_unless_users_were_lost():
    market = traffic.create_market(12_000)
    history = build_event_table()
    impressions, results = traffic.simulate_ab_test(market, history, 28, noises=(10, 0))
    assert results.filter(strategy="b")["verdict"].to_list() == ["better"] * 4
    assert check_sample_ratio(results).passed
    assert "b is better in click_rate (+" in summarise_ab_test(results).figures["verdict"]

    impressions = impressions.filter((pl.col("strategy") == "a") | (pl.col("user") % 5 > 0))
    results = compute_ab_results(impressions, build_events(impressions), history, DAY)
    assert set(results.filter(strategy="b")["verdict"]) == {"broken split"}
    assert not check_sample_ratio(results).passed


def test_cuped_reduces_the_variance_of_the_gain_by_what_it_reports(market, daily_visitors):
    gains = {"adjusted": [], "raw": []}
    noise = market.rng.normal(0, 0.3, daily_visitors[-1].height)
    predictable = daily_visitors[-1].with_columns(has_purchased=pl.col("bought_shown_item") + noise)
    for _ in range(100):
        [visitors] = traffic.assign_arms(market, [predictable], EQUAL_WEIGHTS)
        rows = compare_arms(visitors, EQUAL_WEIGHTS)
        control, treatment = (row for row in rows if row["metric"] == "paying_rate")
        gains["adjusted"].append(treatment["gain"])
        gains["raw"].append(treatment["value"] - control["value"])
    reduction = 1 - np.var(gains["adjusted"]) / np.var(gains["raw"])
    assert treatment["variance_reduction"] > 0.5
    assert reduction == pytest.approx(treatment["variance_reduction"], abs=0.15)


def test_the_plan_agrees_with_the_running_test(market, daily_visitors):
    [visitors] = traffic.assign_arms(market, daily_visitors[-1:], EQUAL_WEIGHTS)
    planned = plan_duration(visitors, EQUAL_WEIGHTS, 0.1).row(0, named=True)
    running = list(compare_arms(visitors, EQUAL_WEIGHTS, 0.1))[1]
    assert planned["users_needed"] == pytest.approx(running["users_needed"], rel=0.2)
    uneven = plan_duration(visitors, {"a": 9, "b": 1}, 0.1)["users_needed"][0]
    assert uneven / planned["users_needed"] == pytest.approx(0.25 / 0.09, rel=0.05)
    without_history = visitors.with_columns(**dict.fromkeys(COVARIATES, 0.0))
    assert (
        plan_duration(without_history, EQUAL_WEIGHTS, 0.1)["users_needed"][0]
        > planned["users_needed"]
    )


def test_days_allow_for_returning_visitors(daily_visitors):
    growth = TrafficGrowth.from_visitors(daily_visitors[6])
    predicted_users = growth.users * 2**growth.exponent
    assert predicted_users == pytest.approx(daily_visitors[13].height, rel=0.2)
    assert predicted_users < 0.9 * 2 * growth.users


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([("purchase", 0, 100), ("refund", 30, 40)], [60]),
        ([("purchase", 0, 100), ("refund", 1, None)], [0]),
        ([("purchase", 0, 100), ("reject", 1, None), ("refund", 2, 100)], [0]),
        ([("refund", -1, 100), ("purchase", 0, 100)], [100]),
        ([("purchase", 0, 70), ("purchase", 1, 100), ("refund", 2, None)], [70, 0]),
        (
            [("purchase", 0, 70), ("purchase", 1, 100), ("refund", 2, 100), ("refund", 3, 70)],
            [0, 0],
        ),
        ([("purchase", 0, 70), ("refund", 1, 500), ("purchase", 2, 100)], [0, 100]),
        ([("purchase", 0, None), ("refund", 1, 50)], [0]),
    ],
)
def test_revenue_is_net_of_refunds_and_cancellations(events, expected):
    rows = [("u", event_type, day, {"price": price}) for event_type, day, price in events]
    unrelated = [("other", "refund", 5), ("u", "refund", 5, {"item_id": "other"})]
    revenue = add_net_revenue(build_event_table(*rows, *unrelated))["revenue"]
    assert revenue.drop_nulls().to_list() == expected


def test_a_refund_can_name_only_the_deal():
    events = build_event_table(
        ("u", "purchase", 0, {"deal_id": "d", "price": 80}),
        ("u", "refund", 1, {"deal_id": "d", "item_id": None, "price": 30}),
    )
    assert add_net_revenue(events)["revenue"][0] == 50


def test_outcomes_count_from_a_visitors_first_list():
    impressions = pl.DataFrame({"user_id": list("wxyz"), "strategy": list("aabb")}).with_columns(
        experiment=pl.lit("home"),
        weights=pl.lit('{"a": 1, "b": 1}'),
        timestamp=START,
        clicked=False,
        purchased=False,
    )
    events = build_event_table(
        *[("w", "consume", -1), ("y", "consume", 1), ("z", "consume", 40), ("z", "consume", 41)],
        *[("w", "purchase", -5, {"price": 900}), ("w", "refund", 0.5)],
        ("x", "purchase", 40, {"price": 500}),
        *[("y", "purchase", 0.5, {"price": 100}), ("y", "refund", 60, {"price": 20})],
    )
    results = compute_ab_results(impressions, add_net_revenue(events), events, DAY)
    values = dict(results.group_by("metric").agg("value").rows())
    assert values["redemption_rate"] == [0, 1]
    assert values["any_purchase_rate"] == [0, 0.5]
    assert values["revenue_per_user"] == [0, 40]


def test_the_draft_is_fair_and_credits_only_disagreements():
    drafts = [draft_teams(("sabcd", "sxaby"), 4, Random(seed)) for seed in range(400)]
    assert {tuple(draft.items()) for draft in drafts} == {
        (("s", None), ("a", 0), ("x", 1), ("b", None)),
        (("s", None), ("x", 1), ("a", 0), ("b", None)),
    }
    assert np.mean([list(draft)[1] == "a" for draft in drafts]) == pytest.approx(0.5, abs=0.07)
    assert draft_teams(("", "ab"), 5, Random(0)) == {"a": None, "b": None}
    assert (
        list(draft_teams(("abc", "xyz"), 3, Random(0)))
        == list(draft_teams(("abc", "xyz"), 6, Random(0)))[:3]
    )


@pytest.mark.parametrize(
    ("noises", "verdict"), [((3, 1), "better"), ((1, 3), "worse"), ((2, 2), "no clear difference")]
)
def test_interleaving_finds_the_better_ranker(market, noises, verdict):
    impressions = traffic.simulate_interleaving(market, 14, noises)
    _, clicks, _, _ = compare_teams(impressions, ["a", "b"])
    assert clicks["verdict"] == verdict
