"""Reranking a caller's lists: the incoming order, the session, and unknown items."""

import numpy as np
import pytest
from pytest import approx

from tests.world import (
    build_batch,
    build_dataset,
    build_engine,
    get_datetime,
    get_feature_columns,
    get_time,
)
from travel_dagster.dataset.clock import MINUTE
from travel_dagster.dataset.requests import CallerCandidates
from travel_dagster.engine.past_requests import (
    RequestCap,
    build_logged_requests,
    build_replayed_requests,
)
from travel_dagster.engine.sampling import make_samples
from travel_dagster.rank.config import RankerConfig
from travel_dagster.rank.features import compute_features
from travel_dagster.rank.reranker import Reranker
from travel_dagster.rank.training import train_reranker

LIST_LENGTH = 8
NOW = get_time(1)
ALL_REQUESTS = RequestCap(10**6, 0)


def compute_list_features(item_ids, events=(), request=None, **logged_columns):
    """`events` are (item id, minutes before the request, session id)."""
    data = build_dataset([("other", "known", 0)])
    recent = {
        "item_id": [item_id for item_id, _, _ in events],
        "time": [NOW - minutes * MINUTE for _, minutes, _ in events],
        "session_id": [session_id for _, _, session_id in events],
        "event_type": ["view"] * len(events),
    }
    request = request or {"user_id": "u"}
    recent["user_id"] = [request.get("user_id")] * len(events)
    offered = CallerCandidates([0] * len(item_ids), item_ids, logged_columns)
    batch = build_batch(data, {"time": NOW, **request}, recent=recent, offered=offered)
    engine = build_engine(data)
    candidates = engine.get_candidates(batch, engine.strategies["test"])
    return get_feature_columns(compute_features(engine.knowledge, candidates))


def simulate_lists(list_count, is_reordered=False, seed=0):
    """Relevance falls with the incoming position, and attention with the shown position."""
    random = np.random.default_rng(seed)
    incoming = np.tile(np.arange(1, LIST_LENGTH + 1), (list_count, 1))
    shown = random.permuted(incoming, axis=1) if is_reordered else incoming
    site = random.choice(["budget", "luxury"], list_count)
    price = random.lognormal(4, 0.5, incoming.shape)
    price_effect = np.where(site == "budget", -3, 3)[:, None] * np.log(price)
    utility = price_effect - 0.5 * np.log(incoming) - np.log(shown)
    utility += random.gumbel(size=incoming.shape)
    request = np.repeat(np.arange(list_count), LIST_LENGTH)
    return {
        "request_id": [f"r{index}" for index in request],
        "item_id": [f"h{index}" for index in range(len(request))],
        "timestamp": [get_datetime(index / list_count) for index in request],
        "position": shown.ravel(),
        "clicked": (utility == utility.max(axis=1, keepdims=True)).ravel(),
        "price": price.ravel(),
        "site_id": site[request].tolist(),
        **({"incoming_position": incoming.ravel()} if is_reordered else {}),
    }


def train_on_lists(impressions, **settings):
    data = build_dataset(
        [("other", "known", 0)], impressions=impressions, items=list_items(impressions)
    )
    engine = build_engine(data, history=data.until(get_time(0.1)))
    requests = build_logged_requests(data, get_time(0.1), ALL_REQUESTS)
    samples = make_samples(engine, engine.strategies["test"], requests, 25)
    reranker = Reranker(train_reranker(RankerConfig(**settings), [samples], 0))
    return data, reranker


def list_items(impressions):
    return {"item_id": ["known", *impressions["item_id"]]}


def rerank(engine, data, item_ids, request=None, **logged_columns):
    offered = CallerCandidates([0] * len(item_ids), item_ids, logged_columns)
    answer = engine.answer(build_batch(data, request or {}, offered=offered), "test", len(item_ids))
    return [item_ids[index] for index in answer.candidates.offered_indices[answer.origins]]


def test_session_features_match_items_that_no_catalogue_lists():
    events = [("b", 1, None), ("a", 3, None), ("a", 4, None), ("d", 50, None)]
    features = compute_list_features(list("abcd"), events, price=[10, 20, 40, 30])
    assert features["incoming_position"] == approx(np.log([1, 2, 3, 4]))
    assert features["session_touches"] == approx(np.log1p([2, 1, 0, 0]))
    assert features["session_is_last"].tolist() == [0, 1, 0, 0]
    assert features["session_offset"].tolist() == [-1, 0, 1, 2]
    assert features["session_steps"].tolist() == [0.5, 1, 0, 0]
    assert features["session_dwell"] == approx(np.log1p([180, 0, 0, 0]))
    assert features["session_price_change"] == approx(np.log(np.array([11, 21, 41, 31]) / 21))
    assert features["list_price_rank"].tolist() == [0, 0.25, 0.75, 0.5]
    assert features["viewed"] == approx(np.log1p([2, 1, 0, 1]))


def test_a_session_id_overrides_the_timeout():
    events = [("a", 45, "new"), ("b", 46, "old")]
    features = compute_list_features(["a", "b"], events, {"user_id": "u", "session_id": "new"})
    assert features["session_touched"].tolist() == [1, 0]


def test_a_session_id_alone_gives_a_history():
    events = [("a", 1, "mine"), ("b", 1, "other")]
    features = compute_list_features(["a", "b"], events, {"session_id": "mine"})
    assert features["session_touched"].tolist() == [1, 0]


@pytest.mark.parametrize("strategy", [{"learns_from": "impressions"}, {"ranker": {}}])
def test_without_a_model_candidates_keep_their_incoming_order(strategy):
    data = build_dataset([("u", "best", 0), ("v", "best", 0), ("u", "second", 0)])
    item_ids = ["z", "second", "a", "best"]
    assert rerank(build_engine(data, **strategy), data, item_ids) == item_ids


def test_a_text_column_is_a_categorical_feature_and_is_required():
    data, reranker = train_on_lists(simulate_lists(1500), trees=60)
    engine, item_ids = build_engine(data, reranker=reranker), list("abcde")
    prices = [55.0, 50.0, 25.0, 120.0, 60.0]
    assert rerank(engine, data, item_ids, price=prices, site_id=["budget"] * 5)[0] == "c"
    assert rerank(engine, data, item_ids, price=prices, site_id=["luxury"] * 5)[0] == "d"
    assert reranker.required_columns == ["price", "site_id"]


@pytest.mark.parametrize(("is_reordered", "expected_slope"), [(False, 0), (True, -1)])
def test_the_shown_position_is_a_bias_and_the_incoming_one_a_feature(is_reordered, expected_slope):
    impressions = simulate_lists(3000, is_reordered)
    # With one price a list, the site decides nothing.
    random = np.random.default_rng(1)
    incoming = impressions.get("incoming_position", impressions["position"])
    utility = -0.5 * np.log(incoming) - np.log(impressions["position"])
    utility = (utility + random.gumbel(size=len(utility))).reshape(-1, LIST_LENGTH)
    impressions["clicked"] = (utility == utility.max(axis=1, keepdims=True)).ravel()
    del impressions["price"]
    data, reranker = train_on_lists(impressions, trees=0)
    assert reranker.model["figures"].get("position slope", 0) == approx(expected_slope, abs=0.15)
    offered = CallerCandidates([0] * LIST_LENGTH, list("abcdefgh"))
    scores = (
        build_engine(data, reranker=reranker)
        .answer(build_batch(data, {}, offered=offered), "test", 8)
        .scores
    )
    learned_slope = (scores[-1] - scores[0]) / np.log(LIST_LENGTH)
    assert learned_slope == approx(-1.5 - expected_slope, abs=0.2)


def test_the_order_of_our_own_recalled_lists_is_no_feature():
    impressions = simulate_lists(3) | {"release": ["2025-03-03-abc"] * 3 * LIST_LENGTH}
    data = build_dataset(
        [("other", "known", 0)], impressions=impressions, items=list_items(impressions)
    )
    batch = build_logged_requests(data, 0, ALL_REQUESTS).build_batch(slice(0, 3))
    assert np.isnan(batch.offered.scores).tolist() == [True] * 3 * LIST_LENGTH
    assert set(batch.logged) == {"price", "site_id"}


@pytest.mark.parametrize("request_fields", [{"city": "Lyon"}, {}])
def test_an_item_without_evidence_ranks_below_the_best_seller(request_fields):
    random = np.random.default_rng(0)
    weights = 1 / np.arange(1, 31)
    orders = random.choice(30, 1500, p=weights / weights.sum())
    events = [(f"u{index}", f"p{item}", index / 50) for index, item in enumerate(orders)]
    items = {
        "item_id": [*(f"p{item}" for item in range(30)), "no_city", "elsewhere"],
        "city": [*["Lyon"] * 30, None, "Hamlet"],
    }
    data = build_dataset(events, items)
    training_engine = build_engine(data, history=data.until(get_time(15)))
    requests = build_replayed_requests(data, get_time(15), ALL_REQUESTS)
    samples = make_samples(training_engine, training_engine.strategies["test"], requests, 25)
    reranker = Reranker(train_reranker(RankerConfig(trees=0), [samples], 0))
    item_ids = ["unlisted", "no_city", "elsewhere", "p5", "p0"]
    assert rerank(build_engine(data, reranker=reranker), data, item_ids, request_fields)[:2] == [
        "p0",
        "p5",
    ]
