"""The gate's choices, on backtests in which each strategy has a known mean NDCG."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from travel_dagster.config.manifest import Manifest
from travel_dagster.config.plan import make_plan
from travel_dagster.config.project import ProjectConfig, validate_settings
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.release.gate import StrategyGate
from travel_dagster.release.recipes import build_recipe
from travel_dagster.release.routes import drop_suspended_routes

REQUEST_COUNT = 400
MANIFEST = Manifest(
    first_day=date(2025, 1, 1),
    last_day=date(2025, 9, 1),
    has=("events.purchase", "impressions", "deals", "events.deal_id"),
)
MEANS = {
    "replayed": {"default": 0.5, "best_sellers": 0.3, "hot_sales": 0.4, "item_cf": 0.5},
    "logged": {"logged": 0.8, "logged_order": 0.7, "default": 0.6},
    "deals": {"deals": 0.5, "deal_best_sellers": 0.3, "deal_hot_sales": 0.4},
    "similar_items": {"default": 0.5, "local_best_sellers": 0.3},
}


def build_backtests(means):
    """Every strategy has the same noise in another order. Even requests are of new users.

    `item_cf` earns a fifth less than its NDCG suggests, and concentrates exposure more.
    """
    noise = np.linspace(-0.1, 0.1, REQUEST_COUNT)
    requests = pl.DataFrame({"period": "p", "request": range(REQUEST_COUNT)}).with_columns(
        (pl.col("request") % 2 == 0).alias("segment.new"), traveller="request"
    )
    results = pl.concat(
        requests.select(
            "period",
            "request",
            strategy=pl.lit(name),
            ndcg=mean + np.random.default_rng(seed).permutation(noise),
        )
        for seed, (name, mean) in enumerate(means.items())
    ).with_columns(
        revenue=pl.col("ndcg") * pl.when(strategy="item_cf").then(80).otherwise(100),
        exposure_gini=pl.col("ndcg") + (pl.col("strategy") == "item_cf") / 4,
        diversity=pl.lit(None, pl.Float32),
    )
    baselines = tuple(name for name in means if name.endswith(("sellers", "sales", "order")))
    return BacktestResults(
        requests, results, pl.DataFrame(), results.select("strategy"), 1, baselines
    )


def evaluate_gate(means=None, live=None, untrained=(), **settings):
    """Return the gate's result, and the description that its release would have."""
    config = validate_settings(
        ProjectConfig, {"tables": {"events": {"path": "events.csv"}}, **settings}
    )
    project = SimpleNamespace(config=config, plan=make_plan(config, MANIFEST))
    backtests = {
        track: build_backtests(MEANS[track] | (means or {}).get(track, {})) for track in MEANS
    }
    result = StrategyGate(project, backtests, untrained, live).evaluate()
    recipes = {name: build_recipe(project, name) for name in result.assignments.values()}
    return result, {"assignments": result.assignments, "recipes": recipes, "losses": result.losses}


@pytest.fixture(scope="module")
def live():
    return evaluate_gate()[1]


def test_rankers_that_win_take_their_traffic(live):
    result, _ = evaluate_gate(live=live)
    expected = {"serves": "default", "reranks": "logged", "serves_deals": "deals"}
    assert expected.items() <= result.assignments.items() and not result.objections


@pytest.mark.parametrize("ndcg", [0.6, 0.7, 0.703])
def test_a_ranker_that_does_not_beat_the_incoming_order_returns_it(live, ndcg):
    result, _ = evaluate_gate({"logged": {"logged": ndcg}}, live)
    assert result.assignments["reranks"] == "logged_order" and not result.objections


def test_an_unmeasured_ranker_returns_the_incoming_order():
    result, _ = evaluate_gate(promotion={"min_requests": REQUEST_COUNT + 1})
    assert result.assignments["reranks"] == "logged_order"


@pytest.mark.parametrize(("means", "untrained"), [({"deals": {"deals": 0.2}}, ()), ({}, ["deals"])])
def test_unfit_deals_are_replaced_by_the_best_simple_strategy(means, untrained):
    result, _ = evaluate_gate(means, untrained=untrained)
    assert result.assignments["serves_deals"] == "deal_hot_sales"


def test_a_default_that_starts_to_lose_is_replaced_and_does_not_block_releases(live):
    result, _ = evaluate_gate({"replayed": {"default": 0.2}}, live)
    assert result.assignments["serves"] == "item_cf" and not result.objections


@pytest.mark.parametrize(("rules", "expected"), [({}, "item_cf"), ({"pinned": ["a"]}, "default")])
def test_only_a_business_rule_may_lose_to_the_best_simple_rule(rules, expected):
    result, _ = evaluate_gate({"replayed": {"default": 0.35}}, strategies={"default": rules})
    assert result.assignments["serves"] == expected
    assert "default is worse than hot_sales" in result.notes[0]


def test_a_route_to_a_worse_strategy_is_held_and_suspended_until_it_is_promoted(live):
    scenarios = {"guess_you_like": {"strategy": "hot_sales"}}
    result, held = evaluate_gate(live=live, scenarios=scenarios)
    assert "hot_sales is worse than default" in result.objections[0]
    config = validate_settings(
        ProjectConfig, {"tables": {"events": {"path": "e"}}, "scenarios": scenarios}
    )
    routed = drop_suspended_routes(config.scenarios, result.rejected_routes)
    assert routed["guess_you_like"].strategy == {}
    assert not evaluate_gate(live=held, scenarios=scenarios)[0].objections


@pytest.mark.parametrize(
    ("scenario", "settings", "is_held"),
    [
        ("guess_you_like", {"strategy": "item_cf"}, False),
        ("guess_you_like", {"strategy": {"default": 1, "hot_sales": 9}}, False),
        ("rerank", {"strategy": "default"}, True),
        ("group_tours", {"strategy": "deal_best_sellers"}, True),
    ],
)
def test_routes_are_judged_on_their_own_track(live, scenario, settings, is_held):
    result, _ = evaluate_gate(live=live, scenarios={scenario: settings})
    assert bool(result.objections) == is_held


@pytest.mark.parametrize(("ndcg_of_new_users", "is_held"), [(0.6, False), (0.4, True)])
def test_a_segments_route_is_judged_on_that_segment(live, ndcg_of_new_users, is_held):
    means = np.tile([ndcg_of_new_users, 0.9 - ndcg_of_new_users], REQUEST_COUNT // 2)
    scenarios = {"guess_you_like": {"segments": {"new": "hot_sales"}}}
    result, _ = evaluate_gate({"replayed": {"hot_sales": means}}, live, scenarios=scenarios)
    assert bool(result.objections) == is_held


@pytest.mark.parametrize("scenarios", [{}, {"similar_items": {"kinds": ["hotel"]}}])
def test_a_losing_item_based_scenario_holds_the_release_if_it_is_configured(live, scenarios):
    result, _ = evaluate_gate({"similar_items": {"default": 0.2}}, live, scenarios=scenarios)
    assert bool(result.objections) == bool(scenarios)
    assert "default is worse than local_best_sellers" in " ".join(result.objections + result.notes)


@pytest.mark.parametrize(
    ("guards", "objection"),
    [
        ({"revenue": {}}, "revenue 40.0000 against 50.0000"),
        ({"revenue": {"tolerance": 0.25}}, None),
        ({"exposure_gini": {"tolerance": 0.25}}, "exposure Gini 0.7500 against 0.5000"),
        ({"revenue": {"tolerance": 1, "limit": 55}}, "and the limit is 55"),
        ({"exposure_gini": {"tolerance": 1, "limit": 0.55}}, None),
        ({"exposure_gini": {"tolerance": 1, "limit": 0.45}}, "and the limit is 0.45"),
        ({"diversity": {}}, "diversity is undefined on every request"),
    ],
)
def test_a_guard_holds_a_release_that_loses_nothing_in_ndcg(live, guards, objection):
    scenarios = {"guess_you_like": {"strategy": "item_cf"}}
    result, _ = evaluate_gate(live=live, scenarios=scenarios, promotion={"guards": guards})
    assert [objection in each for each in result.objections] == ([True] if objection else [])


def test_a_guard_compares_with_the_live_recipe(live):
    promotion = {"guards": {"revenue": {}}}
    result, _ = evaluate_gate(live=live, untrained=["default"], promotion=promotion)
    (objection,) = result.objections
    assert "guards.revenue fails: item_cf is worse than the live recipe" in objection
