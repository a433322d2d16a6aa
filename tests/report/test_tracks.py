import numpy as np
import polars as pl
import pytest

from travel_dagster.engine.scenarios import Scenario
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.tracks import REPLAYED
from travel_dagster.report.routing import Routing, resolve_routing
from travel_dagster.report.tracks import TrackReport

REQUEST_COUNT = 400
IS_IN_KYOTO = np.arange(REQUEST_COUNT) < 100
IS_NEW = np.arange(REQUEST_COUNT) % 2 == 0


def build_report(routing):
    """`default` scores 0.8 in Tokyo and 0.355 in Kyoto, and `best_sellers` 0.5 in both."""
    rows = {"period": "p", "request": range(REQUEST_COUNT)}
    cities = np.where(IS_IN_KYOTO, "Kyoto", "Tokyo")
    requests = pl.DataFrame(
        {**rows, "traveller": range(REQUEST_COUNT), "city": cities, "segment.new": IS_NEW}
    )
    ndcgs = {"default": np.where(IS_IN_KYOTO, 0.355, 0.8), "best_sellers": 0.5}
    results = pl.concat(
        pl.DataFrame({**rows, "strategy": name, "ndcg": ndcg}) for name, ndcg in ndcgs.items()
    )
    strategies = pl.DataFrame({"strategy": list(ndcgs), "segment": "all"})
    backtests = BacktestResults(requests, results, pl.DataFrame(), strategies, 1, ("best_sellers",))
    return TrackReport(REPLAYED, backtests, strategies, {}, routing, [], REQUEST_COUNT, 10)


def test_a_loss_in_one_city_is_found_without_a_segment_for_it():
    report = build_report(Routing({"default": 1.0}))
    (loss,) = report.losses
    assert report.served_gain.verdict == "better"
    assert (loss.name, loss.strategies, loss.difference.requests) == ("Kyoto", ["default"], 100)
    assert loss.difference.gain / loss.difference.mean_b == pytest.approx(-0.29)


def test_routes_and_splits_are_measured_as_the_mixture_that_is_served():
    scenario = Scenario(
        strategy={"default": 3, "best_sellers": 1}, segments={"new": "best_sellers"}
    )
    routing = resolve_routing("home", scenario, {"serves": "default"}, ["default", "best_sellers"])
    report = build_report(routing)
    assert routing.label == "75% default and 25% best_sellers (best_sellers for new)"
    default_gain = report.gains["default"].gain
    assert report.served_gain.gain == pytest.approx(0.5 * 0.75 * default_gain)
    (new,) = report.segments
    assert (new.strategies, new.difference.verdict) == (["best_sellers"], "identical")
    assert report.better_alternative.a == "default"


def test_the_default_stands_in_for_a_strategy_that_the_release_lacks():
    scenario = Scenario(strategy="campaign", segments={"new": "campaign"})
    assert resolve_routing("home", scenario, {"serves": "default"}, ["default"]).label == "default"


def test_a_strategy_of_another_track_gets_no_figures():
    report = build_report(Routing({"logged": 1.0}))
    assert (report.served_gain, report.segments, report.better_alternative) == (None, [], None)
