"""The results of A/B tests and interleaving. The unit of analysis is the visitor."""

import json
import math
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from travel_dagster.core.intervals import SIGNIFICANCE_LEVEL
from travel_dagster.core.sequential import compute_critical_value, compute_required_size
from travel_dagster.engine.interleaving import INTERLEAVED_SUFFIX
from travel_dagster.evaluation.online.visitors import COVARIATES, build_visitors
from travel_dagster.evaluation.verdicts import MIN_USERS

DEFAULT_EFFECT = 0.1
"""The relative change of a metric for which the required users and days are given."""
SAMPLE_RATIO_P_VALUE = 0.001
"""Below it the split counts as broken. The test is repeated often, so 0.05 would be too lax."""
MIN_USERS_PER_COVARIATE = 50
METRICS = {
    "click_rate": ("click_count", "impression_count"),
    "paying_rate": ("bought_shown_item", None),
    "any_purchase_rate": ("bought_any_item", None),
    "revenue_per_user": ("revenue", None),
    "redemption_rate": ("redeemed", None),
}
"""The numerator and denominator of each metric, summed over visitors. None counts the visitors."""
INTERLEAVING_METRICS = {"click_preference": "clicked", "purchase_preference": "purchased"}
"""The outcome by which a visitor prefers one team's items to the other's."""
_DURATION_SCHEMA = {
    "variance_reduction": pl.Float64,
    "users_needed": pl.Int64,
    "days_needed": pl.Int64,
}
_SCHEMA = {
    **dict.fromkeys(("experiment", "weights", "metric", "strategy"), pl.String),
    "users": pl.Int64,
    **dict.fromkeys(("value", "low", "high", "gain", "gain_low", "gain_high"), pl.Float64),
    "verdict": pl.String,
    "sample_ratio_p": pl.Float64,
    "days": pl.Int64,
    **_DURATION_SCHEMA,
}


class ArmEstimate(NamedTuple):
    """One metric of one arm. The variances are those of the estimates."""

    users: int
    value: float = math.nan
    value_variance: float = math.nan
    gain: float = math.nan
    gain_variance: float = math.nan
    variance_reduction: float | None = None


class TrafficGrowth(NamedTuple):
    """Distinct visitors grow as days ** `exponent`, which is below 1 because visitors return."""

    users: int
    days: float
    exponent: float

    @classmethod
    def from_visitors(cls, visitors: pl.DataFrame) -> "TrafficGrowth":
        first_times = visitors["first_time"].to_physical().to_numpy()
        start, end = first_times.min(), visitors["last_time"].to_physical().to_numpy().max()
        exponent = -math.log2(np.mean(first_times <= (start + end) / 2))
        duration = max(timedelta(microseconds=int(end - start)), timedelta(hours=1))
        return cls(visitors.height, duration / timedelta(1), float(np.clip(exponent, 0.3, 1)))

    def estimate_duration(
        self, value: float, effect: float, variance: float, alpha: float
    ) -> dict[str, int]:
        """Return the `users_needed` and `days_needed` to detect a relative `effect` on `value`.

        The gain of a test with n users has the variance `variance` / n.
        """
        if not (value > 0 and variance > 0):
            return {}
        # An arm with more orders also varies more.
        users = compute_required_size(effect * value, (1 + effect) * variance, alpha)
        days = self.days * (users / self.users) ** (1 / self.exponent)
        return {"users_needed": users, "days_needed": math.ceil(min(days, 1e9))}


def compute_ab_results(
    impressions: pl.DataFrame,
    events: pl.DataFrame,
    history: pl.DataFrame,
    window: timedelta,
    effect: float = DEFAULT_EFFECT,
) -> pl.DataFrame:
    """Return a row for each test, metric and arm. The arguments are those of `build_visitors`.

    Lists without a visitor are left out, because they were assigned one by one.
    """
    key = ["experiment", "weights"]
    tests = impressions.drop_nulls([*key, "user_id"]).partition_by(key, as_dict=True)
    rows = []
    for (experiment, weights), lists in sorted(tests.items()):
        if experiment.endswith(INTERLEAVED_SUFFIX):
            test_rows = compare_teams(lists, list(json.loads(weights)), effect)
        else:
            visitors = build_visitors(lists, events, history, window)
            test_rows = compare_arms(visitors, json.loads(weights), effect)
        rows += [{"experiment": experiment, "weights": weights, **row} for row in test_rows]
    return pl.DataFrame(rows, _SCHEMA).fill_nan(None)


def compare_arms(
    visitors: pl.DataFrame, weights: Mapping[str, float], effect: float = DEFAULT_EFFECT
) -> Iterator[dict[str, Any]]:
    """Yield the rows of one A/B test. The first strategy of `weights` is the control."""
    from scipy.special import chdtrc

    arms = [np.flatnonzero((visitors["strategy"] == strategy).to_numpy()) for strategy in weights]
    expected_counts = visitors.height * _get_shares(weights)
    chi_square = np.sum((list(map(len, arms)) - expected_counts) ** 2 / expected_counts)
    p_value = float(chdtrc(len(arms) - 1, chi_square))
    estimates = _estimate_metrics(visitors, arms)
    growth = TrafficGrowth.from_visitors(visitors)
    for row in _build_rows(estimates, list(weights), growth, effect, _get_alpha(weights)):
        if p_value < SAMPLE_RATIO_P_VALUE and "gain" in row:
            row["verdict"] = "broken split"
        yield row | {"sample_ratio_p": p_value}


def compare_teams(
    impressions: pl.DataFrame, teams: list[str], effect: float = DEFAULT_EFFECT
) -> Iterator[dict[str, Any]]:
    """Yield the rows of one interleaving test. A `value` is the share of visitors won."""
    direction = pl.col("interleaving_team").replace_strict(teams, [-1, 1], default=0)
    visitors = impressions.group_by("user_id", maintain_order=True).agg(
        first_time=pl.col("timestamp").min(),
        last_time=pl.col("timestamp").max(),
        **{
            metric: (direction * pl.col(outcome)).sum().sign()
            for metric, outcome in INTERLEAVING_METRICS.items()
        },
    )
    estimates, count = {}, visitors.height
    for metric in INTERLEAVING_METRICS:
        losses, wins = (float(np.mean(visitors[metric].to_numpy() == sign)) for sign in (-1, 1))
        # Under the null hypothesis each visitor with a preference is a fair coin.
        variance = (wins + losses) / count
        estimates[metric] = [
            ArmEstimate(count, share, variance / 2, share - losses, variance)
            for share in (losses, wins)
        ]
    alpha = SIGNIFICANCE_LEVEL / len(INTERLEAVING_METRICS)
    return _build_rows(estimates, teams, TrafficGrowth.from_visitors(visitors), effect, alpha)


def plan_duration(
    visitors: pl.DataFrame, weights: Mapping[str, float], effect: float
) -> pl.DataFrame:
    """Return the users and days that a test with `weights` needs on traffic like `visitors`."""
    control_share, *shares = _get_shares(weights)
    allocation_factor = 1 / control_share + 1 / min(shares)
    growth, rows = TrafficGrowth.from_visitors(visitors), []
    for metric, [estimate] in _estimate_metrics(visitors, [np.arange(visitors.height)]).items():
        if estimate.variance_reduction is None:
            continue
        variance = estimate.value_variance * estimate.users * (1 - estimate.variance_reduction)
        duration = growth.estimate_duration(
            estimate.value, effect, variance * allocation_factor, _get_alpha(weights)
        )
        rows.append({"metric": metric, **estimate._asdict(), **duration})
    return pl.DataFrame(rows, {"metric": pl.String, "value": pl.Float64, **_DURATION_SCHEMA})


def _get_shares(weights: Mapping[str, float]) -> np.ndarray:
    return np.array(list(weights.values())) / sum(weights.values())


def _get_alpha(weights: Mapping[str, float]) -> float:
    """Return the level of one interval, by Bonferroni's correction for challengers and metrics."""
    return SIGNIFICANCE_LEVEL / ((len(weights) - 1) * len(METRICS))


def _estimate_metrics(
    visitors: pl.DataFrame, arms: list[np.ndarray]
) -> dict[str, list[ArmEstimate]]:
    """Return the estimates of each metric. `arms` are row indices, and the first is the control."""
    basis = _build_covariate_basis(visitors)
    estimates = {}
    for metric, (numerator, denominator) in METRICS.items():
        if numerator in visitors:
            totals = visitors[numerator].to_numpy().astype(float)
            counts = visitors[denominator].to_numpy() if denominator else np.ones(len(totals))
            estimates[metric] = list(_estimate_arms(totals, counts, basis, arms))
    return estimates


def _build_covariate_basis(visitors: pl.DataFrame) -> np.ndarray:
    """Return orthonormal columns that span the centred covariates. None are fitted to few users."""
    if visitors.height < MIN_USERS_PER_COVARIATE * len(COVARIATES):
        return np.zeros((visitors.height, 0))
    covariates = np.column_stack([visitors[name].to_numpy() for name in COVARIATES])
    covariates -= covariates.mean(axis=0)
    covariates /= np.maximum(np.linalg.norm(covariates, axis=0), 1e-6)
    eigenvalues, eigenvectors = np.linalg.eigh(covariates.T @ covariates)
    is_kept = eigenvalues > 1e-8
    return covariates @ (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]))


def _estimate_arms(
    totals: np.ndarray, counts: np.ndarray, basis: np.ndarray, arms: list[np.ndarray]
) -> Iterator[ArmEstimate]:
    """Yield each arm's ratio of `totals` to `counts`, and its CUPED-adjusted gain."""
    pooled = _linearise_ratio(totals, counts)
    # The regression ignores the arms, so it cannot create a difference between them.
    predictions = basis @ (basis.T @ pooled)
    pooled_variance, residual_variance = pooled.var(), (pooled - predictions).var()
    reduction = 1 - residual_variance / pooled_variance if pooled_variance > 0 else None
    control = None
    for index, arm in enumerate(arms):
        if not len(arm):
            yield ArmEstimate(0)
            continue
        values = _linearise_ratio(totals[arm], counts[arm])
        value_variance = max(values.var(), pooled_variance) / len(arm)
        estimate = ArmEstimate(
            len(arm), values.mean(), value_variance, variance_reduction=reduction
        )
        adjusted = values - predictions[arm]
        if index == 0:
            control = adjusted
        elif control is not None:
            # With skewed revenue, a small arm's own variance is too low when it lacks a large
            # order, and the pooled variance is too low when it has one.
            gain_variance = max(
                adjusted.var() / len(adjusted) + control.var() / len(control),
                residual_variance * (1 / len(adjusted) + 1 / len(control)),
            )
            gain = adjusted.mean() - control.mean()
            estimate = estimate._replace(gain=gain, gain_variance=gain_variance)
        yield estimate


def _linearise_ratio(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return a value per visitor, with the mean and variance of the ratio (the delta method)."""
    ratio = totals.sum() / counts.sum()
    return ratio + (totals - ratio * counts) / counts.mean()


def _build_rows(
    estimates: Mapping[str, list[ArmEstimate]],
    strategies: list[str],
    growth: TrafficGrowth,
    effect: float,
    alpha: float,
) -> Iterator[dict[str, Any]]:
    critical_value = compute_critical_value(growth.users, alpha)
    for metric, arms in estimates.items():
        control, maximum = arms[0], math.inf if metric == "revenue_per_user" else 1
        for strategy, arm in zip(strategies, arms, strict=True):
            # Before any visitor has the outcome, the variance is unknown and there is no interval.
            margin = critical_value * math.sqrt(arm.value_variance or math.nan)
            row = {
                "metric": metric,
                "strategy": strategy,
                "users": arm.users,
                "value": arm.value,
                "low": max(arm.value - margin, 0.0),
                "high": min(arm.value + margin, maximum),
                "days": math.ceil(growth.days),
                "verdict": "control" if arm is control else "too few users",
            }
            if arm is not control and min(arm.users, control.users) >= MIN_USERS:
                margin = critical_value * math.sqrt(arm.gain_variance or math.nan)
                row |= {
                    "gain": arm.gain,
                    "gain_low": max(arm.gain - margin, -maximum),
                    "gain_high": min(arm.gain + margin, maximum),
                    "verdict": _get_verdict(arm.gain, margin),
                    "variance_reduction": arm.variance_reduction,
                }
                variance = arm.gain_variance * growth.users
                value = np.average([control.value, arm.value], weights=[control.users, arm.users])
                row |= growth.estimate_duration(value, effect, variance, alpha)
            yield row


def _get_verdict(gain: float, margin: float) -> str:
    if gain > margin:
        return "better"
    return "worse" if gain < -margin else "no clear difference"
