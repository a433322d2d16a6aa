"""Temperature scaling, which turns a reranker's scores into probabilities of the target event."""

from collections.abc import Callable

import numpy as np

from travel_dagster.rank.samples import Outcome, Samples
from travel_dagster.rank.softmax import fit_linear

CALIBRATION_SHARE, MAX_CALIBRATION_LISTS = 0.2, 2000
MIN_SCALE = 0.01
"""A scale of 0 or less would discard or reverse the reranker's order."""


def fit_score_scale(score: Callable[[np.ndarray], np.ndarray], samples: Samples) -> float:
    """Return the factor on `score` under which its softmax best predicts the booked items.

    It is fitted on the latest of `samples`, which the trees use only for early stopping.
    """
    latest = samples.get_latest(min(int(CALIBRATION_SHARE * len(samples)), MAX_CALIBRATION_LISTS))
    targets = (latest.outcome == Outcome.booked) * latest.weight[latest.request]
    if not targets.any():
        return 1.0
    scores = score(latest.features).astype(np.float32)
    margin = np.log(latest.sampling_weight) + scores
    (change,) = fit_linear(latest.offsets, scores[:, None], margin, targets, ridge=1)
    return max(1 + float(change), MIN_SCALE)
