from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from travel_dagster.rank.sample_checks import check_feature_drift, check_samples
from travel_dagster.rank.samples import LIST_FIELDS, ROW_FIELDS, Outcome, Samples

GROUPS = {"price": "item", "rating": "item", "month": "context"}


def build_samples(seed=0, **columns):
    """Return 200 lists of one positive and four negatives. `columns` replace random features."""
    features = np.random.default_rng(seed).normal(size=(1000, 3)).astype(np.float32)
    for name, values in columns.items():
        features[:, list(GROUPS).index(name)] = values
    fields = dict.fromkeys(LIST_FIELDS, np.zeros(200)) | dict.fromkeys(ROW_FIELDS, np.zeros(1000))
    fields["outcome"] = np.tile([Outcome.booked, 0, 0, 0, 0], 200)
    return Samples(GROUPS, np.arange(0, 1001, 5), features=features, **fields)


def test_lists_without_negatives_fail_the_label_balance():
    balance, _ = check_samples(build_samples())
    assert balance.passed and "20.0% of 1,000 rows are positive" in balance.message
    balance, _ = check_samples(replace(build_samples(), outcome=np.full(1000, Outcome.clicked)))
    assert not balance.passed


def test_constant_and_missing_features_are_named_and_fail_if_hardly_any_other_is_left():
    _, values = check_samples(build_samples(price=np.nan, month=3))
    assert values.passed and "Always missing: price. Constant: month." in values.message
    assert not check_samples(build_samples(price=np.nan, month=3, rating=0))[1].passed
    assert not check_samples(build_samples(price=np.inf))[1].passed


@pytest.mark.parametrize(
    ("columns", "problem"),
    [({"month": 12}, None), ({"price": np.nan}, "price is missing"), ({"price": 90}, "of price")],
)
def test_a_feature_that_vanishes_or_changes_its_scale_has_drifted(columns, problem):
    parts = [build_samples(), build_samples(1, **columns)]
    check = check_feature_drift(parts, pl.DataFrame({"feature": list(GROUPS)}))
    assert check.passed == (problem is None) and (problem or "None of the 2") in check.message
