"""Off-policy estimates of what the exploration slot would have earned under another policy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.core.intervals import compute_intervals
from travel_dagster.errors import TravelError

OUTCOMES = {"click_rate": "clicked", "purchase_rate": "purchased", "revenue": "revenue"}
"""The column of each metric, which is a mean per list that had the slot."""
MIN_EFFECTIVE_SIZE = 100
MIN_EFFECTIVE_REWARDS = 20
"""With fewer rewarded lists, a metric's standard error is too uncertain for an interval."""
PROPENSITY_P_VALUE = 0.001
FOLD_COUNT = 5
RIDGE_PENALTY = 20.0
"""In lists: an item that was shown this often moves halfway from the mean to its own outcome."""
_SCHEMA = {
    **dict.fromkeys(("metric", "estimator"), pl.String),
    **dict.fromkeys(("value", "low", "high", "logged_value"), pl.Float64),
    **dict.fromkeys(("gain", "gain_low", "gain_high"), pl.Float64),
    **dict.fromkeys(("lists", "effective_sample_size"), pl.Int64),
    "tied_share": pl.Float64,
    "refusal": pl.String,
}


def estimate_policy_value(pools: pl.DataFrame) -> pl.DataFrame:
    """Return self-normalised IPS and doubly robust estimates of each metric, with 95% intervals.

    Args:
        pools: A row for each item that a slot could have shown, with request_id, user_id, item_id,
            propensity, shown, score, and the `OUTCOMES` of the item that was shown. The policy
            shows the item with the highest `score`, and breaks ties at random.

    Raises:
        TravelError: The log cannot support any estimate.
    """
    score = pl.col("score").cast(pl.Float64).fill_nan(None).fill_null(-np.inf)
    is_best = score == score.max().over("request_id")
    pools = pools.with_columns(
        probability=is_best / is_best.sum().over("request_id"),
        list_index=pl.col("request_id").rank("dense") - 1,
        cluster=pl.coalesce("user_id", "request_id").rank("dense"),
    ).sort("list_index", maintain_order=True)
    _validate_support(pools)
    lists = pools.filter("shown")
    weights = (lists["probability"] / lists["propensity"]).to_numpy()
    _validate_weights(weights, lists["cluster"])
    diagnostics = {
        "lists": lists.height,
        "effective_sample_size": int(_compute_effective_size(weights)),
        "tied_share": (pools.filter(is_best).group_by("request_id").len()["len"] > 1).mean(),
    }
    rows = [
        {"metric": metric, **diagnostics, **row}
        for metric, outcome in OUTCOMES.items()
        if outcome in pools
        for row in _estimate_outcome(pools, outcome, weights)
    ]
    return pl.DataFrame(rows, _SCHEMA)


def _compute_effective_size(weights: np.ndarray) -> float:
    """Return Kish's number of equally weighted samples that would be as precise as `weights`."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0


def _validate_support(pools: pl.DataFrame) -> None:
    is_unsupported = (pl.col("probability") > 0) & ~(pl.col("propensity").fill_null(0) > 0)
    list_count = pools.filter(is_unsupported)["request_id"].n_unique()
    if list_count:
        raise TravelError(
            f"In {list_count:,} lists the policy picks an item that the slot could not have shown, "
            "so the log says nothing about it."
        )


def _validate_weights(weights: np.ndarray, clusters: pl.Series) -> None:
    effective_size = _compute_effective_size(weights)
    if effective_size < MIN_EFFECTIVE_SIZE:
        raise TravelError(
            f"The {len(weights):,} logged lists have an effective sample size of "
            f"{int(effective_size)} for this policy, and an estimate needs {MIN_EFFECTIVE_SIZE}. "
            "Wait for more traffic, raise exploration.share, or make the pool smaller."
        )
    [excess] = compute_intervals(weights[:, None] - 1, clusters)
    if excess.p_value < PROPENSITY_P_VALUE and abs(excess.mean) > 0.01:
        raise TravelError(
            f"The importance weights average {weights.mean():.2f} instead of 1, so the logged "
            "propensities do not describe the logged lists. Look for lost or filtered lists."
        )


def _estimate_outcome(
    pools: pl.DataFrame, outcome: str, weights: np.ndarray
) -> Iterator[dict[str, Any]]:
    """Yield a row for each estimator of the mean of `outcome`."""
    is_shown = pools["shown"].to_numpy()
    rewards = pools[outcome].cast(pl.Float64).to_numpy()[is_shown]
    reward_count = _compute_effective_size(weights * rewards)
    if reward_count < MIN_EFFECTIVE_REWARDS:
        refusal = (
            f"It rests on {int(reward_count)} effective lists with this outcome, "
            f"and needs {MIN_EFFECTIVE_REWARDS}."
        )
        yield {"logged_value": rewards.mean(), "refusal": refusal}
        return
    predictions = _predict_rewards(pools, rewards)
    direct = np.bincount(pools["list_index"], pools["probability"].to_numpy() * predictions)
    snips = np.average(rewards, weights=weights)
    # Each estimate is a mean of one term per list; that of the ratio is its linearisation.
    terms = {
        "snips": snips + weights * (rewards - snips) / weights.mean(),
        "doubly_robust": direct + weights * (rewards - predictions[is_shown]),
    }
    for estimator, values in terms.items():
        columns = np.column_stack([values, values - rewards])
        value, gain = compute_intervals(columns, pools["cluster"].filter(is_shown))
        yield {
            "estimator": estimator,
            "value": value.mean,
            "low": value.low,
            "high": value.high,
            "logged_value": rewards.mean(),
            "gain": gain.mean,
            "gain_low": gain.low,
            "gain_high": gain.high,
        }


def _predict_rewards(pools: pl.DataFrame, rewards: np.ndarray) -> np.ndarray:
    """Return each row's reward by a ridge regression that was fitted without the row's visitor."""
    from scipy.sparse import csr_array, hstack
    from scipy.sparse.linalg import lsqr

    item_codes = pools["item_id"].rank("dense").to_numpy().astype(np.int64)
    items = csr_array((np.ones(pools.height), (np.arange(pools.height), item_codes)))
    relative_propensity = pl.col("propensity") * pl.len().over("list_index")
    numbers = pools.select("probability", relative_propensity).to_numpy()
    features = hstack([items, numbers - numbers.mean(axis=0)], "csr")
    is_shown, folds = pools["shown"].to_numpy(), pools["cluster"].to_numpy() % FOLD_COUNT
    predictions = np.zeros(pools.height)
    for fold in np.unique(folds):
        is_training = folds != fold
        if is_training.any():
            labels = rewards[is_training[is_shown]]
            solution = lsqr(
                features[is_shown & is_training], labels - labels.mean(), RIDGE_PENALTY**0.5
            )
            predictions[~is_training] = labels.mean() + features[~is_training] @ solution[0]
    return predictions
