from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from travel_dagster.engine.split import assign_strategy
from travel_dagster.service.attribution import attribute_events

USERS = [f"u{number}" for number in range(10_000)]
START, DAY = datetime(2026, 3, 1), timedelta(days=1)


def assign_users(weights, experiment="home", users=USERS):
    return np.array([assign_strategy(user, weights, experiment) for user in users])


def test_users_are_assigned_by_weight_and_keep_their_arm():
    before = assign_users({"a": 7, "b": 2, "c": 1})
    assert [np.mean(before == name) for name in "abc"] == pytest.approx([0.7, 0.2, 0.1], abs=0.015)
    assert (assign_users({"c": 10, "b": 20, "a": 70}) == before).all()
    after = assign_users({"a": 7, "b": 2, "c": 5})
    assert set(after[after != before]) == {"c"}


def test_another_salt_reassigns_users():
    pairs = Counter(
        zip(assign_users({"a": 1, "b": 1}), assign_users({"a": 1, "b": 1}, "home@2"), strict=True)
    )
    assert list(pairs.values()) == pytest.approx([2500] * 4, abs=150)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([("view", 35, None)], {"second": (True, False)}),
        ([("view", 35, "first")], {"first": (True, False)}),
        ([("view", 95, None)], {}),
        ([("view", -1, None)], {}),
        ([("purchase", 600, None)], {"second": (False, True)}),
        ([("view", 5, None), ("purchase", 600, None)], {"first": (True, True)}),
        ([("purchase", 2000, None)], {}),
    ],
)
def test_an_event_counts_for_one_list(events, expected):
    def get_time(minutes):
        return START + timedelta(minutes=minutes)

    lists = [
        ("first", "u", get_time(0)),
        ("second", "u", get_time(30)),
        ("other", "v", get_time(31)),
        ("anonymous", None, get_time(32)),
    ]
    impressions = pl.DataFrame(lists, ["request_id", "user_id", "timestamp"], orient="row")
    schema = {"event_type": pl.String, "timestamp": pl.Datetime, "request_id": pl.String}
    event_table = pl.DataFrame(
        [(event_type, get_time(minutes), request_id) for event_type, minutes, request_id in events],
        schema,
        orient="row",
    )
    item = pl.lit("i").alias("item_id")
    outcomes = attribute_events(
        impressions.with_columns(item),
        event_table.with_columns(item, user_id=pl.lit("u"), session_id=pl.lit("s")),
        DAY,
    )
    assert {
        request: flags
        for request, *flags in outcomes.select("request_id", "clicked", "purchased").rows()
    } == {request: list(flags) for request, flags in expected.items()}
