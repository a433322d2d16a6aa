"""The position bias that training explains away on logged lists."""

import numpy as np

from travel_dagster.rank.blend import INCOMING_POSITION, Blend
from travel_dagster.rank.config import RankerConfig
from travel_dagster.rank.samples import Samples
from travel_dagster.rank.softmax import fit_linear
from travel_dagster.rank.training_set import MIN_LISTS, TrainingSet


def fit_position_slope(config: RankerConfig, samples: Samples) -> float:
    """Return how the log odds of a click change with the log of the shown position.

    Randomized lists measure it best. Otherwise it is fitted beside the features, on the lists that
    were not shown in their incoming order: in the others, bias and feature are the same column.
    """
    if not samples.position.any():
        return 0.0
    is_informative = samples.randomized
    if is_informative.sum() < MIN_LISTS:
        is_informative = _find_reordered_lists(samples)
    if is_informative.sum() < MIN_LISTS:
        return 0.0
    samples = samples.filter_rows(is_informative[samples.request])
    training_set = TrainingSet(config, samples)
    targets, margin = training_set.targets, training_set.margin
    design = Blend.fit(samples, targets, margin, config.penalty).build_design(samples.features)
    design = np.column_stack([design, np.log(samples.position, dtype=np.float32)])
    return min(0.0, float(fit_linear(samples.offsets, design, margin, targets, config.penalty)[-1]))


def _find_reordered_lists(samples: Samples) -> np.ndarray:
    if INCOMING_POSITION not in samples.groups:
        return np.ones(len(samples), bool)
    incoming = samples.features[:, samples.names.index(INCOMING_POSITION)]
    # Rows are in their incoming order.
    is_moved = np.isnan(incoming) | (np.diff(samples.position, prepend=0) < 0)
    is_moved[samples.offsets[:-1]] = False
    return samples.sum_by_list(is_moved) > 0
