from dataclasses import replace
from fnmatch import fnmatch
from math import log

import numpy as np
import polars as pl
from pytest import approx, raises

from tests.world import (
    ZONE,
    build_batch,
    build_dataset,
    build_engine,
    get_datetime,
    get_feature_columns,
    get_simulated_dataset,
    get_simulated_tables,
    get_time,
)
from travel_dagster.dataset.clock import DAY
from travel_dagster.dataset.encoding import encode
from travel_dagster.dataset.requests import CallerCandidates
from travel_dagster.engine.past_requests import (
    RequestCap,
    build_logged_requests,
    build_replayed_requests,
)
from travel_dagster.errors import TravelError
from travel_dagster.rank.features import GROUPS, compute_features
from travel_dagster.rank.samples import Outcome
from travel_dagster.rank.statistics import fit_statistics


def build_features(engine, batch, keep=None):
    return compute_features(
        engine.knowledge, engine.get_candidates(batch, engine.strategies["test"]), keep
    )


def test_every_feature_is_declared_and_every_declared_one_is_computed():
    table = pl.DataFrame({"user": [0], "time": [0], "crm.value": [1.0]})
    data = encode(get_simulated_tables(stays=True), ZONE, "purchase")
    data = replace(data, feature_tables={"crm": table})
    engine, start = build_engine(data, ("best_sellers", "habits")), data.now - 60 * DAY
    features = {}
    for requests in (
        build_replayed_requests(data, start, RequestCap(50, 0)),
        build_logged_requests(data, start, RequestCap(50, 0)),
    ):
        features |= build_features(engine, requests.build_batch(slice(0, 50))).groups
    for name, group in features.items():
        assert any(fnmatch(name, pattern) for pattern in GROUPS[group].notes), name
    for group in GROUPS.values():
        for pattern in group.notes:
            assert any(fnmatch(name, pattern) for name in features), pattern


def test_a_batch_equals_its_single_requests_and_a_sample_equals_the_whole():
    data = get_simulated_dataset()
    engine = build_engine(data, ("best_sellers", "item_cf", "viewed"))
    requests = build_replayed_requests(data, data.now - 60 * DAY, RequestCap(30, 0))
    batch = requests.build_batch(slice(0, 30))
    whole = build_features(engine, batch)
    names = list(whole.groups)
    singles = [
        build_features(engine, requests.build_batch(slice(row, row + 1))).build_matrix(names)
        for row in range(30)
    ]
    np.testing.assert_array_equal(whole.build_matrix(names), np.vstack(singles))
    keep = np.arange(len(whole.request)) % 3 == 0
    np.testing.assert_array_equal(
        build_features(engine, batch, keep).build_matrix(names), whole.build_matrix(names)[keep]
    )


def test_context_and_history_by_hand():
    items = {
        "item_id": ["a", "b"],
        "city": ["X", "Y"],
        "lat": [40.0, 40.1],
        "lon": [116.0] * 2,
        "price": [9, 99],
    }
    events = [
        ("u", "a", 0, "view"),
        ("u", "a", 9, "view"),
        ("u", "a", 9.49, "favorite"),
        ("v", "b", 1),
    ]
    weather = {"city": ["X", "X"], "date": [get_datetime(8), get_datetime(9)], "rain": [0, 4]}
    data = build_dataset(
        events,
        items | {"category": ["spa", "zoo"]},
        {"user_id": ["u"], "home_city": ["Y"]},
        weather=weather,
    )
    request = {"user_id": "u", "city": "X", "lat": 40.0, "lon": 116.0, "time": get_time(9.5)}
    features = get_feature_columns(
        build_features(
            build_engine(data),
            build_batch(data, request, offered=CallerCandidates([0, 0], ["a", "b"])),
        )
    )
    expected = {
        "hour": [12, 12],
        "weekday": [2, 2],
        "local": [0, 0],
        "in_city": [1, 0],
        "weather_rain": [4, 4],
        "distance": [log(0.05), log(0.05 + 11.1195)],
        "distance_from_last": [log(0.05), log(0.05 + 11.1195)],
        "relative_price": [-log(10) / 2, log(10) / 2],
        "viewed": [log(3), 0],
        "viewed_7d": [log(2), 0],
        "just_viewed": [0, 0],
        "saved": [log(2), 0],
        "affinity_category": [0.5, 0],
        "price_gap": [0, log(10)],
        "idle_days": [0.01, 0.01],
    }
    for name, values in expected.items():
        assert features[name] == approx(values, abs=1e-4), name


def test_item_windows_and_rates_by_hand():
    views = [(f"v{n}", "a", 99, "view") for n in range(4)] + [("v", "b", 99, "view")]
    events = [*views, ("u", "a", 0), ("v", "a", 80), ("w", "a", 99), ("x", "a", 99)]
    events.append(("x", "a", 100, "refund"))
    statistics = fit_statistics(build_dataset([*events, ("v", "a", 100, "review", {"rating": 4})]))
    a = statistics["counts"].row(0, named=True) | statistics["values"].row(0, named=True)
    # The refunded order is no sale.
    assert [a[f"sales_{days}d"] for days in (7, 30, 180)] == [1, 2, 3]
    assert (a["reviews_7d"], a["rating_7d"]) == (1, 4)
    assert a["conversion_7d"] == approx((1 + 20 / 5) / (4 + 20))
    assert a["refunds_180d"] == approx(1 / 4)


def test_a_lift_favours_what_a_group_chooses():
    users = {"user_id": [f"u{n}" for n in range(200)], "home_city": ["P", "Q"] * 100}
    data = build_dataset([(f"u{n}", "ab"[n % 2], 0) for n in range(200)], users=users)
    lift = get_feature_columns(
        build_features(build_engine(data), build_batch(data, {"home_city": "P"}))
    )["lift_home"]
    assert lift[0] > 0.5 > -0.5 > lift[1]


def test_beyond_the_cap_the_rarest_groups_get_no_lift(monkeypatch):
    homes = ["P"] * 100 + ["Q"] * 80 + ["R"] * 20
    users = {"user_id": [f"u{n}" for n in range(200)], "home_city": homes}
    data = build_dataset(
        [(f"u{n}", "a" if home == "P" else "b", 0) for n, home in enumerate(homes)], users=users
    )

    def lifts(home):
        return get_feature_columns(
            build_features(build_engine(data), build_batch(data, {"home_city": home}))
        )["lift_home"].tolist()

    whole = {home: lifts(home) for home in "PQR"}
    monkeypatch.setattr("travel_dagster.rank.lifts.MAX_LIFTS", 2 * data.catalogue.size)
    assert all(whole["R"]) and {home: lifts(home) for home in "PQR"} == whole | {"R": [0, 0]}


def test_columns_come_in_any_order_and_absent_ones_are_missing():
    data = get_simulated_dataset()
    features = build_features(
        build_engine(data),
        build_replayed_requests(data, data.now - 60 * DAY, RequestCap(5, 0)).build_batch(
            slice(0, 5)
        ),
    )
    columns = get_feature_columns(features)
    names = [*sorted(columns)[::2], "no_such_feature"]
    expected = [columns.get(name, np.full(len(features.request), np.nan)) for name in names]
    np.testing.assert_array_equal(features.build_matrix(names), np.column_stack(expected))


def test_a_feature_of_the_wrong_length_is_refused(monkeypatch):
    data = get_simulated_dataset()
    engine = build_engine(data, ("best_sellers",))
    monkeypatch.setattr(
        engine.knowledge.sources["best_sellers"], "features", lambda pairs: {"short": np.ones(3)}
    )
    with raises(TravelError, match="source best_sellers must have one number for each"):
        build_features(engine, build_batch(data, {}))


def test_logged_lists_carry_positions_and_graded_outcomes():
    shown = {
        "request_id": ["r"] * 4 + ["unclicked"],
        "item_id": list("dcbaa"),
        "timestamp": [get_datetime(1)] * 5,
        "position": [0, 1, 2, 3, 0],
        "user_id": ["u"] * 5,
        "clicked": [False, True, True, True, False],
        "purchased": [False, False, False, True, False],
    }
    events = [
        ("u", "a", 1.01, "view"),
        ("u", "b", 1.1, "reject"),
        ("u", "c", 1.1, "inquiry"),
        ("u", "a", 1.1),
    ]
    data = build_dataset(events, {"item_id": list("abcd")}, impressions=shown)
    requests = build_logged_requests(data, 0, RequestCap(9, 0))
    assert requests.get_impression_column("shown_position", slice(0, 1)).tolist() == [1, 2, 3, 4]
    assert requests.get_impression_column("outcome", slice(0, 1)).tolist() == [
        0,
        Outcome.inquired,
        Outcome.rejected,
        Outcome.booked,
    ]
    assert len(requests) == 1
    assert data.skips["time"].to_list() == [get_time(1.01)]  # known only from the click below it


def test_popularity_is_a_share_of_the_browsed_city_or_else_of_everything():
    items = {"item_id": ["a", "b", "only"], "city": ["capital", "capital", "hamlet"]}
    data = build_dataset(
        [*((f"u{n}", "ab"[n % 2], 0) for n in range(200)), ("u0", "only", 0), ("u1", "only", 0)],
        items,
    )

    def popularity(**request):
        batch = build_batch(data, request, offered=CallerCandidates([0, 0], ["a", "only"]))
        return np.exp(
            get_feature_columns(build_features(build_engine(data), batch))["popularity_ever"]
        )

    assert popularity(city="capital") == approx([0.5, 0.01], abs=0.01)
    assert popularity(city="hamlet")[1] == approx(0.7, abs=0.01)
    assert popularity() == approx([0.5, 0.01], abs=0.01)
