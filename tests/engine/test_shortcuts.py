"""The engine's batch optimizations change no answer."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from tests.engine.test_lists import build_sales_dataset
from tests.world import (
    build_batch,
    build_engine,
    fit_source,
    get_datetime,
    get_simulated_dataset,
    get_time,
)
from travel_dagster.engine.past_requests import RequestCap, build_replayed_requests
from travel_dagster.errors import TravelError
from travel_dagster.lists import Lists
from travel_dagster.recall.neighbours import neighbour_model


@pytest.mark.parametrize("within_km", [None, 50])
def test_no_verdict_carries_over_to_a_request_that_differs(within_km):
    data = build_sales_dataset(
        ("me", "a", 0),
        ("you", "b", 0),
        available_from=[
            get_datetime(0),
            get_datetime(0),
            get_datetime(7.5),
            *[get_datetime(0)] * 4,
        ],
        available_until=[None, None, None, get_datetime(7.25), None, None, None],
    )
    engine = build_engine(
        data, ("best_sellers", "hot_sales"), filters=("too_far",), within_km=within_km
    )
    default_request = {
        "user_id": "nobody",
        "city": "Beijing",
        "time": get_time(7.1),
        "lat": 39.9,
        "lon": 116.4,
    }
    overrides = [
        {},
        {"user_id": "me"},
        {"user_id": "you"},
        {"city": "Sanya"},
        {"city": "Atlantis"},
        {"time": get_time(7.3)},
        {"time": get_time(7.5)},
        {"item_id": "e"},
        {"category": "park"},
        {"lat": 18.3, "lon": 109.5},
    ]

    def get_last_list(*requests):
        pairs = engine.get_candidates(
            build_batch(data, *(default_request | request for request in requests)),
            engine.strategies["test"],
        ).pairs
        return tuple(pairs.item[pairs.offsets[-2] :].tolist())

    for before, change in product(overrides, overrides):
        assert get_last_list(before, change) == get_last_list(change), (before, change)
    assert len({get_last_list(change) for change in overrides}) >= 8


@pytest.mark.parametrize("name", ["item_cf", "next_step", "near_visits"])
def test_a_neighbour_source_leaves_out_other_cities_and_nothing_else(name):
    data = get_simulated_dataset()
    batch = build_replayed_requests(data, 0, RequestCap(200, 0)).build_batch(slice(0, 200))
    batch = replace(batch, city=np.where(np.arange(len(batch)) % 5, batch.city, -1))
    source = fit_source(name, data)
    unfiltered = batch.seeds(source.config.decay) @ source.model["neighbours"]
    cities = batch.required_city[unfiltered.rows]
    expected = unfiltered.filter_entries(
        (cities < 0) | (data.catalogue.city[unfiltered.items] == cities)
    )
    assert 0 < len(expected.items) < len(unfiltered.items)
    actual, traced = source.recall(batch), source.recall(replace(batch, traced=True))
    for request in range(len(batch)):
        assert actual.row(request) == expected.row(request)
        assert traced.row(request) == unfiltered.row(request)


@pytest.mark.parametrize("code", [-1, 7])
def test_a_source_that_gives_a_code_out_of_range_is_named(code):
    data = build_sales_dataset()
    engine = build_engine(data, ("best_sellers", "hot_sales"))
    engine.knowledge.sources["hot_sales"].recall = lambda batch: Lists.from_sorted_entries(
        np.array([0]), np.array([code]), np.ones(1), 1
    )
    with pytest.raises(TravelError, match="source hot_sales gave an item code out of range"):
        engine.answer(build_batch(data, {}), "test", 3)
    with pytest.raises(TravelError, match="out of range"):
        neighbour_model(
            Lists.from_sorted_entries(np.array([0]), np.array([code]), np.ones(1), 1),
            data.catalogue,
        )


def test_a_source_may_give_read_only_arrays_of_other_types():
    data = build_sales_dataset()
    engine, items = build_engine(data), np.array([2, 1], np.int32)
    items.flags.writeable = False
    engine.knowledge.sources["best_sellers"].recall = lambda batch: Lists(
        np.array([0, 2]), items, np.array([1.0, 2.0])
    )
    assert engine.answer(build_batch(data, {}), "test", 2).lists.items.tolist() == [1, 2]
