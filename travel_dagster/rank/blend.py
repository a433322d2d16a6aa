"""The reranker's base model: a mixture of the sources, corrected by an L2-penalised linear model.

With a few thousand training requests, trees lose to a simple rule. This model has few enough
weights to be learned from them.
"""

from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from travel_dagster.kernels import inline_kernel
from travel_dagster.rank.lifts import IDLE_BANDS, get_idle_band
from travel_dagster.rank.samples import Samples
from travel_dagster.rank.softmax import fit_linear
from travel_dagster.store.artifact import Artifact

GATES = len(IDLE_BANDS) + 1
"""Users last seen today, this month, earlier or never each get their own mixture."""
MIN_GATE_ROWS = 10
EM_ITERATIONS = 40
SHARE_FLOOR = np.float32(1e-4)
"""Added to a share before its log is taken."""
CLIP = np.float32(5)
MIXTURE = "source_mixture"
POPULARITY = "popularity_medium"
INCOMING_POSITION = "incoming_position"


@dataclass(frozen=True)
class SourceMixture:
    sources: np.ndarray
    """The indices of the feature columns that are log shares."""
    gate: int
    """The index of the column `idle_days`, or -1."""
    mixture: np.ndarray
    """Mixture weights, by gate and source."""

    @staticmethod
    def fit(samples: Samples, targets: np.ndarray) -> "SourceMixture":
        is_share = [
            (group == "sources" and name.endswith("_score")) or name == POPULARITY
            for name, group in samples.groups.items()
        ]
        sources = np.flatnonzero(is_share)
        gate = samples.names.index("idle_days") if "idle_days" in samples.groups else -1
        positives = samples.features[targets > 0]
        shares, gates = _recover_shares(positives, sources), _assign_gates(positives, gate)
        return SourceMixture(sources, gate, _fit_mixture(shares, gates, targets[targets > 0]))


@dataclass(frozen=True)
class Blend:
    sources: np.ndarray
    gate: int
    mixture: np.ndarray
    """These three fields are those of `SourceMixture`."""
    centre: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    """A coefficient for each standardised feature, then one for the log mixture."""

    @classmethod
    def fit(
        cls, samples: Samples, targets: np.ndarray, margin: np.ndarray, ridge: float
    ) -> "Blend":
        """Fit to `targets`, with `margin` added to the scores and an L2 penalty of `ridge`.

        The penalty shrinks towards the incoming order if there is one, else the plain mixture.
        """
        x = samples.features
        centre, scale = _fit_standardisation(x[:: 1 + len(x) // 50_000])
        prior = np.zeros(x.shape[1] + 1, np.float32)
        if INCOMING_POSITION in samples.groups:
            column = samples.names.index(INCOMING_POSITION)
            prior[column] = -1 / scale[column] if scale[column] else 0
        else:
            prior[-1] = 1
        blend = cls(
            **vars(SourceMixture.fit(samples, targets)), centre=centre, scale=scale, weights=prior
        )
        design = blend.build_design(x)
        correction = fit_linear(samples.offsets, design, margin + design @ prior, targets, ridge)
        return replace(blend, weights=prior + correction.astype(np.float32))

    def build_design(self, x: np.ndarray) -> np.ndarray:
        """Return the design matrix: the standardised columns of `x`, then the log mixture."""
        x = np.ascontiguousarray(x)
        # Allocated here because NumPy requests huge pages and Numba does not.
        design = np.empty((len(x), x.shape[1] + 1), np.float32)
        _standardise_rows(x, self.centre, self.scale, design)
        design[:, -1] = self._score_rows(x, np.ones(1, np.float32))
        return design

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return the design matrix of `x` times `weights`, with no dependence between rows."""
        return self._score_rows(np.ascontiguousarray(x), self.weights)

    def _score_rows(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        gates = _assign_gates(x, self.gate)
        return _compute_scores(
            x, self.centre, self.scale, self.sources, gates, self.mixture, weights
        )

    def to_artifact(self) -> Artifact:
        return dict(vars(self))


def standardise(x: np.ndarray) -> np.ndarray:
    """Turn the columns of `x` into clipped z-scores in place. A missing value becomes 0."""
    _standardise_rows(x, *_fit_standardisation(x[:: 1 + len(x) // 20_000]), x)
    return x


def _recover_shares(x: np.ndarray, sources: np.ndarray) -> np.ndarray:
    return np.maximum(np.exp(np.nan_to_num(x[:, sources], nan=-50)) - SHARE_FLOOR, 0) + 1e-7


def _assign_gates(x: np.ndarray, gate: int) -> np.ndarray:
    return get_idle_band(x[:, gate]) if gate >= 0 else np.zeros(len(x), np.int64)


def _fit_mixture(shares: np.ndarray, gates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit each gate's mixture by expectation-maximisation, with a pseudo-count of 1 per source."""
    mixture = np.ones((GATES, shares.shape[1]))
    for gate in range(GATES):
        # A gate with too few rows is fitted on all rows. For example, no training request has an
        # unknown user if every order follows a view.
        rows = gates == gate if (gates == gate).sum() >= MIN_GATE_ROWS else slice(None)
        gate_shares, gate_weights = shares[rows].astype(float), weights[rows]
        for _ in range(EM_ITERATIONS if shares.shape[1] else 0):
            likelihoods = gate_shares @ mixture[gate]
            mixture[gate] = 1 + mixture[gate] * ((gate_weights / likelihoods) @ gate_shares)
    return (mixture / np.maximum(mixture.sum(axis=1, keepdims=True), 1)).astype(np.float32)


def _fit_standardisation(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and scale factor, ignoring values that are not finite."""
    is_finite = np.isfinite(x)
    counts = np.maximum(is_finite.sum(axis=0), 1)
    centre = np.where(is_finite, x, 0).sum(axis=0, dtype=float) / counts
    deviations = np.where(is_finite, np.abs(x - centre), 0)
    std = np.sqrt((deviations**2).sum(axis=0) / counts)
    # A rare flag has a small standard deviation, and must not be clipped.
    min_divisor = np.minimum(deviations.max(axis=0, initial=0), 5) / CLIP
    scale = np.where(std > 1e-6, 1 / np.maximum(np.maximum(std, min_divisor), 1e-6), 0)
    # A column that is constant or missing becomes 1 or 0.
    is_flag = (scale == 0) & is_finite.any(axis=0) & ~is_finite.all(axis=0)
    return (centre - is_flag).astype(np.float32), (scale + is_flag).astype(np.float32)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _compute_scores(
    x: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    sources: np.ndarray,
    gates: np.ndarray,
    mixture: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Score one row at a time, because BLAS would round a row differently in another batch.

    If `weights` has a single element, only the log mixture is scored.
    """
    scores, min_log_share = np.empty(len(x), np.float32), np.float32(np.log(SHARE_FLOOR) + 1e-4)
    active_sources = np.empty(len(sources) + 1, np.uint64)
    for row in range(len(x)):
        linear_score = np.float32(0)
        for column in range(len(weights) - 1):
            z_score = _compute_z_score(x[row, column], centre[column], scale[column])
            linear_score += z_score * weights[column]
        # Most shares are 0 or NaN, and need no `exp`.
        active_count = np.uint64(0)
        for source in range(len(sources)):
            active_sources[active_count] = source
            active_count += np.uint64(x[row, np.uint64(sources[source])] > min_log_share)
        mixed_share, gate = np.float32(1e-5), np.uint64(gates[row])
        for slot in range(active_count):
            active = active_sources[slot]
            share = np.exp(x[row, np.uint64(sources[active])]) - SHARE_FLOOR
            mixed_share += mixture[gate, active] * share
        scores[row] = linear_score + weights[-1] * np.log(mixed_share)
    return scores


@njit(cache=True, nogil=True)
def _standardise_rows(
    x: np.ndarray, centre: np.ndarray, scale: np.ndarray, design: np.ndarray
) -> None:
    for row in range(len(x)):
        for column in range(x.shape[1]):
            design[row, column] = _compute_z_score(x[row, column], centre[column], scale[column])


@inline_kernel
def _compute_z_score(value: np.float32, centre: np.float32, scale: np.float32) -> np.float32:
    """Return the z-score of `value`, clipped to ±`CLIP`, or 0 for NaN."""
    z_score = (value - centre) * scale
    clipped = z_score if z_score > -CLIP else -CLIP
    clipped = clipped if clipped < CLIP else CLIP
    return clipped if z_score == z_score else np.float32(0)
