"""The default name classifier: a one-vs-rest linear SVM with per-category feature scaling.

Scaling the features by their naive Bayes log ratio follows NBSVM (Wang and Manning, 2012).
"""

from collections.abc import Iterator
from functools import reduce
from operator import add

import numba
import numpy as np
import polars as pl
from scipy import sparse

from travel_dagster.text.name_bayes import count_frequencies
from travel_dagster.text.name_features import BLOCK_WEIGHTS, BUCKET_BITS, extract_feature_blocks

MAX_WEIGHTS = 20_000_000
"""The limit on features × categories. The rarest features are dropped first."""
COST = 0.2
_EPOCHS = 6
"""The epochs needed depend on `COST` and the vector norm, not on the number of names."""
_PSEUDO_COUNT = 2.0
_MIN_VARIANCE = 0.25


class NameSVM:
    def __init__(self, names: pl.Series, labels: np.ndarray) -> None:
        blocks = extract_feature_blocks(names)
        features = np.concatenate([block.indices for block in blocks.values()])
        frequency = np.bincount(features, minlength=1 << BUCKET_BITS)
        self._is_known = frequency > 0
        known = np.flatnonzero(self._is_known)
        max_features = MAX_WEIGHTS // (labels.max() + 1)
        selected = known[np.argsort(-frequency[known], kind="stable")[:max_features]]
        # All other features share the last column, whose weights stay zero.
        self._width = len(selected) + 1
        self._columns = np.full(len(frequency), len(selected), np.int32)
        self._columns[selected] = np.arange(len(selected))

        vectors = reduce(add, self._normalise_blocks(blocks))
        variances = _compute_variances(vectors.astype(bool), labels)
        variances[-1] = 0
        self._weights, self._intercepts = fit_svms(vectors, labels, variances)

    def score_names(self, names: pl.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return scores by name and category, and whether each name has any known feature."""
        blocks = extract_feature_blocks(names)
        has_letters = np.diff(blocks["ending"].indptr) > 0
        has_known = (blocks["head"] @ self._is_known) | (blocks["concepts"] @ self._is_known)
        scores = reduce(add, (block @ self._weights for block in self._normalise_blocks(blocks)))
        return scores + self._intercepts, has_letters & has_known

    def _normalise_blocks(self, blocks: dict[str, sparse.csr_array]) -> Iterator[sparse.csr_array]:
        """Yield each block with rows of norm `BLOCK_WEIGHTS[name]`.

        Unknown features count towards the norm, so a name that has many of them scores low.
        """
        for name, block in blocks.items():
            sizes = np.diff(block.indptr)
            row_values = (BLOCK_WEIGHTS[name] / np.sqrt(sizes.clip(1))).astype(np.float32)
            arrays = (row_values.repeat(sizes), self._columns[block.indices], block.indptr)
            yield sparse.csr_array(arrays, (len(sizes), self._width))


def _compute_variances(is_present: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """Return prior variances by feature and category, which grow with the absolute log ratio."""
    category_frequency, counts = (
        table.astype(np.float32) for table in count_frequencies(is_present, labels)
    )
    prior = category_frequency / len(labels)
    inside = counts / prior + _PSEUDO_COUNT
    outside = (counts.sum(axis=1, keepdims=True) - counts) / (1 - prior) + _PSEUDO_COUNT
    return np.ascontiguousarray(np.abs(np.log(inside / outside)) ** 1.5 + _MIN_VARIANCE)


def fit_svms(
    vectors: sparse.csr_array, labels: np.ndarray, variances: np.ndarray, epochs: int = _EPOCHS
) -> tuple[np.ndarray, np.ndarray]:
    """Return one-vs-rest weights and intercepts for squared hinge loss + weight² / `variances`.

    Kept because a `LinearSVC` per category takes 30-60% more CPU time, with 24 to 33 categories.
    """
    weights, intercepts = np.zeros_like(variances), np.zeros(variances.shape[1])
    duals = np.zeros((len(labels), len(intercepts)), np.float32)
    csr_arrays = (vectors.indptr, vectors.indices, vectors.data)
    rng = np.random.default_rng(0)
    for _ in range(epochs):
        order = rng.permutation(len(labels))
        _run_epoch(*csr_arrays, labels, order, variances, duals, weights, intercepts)
    return weights, intercepts


@numba.njit(cache=True)
def _run_epoch(
    offsets: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    variances: np.ndarray,
    duals: np.ndarray,
    weights: np.ndarray,
    intercepts: np.ndarray,
) -> None:
    """Update `duals`, `weights` and `intercepts` by one epoch of dual coordinate descent."""
    diagonal = 0.5 / COST
    for row in order:
        entries = range(offsets[row], offsets[row + 1])
        scores = intercepts.astype(np.float32)
        for entry in entries:
            feature_weights, value = weights[features[entry]], values[entry]
            for category in range(len(scores)):
                scores[category] += value * feature_weights[category]
        for category in range(len(scores)):
            sign = 1.0 if category == labels[row] else -1.0
            dual = duals[row, category]
            if dual == 0 and sign * scores[category] >= 1:
                continue
            curvature = diagonal + 1
            for entry in entries:
                curvature += values[entry] ** 2 * variances[features[entry], category]
            step = max((1 - sign * scores[category] - diagonal * dual) / curvature, -dual)
            duals[row, category] += step
            intercepts[category] += sign * step
            for entry in entries:
                variance = variances[features[entry], category]
                weights[features[entry], category] += sign * step * values[entry] * variance
