"""Each source against a score computed by hand or by a dense formula."""

from math import log, sqrt

import numpy as np
import pytest
from pytest import approx

from tests.world import build_batch, build_dataset, compute_scores, fit_source, get_time
from travel_dagster.dataset.geo import compute_distance_km, to_points
from travel_dagster.dataset.spatial import SpatialIndex
from travel_dagster.recall.hot_sales import find_troughs

ITEMS = {
    "item_id": ["palace", "park", "slope", "zoo"],
    "city": ["Beijing", "Beijing", "Beijing", "Langfang"],
}
USERS = {"user_id": ["b", "l", "s", "x"], "home_city": ["Beijing", "Langfang", "Shanghai", None]}


def test_hot_sales_decay_by_day_within_the_window():
    events = [
        ("u1", "a", 0),
        ("u2", "a", 28),
        ("u3", "a", 29),
        ("u4", "b", 29),
        ("u5", "b", 29),
        ("u6", "c", 2),
    ]
    data = build_dataset(events)
    scores = compute_scores(fit_source("hot_sales", data, alpha=0.9, window_days=28), data)
    assert scores == approx({"b": 2 * 0.9, "a": 0.9 + 0.81, "c": 0.9**28})


def test_locals_and_visitors_get_their_own_lists():
    events = [
        ("b", "park", 0),
        ("l", "slope", 0),
        ("l", "zoo", 0),
        ("s", "palace", 0),
        ("x", "park", 0),
    ]
    data = build_dataset(events, ITEMS, USERS)
    source = fit_source("hot_sales", data, alpha=1)
    assert compute_scores(source, data, home_city="Langfang", city="Langfang") == {
        "slope": 1,
        "zoo": 1,
    }
    assert compute_scores(source, data, home_city="Shanghai", city="Beijing") == {
        "palace": 1,
        "slope": 1,
    }
    assert compute_scores(source, data, home_city="Beijing", city="Beijing") == {"park": 2}
    assert compute_scores(source, data, city="Beijing") == {"park": 2}


def test_the_day_is_cut_at_its_three_deepest_troughs():
    orders = np.array(
        [3, 2, 1, 0, 1, 4, 9, 14, 20, 22, 20, 12, 8, 12, 19, 21, 19, 13, 9, 13, 18, 17, 9, 5]
    )
    assert find_troughs(orders).tolist() == [3, 12, 18]
    assert find_troughs(np.ones(24, int)).tolist() == []


def test_friday_belongs_to_the_weekend():
    data = build_dataset([("u1", "office", 3), ("u2", "beach", 4)])
    source = fit_source("hot_sales_weekpart", data)
    assert list(compute_scores(source, data, time=get_time(7))) == ["office"]
    assert list(compute_scores(source, data, time=get_time(13))) == ["beach"]


def test_last_year_gives_the_same_month_a_year_before():
    data = build_dataset(
        [("u1", "older", -330), ("u2", "blossom", 35), ("u3", "beach", 130), ("u4", "ski", 380)]
    )
    assert compute_scores(fit_source("last_year", data), data, time=get_time(400)) == {"blossom": 1}


def test_most_viewed_newest_and_cheapest():
    events = [
        ("u1", "a", 0),
        ("u1", "b", 1, "view"),
        ("u2", "b", 1, "view"),
        ("u2", "c", 2, "view"),
    ]
    data = build_dataset(events, {"item_id": ["a", "b", "c"], "price": [20, 30, 10]})
    assert compute_scores(fit_source("most_viewed", data, alpha=1), data) == {"b": 2, "c": 1}
    assert list(compute_scores(fit_source("new_items", data), data)) == ["c", "b", "a"]
    assert list(compute_scores(fit_source("low_price", data), data)) == ["c", "a", "b"]


def test_an_order_counts_for_the_page_that_led_to_it_else_for_each_link_once():
    deals = {"deal_id": ["tour", "tour", "tour"], "item_id": ["palace", "park", "park"]}
    order = (None, 1, "purchase", {"deal_id": "tour"})
    data = build_dataset(
        [("b", "park", 0.9, "view"), ("b", *order), ("x", *order)],
        {"item_id": ["palace", "park"]},
        deals=deals,
    )
    assert compute_scores(fit_source("hot_sales", data, alpha=1), data) == {"park": 2, "palace": 1}


def test_home_favourites_are_smoothed_by_the_city():
    data = build_dataset(
        [("b", "park", 0), ("s", "palace", 0), ("l", "palace", 0), ("x", "palace", 0)],
        ITEMS,
        USERS,
    )
    scores = compute_scores(
        fit_source("home_favourites", data, smoothing=2), data, user_id="b", city="Beijing"
    )
    assert scores == approx({"palace": 1.5, "park": 0.5 + 0.5})  # b's order is one half-life old


def test_viewed_puts_newer_first_and_expires_after_a_month():
    views = [("old", 0), ("twice", 37), ("twice", 38), ("new", 39)]
    data = build_dataset([*(("u", item, day, "view") for item, day in views), ("v", "old", 39)])
    assert compute_scores(fit_source("viewed", data), data, user_id="u", time=get_time(40)) == {
        "new": 0.5,
        "twice": 0.25,
    }
    assert (
        compute_scores(fit_source("interest", data), data, user_id="u", time=get_time(40))["twice"]
        == 0.375
    )


LOCATED_ITEMS = {
    "item_id": ["near", "far", "other"],
    "city": ["A", "A", "B"],
    "lat": [40.01, 40.2, 31.0],
    "lon": [116.0] * 3,
}


def test_nearby_keeps_to_its_radius_and_to_the_browsed_city():
    data = build_dataset([("u", item, 0) for item in LOCATED_ITEMS["item_id"]], LOCATED_ITEMS)
    nearby = fit_source("nearby", data, radius_km=5)
    assert list(compute_scores(nearby, data, city="A", lat=40.0, lon=116.0)) == ["near"]
    assert compute_scores(nearby, data, city="B", lat=40.0, lon=116.0) == {}


def test_nearby_buyers_finds_what_the_neighbours_bought_wherever_it_lies():
    data = build_dataset(
        [
            ("u", "far", 0, "purchase", {"lat": 40.0, "lon": 116.0}),
            ("v", "near", 0, "purchase", {"lat": 40.3, "lon": 116.0}),
        ],
        LOCATED_ITEMS,
    )
    assert list(
        compute_scores(fit_source("nearby_buyers", data), data, city="A", lat=40.01, lon=116.0)
    ) == ["far"]


def test_near_visits_divides_sales_by_distance():
    data = build_dataset([("u", "near", 0), ("v", "far", 0)], LOCATED_ITEMS)
    km = 0.19 * 111.195
    assert compute_scores(fit_source("near_visits", data), data, user_id="u")["far"] == approx(
        0.6 / (1 + km / 0.5), rel=1e-4
    )


def generate_log(seed=0, users=60, items=25):
    matrix = (np.random.default_rng(seed).random((users, items)) < 0.2).astype(float)
    events = [
        (f"u{user}", f"i{item:02}", item / 100, "view")
        for user, item in zip(*matrix.nonzero(), strict=True)
    ]
    return matrix, build_dataset(events + events[:30], target="view")


def to_dense(scores, items=25):
    return np.array([scores.get(f"i{item:02}", 0) for item in range(items)])


@pytest.mark.parametrize("neighbours", [3, 100])
def test_item_cf_matches_the_dense_formula(neighbours):
    matrix, data = generate_log()
    viewers = matrix.sum(axis=0)
    w = (matrix.T @ matrix / np.sqrt(np.outer(viewers, viewers))).astype(np.float32)
    np.fill_diagonal(w, 0)
    for row in w:  # keep each candidate's K nearest; ties go to the lower id
        row[np.argsort(-row, kind="stable")[neighbours:]] = 0
    source = fit_source("item_cf", data, neighbours=neighbours)
    for user in range(20):
        assert to_dense(compute_scores(source, data, user_id=f"u{user}")) == approx(
            w @ matrix[user], rel=1e-5
        )


def test_rp3beta_matches_the_dense_walk():
    matrix, data = generate_log()
    to_user, to_item = (
        matrix.T / matrix.sum(axis=0)[:, None],
        matrix / np.maximum(matrix.sum(axis=1), 1)[:, None],
    )
    w = to_user**0.8 @ to_item**0.8 / matrix.sum(axis=0) ** 0.3
    np.fill_diagonal(w, 0)
    source = fit_source("rp3beta", data, alpha=0.8, beta=0.3, decay=1)
    assert to_dense(compute_scores(source, data, user_id="u1")) == approx(matrix[1] @ w, rel=1e-5)


def test_ease_matches_its_closed_form():
    matrix, data = generate_log()
    inverse = np.linalg.inv(matrix.T @ matrix + 5 * np.eye(25))
    weights = np.eye(25) - inverse / np.diag(inverse)
    source = fit_source("ease", data, regularization=5, decay=1)
    assert to_dense(compute_scores(source, data, user_id="u1")) == approx(
        np.maximum(matrix[1] @ weights, 0), abs=1e-5
    )


def test_als_folds_a_new_user_in_as_implicit_does():
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix
    from threadpoolctl import threadpool_limits

    _, data = generate_log()
    source = fit_source("als", data, factors=4, regularization=1)
    recent = {"user_id": ["new"] * 2, "item_id": ["i03", "i07"], "time": [0, 1]}
    actual = source.recall(build_batch(data, {"user_id": "new"}, recent=recent)).row(0)
    with threadpool_limits(1):
        reference = AlternatingLeastSquares(4, regularization=1, alpha=10)
        reference.item_factors = source.model["vectors"]
        user_items = csr_matrix(
            (np.ones(2, np.float32), data.catalogue.ids.encode(["i03", "i07"]), [0, 2]), (1, 25)
        )
        expected = reference.item_factors @ reference.recalculate_user(0, user_items)
    assert [actual.get(item, 0) for item in range(25)] == approx(np.maximum(expected, 0), abs=1e-4)


def test_directional_similarity_looks_only_forward_and_decays_with_steps():
    data = build_dataset(
        [("u", "a", 0), ("u", "b", 1), ("u", "c", 2), ("v", "a", 0), ("v", "c", 1), ("v", "d", 1)]
    )
    source = fit_source("next_step", data, alpha=0.5)
    assert compute_scores(source, data, item_id="a") == approx(
        {"c": (0.25 + 0.5) / 2, "b": 0.5 / sqrt(2), "d": 0.5 / sqrt(2)}
    )
    assert (
        compute_scores(source, data, item_id="c") == {}
    )  # d came at the same instant, so in no order


def test_log_likelihood_ratio():
    baskets = ["ab", "ab", "a", "c", "c", "c"]
    data = build_dataset(
        [(f"u{user}", item, 0) for user, basket in enumerate(baskets) for item in basket]
    )
    expected = 2 * (2 * log(2 / 1) + 1 * log(1 / 2) + 3 * log(3 / 2))
    assert compute_scores(fit_source("llr", data), data, item_id="a") == approx({"b": expected})


def test_a_crawler_adds_only_its_latest_items():
    crawl = [("bot", f"i{n % 20_000}", n / 1000, "view") for n in range(100_000)]
    data = build_dataset(crawl, target="view")
    for name in ("item_cf", "next_step"):
        assert len(fit_source(name, data).model["neighbours"].items) <= 500 * 100


def test_user_cf_votes_by_cosine():
    baskets = {"me": "ab", "twin": "abc", "other": "ad", "stranger": "ef"}
    data = build_dataset([(user, item, 0) for user, basket in baskets.items() for item in basket])
    scores = compute_scores(fit_source("user_cf", data), data, user_id="me")
    assert (scores["c"], scores["d"], "e" in scores) == (approx(2 / sqrt(6)), approx(0.5), False)


def test_search_cf_keeps_to_ten_minutes_and_query_cf_follows_related_queries():
    minute = 1 / 1440

    def build_search(user, day, query):
        return user, None, day, "search", {"query": query, "city": "Beijing"}

    events = [
        build_search("b", 0, "Snow"),
        build_search("l", 0, "snow "),
        build_search("l", 1, "ski"),
    ]
    events += [("b", "slope", 9 * minute, "view"), ("b", "park", 11 * minute, "view")]
    data = build_dataset(events, ITEMS)
    assert compute_scores(
        fit_source("search_cf", data), data, query="SNOW", city="Beijing"
    ) == approx({"slope": 1 / sqrt(2)})
    assert compute_scores(fit_source("search_cf", data), data, query="ski", city="Beijing") == {}
    assert compute_scores(
        fit_source("query_cf", data), data, query="ski", city="Beijing"
    ) == approx({"slope": 0.5})


@pytest.mark.parametrize("km", [0.01, 3, 500])
def test_the_spatial_index_finds_what_a_scan_does(km):
    rng = np.random.default_rng(0)
    points = to_points(rng.normal(0, km / 80, 300), 180 + rng.normal(0, km / 80, 300))
    points[7] = np.nan
    actual = SpatialIndex(points, km).search_radius(points[:20])
    for row in range(20):
        assert set(actual.row(row)) == set(
            np.flatnonzero(compute_distance_km(points, points[row]) <= km)
        )


def test_best_sellers_serve_a_destination_when_items_have_no_city():
    events = [(user, item, 0, "purchase", {"city": "Oslo"}) for user, item in ("xa", "ya", "zb")]
    data = build_dataset(events)
    assert list(compute_scores(fit_source("best_sellers", data), data, city="Oslo")) == ["a", "b"]
