"""The effects that the simulation plants in stays."""

import numpy as np
import polars as pl
import pytest

from tests.world import ZONE, get_simulated_tables
from travel_dagster.dataset.batch import Pairs
from travel_dagster.dataset.bookability import check_offered_items, compute_nightly_prices
from travel_dagster.dataset.encoding import encode
from travel_dagster.engine.past_requests import RequestCap, build_logged_requests
from travel_dagster.simulator import planted


@pytest.fixture(scope="module")
def tables():
    return get_simulated_tables(stays=True)


@pytest.fixture(scope="module")
def logged_lists(tables):
    data = encode(tables, ZONE, "purchase")
    return build_logged_requests(data, 0, RequestCap(10**6, 0))


def test_everything_shown_was_bookable_but_not_all_of_it_still_is(logged_lists):
    batch = logged_lists.build_batch(slice(None))
    assert not check_offered_items(batch).any()
    batch = logged_lists.build_batch(slice(None))
    batch.stays.calendar_time[:] = logged_lists.data.now
    assert check_offered_items(batch).any()


def test_listings_are_clicked_more_when_they_are_cheaper_than_usual(logged_lists):
    batch = logged_lists.build_batch(slice(None))
    pairs = Pairs(batch, batch.offered.offsets, batch.offered.items)
    ratios = compute_nightly_prices(pairs) / batch.catalogue.price[pairs.item]
    is_clicked = logged_lists.get_impression_column("outcome", slice(None)) > 0
    assert is_clicked[ratios < 0.9].mean() > 1.3 * is_clicked[ratios > 1.1].mean()


def test_the_season_of_the_stay_matters_more_than_that_of_the_search(tables):
    views = tables.events.filter(
        (pl.col("check_in") - pl.col("timestamp").dt.date()).dt.total_days() > 60, event_type="view"
    ).join(tables.items, on="item_id")
    is_skiing = views["category"].eq_missing(planted.WINTER_CATEGORY).to_numpy()
    stay_share, search_share = (
        np.mean(is_skiing[views[column].dt.month().is_in([12, 1, 2]).to_numpy()])
        for column in ("check_in", "timestamp")
    )
    assert stay_share > 1.5 * search_share
