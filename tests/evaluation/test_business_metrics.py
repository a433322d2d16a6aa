import tomllib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.engine.test_objectives import build_market, build_popularity_reranker
from tests.evaluation.test_backtest import (
    CAP,
    LOGGED_TRACK,
    START,
    TRACK,
    build_backtest_engine,
    build_impressions,
    evaluate,
)
from tests.world import build_dataset, get_datetime
from travel_dagster.core.intervals import compute_intervals
from travel_dagster.errors import TravelError
from travel_dagster.evaluation.backtest import evaluate_track
from travel_dagster.evaluation.leaderboard import BacktestResults, compute_standings
from travel_dagster.evaluation.metrics.business import measure_exposure_gini
from travel_dagster.evaluation.trade_offs import build_trade_off_charts, measure_trade_offs
from travel_dagster.evaluation.verdicts import compare_strategies
from travel_dagster.lists import Lists

SALES = {"a": 3, "b": 2, "c": 1}
PAIR_TRACK = replace(TRACK, strategies=("test", "best_sellers"))


def test_revenue_is_the_paid_price_of_the_bookings_that_were_listed():
    later = [("u", "a", 2, "purchase", {"price": 450}), ("v", "b", 3), ("w", "c", 4)]
    results = evaluate(build_market(SALES, later, price=[100, 80, 60]), k=2)["results"]
    assert results["revenue"].to_list() == [450, 80, 0]


def test_revenue_ignores_clicks_and_is_averaged_over_ties():
    later = [("u", "a", 2, "view"), ("u", "c", 2.01)]
    data = build_market({"a": 2, "b": 1, "c": 1}, later, price=[100, 80, 60])
    assert evaluate(data, k=2)["results"]["revenue"].to_list() == [30, 30]


def test_revenue_of_a_logged_list_is_its_logged_price():
    data = build_impressions(np.eye(2, dtype=bool), price=[70, 90])
    data = replace(data, impressions=data.impressions.with_columns(purchased="clicked"))
    assert evaluate(data, LOGGED_TRACK)["results"]["revenue"].to_list() == [70, 90] * 2


def test_diversity_is_the_mean_distance_of_all_pairs():
    columns = {"category": ["spa", "spa", "zoo"], "star": [4, 3, None]}
    results = evaluate(build_market(SALES, [("u", "a", 2)], **columns))["results"]
    assert results["diversity"].to_list() == approx([((0 + 0.5) / 2 + 1 + 1) / 3])


def test_metrics_without_their_columns_are_null_and_cannot_be_compared():
    backtest = evaluate(build_market(SALES, [("u", "a", 2)]), PAIR_TRACK)
    backtests = BacktestResults.from_backtests({"p": backtest})
    row = compute_standings(backtests).row(0, named=True)
    assert row["revenue"] is row["diversity_gain_low"] is None
    with pytest.raises(TravelError, match="revenue is undefined on every request"):
        compare_strategies(backtests, "test", "best_sellers", "revenue")


def test_new_items_had_no_event_before_the_period():
    items = {"item_id": list("abn"), "available_from": [None, None, get_datetime(3)]}
    events = [("p", "a", 0), ("p", "b", 0, "view"), ("u", "a", 2), ("v", "a", 4)]
    results = evaluate(build_dataset(events, items))["results"]
    assert results["new_item_share"].to_list() == approx([0, 1 / 3])


def test_the_mean_of_exposure_gini_is_the_gini_coefficient_and_lower_is_better():
    sales = {"a": 40, "b": 30, "c": 2, "d": 1, "e": 1}
    views = [(f"u{n}", "cde"[n % 3], 1.5, "view") for n in range(60)]
    later = [(f"u{n}", "a", 2) for n in range(60)]
    data = build_market(sales, views + later)
    backtest = evaluate(data, PAIR_TRACK, k=2, sources=("viewed", "best_sellers"))
    backtests = BacktestResults.from_backtests({"p": backtest})
    exposures = np.array([60, 0, 20, 20, 20])
    expected = np.abs(exposures[:, None] - exposures).mean() / (2 * exposures.mean())
    difference = compare_strategies(backtests, "test", "best_sellers", "exposure_gini").overall
    assert (difference.mean_a, difference.mean_b) == approx((expected, 0.6))
    assert difference.verdict == "better"


def test_each_point_of_a_trade_off_equals_the_backtest_of_its_settings():
    sales = {"a": 40, "b": 30, "c": 20, "d": 10}
    later = [(f"{item}-{n}", item, 2) for item, count in sales.items() for n in range(4 * count)]
    data = build_market(sales, later, price=[10, 11, 200, 900], category=list("xxyz"))

    def build_ranked_engine(**objectives):
        engine = build_backtest_engine(data, ranker={}, **objectives)
        engine.rerankers = {"test": build_popularity_reranker()}
        return engine

    requests = TRACK.build_requests(data, START, CAP, repeats=False)
    summary = measure_trade_offs(build_ranked_engine(diversify=0.9), TRACK, requests, 2)
    for setting in ("relevance only", 'rank_by = "revenue", value_weight = 1', "diversify = 0.5"):
        row = summary.table.filter(setting=setting).row(0, named=True)
        objectives = tomllib.loads(setting.replace(", ", "\n")) if "=" in setting else {}
        results = evaluate_track(TRACK, build_ranked_engine(**objectives), requests, 2, {})
        means = results["results"].select(pl.col(row["metric"], "ndcg").mean()).row(0)
        assert (row["value"], row["ndcg"]) == approx(means, rel=1e-5)
    assert "revenue rises by" in summary.figures["verdict"]
    assert [chart.x for chart in build_trade_off_charts(summary.table)] == ["revenue", "diversity"]


def test_equal_strategies_rarely_differ_in_exposure_gini_on_a_sparse_catalogue():
    rng, item_count, request_count = np.random.default_rng(0), 2000, 100
    popularity = 1 / np.arange(1, item_count + 1)

    def measure_random_lists():
        items = rng.choice(item_count, 10 * request_count, p=popularity / popularity.sum())
        lists = Lists(np.arange(request_count + 1) * 10, items, np.ones(len(items)))
        catalogue, lengths = SimpleNamespace(size=item_count), np.diff(lists.offsets)
        return measure_exposure_gini(
            SimpleNamespace(lists=lists, catalogue=catalogue, lengths=lengths)
        )

    differences = [measure_random_lists() - measure_random_lists() for _ in range(300)]
    intervals = compute_intervals(np.column_stack(differences), np.arange(request_count))
    assert np.mean([interval.p_value < 0.05 for interval in intervals]) < 0.08
