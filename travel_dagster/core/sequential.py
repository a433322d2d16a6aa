"""Always-valid confidence intervals, which hold however often they are computed on growing data.

They are the asymptotic confidence sequences of Robbins' normal mixture: an estimate plus or minus
a critical value times its standard error. Mixing several priors removes the tuning parameter.
"""

from functools import cache
from statistics import NormalDist

import numpy as np

PRIOR_VARIANCES = 8 / np.logspace(2, 6, 5)
"""Of the standardised effect. Each gives the narrowest interval at one of 100 to 1M samples."""
POWER = 0.8
_SAMPLE_SIZES = np.logspace(0, 15, 751)
_MAX_CRITICAL_VALUE = 100.0


def compute_critical_value(sample_size: int, alpha: float) -> float:
    """Return the multiple of the standard error that is ever exceeded with probability `alpha`."""
    return float(np.interp(sample_size, _SAMPLE_SIZES, _tabulate_critical_values(alpha)))


def compute_required_size(effect: float, variance: float, alpha: float) -> int:
    """Return the sample size at which an interval excludes 0 with the probability `POWER`.

    `effect` is the true difference, and its estimate from n samples has the variance `variance`/n.
    """
    margins = _tabulate_critical_values(alpha) + NormalDist().inv_cdf(POWER)
    return int(np.interp(variance / effect**2, _SAMPLE_SIZES / margins**2, _SAMPLE_SIZES)) + 1


@cache
def _tabulate_critical_values(alpha: float) -> np.ndarray:
    """Return, for each of `_SAMPLE_SIZES`, the z at which the likelihood ratio is 1 / `alpha`."""
    information = np.outer(_SAMPLE_SIZES, PRIOR_VARIANCES)
    low, high = np.zeros(len(information)), np.full(len(information), _MAX_CRITICAL_VALUE)
    for _ in range(30):
        middle = (low + high) / 2
        exponents = middle[:, None] ** 2 * information / (1 + information) - np.log1p(information)
        log_ratio = np.logaddexp.reduce(exponents / 2, axis=1) - np.log(len(PRIOR_VARIANCES))
        is_above = log_ratio > -np.log(alpha)
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return high
