"""The learned merge, the selection of sources, and habits."""

import numpy as np
import pytest
from pytest import approx

from tests.world import (
    build_batch,
    build_dataset,
    build_engine,
    get_feature_columns,
    get_time,
    recommend_ids,
)
from travel_dagster.engine.past_requests import RequestCap, build_replayed_requests
from travel_dagster.engine.sampling import make_samples
from travel_dagster.rank.config import RankerConfig
from travel_dagster.rank.features import compute_features
from travel_dagster.rank.reranker import Reranker
from travel_dagster.rank.training import train_reranker

SOURCES = ("best_sellers", "low_price", "new_items")
ITEM_COUNT = 100


@pytest.fixture(scope="module")
def data():
    """Sales follow Zipf's law, and have nothing to do with price or age."""
    random = np.random.default_rng(0)
    weights = 1 / np.arange(1, ITEM_COUNT + 1)
    orders = random.choice(ITEM_COUNT, 12_000, p=weights / weights.sum())
    events = [(f"u{index}", f"p{item}", index / 200) for index, item in enumerate(orders)]
    prices = random.uniform(10, 200, ITEM_COUNT)
    prices[-1] = 0
    return build_dataset(
        events, {"item_id": [f"p{item}" for item in range(ITEM_COUNT)], "price": prices}
    )


def train_on(data, **settings):
    engine = build_engine(data, SOURCES, history=data.until(get_time(40)))
    requests = build_replayed_requests(data, get_time(40), RequestCap(10**6, 0))
    samples = make_samples(engine, engine.strategies["test"], requests, 25)
    return Reranker(train_reranker(RankerConfig(trees=0, **settings), [samples], 0))


def list_candidates(data, reranker, count):
    engine = build_engine(data, SOURCES, reranker=reranker, candidates=count)
    candidates = engine.get_candidates(build_batch(data, {}), engine.strategies["test"], reranker)
    return candidates.sources, set(data.catalogue.ids.decode(candidates.pairs.item))


def test_the_merge_follows_the_learned_weights_instead_of_taking_turns(data):
    best_sellers = {f"p{item}" for item in range(4)}
    assert list_candidates(data, train_on(data, select_sources=False), 4) == (SOURCES, best_sellers)
    assert f"p{ITEM_COUNT - 1}" in list_candidates(data, None, 4)[1]


def test_a_source_that_adds_nothing_is_not_called(data):
    reranker = train_on(data)
    assert list_candidates(data, reranker, 4)[0] == ("best_sellers",)
    assert "low_price_score" not in reranker.names


@pytest.fixture(scope="module")
def commuter():
    """300 days of office at 9:00 and gym at 18:00, after one visit to a museum."""
    routine = [("office", 9), ("gym", 18)]
    events = [("u", item, day + hour / 24) for day in range(300) for item, hour in routine]
    return build_dataset([("u", "museum", -1), ("v", "park", 0), *events])


@pytest.mark.parametrize(("day", "expected"), [(300 + 9 / 24, "office"), (299.74, "gym")])
def test_habits_follow_the_hour_and_reach_beyond_200_events(commuter, day, expected):
    engine = build_engine(commuter, ("habits",), rules={"repeats": True})
    item_ids = recommend_ids(engine, commuter, 3, user_id="u", time=get_time(day))
    assert (item_ids[0], item_ids[2]) == (expected, "museum")


def test_habit_features_count_visits_and_transitions(commuter):
    engine = build_engine(commuter, ("habits", "best_sellers"), rules={"repeats": True})
    batch = build_batch(commuter, {"user_id": "u", "time": get_time(300 + 9 / 24)})
    candidates = engine.get_candidates(batch, engine.strategies["test"])
    columns = get_feature_columns(compute_features(engine.knowledge, candidates))
    item_ids = commuter.catalogue.ids.decode(candidates.pairs.item)

    def get_counts(name):
        return dict(zip(item_ids, np.expm1(columns[f"habit_count_{name}"]), strict=True))

    assert get_counts("all") == approx(
        {"office": 300, "gym": 300, "museum": 1, "park": 0}, rel=1e-4
    )
    assert get_counts("after_item") == approx(
        {"office": 299, "gym": 0, "museum": 0, "park": 0}, rel=1e-4
    )
    assert get_counts("hour") == approx({"office": 300, "gym": 0, "museum": 0, "park": 0}, abs=0.05)
