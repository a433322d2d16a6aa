"""The rating scale of a log, and which ratings are low on it."""

import numpy as np
import polars as pl

from travel_dagster.dataset.clock import ALWAYS

SCALE_MAXIMA = (1, 3, 5, 10, 20, 50, 100)
MIN_VOTE_SHARE = 0.1
"""A scale is ruled out once this share of the raters exceeds its maximum."""
DEFAULT_SCALES = pl.DataFrame({"time": [ALWAYS], "maximum": [5.0], "has_zero": [False]})


def infer_rating_scales(events: pl.DataFrame) -> pl.DataFrame:
    """Return a row (time, maximum, has_zero) for each time at which the inferred scale changes.

    Each user votes once, with their first rating, so that one account cannot change the scale. A
    row depends only on the `events` up to its time. Many exports write 0 for "not rated", so 0 is a
    rating (`has_zero`) only on a scale of 0 and 1, or while at most half of the votes are 0.
    """
    rating = pl.col("rating")
    votes = (
        events.lazy().filter(rating.is_finite()).unique("user", keep="first", maintain_order=True)
    )
    positive_count = (rating > 0).cum_sum()
    positive_share = positive_count / rating.cum_count()
    maximum = pl.sum_horizontal(
        ((rating > lower).cum_sum() > MIN_VOTE_SHARE * positive_count) * (higher - lower)
        for lower, higher in zip((0, *SCALE_MAXIMA), SCALE_MAXIMA, strict=False)
    )
    has_zero = positive_share >= pl.when(maximum == 1).then(MIN_VOTE_SHARE).otherwise(0.5)
    scales = votes.select("time", maximum=maximum.cast(pl.Float64), has_zero=has_zero)
    scales = scales.unique("time", keep="last", maintain_order=True)
    changes = scales.filter(pl.struct("maximum", "has_zero").rle_id().is_first_distinct())
    return pl.concat([DEFAULT_SCALES, changes.collect()])


def flag_low_ratings(
    ratings: np.ndarray, times: np.ndarray | int, scales: pl.DataFrame
) -> np.ndarray:
    """Return whether each of `ratings` is below half the maximum of the scale at `times`."""
    is_low = np.zeros(len(ratings), bool)
    (rated,) = np.isfinite(ratings).nonzero()
    if len(rated):
        rated_times = np.broadcast_to(times, ratings.shape)[rated]
        rows = scales["time"].to_numpy().searchsorted(rated_times, side="right") - 1
        is_rating = (ratings[rated] > 0) | scales["has_zero"].to_numpy()[rows]
        is_low[rated] = is_rating & (ratings[rated] < scales["maximum"].to_numpy()[rows] / 2)
    return is_low
