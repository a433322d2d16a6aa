"""Only what can be booked for a request's dates, party and budget is offered."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from tests.world import (
    ZONE,
    build_batch,
    build_dataset,
    build_engine,
    build_tables,
    compute_scores,
    fit_source,
    get_datetime,
    get_feature_columns,
    get_time,
    recommend_ids,
)
from travel_dagster.dataset.batch import Pairs
from travel_dagster.dataset.deals import convert_deals_to_items
from travel_dagster.dataset.encoding import encode
from travel_dagster.dataset.requests import CallerCandidates
from travel_dagster.engine.filters import FilterResult
from travel_dagster.engine.past_requests import RequestCap, build_replayed_requests
from travel_dagster.errors import TravelError
from travel_dagster.rank.features import compute_features

ITEMS = {
    "item_id": list("abcd"),
    "price": [100.0, 80.0, 60.1, None],
    "capacity": [2, 4, None, 6],
}
ORDERS = [(f"{item}{user}", item, 0) for rank, item in enumerate("cba") for user in range(rank + 1)]
"""The best sellers are a, b and c. Only the back-fill offers d."""


def get_night(index):
    return date(2025, 7, 4) + timedelta(days=index)  # Night 0 is a Friday.


def get_stay(first_night, check_out, **fields):
    return {"check_in": get_night(first_night), "check_out": get_night(check_out), **fields}


def build_calendar(*rows):
    """Return the columns of rows of item, night, units, price and the day of `valid_from`."""
    rows = sorted(rows, key=lambda row: (*row[:2], row[4]))
    item_ids, nights, units, prices, days = zip(*rows, strict=True)
    return {
        "item_id": item_ids,
        "date": list(map(get_night, nights)),
        "available": pl.Series(units, dtype=pl.Float64),
        "price": pl.Series(prices, dtype=pl.Float64),
        "valid_from": list(map(get_datetime, days)),
    }


@pytest.fixture(scope="module")
def hotels():
    calendar = build_calendar(
        *(("a", night, 3, 100 + 50 * night, -1) for night in (0, 1, 3)),
        ("a", 2, 0, None, -1),
        ("b", 1, 0, None, -1),
        *(("d", night, 1, 30, -1) for night in (0, 1)),
        ("a", 0, 0, None, 5),
        ("a", 0, None, 500, 6),
        ("a", 0, 1, None, 7),
    )
    data = build_dataset(ORDERS, ITEMS, availability=calendar)
    return build_engine(data), data


@pytest.mark.parametrize(
    ("request_fields", "expected"),
    [
        ({}, "abcd"),
        (get_stay(0, 1), "abcd"),
        (get_stay(0, 2), "acd"),  # The night of check-out is not needed.
        (get_stay(0, 3), "c"),
        (get_stay(3, 4), "abc"),  # d lists open nights, and not this one. b lists only closed ones.
        (get_stay(4, 5), "bc"),
        (get_stay(-9, -8), "abcd"),  # The calendar begins later.
        (get_stay(1, 1), "acd"),
        ({"check_in": "2025-07-05"}, "acd"),
        ({"guests": 4}, "bcd"),
        ({"guests": 7}, "c"),
        ({"max_price": 80}, "bcd"),  # Without dates, d has the mean of its calendar.
        ({"min_price": 60.1, "max_price": 60.1}, "c"),
        (get_stay(0, 2, max_price=125), "acd"),
        (get_stay(0, 2, max_price=124), "cd"),
        (get_stay(0, 2, min_price=110), "a"),
        (get_stay(0, 1, time=get_time(5) - 1), "abcd"),
        (get_stay(0, 1, time=get_time(5)), "bcd"),
        (get_stay(0, 1, time=get_time(6)), "bcd"),
        (get_stay(0, 1, time=get_time(7), min_price=500), "a"),
    ],
)
def test_a_list_has_exactly_the_bookable_items(hotels, request_fields, expected):
    assert recommend_ids(*hotels, **request_fields) == list(expected)
    offered = CallerCandidates([0] * 4, list("abcd"))
    assert recommend_ids(*hotels, offered=offered, **request_fields) == list(expected)


def test_a_batch_agrees_with_a_plain_reading_of_a_random_calendar():
    rng = np.random.default_rng(0)
    item_ids = [f"i{index}" for index in range(30)]
    rows = [
        (item_id, night, float(rng.random() < 0.8), float(rng.integers(50, 150)), day)
        for item_id in item_ids
        for night in range(8)
        for day in (-1, *rng.choice([2, 4, 6], rng.integers(3), replace=False).tolist())
    ]
    orders = [(f"u{user}", item_ids[user % 9], 0) for user in range(30)]
    data = build_dataset(orders, {"item_id": item_ids}, availability=build_calendar(*rows))
    cases = sorted(rng.integers([0, 1, 1], [5, 4, 8], (150, 3)).tolist())
    requests = [
        get_stay(first, first + count, time=get_time(day), max_price=100)
        for first, count, day in cases
    ]
    lists = build_engine(data, pinned=["i20"]).answer(build_batch(data, *requests), "test", 8).lists
    for index, (first, count, day) in enumerate(cases):
        known = {row[:2]: row for row in sorted(rows, key=lambda row: row[4]) if row[4] <= day}
        stays = {
            item_id: np.array([known[item_id, first + night][2:4] for night in range(count)])
            for item_id in item_ids
        }
        bookable = {
            key for key, stay in stays.items() if stay[:, 0].all() and stay[:, 1].mean() <= 100
        }
        listed = {data.catalogue.ids.values[item] for item in lists.row(index)}
        assert listed <= bookable
        assert len(listed) == min(8, len(bookable))


def test_each_reason_has_its_name(hotels):
    engine, data = hotels
    batch = build_batch(data, get_stay(1, 2, guests=3, min_price=70))
    _, items, _, results = engine.trace_filters(batch, engine.strategies["test"])
    names = [FilterResult(result).name for result in results]
    expected = {"a": "too_small", "b": "sold_out", "c": "outside_budget"}
    assert dict(zip(data.catalogue.ids.decode(items), names, strict=True)) == expected


def test_a_limit_that_the_project_has_no_data_for_is_not_applied():
    data = build_dataset(ORDERS)
    fields = get_stay(0, 3, guests=9, max_price=1)
    assert recommend_ids(build_engine(data), data, **fields) == list("abc")


def test_an_unknown_price_fits_no_budget_but_a_caller_can_supply_one():
    data = build_dataset(ORDERS, ITEMS)
    engine = build_engine(data)
    assert recommend_ids(engine, data, max_price=90) == list("bc")
    offered = CallerCandidates([0] * 3, list("abd"), {"price": [85, 95, None]})
    assert recommend_ids(engine, data, offered=offered, max_price=90) == list("ad")


def test_a_deal_needs_each_of_its_places_and_the_weekday_of_check_in():
    deals = {
        "deal_id": ["tour", "tour", "weekend"],
        "item_id": ["a", "b", "a"],
        "price": [10, 10, 20],
        "valid_days": [None, None, "567"],
    }
    orders = [("u", "a", 0, "purchase", {"deal_id": "tour"})]
    calendar = build_calendar(("b", 1, 0, 900, -1))
    tables = build_tables(orders, ITEMS, deals=deals, availability=calendar)
    data = encode(convert_deals_to_items(tables), ZONE, "purchase")
    engine = build_engine(data)
    assert recommend_ids(engine, data, **get_stay(0, 1, max_price=20)) == ["tour", "weekend"]
    assert recommend_ids(engine, data, **get_stay(1, 2)) == ["weekend"]
    assert recommend_ids(engine, data, **get_stay(3, 4)) == ["tour"]
    assert recommend_ids(engine, data, guests=3) == []


def test_a_backtest_reads_the_calendar_from_before_each_booking_and_no_snapshot():
    bookings = [(f"u{day}", "b", day, "purchase", get_stay(0, 1)) for day in (2, 4)]
    calendar = build_calendar(("a", 0, 0, None, 3), ("b", 0, 0, None, 4))
    tables = build_tables([*ORDERS, *bookings], ITEMS, availability=calendar)
    snapshot = replace(tables, availability=tables.availability.drop("valid_from"))
    for input_tables, expected in ((tables, list("abbc")), (snapshot, list("abab"))):
        data = encode(input_tables, ZONE, "purchase").until(get_time(5))
        requests = build_replayed_requests(data, get_time(1), RequestCap(10, 0))
        engine = build_engine(data, history=data.until(get_time(1)))
        lists = engine.answer(requests.build_batch(slice(None)), "test", 2).lists
        assert data.catalogue.ids.decode(lists.items).to_list() == expected


@pytest.mark.parametrize(
    ("request_fields", "message"),
    [
        (get_stay(2, 0), "'r': check_out 2025-07-04 is before check_in 2025-07-06"),
        (get_stay(0, 366), "is more than 365 days after check_in 2025-07-04"),
        ({"check_out": get_night(0)}, "needs a check_in"),
        ({"check_in": date(2205, 1, 1)}, "is not between the years"),
        ({"check_in": "July"}, "Write check_in and check_out like"),
        ({"min_price": 9, "max_price": 8}, "max_price 8 is below min_price 9"),
    ],
)
def test_a_bad_stay_is_refused_with_its_values(hotels, request_fields, message):
    with pytest.raises(TravelError, match=message):
        recommend_ids(*hotels, request_id="r", **request_fields)


@pytest.mark.parametrize(("logged_value", "expected"), [("2", 0), (2, 2)])
def test_an_older_release_still_reads_guests_as_its_context(logged_value, expected):
    data = build_dataset([("u", "a", 0, "purchase", {"party": logged_value})])
    vocabularies = {key.replace("party", "guests"): each for key, each in data.vocabularies.items()}
    events = data.events.rename({"context.party": "context.guests"})
    data = replace(data, vocabularies=vocabularies, events=events)
    assert build_batch(data, {"guests": 2.0}).context["guests"].tolist() == [expected]


def test_stay_features():
    booking = ("u", "c", 0, "purchase", get_stay(0, 2, guests=2, price=2 * 49))
    calendar = build_calendar(*(("a", night, 1, 199, -1) for night in range(1, 5)))
    data = build_dataset([*ORDERS, booking], ITEMS, availability=calendar)
    engine = build_engine(data)
    recent = {name: [value] for name, value in get_stay(0, 3, price=3 * 199).items()}
    recent |= {"user_id": ["u"], "item_id": ["b"], "time": [get_time(1)]}
    request = get_stay(1, 5, guests=2, user_id="u", time=get_time(100))
    answer = engine.answer(build_batch(data, request, recent=recent), "test", 1)
    features = get_feature_columns(compute_features(engine.knowledge, answer.candidates))
    expected = {
        "stay_lead_days": 24,
        "stay_nights": 4,
        "stay_weekend": 0.25,
        "stay_weekday": 5,
        "stay_month": 6,
        "stay_guests": 2,
        "stay_spare_capacity": 0,
        "stay_price": np.log(200),
        "stay_price_per_guest": np.log(100),
        "stay_price_over_item": np.log(200 / 101),
        "stay_price_over_user": np.log(2),
    }
    assert {name: features[name][0] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_hot_sales_follow_the_month_of_the_stay_and_not_of_the_search():
    months = {"beach": 7, "ski": 1}
    orders = [
        (f"{item}{user}", item, 0, "purchase", {"check_in": date(2026, month, 5)})
        for item, month in months.items()
        for user in range(3)
    ]
    data = build_dataset(orders)
    source = fit_source("stay_season", data)
    july, august, december = (
        compute_scores(source, data, check_in=date(2026, month, 20)) for month in (7, 8, 12)
    )
    assert (list(july), list(december)) == (["beach"], ["ski"])
    assert august["beach"] == july["beach"] / 2


def test_types_follow_the_party_and_the_nightly_price():
    orders = [
        (f"{item}{user}", item, 0, "purchase", get_stay(0, 1, guests=guests))
        for item, guests in (("a", 1), ("b", 4))
        for user in range(5)
    ]
    calendar = build_calendar(("a", 0, 1, 100, -1), ("a", 1, 1, 70, -1))
    data = build_dataset(orders, ITEMS, availability=calendar)
    source = fit_source("listing_types", data, listing_buckets={"price": [90]})
    batch = build_batch(data, get_stay(0, 1, guests=1), get_stay(1, 2, guests=3))
    user_types = source.get_user_types(batch)
    listing_types = source.get_listing_types(Pairs(batch, np.arange(3), np.zeros(2, np.int32)))
    assert np.take(source.users.format_names(), user_types).tolist() == [
        "guests=(-inf,1]",
        "guests=(2,4]",
    ]
    assert np.take(source.listings.format_names(), listing_types).tolist() == [
        "price=(90,inf]",
        "price=(-inf,90]",
    ]
