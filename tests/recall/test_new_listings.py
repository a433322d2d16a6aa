import pytest
from pytest import approx

from tests.engine.test_objectives import build_popularity_reranker
from tests.world import (
    build_dataset,
    build_engine,
    compute_scores,
    fit_source,
    get_datetime,
    get_time,
    recommend_ids,
)

TODAY = get_time(100)


def build_listings(opening_day=99, **columns):
    """`popular` has 100 orders and `quiet` 2. Each has a new twin without any."""
    orders = [(f"u{day}", "popular", day) for day in range(100)]
    orders += [("quiet fan", "quiet", 0), ("v", "quiet", 98)]
    items = {
        "item_id": ["popular", "quiet", "like popular", "like quiet"],
        "available_from": [get_datetime(day) for day in (-1, -1, opening_day, opening_day)],
    }
    return build_dataset(orders, items | {name: values * 2 for name, values in columns.items()})


@pytest.mark.parametrize(
    "columns",
    [
        {"category": ["spa", "zoo"]},
        {"price": [50, 400]},
        {"lat": [30.0, 30.5], "lon": [120.0, 120.0]},
        {"description": ["rooftop pool", "garden cottage"]},
    ],
)
def test_a_new_listing_expects_the_orders_of_those_that_resemble_it(columns):
    data = build_listings(**columns)
    scores = compute_scores(fit_source("new_listings", data, new_days=10), data)
    assert scores == approx({"like popular": 11.1, "like quiet": 1.1}, rel=0.07)


def test_a_listing_in_another_city_gives_no_prior():
    data = build_listings(city=["X", "Y"])
    source = fit_source("new_listings", data, new_days=10)
    assert compute_scores(source, data, city="Y") == approx({"like quiet": 1.1})


def test_a_new_listing_is_recalled_for_users_of_its_lookalikes():
    data = build_listings(category=["spa", "zoo"])
    scores = compute_scores(fit_source("new_listings", data), data, user_id="quiet fan")
    assert list(scores) == ["like quiet", "like popular"]


def test_the_prior_fades_while_a_listing_does_not_sell_and_then_ends():
    def compute_prior(opening_day):
        data = build_listings(opening_day, category=["spa", "zoo"])
        source = fit_source("new_listings", data, new_days=10)
        return compute_scores(source, data).get("like popular")

    assert compute_prior(94) == approx(11.1 * 2 / (2 + 11.1 / 2), rel=0.01)
    assert compute_prior(80) is None


def test_a_listing_newer_than_the_models_ranks_beside_its_twin_from_its_first_day():
    data = build_listings(opening_day=105, category=["spa", "zoo"])
    engine = build_engine(
        data,
        ("best_sellers", "new_listings"),
        history=data.until(TODAY),
        reranker=build_popularity_reranker(),
    )
    assert recommend_ids(engine, data, time=get_time(104)) == ["popular", "quiet"]
    assert recommend_ids(engine, data, 2, time=get_time(105)) == ["popular", "like popular"]
