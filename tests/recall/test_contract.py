"""The contract of every registered source."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

from tests.world import ZONE, build_batch, fit_source, get_simulated_dataset, get_simulated_tables
from travel_dagster.dataset.batch import Pairs
from travel_dagster.dataset.clock import DAY, to_datetime
from travel_dagster.dataset.encoding import encode
from travel_dagster.recall.base import get_registered_sources
from travel_dagster.store.artifact import compute_digest, load_artifact, save_artifact

for_every_source = pytest.mark.parametrize("name", get_registered_sources())


def get_cut_time():
    return get_simulated_dataset().now - 30 * DAY


@cache
def get_source(name):
    return fit_source(name, get_simulated_dataset().until(get_cut_time()))


@cache
def sample_requests():
    """Return requests at event times after the cut, some with a query, anchor or position."""
    data, vocabularies = get_simulated_dataset(), get_simulated_dataset().vocabularies
    events = data.events.filter(pl.col("time") >= get_cut_time())
    returning = events.filter(pl.col("user") < len(data.until(get_cut_time()).vocabularies["user"]))
    active_user_events = returning.filter(pl.len().over("user") > 8).gather_every(12).head(25)
    rows = pl.concat(
        [active_user_events, events.gather_every(60), events.filter(pl.col("query") >= 0).head(8)]
    ).to_dicts()
    return [
        {
            "time": row["time"],
            "user_id": vocabularies["user"].values[row["user"]],
            "city": vocabularies["city"].values[row["city"]],
            "lat": row["lat"],
            "lon": row["lon"],
            "query": vocabularies["query"].values[row["query"]] if row["query"] >= 0 else None,
            "item_id": vocabularies["item"].values[row["item"]]
            if number % 5 == 0 and row["item"] >= 0
            else None,
        }
        for number, row in enumerate(rows)
    ]


def compute_answers(model, *requests):
    batch = build_batch(get_simulated_dataset(), *requests)
    lists, items = model.recall(batch), np.array([-2, 0, 5, 17, batch.catalogue.size - 1], np.int32)
    features = model.features(
        Pairs(batch, len(items) * np.arange(len(requests) + 1), np.tile(items, len(requests)))
    )
    return [
        (
            lists.row(row),
            {
                key: values.reshape(len(requests), -1)[row].tobytes()
                for key, values in features.items()
            },
        )
        for row in range(len(requests))
    ]


@for_every_source
def test_lists_hold_distinct_known_items_with_positive_scores(name):
    lists = get_source(name).recall(build_batch(get_simulated_dataset(), *sample_requests()))
    assert len(lists) == len(sample_requests())
    assert len(lists.items) > 0
    assert ((lists.items >= 0) & (lists.items < get_simulated_dataset().catalogue.size)).all()
    assert (np.isfinite(lists.scores) & (lists.scores > 0)).all()
    assert len(set(zip(lists.rows, lists.items, strict=True))) == len(lists.items)


@for_every_source
def test_an_unknown_user_is_answered_like_an_anonymous_one(name):
    city = get_simulated_dataset().vocabularies["city"].values[0]
    unknown, anonymous = compute_answers(
        get_source(name), {"user_id": "nobody", "city": city}, {"city": city}
    )
    assert unknown == anonymous


@for_every_source
def test_unknown_cities_are_all_alike(name):
    first, second = compute_answers(
        get_source(name),
        *({**sample_requests()[1], "city": city} for city in ("Atlantis", "Lemuria")),
    )
    assert first == second


@for_every_source
def test_an_item_that_the_catalogue_lacks_borrows_no_features(name):
    batch = build_batch(get_simulated_dataset(), *sample_requests())
    pairs = Pairs(batch, np.arange(len(batch) + 1), np.full(len(batch), -2, np.int32))
    assert [
        key
        for key, values in get_source(name).features(pairs).items()
        if not np.isnan(values).all()
    ] == []


@for_every_source
def test_an_empty_history_trains_and_answers(name):
    empty = get_simulated_dataset().until(0)
    model = fit_source(name, empty)
    assert len(compute_answers(model, *sample_requests()[:3])) == 3
    assert isinstance(model.summary(empty.catalogue).table, pl.DataFrame)
    assert (
        len(
            get_source(name).recall(
                replace(
                    build_batch(get_simulated_dataset(), {}), log_index=np.array([-1], np.int32)
                )
            )
        )
        == 1
    )


@for_every_source
def test_a_batch_equals_its_single_calls(name):
    assert compute_answers(get_source(name), *sample_requests()) == [
        compute_answers(get_source(name), request)[0] for request in sample_requests()
    ]


@for_every_source
def test_a_saved_model_answers_the_same(name, tmp_path):
    model = get_source(name)
    save_artifact(model.model, tmp_path / "model")
    loaded = type(model)(model.config, load_artifact(tmp_path / "model"))
    assert compute_answers(loaded, *sample_requests()) == compute_answers(model, *sample_requests())
    assert loaded.summary(get_simulated_dataset().catalogue).table.height > 0


@cache
def encode_without_future():
    tables, before = get_simulated_tables(), pl.col("timestamp") < to_datetime(get_cut_time(), ZONE)
    past = replace(
        tables, events=tables.events.filter(before), impressions=tables.impressions.filter(before)
    )
    return encode(past, ZONE, "purchase").until(get_cut_time())


@for_every_source
def test_later_events_do_not_reach_the_model(name):
    assert compute_digest(fit_source(name, encode_without_future()).model) == compute_digest(
        get_source(name).model
    )
