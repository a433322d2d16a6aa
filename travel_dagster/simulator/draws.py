"""Vectorised random draws, and conversions from codes to table columns."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from travel_dagster.simulator.planted import END, START

DAY = 86_400
DAYS = (END - START).days


def draw_from_logits(rng: np.random.Generator, log_odds: np.ndarray) -> np.ndarray:
    """Draw a column index for each row of `log_odds`, with softmax probabilities."""
    return np.argmax(log_odds + rng.gumbel(size=log_odds.shape), axis=1)


def draw_weighted(
    rng: np.random.Generator, weights: Sequence[float] | np.ndarray, size: int
) -> np.ndarray:
    """Draw `size` indices with probabilities proportional to `weights`."""
    return rng.choice(len(weights), size, p=np.divide(weights, np.sum(weights)))


def draw_from_pools(
    rng: np.random.Generator, pool_ids: np.ndarray, weights: np.ndarray, requested_pools: np.ndarray
) -> np.ndarray:
    """Draw a member of each of `requested_pools` by `weights`, or -1 if the pool is empty."""
    order = np.argsort(pool_ids, kind="stable")
    cumulative = np.concatenate([[0], np.cumsum(weights[order])])
    bounds = cumulative[
        np.searchsorted(pool_ids[order], np.arange(requested_pools.max(initial=0) + 2))
    ]
    low, high = bounds[requested_pools], bounds[requested_pools + 1]
    positions = (
        np.searchsorted(
            cumulative, low + rng.random(requested_pools.shape) * (high - low), side="right"
        )
        - 1
    )
    return np.where(high > low, order[positions.clip(max=len(order) - 1)], -1)


def decode_names(names: Sequence[str] | pl.Series, codes: np.ndarray) -> pl.Series:
    """Return `names[code]` for each of `codes`, or null for a negative code."""
    return pl.Series(names, dtype=pl.String).gather(
        pl.Series(codes).set(pl.Series(codes < 0), None)
    )


def to_timestamps(seconds: np.ndarray) -> pl.Series:
    return pl.Series(np.datetime64(START, "us") + seconds.astype("timedelta64[s]"))


def to_dates(days: np.ndarray) -> pl.Series:
    return to_timestamps(days * DAY).dt.date()


def is_weekend(day: np.ndarray) -> np.ndarray:
    """Return whether each `day` is a Friday, Saturday or Sunday."""
    return (day + START.weekday()) % 7 >= 4


def compute_winter_factor(day: np.ndarray) -> np.ndarray:
    """Return a seasonal cosine of `day`: 1 in mid-January and -1 in mid-July."""
    return np.cos(2 * np.pi * (day - 15) / 365)
