from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

from tests.world import build_dataset, build_engine, get_datetime, get_time
from travel_dagster.engine.chunks import Shard
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.past_requests import RequestCap
from travel_dagster.engine.scenarios import get_shipped_scenarios
from travel_dagster.engine.segments import SHIPPED_SEGMENTS, Segment
from travel_dagster.engine.strategy import INCOMING_ORDER, INCOMING_ORDER_SETTINGS, Strategy
from travel_dagster.evaluation.backtest import evaluate_shard, evaluate_track, join_shards
from travel_dagster.evaluation.choices import choose_strategies
from travel_dagster.evaluation.leaderboard import BacktestResults, compute_standings
from travel_dagster.evaluation.tracks import LOGGED, REPLAYED, build_scenario_track
from travel_dagster.store.artifact import compute_digest

START, CAP = get_time(1), RequestCap(10_000, 0)
TRACK = replace(REPLAYED, strategies=("test",))
LOGGED_TRACK = replace(LOGGED, strategies=("test", INCOMING_ORDER))


def build_backtest_engine(data, sources=("best_sellers",), **settings):
    """Return an engine fitted before `START`, with the strategy "test" and two baselines."""
    engine = build_engine(data, sources, history=data.until(START), **settings)
    baselines = {
        INCOMING_ORDER: Strategy(**INCOMING_ORDER_SETTINGS),
        "best_sellers": Strategy(sources=("best_sellers",)),
    }
    return Engine(engine.knowledge, engine.rules, engine.strategies | baselines)


def evaluate(data, track=TRACK, k=10, segments=SHIPPED_SEGMENTS, **settings):
    requests = track.build_requests(data, START, CAP, repeats=False)
    return evaluate_track(track, build_backtest_engine(data, **settings), requests, k, segments)


def build_sales(**counts):
    return [(f"{item}{n}", item, 0) for item, count in counts.items() for n in range(count)]


def build_impressions(clicks, **list_columns):
    """Return a dataset with a logged list for each row of `clicks`, whose items never recur."""
    count, length = clicks.shape
    impressions = {
        "request_id": [f"r{row}" for row in range(count) for _ in range(length)],
        "item_id": [f"i{row}-{index:02}" for row in range(count) for index in range(length)],
        "timestamp": [get_datetime(2)] * clicks.size,
        "position": np.tile(np.arange(1, length + 1), count),
        "clicked": clicks.ravel(),
        **{name: np.repeat(values, length).tolist() for name, values in list_columns.items()},
    }
    items = {"item_id": ["a", *impressions["item_id"]]}
    return build_dataset([("u", "a", 0)], items, impressions=impressions)


def test_cold_users_and_unseen_items_stay_in_the_average():
    past = [("p", "a", 0), ("q", "a", 0), ("p", "b", 0)]
    later = [("cold", "b", 2), ("q", "b", 3), ("q", "b", 4), ("q", "unseen", 3)]
    backtest = evaluate(build_dataset(past + later))
    assert backtest["requests"].select("user_id", "target", "segment.new").rows() == [
        ("cold", "b", True),
        ("q", "b", False),  # buying it again is no request; two at one instant are two
        ("q", "unseen", False),
    ]
    assert backtest["results"]["ndcg"].to_list() == approx([0.631, 1, 0], abs=1e-3)
    assert backtest["results"]["candidate_recall"].to_list() == [1, 1, 0]


def test_auc_is_over_the_items_that_could_be_offered():
    items = {"item_id": list("abcdefz"), "city": list("XXXXXXY")}
    events = [*build_sales(a=6, b=5, c=4, d=3, e=2, f=1, z=9), ("a0", "c", 2), ("u", "e", 3)]
    backtest = evaluate(build_dataset(events, items), candidates=3, filters=("other_city",))
    # a0 owns a, and z is in another city. The strategy scores only three items.
    assert backtest["requests"]["candidates"].to_list() == [5, 6]
    assert backtest["results"]["auc"].to_list() == approx(
        [
            roc_auc_score([0, 1, 0, 0, 0], [5, 4, 3, 0, 0]),
            roc_auc_score([0, 0, 0, 0, 1, 0], [6, 5, 4, 0, 0, 0]),
        ]
    )
    assert backtest["results"]["candidate_auc"].to_list() == [0.5, None]


@pytest.mark.parametrize("candidates", [1, 4, 100])
def test_auc_is_one_half_when_every_item_is_equally_likely(candidates):
    sales = {f"i{number}": number + 1 for number in range(8)}
    later = [(f"u-{item}", item, 2) for item in sales] + [("u", "unseen", 2.5)]
    results = evaluate(build_dataset(build_sales(**sales) + later), candidates=candidates)[
        "results"
    ]
    assert results["auc"].mean() == approx(0.5)


def test_a_constant_score_on_logged_lists_gets_the_mean_over_positions():
    backtest = evaluate(
        build_impressions(np.tile([True, False, False, False], (3, 1))), LOGGED_TRACK
    )
    results = backtest["results"].select("strategy", "ndcg", "mrr", "auc").unique().sort("strategy")
    assert results.rows() == [
        (INCOMING_ORDER, 1, 1, 1),
        ("test", approx(0.6404, abs=1e-4), approx(25 / 48), 0.5),
    ]


@pytest.mark.parametrize("source", ["best_sellers", "viewed"])
@pytest.mark.parametrize("target", ["i00", "i59"])
def test_ties_are_averaged_across_the_cut_among_candidates_and_back_fill(source, target):
    sales = build_sales(top=3, **{f"i{number:02}": 1 for number in range(60)})
    backtest = evaluate(build_dataset([*sales, ("u", target, 2)]), k=3, sources=(source,))
    assert backtest["results"].select("ndcg", "hit_rate", "mrr").row(0) == approx(
        ((0.6309 + 0.5) / 60, 2 / 60, (1 / 2 + 1 / 3) / 60), rel=1e-3
    )


def test_pinned_items_do_not_tie_with_the_score_that_they_display():
    data = build_dataset([*build_sales(a=3, b=2, c=1), ("u", "b", 2), ("v", "a", 2)])
    assert evaluate(data, pinned=("c", "b"))["results"]["mrr"].to_list() == approx([1 / 2, 1 / 3])


def test_seen_and_new_items_are_measured_apart():
    events = [*build_sales(a=2, b=1), ("u", "b", 1.5, "view"), ("u", "b", 2), ("v", "a", 3)]
    results = evaluate(build_dataset(events))["results"]
    assert results.select("ndcg_seen", "ndcg_new").rows() == [
        (approx(0.631, abs=1e-3), None),
        (None, 1),
    ]


def test_uninformative_orders_score_alike_on_randomized_lists():
    attention = np.arange(1, 13) ** -0.9
    clicks = np.random.default_rng(0).multinomial(1, attention / attention.sum(), 1500) > 0
    backtests = {
        is_randomized: BacktestResults.from_backtests(
            {
                "p": evaluate(
                    build_impressions(clicks, randomized=[is_randomized] * 1500), LOGGED_TRACK
                )
            }
        )
        for is_randomized in (False, True)
    }
    constant, shown = backtests[False].get_metric_values("ndcg").mean(axis=0)
    assert shown - constant > 0.15 and backtests[False].position_bias is None

    debiased = backtests[True]
    assert debiased.position_bias == approx(-0.9, abs=0.08)
    for metric in ("ndcg", "hit_rate", "mrr", "auc"):
        constant, shown = debiased.get_metric_values(metric).mean(axis=0)
        assert shown == approx(constant, abs=0.02), metric
    assert choose_strategies(debiased)["all"].ship == "test"


def test_recently_viewed_first_keeps_the_incoming_order_of_the_rest():
    impressions = {
        "request_id": ["r"] * 4,
        "user_id": ["u"] * 4,
        "item_id": list("dcba"),
        "timestamp": [get_datetime(2)] * 4,
        "position": [1, 2, 3, 4],
        "clicked": [True, False, False, False],
    }
    events = [*build_sales(a=1), ("u", "b", 1.5, "view")]
    data = build_dataset(events, {"item_id": list("abcd")}, impressions=impressions)
    track = replace(LOGGED, strategies=("test",), baselines=("test",))
    results = evaluate(data, track, sources=("viewed",))["results"]
    assert results.select("mrr", "auc").row(0) == approx((1 / 2, 2 / 3))


def test_logged_lists_are_segmented_by_their_own_columns():
    data = build_impressions(np.eye(3, dtype=bool), children=[0, 2, 1], site=["5", "7", "5"])
    segments = {
        "families": Segment(context={"children": (1, 2)}),
        "site_5": Segment(context={"site": (5,)}),
    }
    requests = evaluate(data, LOGGED_TRACK, segments=segments)["requests"]
    assert requests["segment.families"].to_list() == [False, True, True]
    assert requests["segment.site_5"].to_list() == [True, False, True]


def test_a_scenario_is_compared_with_best_sellers_within_its_limits():
    pairs = [(f"p{n}", item, 0) for n in range(3) for item in ("a", "b")]
    later = [(f"u{n}", item, day) for n in range(40) for item, day in (("a", 2), ("b", 3))]
    items = {"item_id": list("abcz"), "city": list("XXXY")}
    data = build_dataset([*pairs, *build_sales(c=9, z=20), *later], items)
    parent = replace(REPLAYED, strategies=("test", "best_sellers"))
    scenario = get_shipped_scenarios()["similar_items"]
    track = build_scenario_track("similar_items", scenario, {"replayed": parent})
    backtests = BacktestResults.from_backtests(
        {"p": evaluate(data, track, sources=("best_sellers", "item_cf"))}
    )
    standings = compute_standings(backtests)
    assert standings.select("strategy", "baseline", "requests", "mrr").rows() == [
        ("test", "local_best_sellers", 40, 1),
        ("local_best_sellers", "local_best_sellers", 40, 0.5),
    ]


def test_shards_join_to_the_same_backtest():
    later = [(f"u{n}", "abc"[n % 3], 2 + n / 1000) for n in range(600)]
    data = build_dataset(build_sales(a=3, b=2, c=2) + later)
    engine, requests = (
        build_backtest_engine(data),
        TRACK.build_requests(data, START, CAP, repeats=False),
    )
    shards = [
        evaluate_shard(TRACK, engine, requests, 10, SHIPPED_SEGMENTS, Shard(number, 4))
        for number in range(4)
    ]
    assert compute_digest(join_shards(TRACK, requests, shards)) == compute_digest(evaluate(data))


def test_a_period_without_requests_has_empty_tables():
    backtest = evaluate(build_dataset(build_sales(a=1)))
    assert backtest["results"].is_empty() and backtest["results"].schema["ndcg"] == pl.Float32
    assert BacktestResults.from_backtests({"p": backtest}) is None
