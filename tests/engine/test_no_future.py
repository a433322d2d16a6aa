"""Appending later events changes no earlier feature and no earlier list."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

from tests.world import (
    ZONE,
    build_batch,
    build_dataset,
    build_engine,
    get_feature_columns,
    get_simulated_tables,
    get_time,
)
from travel_dagster.dataset.clock import DAY, to_datetime
from travel_dagster.dataset.encoding import encode
from travel_dagster.engine.past_requests import RequestCap, build_replayed_requests
from travel_dagster.engine.sampling import make_samples
from travel_dagster.rank.config import RankerConfig
from travel_dagster.rank.features import compute_features
from travel_dagster.rank.reranker import Reranker
from travel_dagster.rank.training import train_reranker
from travel_dagster.recall.base import get_registered_sources

SOURCES = tuple(get_registered_sources())
NO_CAP = RequestCap(10**6, 0)


def get_day_start(day):
    return get_simulated_tables().events["timestamp"].dt.epoch("us").min() + day * DAY


@cache
def encode_until(day):
    """Return the dataset of the input tables without their rows from `day` on."""
    tables, is_known = (
        get_simulated_tables(),
        pl.col("timestamp") < to_datetime(get_day_start(day), ZONE),
    )
    logs = {name: getattr(tables, name).filter(is_known) for name in ("events", "impressions")}
    return encode(replace(tables, **logs), ZONE, "purchase")


def walk_forward(data, sources, requests):
    """Train on days 100 to 200, and answer `requests` with the log up to day 300."""
    first, second, third = (data.until(get_day_start(day)) for day in (100, 200, 300))
    sampler = build_engine(second, sources, history=first)
    training_requests = build_replayed_requests(second, get_day_start(100), NO_CAP)
    samples = make_samples(sampler, sampler.strategies["test"], training_requests, 20)
    reranker = Reranker(train_reranker(RankerConfig(trees=5), [samples], 0))
    assert reranker.trained
    engine = build_engine(third, sources, history=second, reranker=reranker)
    answer = engine.answer(replace(requests, data=third).build_batch(slice(None)), "test", 10)
    features = get_feature_columns(compute_features(engine.knowledge, answer.candidates))
    return answer.lists, third.catalogue.ids.decode(answer.lists.items), features


# Two strategies, because more than 24 sources in one would compile the merge a second time.
@pytest.mark.parametrize("sources", [SOURCES[::2], SOURCES[1::2]], ids=["even", "odd"])
def test_appending_events_changes_no_earlier_feature_or_list_of_any_source(sources):
    short_log = encode_until(240)
    requests = build_replayed_requests(
        short_log.until(get_day_start(240)), get_day_start(200), NO_CAP
    )
    expected_lists, expected_ids, expected_features = walk_forward(short_log, sources, requests)
    assert len(expected_lists) > 50
    assert all(any(source in name for name in expected_features) for source in sources)
    # The longer log continues within the same period, as well as after it.
    lists, item_ids, features = walk_forward(encode_until(999), sources, requests)
    assert list(features) == list(expected_features)
    for name, expected in expected_features.items():
        np.testing.assert_array_equal(features[name], expected, name)
    assert item_ids.equals(expected_ids)
    np.testing.assert_array_equal(lists.scores, expected_lists.scores)


def test_a_period_shares_the_log_but_shows_nothing_after_its_end():
    data = build_dataset([("u", "a", 0), ("u", "b", 2), ("u", "c", 4)])
    for cut in (data.until(get_time(1)), data.until(get_time(3)).until(get_time(1))):
        batch = build_batch(cut, {"user_id": "u", "time": get_time(9)})
        assert batch.history.item.tolist() == batch.purchased.items.tolist() == [0]
        assert batch.idle_days[0] == 9
        assert cut.log.offsets is data.log.offsets
