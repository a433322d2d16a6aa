"""Check the statistics of A/B tests, interleaving and off-policy estimates on simulated traffic.

Usage: python -m benchmarks.online [false-verdicts] [power] [interleaving] [off-policy]
"""

import sys

import polars as pl

from tests.evaluation import traffic
from travel_dagster.core.sequential import compute_critical_value
from travel_dagster.evaluation.online.ab_test import METRICS, compare_arms, compare_teams
from travel_dagster.evaluation.online.off_policy import estimate_policy_value

SPLITS = ({"a": 1, "b": 1}, {"a": 9, "b": 1}, {"a": 1, "b": 1, "c": 1, "d": 1})
NOISES = (2.0, 1.5)
"""The errors of the control's and the challenger's scores."""


def measure_false_verdicts(market_count=4, assignment_count=50, day_count=28):
    """Read A/A tests daily, and count those in which any arm and metric ever has a verdict."""
    rows = []
    for seed in range(market_count):
        market = traffic.create_market(8000, seed)
        daily_visitors = list(traffic.read_daily(market, day_count))
        for weights in SPLITS * assignment_count:
            readings = [
                row
                for visitors in traffic.assign_arms(market, daily_visitors, weights)
                for row in compare_arms(visitors, weights)
            ]
            rows.append(
                {"weights": str(list(weights.values())), **_flag_verdicts(readings, weights)}
            )
    revenue = daily_visitors[-1]["revenue"]
    print(f"{len(revenue)} visitors in a test; the skewness of revenue is {revenue.skew():.0f}.")
    return (
        pl.DataFrame(rows).group_by("weights", maintain_order=True).agg(pl.all().mean(), pl.len())
    )


def _flag_verdicts(readings, weights):
    """Return which methods give a verdict: ours, and a 95% interval with the same variance."""
    table = pl.DataFrame(readings, infer_schema_length=None)
    alpha = 0.05 / ((len(weights) - 1) * len(METRICS))
    table = table.with_columns(total=pl.col("users").sum().over("days", "metric")).drop_nulls(
        "gain"
    )
    critical_values = [compute_critical_value(total, alpha) for total in table["total"]]
    z_scores = table["gain"] / (table["gain_high"] - table["gain"]) * pl.Series(critical_values)
    is_significant = z_scores.fill_nan(0).abs() > 1.96
    return {
        "always_valid": table["verdict"].is_in(["better", "worse"]).any(),
        "broken_split": (table["verdict"] == "broken split").any(),
        "fixed_paying_rate": is_significant.filter(table["metric"] == "paying_rate").any(),
        "fixed_any_metric": is_significant.any(),
    }


def measure_power(test_count=300, effect=0.2):
    """Count the tests with the planned users that detect `effect` on the paying rate."""
    market = traffic.create_market(60_000)
    *_, population = traffic.read_daily(market, 7)
    weights, rng = SPLITS[0], market.rng
    [assigned] = traffic.assign_arms(market, [population], weights)
    challengers = pl.DataFrame(compare_arms(assigned, weights, effect)).drop_nulls("gain")
    user_count = challengers.filter(metric="paying_rate")["users_needed"].item()
    rate = population["bought_shown_item"].mean()
    verdicts = []
    for _ in range(test_count):
        is_treated = rng.random(user_count) < 0.5
        is_converted = is_treated & (rng.random(user_count) < effect * rate / (1 - rate))
        visitors = population[rng.integers(population.height, size=user_count)].with_columns(
            strategy=pl.Series(list(weights)).gather(is_treated.astype(int)),
            bought_shown_item=pl.col("bought_shown_item") | pl.Series(is_converted),
        )
        rows = compare_arms(visitors, weights)
        verdicts += [row["verdict"] for row in rows if row["metric"] == "paying_rate"][1:]
    print(f"{user_count} users were planned; {verdicts.count('better')} of {test_count} detect it.")
    return challengers.select("metric", "variance_reduction")


def measure_interleaving(user_count=200_000, day_count=14):
    """Compare the users that each design needs to tell the same two rankers apart."""
    market = traffic.create_market(user_count)
    _, results = traffic.simulate_ab_test(
        market, traffic.simulate_history(market), day_count, NOISES
    )
    impressions = traffic.simulate_interleaving(market, day_count, NOISES)
    results = pl.concat(
        [results, pl.DataFrame(compare_teams(impressions, ["a", "b"]))], how="diagonal_relaxed"
    )
    # `users_needed` is for a change of 10%, and scales with the inverse square of the change.
    change = pl.col("gain") / pl.col("value").mean().over("metric")
    return (
        results.with_columns(change=change)
        .drop_nulls("gain")
        .select(
            *("metric", "users", "change", "gain", "gain_low", "gain_high", "variance_reduction"),
            users_needed=(pl.col("users_needed") * (0.1 / pl.col("change")) ** 2).round(),
        )
    )


def measure_off_policy(log_count=100, list_count=60_000):
    """Count how often the 95% intervals cover the true values."""
    tables = []
    for seed in range(log_count):
        pools, truth = traffic.simulate_exploration(traffic.create_market(20_000, seed), list_count)
        estimates = estimate_policy_value(pools)
        tables.append(estimates.with_columns(truth=pl.col("metric").replace_strict(truth)))
    error = pl.col("value") / pl.col("truth") - 1
    return (
        pl.concat(tables)
        .group_by("metric", "estimator", maintain_order=True)
        .agg(
            logs=pl.len(),
            coverage=pl.col("truth").is_between("low", "high").mean(),
            mean_error=error.mean(),
            rms_error=(error**2).mean().sqrt(),
            logged_error=(pl.col("logged_value") / pl.col("truth") - 1).mean(),
        )
    )


MEASUREMENTS = {
    "false-verdicts": measure_false_verdicts,
    "power": measure_power,
    "interleaving": measure_interleaving,
    "off-policy": measure_off_policy,
}

if __name__ == "__main__":
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=160):
        for name in sys.argv[1:] or MEASUREMENTS:
            print(MEASUREMENTS[name]())
