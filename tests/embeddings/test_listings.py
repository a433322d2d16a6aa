import numpy as np
import polars as pl
import pytest
from scipy.spatial import KDTree

from tests.world import fit_source, get_datetime, get_time
from travel_dagster.dataset.schema import Event
from travel_dagster.embeddings.cold_start import ColdStartConfig, impute_cold_start_vectors
from travel_dagster.embeddings.interests import FEATURE_DESCRIPTIONS, compute_similarities
from travel_dagster.embeddings.projection import map_listings
from travel_dagster.embeddings.vectors import find_nearest_in_market, normalise_vectors

SQRT_HALF = np.sqrt(0.5)


@pytest.fixture(scope="module")
def source(marketplace):
    return fit_source("similar_listings", marketplace)


def test_each_feature_matches_a_worked_example(make_dataset, make_pairs):
    rows = [
        ("u", "e", 0, "view", {"dwell_seconds": 500}),  # more than two weeks back
        ("u", "a", 10, "view", {"dwell_seconds": 90}),
        ("u", "a", 10.5, "view", {"dwell_seconds": 5}),  # a listing counts once
        ("u", "b", 11, "view", {"dwell_seconds": 60}),
        ("u", "c", 12, "view", {"dwell_seconds": 61}),
        ("u", "b", 13, "favorite"),
        ("u", "c", 14, "inquiry"),
        ("u", "a", 15, "purchase"),
        ("u", "e", 20, "view", {"dwell_seconds": 500}),  # not before the request
    ]
    impression_rows = {
        "item_id": ["d", "c", "e"],
        "position": [1.0, 2.0, 3.0],
        "clicked": [False, True, False],
    }
    impressions = {
        **impression_rows,
        "request_id": "r",
        "user_id": "u",
        "timestamp": get_datetime(12),
    }
    data = make_dataset(
        rows, {"item_id": list("abcdef"), "city": list("XXYYYY")}, impressions=impressions
    )
    vectors = np.eye(6, 5, dtype=np.float32)  # f has none

    features = compute_similarities(
        make_pairs(data, [0, -1], [get_time(20)] * 2), vectors, days=14, long_click_seconds=60
    )

    expected = {
        "EmbClickSim": [SQRT_HALF, SQRT_HALF, 1, 0, 0],
        "EmbSkipSim": [0, 0, 0, 1, 0],
        "EmbLongClickSim": [1, 0, 1, 0, 0],
        "EmbWishlistSim": [0, 1, 0, 0, 0],
        "EmbInqSim": [0, 0, 1, 0, 0],
        "EmbBookSim": [1, 0, 0, 0, 0],
        "EmbLastLongClickSim": [0, 0, 1, 0, 0],
    }
    assert list(features) == list(FEATURE_DESCRIPTIONS) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(features[name], values + [np.nan] * 7, atol=1e-6, err_msg=name)


def test_cold_start_averages_the_three_nearest_comparable_listings(
    make_dataset,
):
    listings = {
        "a": (1, "home", 100),
        "b": (2, "home", 100),
        "c": (3, "home", 100),
        "d fourth nearest": (4, "home", 100),
        "e other type": (0, "room", 100),
        "f other band": (0, "home", 900),
        "g cold": (0, "home", 120),
        "h reaches d only": (19.5, "home", 100),
        "i out of reach": (21, "home", 100),
    }
    km, room_type, price = zip(*listings.values(), strict=True)
    items = {
        "item_id": list(listings),
        "lat": np.divide(km, 111.2),
        "lon": 0.0,
        "room_type": room_type,
    }
    data = make_dataset(
        [("u", "a", 0, "view", {"dwell_seconds": 40})], {**items, "price": np.array(price, float)}
    )

    vectors = impute_cold_start_vectors(
        np.eye(6, dtype=np.float32), data.catalogue, ColdStartConfig(cold_start_price_bands=[500])
    )

    np.testing.assert_array_equal(vectors[:6], np.eye(6))
    np.testing.assert_allclose(
        vectors[6:], normalise_vectors(np.array([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0], [0] * 6]))
    )


def test_neighbours_match_a_dense_computation():
    rng = np.random.default_rng(0)
    vectors, markets = normalise_vectors(rng.normal(size=(1300, 8))), rng.integers(-1, 1, 1300)
    vectors[7] = 0
    cosines = np.where(markets[:, None] == markets, vectors @ vectors.T, 0)
    neighbours = find_nearest_in_market(vectors, markets, 4, np.arange(1300, dtype=np.int32))
    assert neighbours.row(7) == {}
    for row in (0, 650, 1299):
        assert neighbours.row(row) == pytest.approx(
            {neighbour: cosines[row, neighbour] for neighbour in np.argsort(-cosines[row])[:4]}
        )


def test_the_most_similar_listing_shares_the_planted_style(source, marketplace):
    style = dict(marketplace.items.filter(kind="hotel").select("item_id", "style").rows())
    pairs = source.summary(marketplace.catalogue).table.select("item_id", "most_similar").rows()
    assert pairs
    assert all(item != other for item, other in pairs)
    assert (
        np.mean([style[item] == style.get(other) for item, other in pairs if item in style]) > 0.8
    )


def test_one_click_changes_the_next_list(source, marketplace, make_pairs):
    first = marketplace.events.unique("user", keep="first", maintain_order=True)
    click = first.filter(pl.col("kind") == Event.view.value).row(-1, named=True)
    pairs = make_pairs(marketplace, [click["user"]] * 2, [click["time"], click["time"] + 1])

    lists = source.recall(pairs.batch)
    before, after = source.features(pairs)["EmbClickSim"].reshape(2, -1)

    assert lists.row(0) == {} and np.isnan(before).all()
    assert lists.row(1) == source.model["neighbours"].row(click["item"]) != {}
    assert np.nanargmax(after) == click["item"]


def test_listings_newer_than_the_model_get_cold_start_vectors(marketplace):
    past = marketplace.until(get_time(40))
    early = fit_source("similar_listings", past, epochs=1)
    old_vectors, new_vectors = early.vectors(past.catalogue), early.vectors(marketplace.catalogue)
    np.testing.assert_array_equal(new_vectors[: len(old_vectors)], old_vectors)
    assert new_vectors[len(old_vectors) :].any(axis=1).mean() > 0.5
    assert 0.5 < early.summary(past.catalogue).figures["share of those covered by cold start"] <= 1


def test_keyed_vectors_agree_with_the_summary(source, marketplace):
    summary = source.summary(marketplace.catalogue)
    row = summary.table.row(0, named=True)
    keyed = source.keyed_vectors(marketplace.catalogue)
    assert keyed.similarity(row["item_id"], row["most_similar"]) == pytest.approx(
        row["cosine"], abs=1e-5
    )


def test_the_map_keeps_cities_apart(source, marketplace):
    chart = map_listings(
        source.model["trained"], source.model["clicks"], marketplace.catalogue, seed=0
    ).chart
    points, cities = chart.data.select("x", "y").to_numpy(), chart.data[chart.series]
    nearest = KDTree(points).query(points, k=2)[1][:, 1]
    assert (cities == cities[nearest]).mean() > 0.95
