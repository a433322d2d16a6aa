from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from travel_dagster.evaluation.monitoring import (
    check_drift,
    check_quality,
    check_volume,
    compute_stability_index,
    compute_weekly_activity,
)
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.stored import AssetLoader

LAST_WEEK = pl.col("day") > pl.col("day").max() - 7


@pytest.fixture
def dataset(first_run):
    return AssetLoader(ProjectFolder(first_run))("dataset")


def test_an_ordinary_week_passes(dataset):
    weeks = compute_weekly_activity(dataset)
    assert weeks["events"][-1] == dataset.events.filter(LAST_WEEK).height
    assert check_volume(weeks, 2).passed and check_drift(weeks, 0.25).passed


def test_a_week_that_lost_most_of_its_rows_warns(dataset):
    sampled_events = dataset.events.filter(~LAST_WEEK | (pl.int_range(pl.len()).reverse() % 5 == 0))
    check = check_volume(compute_weekly_activity(replace(dataset, events=sampled_events)), 2)
    assert not check.passed and "missing files" in check.message


def test_a_week_of_nothing_but_orders_warns(dataset):
    changed_events = dataset.events.with_columns(
        kind=pl.when(LAST_WEEK).then(dataset.target).otherwise("kind")
    )
    weeks = compute_weekly_activity(replace(dataset, events=changed_events))
    assert check_volume(weeks, 2).passed
    assert not check_drift(weeks, 0.25).passed and "event types" in check_drift(weeks, 0.25).message


def test_the_stability_index_follows_its_formula():
    current, reference = np.repeat([0, 1], [8000, 2000]), np.repeat([0, 1], 5000)
    expected = 0.3 * np.log(0.8 / 0.5) - 0.3 * np.log(0.2 / 0.5) - 2 / 100
    assert compute_stability_index(current, reference, (100, 100)) == pytest.approx(
        expected, abs=1e-3
    )
    assert compute_stability_index(current, reference, (100, 5)) is None


@pytest.mark.parametrize(
    ("high", "users", "passed"), [(0.14, 100, False), (0.16, 100, True), (0.14, 5, True)]
)
def test_quality_warns_only_of_a_clear_drop(high, users, passed):
    columns = {
        "period": ["a", "b"],
        "requests": 100,
        "users": users,
        "ndcg": [0.2, 0.1],
        "ndcg_low": 0.05,
    }
    assert check_quality(pl.DataFrame(columns | {"ndcg_high": [0.3, high]}), 0.25).passed == passed
