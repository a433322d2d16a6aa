"""The one confidence interval for a mean: Student's t with a cluster-robust standard error."""

from typing import NamedTuple

import numpy as np
import polars as pl

SIGNIFICANCE_LEVEL = 0.05
MIN_DEGREES_OF_FREEDOM = 6
"""With fewer degrees of freedom, intervals grow wider than the range of the metric."""


class Interval(NamedTuple):
    """A mean, its 95% confidence interval, and the two-sided p-value against a mean of 0."""

    mean: float
    low: float
    high: float
    p_value: float


def compute_interval(values: np.ndarray, clusters: pl.Series | np.ndarray) -> Interval:
    """Return the interval of the mean of `values`. For a paired comparison, pass the differences.

    `clusters` holds the user of each value, because one user's requests are not independent.
    NaN values are left out.
    """
    return compute_intervals(values[:, None], clusters)[0]


def compute_intervals(values: np.ndarray, clusters: pl.Series | np.ndarray) -> list[Interval]:
    """Return `compute_interval` of each column of `values`."""
    from scipy.special import stdtr, stdtrit

    codes = pl.Series(clusters).rank("dense").to_numpy().astype(np.int64) - 1
    all_sizes, intervals = np.bincount(codes), []
    for column in np.ascontiguousarray(values.T, float):
        column_codes, cluster_sizes, is_defined = codes, all_sizes, ~np.isnan(column)
        if not is_defined.any():
            intervals.append(Interval(np.nan, np.nan, np.nan, 1))
            continue
        if not is_defined.all():
            column, column_codes = column[is_defined], codes[is_defined]
            cluster_sizes = np.bincount(column_codes)
        cluster_count = int(np.count_nonzero(cluster_sizes))
        correction = cluster_count / max(cluster_count - 1, 1)
        mean, cluster_sums = float(column.mean()), np.bincount(column_codes, column)
        residuals = cluster_sums - mean * cluster_sizes
        standard_error = np.sqrt(correction * np.square(residuals).sum()) / len(column)
        # A cluster whose values are all 0 says nothing about the size of the error.
        degrees = max(np.count_nonzero(cluster_sums) - 1, MIN_DEGREES_OF_FREEDOM)
        margin = float(standard_error * stdtrit(degrees, 1 - SIGNIFICANCE_LEVEL / 2))
        t_statistic = abs(mean) / max(standard_error, 1e-12)
        p_value = float(2 * stdtr(degrees, -t_statistic))
        intervals.append(Interval(mean, mean - margin, mean + margin, p_value))
    return intervals
