import polars as pl
import pytest

from tests.evaluation import traffic
from travel_dagster.errors import TravelError
from travel_dagster.evaluation.online.off_policy import estimate_policy_value


@pytest.fixture(scope="module")
def simulation():
    return traffic.simulate_exploration(traffic.create_market(20_000), 40_000)


def select_lists(pools, list_count):
    return pools.filter(pl.col("list_index") < list_count)


def test_both_estimators_cover_the_true_values(simulation):
    pools, true_values = simulation
    estimates = estimate_policy_value(pools)
    assert estimates["estimator"].to_list() == ["snips", "doubly_robust"] * 3
    for row in estimates.to_dicts():
        assert row["low"] < true_values[row["metric"]] < row["high"]
    clicks = estimates.filter(metric="click_rate")
    assert (clicks["gain_low"] > 0).all() and (clicks["low"] > clicks["logged_value"]).all()
    assert 5000 < estimates["effective_sample_size"][0] < 7000


def test_a_metric_with_few_outcomes_is_refused(simulation):
    estimates = estimate_policy_value(select_lists(simulation[0], 3000))
    refused = estimates.filter(pl.col("value").is_null())
    assert refused["metric"].to_list() == ["purchase_rate", "revenue"]
    assert refused["refusal"].str.contains("needs 20").all()


def test_logs_that_cannot_support_an_estimate_are_refused(simulation):
    pools = select_lists(simulation[0], 5000)
    with pytest.raises(TravelError, match="effective sample size of"):
        estimate_policy_value(select_lists(pools, 300))
    with pytest.raises(TravelError, match="could not have shown"):
        estimate_policy_value(pools.with_columns(pl.col("propensity") * pl.col("shown")))
    with pytest.raises(TravelError, match="instead of 1"):
        estimate_policy_value(pools.with_columns(pl.col("propensity") * 2))
