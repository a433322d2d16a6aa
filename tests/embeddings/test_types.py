import numpy as np
import polars as pl
import pytest

from tests.world import fit_source, get_time
from travel_dagster.dataset.schema import Event
from travel_dagster.embeddings.attributes import (
    aggregate_reviews_before,
    compute_booking_user_attributes,
    compute_request_user_attributes,
)
from travel_dagster.embeddings.buckets import Types
from travel_dagster.embeddings.type_vectors import USER_BUCKETS, build_booking_corpus
from travel_dagster.errors import TravelError
from travel_dagster.simulator import planted


def make_attributes(*rows):
    market, price = zip(*rows, strict=True)
    return {"market": np.array(market, object), "price": np.array(price, float)}


def test_a_rare_or_new_type_falls_back_to_a_coarser_one():
    training = make_attributes(
        ("A", 10), ("A", 50), ("A", 80), ("B", np.nan), ("B", np.nan), ("C", 10)
    )
    types = Types.fit(training, {"market": "each", "price": [50]}, row_count=6, min_count=2)
    queries = make_attributes(
        ("A", 50), ("A", 80), ("B", np.nan), ("C", 10), ("new", 10), (None, 10)
    )
    names = [types.format_names()[number] for number in types.assign_types(queries, 6)]
    assert names == ["market=A price=(-inf,50]", "market=A", "market=B price=?", "*", "*", "*"]


def test_quantile_buckets_hold_equal_shares():
    training = {"price": np.arange(100.0) ** 3}
    assert np.bincount(
        Types.fit(training, {"price": 4}, 100, 1).assign_types(training, 100)
    ).tolist() == [
        0,
        25,
        25,
        25,
        25,
    ]


def test_attributes_are_as_of_each_booking(make_dataset):
    rows = [
        ("u", "a", 1, "purchase"),
        ("u", "a", 2, "review", {"rating": 5}),
        ("u", "b", 3, "purchase"),
        ("v", "a", 3, "review", {"rating": 2}),
        ("u", "a", 4, "purchase"),
        ("v", "a", 4, "review", {"rating": 1}),
    ]
    data = make_dataset(
        rows, {"item_id": ["a", "b"], "price": [100.0, 300.0], "capacity": [2.0, None]}
    )
    orders = data.select_all_events(Event.purchase)
    actual = compute_booking_user_attributes(USER_BUCKETS, data, orders) | aggregate_reviews_before(
        data, orders
    )
    expected = {
        "bookings": [0, 1, 2],
        "usual_price": [np.nan, 100, 200],
        "usual_capacity": [np.nan, 2, 2],
        "reviews": [0, 0, 2],
        "rating": [np.nan, np.nan, 3.5],
    }
    np.testing.assert_equal({name: actual[name].tolist() for name in expected}, expected)


def test_a_request_sees_the_attributes_that_training_saw(marketplace, make_pairs):
    bookings = marketplace.orders.tail(300)
    batch = make_pairs(marketplace, bookings["user"], bookings["time"]).batch
    served = compute_request_user_attributes(USER_BUCKETS, batch)
    assert set(served) == set(USER_BUCKETS) - {"profile"}
    np.testing.assert_equal(
        served, compute_booking_user_attributes(USER_BUCKETS, marketplace, bookings)
    )


def test_sessions_alternate_user_and_listing_types():
    bookings = pl.DataFrame({"user": [7, 8, 7, 7], "rejected": [False, False, True, False]})
    corpus = build_booking_corpus(bookings, np.array([[0, 10], [1, 11], [2, 12], [3, 13]]))
    assert [part.tolist() for part in np.split(corpus.tokens, corpus.starts[1:-1])] == [
        [2, 12],
        [0, 10, 3, 13],
        [1, 11],
    ]
    assert corpus.rejected.tolist() == [True, False, False]


def test_rejections_push_a_pair_apart(marketplace, make_pairs):
    def compute_mean_cosine(source, kind):
        events = marketplace.of_kind(kind).tail(300)
        features = source.features(make_pairs(marketplace, events["user"], events["time"]))
        return (
            features["UserTypeListingTypeSim"]
            .reshape(events.height, -1)[np.arange(events.height), events["item"]]
            .mean()
        )

    without_term, with_term = (
        fit_source("listing_types", marketplace, rejection_weight=0),
        fit_source("listing_types", marketplace),
    )
    assert (
        compute_mean_cosine(with_term, Event.reject)
        < compute_mean_cosine(without_term, Event.reject) - 0.03
    )
    assert compute_mean_cosine(with_term, Event.purchase) == pytest.approx(
        compute_mean_cosine(without_term, Event.purchase), abs=0.015
    )


def test_the_planted_guests_are_far_from_the_hosts_who_reject_them(marketplace):
    column, value = planted.REJECTED_USERS
    source = fit_source(
        "listing_types",
        marketplace,
        user_buckets={column: "each", "device": "each"},
        listing_buckets={"room_type": "each"},
    )
    keyed, strict = (
        source.keyed_vectors(marketplace.catalogue),
        f"listing room_type={planted.STRICT_ROOM_TYPE}",
    )
    assert (
        keyed.similarity(f"user {column}={value}", strict)
        < 0
        < keyed.similarity(f"user {column}=yes", strict)
    )


def test_user_types_are_closest_to_the_listing_types_that_they_book(marketplace, make_pairs):
    source = fit_source("listing_types", marketplace.until(get_time(320)))
    orders = marketplace.orders.filter(pl.col("time") >= get_time(320)).head(500)
    pairs = make_pairs(marketplace, orders["user"], orders["time"])
    cosines = source.features(pairs)["UserTypeListingTypeSim"].reshape(orders.height, -1)
    booked = cosines[np.arange(orders.height), orders["item"]]
    # Random vectors give 0.5, with a standard error of 0.013 over 500 orders.
    assert (booked[:, None] > cosines).mean() > 0.55


def test_a_rule_for_a_missing_column_is_rejected(marketplace):
    with pytest.raises(TravelError, match="user_buckets names 'tier'"):
        fit_source("listing_types", marketplace, user_buckets={"tier": "each"})
