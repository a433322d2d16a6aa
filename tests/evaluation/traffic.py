"""Simulated tests on live traffic, for the tests and for benchmarks/online.py."""

import json
from datetime import timedelta
from random import Random

import numpy as np
import polars as pl

from travel_dagster.engine.interleaving import draft_teams
from travel_dagster.evaluation.online.ab_test import compute_ab_results
from travel_dagster.evaluation.online.visitors import add_net_revenue, build_visitors
from travel_dagster.simulator.planted import START
from travel_dagster.simulator.traffic import Market, build_events

ITEM_COUNT, CANDIDATE_COUNT, K = 300, 25, 10
HISTORY_DAYS, WINDOW = 90, timedelta(days=1)


def create_market(user_count, seed=0):
    return Market([f"item-{index}" for index in range(ITEM_COUNT)], user_count, seed)


def draw_candidates(market, list_count, count=CANDIDATE_COUNT):
    first_items = market.rng.integers(ITEM_COUNT, size=(list_count, 1))
    return (first_items + np.arange(count)) % ITEM_COUNT


def rank_candidates(market, users, candidates, noise):
    """Return the top K by a ranker whose error has the standard deviation `noise`."""
    scores = market.compute_utility(users, candidates)
    scores += np.reshape(noise, (-1, 1)) * market.rng.normal(size=scores.shape)
    return np.take_along_axis(candidates, np.argsort(-scores, axis=1)[:, :K], axis=1)


def simulate_lists(market, first_day, day_count, noise=2.0):
    """Return the impressions of a period. `noise` is one number, or one for each visitor."""
    users, seconds = market.draw_visits(first_day, day_count)
    noise = np.broadcast_to(noise, len(market.user_ids))[users]
    items = rank_candidates(market, users, draw_candidates(market, len(users)), noise)
    return market.draw_impressions(users, seconds, items).with_columns(user=users.repeat(K))


def simulate_history(market):
    return build_events(simulate_lists(market, -HISTORY_DAYS, HISTORY_DAYS))


def simulate_ab_test(market, history, day_count, noises):
    """Return the impressions and the results of a test between rankers with two `noises`."""
    is_treated = market.rng.random(len(market.user_ids)) < 0.5
    impressions = simulate_lists(market, 0, day_count, np.where(is_treated, noises[1], noises[0]))
    impressions = impressions.with_columns(
        strategy=pl.Series(["a", "b"]).gather(is_treated[impressions["user"]].astype(int)),
        experiment=pl.lit("home"),
        weights=pl.lit(json.dumps({"a": 1, "b": 1})),
    )
    events = add_net_revenue(build_events(impressions))
    return impressions, compute_ab_results(impressions, events, history, WINDOW)


def simulate_interleaving(market, day_count, noises):
    users, seconds = market.draw_visits(0, day_count)
    candidates, random = draw_candidates(market, len(users)), Random(int(seconds.sum()))
    rankings = (rank_candidates(market, users, candidates, noise).tolist() for noise in noises)
    lists = [draft_teams(pair, K, random) for pair in zip(*rankings, strict=True)]
    impressions = market.draw_impressions(users, seconds, np.array(list(map(list, lists))))
    teams = pl.Series([team for each in lists for team in each.values()])
    return impressions.with_columns(interleaving_team=pl.Series(["a", "b"]).gather(teams))


def read_daily(market, day_count):
    """Yield the visitors of an A/A test as they are known at the end of each day."""
    history = simulate_history(market)
    impressions = simulate_lists(market, 0, day_count).with_columns(strategy=pl.lit(""))
    events = build_events(impressions)
    for day in range(1, day_count + 1):
        is_known = pl.col("timestamp") < START + timedelta(days=day)
        known_events = add_net_revenue(events.filter(is_known))
        yield build_visitors(impressions.filter(is_known), known_events, history, WINDOW)


def assign_arms(market, daily_visitors, weights):
    """Yield `daily_visitors` with one random assignment, which in an A/A test affects nothing."""
    shares = np.array(list(weights.values())) / sum(weights.values())
    arms = pl.Series(list(weights)).gather(
        market.rng.choice(len(shares), len(market.user_ids), p=shares)
    )
    for visitors in daily_visitors:
        users = visitors["user_id"].str.strip_prefix("visitor-").cast(pl.Int64)
        yield visitors.with_columns(strategy=arms.gather(users))


def simulate_exploration(market, list_count, pool_size=6, position=1):
    """Return pools that were logged without regard to quality, and a policy's true values."""
    users = market.rng.choice(
        len(market.user_ids), list_count, p=market.visit_rate / market.visit_rate.sum()
    )
    pools = draw_candidates(market, list_count, pool_size)
    propensities = 1 / np.arange(2, pool_size + 2)
    propensities /= propensities.sum()
    drawn = market.rng.choice(pool_size, list_count, p=propensities)
    scores = market.compute_utility(users, pools) + market.rng.normal(size=pools.shape)
    rows = np.arange(list_count)
    lists = pools[rows, drawn, None].repeat(position, axis=1)
    slots = market.draw_impressions(users, rows, lists).filter(position=position)
    table = slots[rows.repeat(pool_size)].with_columns(
        request_id=pl.col("list_index").cast(pl.String),
        item_id=market.item_ids[pools.ravel()],
        revenue=(pl.col("price") - pl.col("refund")) * pl.col("purchased"),
        propensity=np.tile(propensities, list_count),
        shown=(np.arange(pool_size) == drawn[:, None]).ravel(),
        score=scores.ravel(),
    )
    choices = pools[rows, scores.argmax(axis=1), None]
    expected = market.compute_expected_outcomes(users, choices, position)
    return table, {metric: values.mean() for metric, values in expected.items()}
