"""Rejections, refunds and low ratings never raise an item."""

import pytest

from tests.world import (
    build_batch,
    build_dataset,
    build_engine,
    compute_scores,
    fit_source,
    get_time,
    recommend_ids,
)
from travel_dagster.rank.statistics import fit_statistics

SALES = [(f"{item}{number}", item, 0) for item in "abc" for number in range(5 - "abc".index(item))]
NEGATIVE_EVENTS = [("reject", {}), ("refund", {}), ("review", {"rating": 1})]
FIVE_STARS = [(f"a{number}", "a", 0.5, "review", {"rating": 5}) for number in range(5)]


def get_sales(data):
    return dict(data.catalogue.ids.decode(data.orders["item"]).value_counts().rows())


def get_seeds(data, recent=None):
    batch = build_batch(data, {"user_id": "me", "time": get_time(9)}, recent=recent)
    return data.catalogue.ids.decode(batch.seeds(1.0).items).to_list()


@pytest.mark.parametrize(("kind", "columns"), NEGATIVE_EVENTS)
def test_a_negative_event_withdraws_an_order_from_its_own_time_on(kind, columns):
    data = build_dataset([*SALES, *FIVE_STARS, ("c0", "c", 2, kind, columns)])
    assert get_sales(data.until(get_time(2))) == {"a": 5, "b": 4, "c": 3}
    assert get_sales(data) == {"a": 5, "b": 4, "c": 2}
    assert data.until(get_time(2)).all_orders.height == len(SALES)
    assert data.all_orders.equals(data.orders)
    assert data.visits.filter(item=data.catalogue.ids.codes["c"]).height == 2


def test_a_refund_cancels_one_order_of_its_own_user():
    refunds = [("stranger", "a", 1, "refund")] * 50 + [("b0", "b", 1), ("b0", "b", 2, "refund")]
    assert get_sales(build_dataset(SALES + refunds)) == {"a": 5, "b": 4, "c": 3}


def test_an_order_after_a_refund_counts():
    data = build_dataset([("me", "a", 0), ("me", "a", 1, "refund"), ("me", "a", 2)])
    assert data.orders["time"].to_list() == [get_time(2)]
    assert get_seeds(data) == ["a"]


@pytest.mark.parametrize(("kind", "columns"), NEGATIVE_EVENTS)
def test_a_negative_event_removes_the_item_from_the_users_history(kind, columns):
    events = [*SALES, *FIVE_STARS, ("me", "a", 1, "view"), ("me", "c", 2, "view"), ("me", "c", 3)]
    assert get_seeds(build_dataset(events)) == ["c", "a"]
    data = build_dataset([*events, ("me", "c", 4, kind, columns)])
    assert get_seeds(data) == ["a"]
    assert list(compute_scores(fit_source("interest", data), data, user_id="me")) == ["a"]

    recent = {"user_id": "me", "item_id": "c", "time": get_time(4), "event_type": kind, **columns}
    assert get_seeds(build_dataset(events), {name: [cell] for name, cell in recent.items()}) == [
        "a"
    ]


def test_a_refund_of_one_of_two_orders_keeps_the_item_in_the_history():
    assert get_seeds(build_dataset([("me", "a", 0), ("me", "a", 1), ("me", "a", 2, "refund")])) == [
        "a"
    ]


@pytest.mark.parametrize("event", [("reject",), ("review", {"rating": 2})])
def test_a_rejected_item_is_not_offered_to_that_user_until_they_order_it(event):
    data = build_dataset([*SALES, *FIVE_STARS, ("me", "a", 1, *event), ("me", "a", 5)])
    engine = build_engine(data, ("hot_sales",), {"repeats": True}, pinned=["a"])
    requests = [("other", 2), ("me", 2), ("other", 2), ("me", 6)]
    batch = build_batch(data, *({"user_id": user, "time": get_time(day)} for user, day in requests))
    lists = engine.answer(batch, "test", 3).lists
    assert "".join(data.catalogue.ids.decode(lists.items)) == "abc" + "bc" + "abc" + "abc"


def test_purchased_and_rejected_items_stay_filtered_after_many_events():
    views = [("me", "c", 2 + number / 1000, "view") for number in range(600)]
    data = build_dataset([*SALES, ("me", "a", 1), ("me", "b", 1, "reject"), *views])
    assert recommend_ids(build_engine(data), data, user_id="me") == ["c"]


@pytest.mark.parametrize(
    ("low", "high"), [(1, 5), (2, 4), (1, 3), (4, 9), (0, 10), (10, 40), (35, 80), (0, 1)]
)
def test_an_item_with_only_low_ratings_does_not_lead_on_any_scale(low, high):
    items = ["good", "bad", "good", "fair", "bad", "fair", "good", "bad", "bad"] * 5
    events = [
        (f"u{number}", item, number, "purchase", {"rating": low if item == "bad" else high})
        for number, item in enumerate(items)
    ]
    data = build_dataset(events)
    assert get_sales(data) == {"good": 15, "fair": 10}
    assert data.all_orders.height == 25
    assert recommend_ids(build_engine(data), data)[-1] == "bad"
    ratings = fit_statistics(data)["values"]["rating_180d"]
    assert data.catalogue.ids.values[ratings.arg_min()] == "bad"


@pytest.mark.parametrize("ratings", [[1], [0], [0, 0, 5], [4, 5], [3, 5]])
def test_constant_high_and_unrated_values_are_not_low(ratings):
    events = [
        (f"u{number}", "a", number, "purchase", {"rating": rating})
        for number, rating in enumerate(ratings * 10)
    ]
    assert build_dataset(events).orders.height == len(events)


def test_low_ratings_that_precede_all_others_stop_counting_once_the_scale_is_known():
    events = [(f"u{day}", "bad", day, "purchase", {"rating": 1}) for day in range(20)]
    events += [(f"u{day}", "good", day, "purchase", {"rating": 5}) for day in range(20, 25)]
    assert get_sales(build_dataset(events)) == {"good": 5}


def test_one_account_changes_neither_the_scale_nor_a_mean_rating():
    events = [(f"u{day}", "a", day, "purchase", {"rating": 5}) for day in range(30)]
    events += [("agent", "b", 20, "purchase", {"rating": 100})] * 500
    data = build_dataset(events)
    assert get_sales(data) == {"a": 30, "b": 1}
    assert fit_statistics(data)["values"]["rating_180d"].to_list() == [5, 5]
