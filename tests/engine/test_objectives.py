from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from tests.world import build_batch, build_dataset, build_engine, recommend_ids
from travel_dagster.engine.composer import Composer
from travel_dagster.engine.scenarios import get_shipped_scenarios
from travel_dagster.engine.strategy import Strategy
from travel_dagster.rank.calibration import fit_score_scale
from travel_dagster.rank.samples import Outcome, Samples


def build_popularity_reranker(score_scale=1):
    """Return a reranker whose probabilities are proportional to (orders + 0.3) ** `score_scale`."""
    return SimpleNamespace(
        trained=True,
        first_stage=None,
        groups={"item"},
        names=["popularity_ever"],
        score=lambda features: features[:, 0].copy(),
        model={"score_scale": score_scale},
    )


def build_market(sales, events=(), **columns):
    """Return a dataset in which each item of `sales` has that many buyers."""
    orders = [(f"{item}{n}", item, 0) for item, count in sales.items() for n in range(count)]
    return build_dataset([*orders, *events], {"item_id": list(sales), **columns})


def rank_items(data, score_scale=1, k=10, **strategy):
    engine = build_engine(
        data, reranker=build_popularity_reranker(score_scale), ranker={}, **strategy
    )
    lists = engine.answer(build_batch(data, {}), "test", k).lists
    return dict(zip(data.catalogue.ids.decode(lists.items), lists.scores.tolist(), strict=True))


def test_the_score_is_the_expected_revenue():
    data = build_market({"a": 6, "b": 3, "c": 1}, price=[100, 300, 200])
    scores = rank_items(data, rank_by="revenue")
    assert list(scores) == ["b", "a", "c"]
    assert list(scores.values()) == approx([300 * 3.3 / 10.9, 100 * 6.3 / 10.9, 200 * 1.3 / 10.9])


@pytest.mark.parametrize("settings", [{"value_weight": 0.5}, {"score_scale": 2}])
def test_a_lower_value_weight_or_a_sharper_calibration_favours_relevance(settings):
    data = build_market({"a": 6, "b": 3}, price=[100, 300])
    assert list(rank_items(data, rank_by="revenue", **settings)) == ["a", "b"]


def test_a_loss_ranks_last_and_a_missing_margin_is_the_mean():
    data = build_market({"loss": 9, "unknown": 3, "low": 3, "high": 3}, margin=[-5, None, 1, 40])
    assert list(rank_items(data, rank_by="margin")) == ["high", "unknown", "low", "loss"]


def test_ranking_by_value_needs_a_reranker():
    with pytest.raises(ValueError, match="needs the probabilities of a reranker"):
        Strategy(rank_by="revenue")


@pytest.mark.parametrize(("weight", "expected"), [(0, "abcd"), (0.1, "acbd"), (0.5, "acdb")])
def test_diversity_displaces_items_that_resemble_those_above(weight, expected):
    data = build_market({"a": 20, "b": 19, "c": 15, "d": 2}, category=["spa", "spa", "zoo", "bar"])
    assert "".join(rank_items(data, diversify=weight)) == expected
    assert "".join(rank_items(data, diversify=weight, k=2)) == expected[:2]


def test_a_diversified_batch_equals_its_single_requests():
    sales = {f"i{number:02}": 1 + number % 7 for number in range(30)}
    data = build_market(sales, city=["X"] * 27 + ["Y"] * 3, price=np.arange(30) * 9 + 20)
    engine = build_engine(data, diversify=0.5, filters=("other_city",))
    requests = [{"city": "Y"}, {"city": "X"}, {"city": "X", "user_id": "i060"}]
    lists = engine.answer(build_batch(data, *requests), "test", 8).lists
    singles = [item for request in requests for item in recommend_ids(engine, data, 8, **request)]
    assert data.catalogue.ids.decode(lists.items).to_list() == singles and len(singles) == 19


def test_calibration_recovers_the_scale_of_overconfident_scores():
    rng, list_count, length = np.random.default_rng(0), 10_000, 8
    logits = rng.normal(size=(list_count, length)).astype(np.float32)
    choices = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    lists, rows = np.ones(list_count, np.float32), np.ones(logits.size, np.float32)
    samples = Samples(
        groups={"logit": "test"},
        offsets=np.arange(list_count + 1) * length,
        features=logits.reshape(-1, 1),
        outcome=(np.arange(length) == choices[:, None]).ravel() * Outcome.booked,
        **dict.fromkeys(("time", "weight", "randomized", "user"), lists),
        **dict.fromkeys(("sampling_weight", "position", "item"), rows),
    )
    assert fit_score_scale(lambda x: 4 * x[:, 0], samples) == approx(1 / 4, rel=0.1)


@pytest.mark.parametrize(
    "columns",
    [
        {"price": [800, 54, 700]},
        {"capacity": [10, 2, 8]},
        {"star": [5, 2, 5]},
    ],
)
def test_similar_items_are_comparable_even_if_another_is_booked_together(columns):
    together = [(f"u{n}", item, 0) for n in range(5) for item in ("viewed", "unlike")]
    sales = {"viewed": 1, "unlike": 9, "alike": 1}
    data = build_market(sales, together, city=["X"] * 3, category=["home"] * 3, **columns)
    engine = build_engine(data, ("best_sellers", "item_cf"))
    assert list_similar_items(engine, data) == ["alike", "unlike"]


def test_similar_items_reach_a_comparable_item_that_few_have_booked():
    sales = {"viewed": 1, "unpriced": 9, "alike": 1, **{f"cheap {n}": 5 for n in range(9)}}
    data = build_market(sales, price=[800, None, 700, *[54] * 9])
    engine = build_engine(data, ("best_sellers", "similar_price"))
    engine.strategies = {"test": Strategy(sources=("best_sellers",), candidates=5)}
    assert list_similar_items(engine, data)[:2] == ["alike", "unpriced"]


def list_similar_items(engine, data):
    composer = Composer(get_shipped_scenarios()["similar_items"], engine)
    page = composer.compose_page("test", build_batch(data, {"item_id": "viewed"}), [None], 5)
    return [entry.item_id for entry in page.list_entries(0)]
