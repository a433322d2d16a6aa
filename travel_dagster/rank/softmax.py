"""The listwise loss: the cross-entropy between each list's labels and the softmax of its scores."""

import numpy as np
from numba import njit

MAX_HESSIAN_LISTS = 2000
"""The Hessian only sets the direction of a step, so a sample of the lists is enough."""
LOSS_TOLERANCE = 1e-3
"""Fitting stops once a step lowers the loss by less than this per unit of target weight."""


@njit(cache=True, nogil=True)
def compute_softmax_loss(
    offsets: np.ndarray, scores: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each list's loss, and each row's first and second derivative.

    A list's weight is the sum of its `targets`.
    """
    losses = np.zeros(len(offsets) - 1)
    gradient, curvature = np.empty(len(scores), np.float32), np.empty(len(scores), np.float32)
    for list_index in range(len(losses)):
        rows = range(offsets[list_index], offsets[list_index + 1])
        max_score, normaliser, weight = -np.inf, 0.0, 0.0
        for row in rows:
            max_score = max(max_score, scores[row])
        for row in rows:
            gradient[row] = np.exp(np.float32(scores[row] - max_score))
            normaliser += gradient[row]
            weight += targets[row]
            losses[list_index] -= targets[row] * (scores[row] - max_score)
        losses[list_index] += weight * np.log(normaliser)
        for row in rows:
            probability = gradient[row] / normaliser
            gradient[row] = weight * probability - targets[row]
            curvature[row] = weight * probability * (1 - probability) + 1e-9
    return losses, gradient, curvature


def fit_linear(
    offsets: np.ndarray, x: np.ndarray, margin: np.ndarray, targets: np.ndarray, ridge: float
) -> np.ndarray:
    """Return the weights that minimise the loss of `margin + x @ weights` with an L2 penalty."""
    from scipy.optimize import minimize

    def evaluate_rows(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return compute_softmax_loss(offsets, margin + x @ weights.astype(np.float32), targets)

    def compute_objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        losses, gradient, _ = evaluate_rows(weights)
        return losses.sum() + ridge / 2 * weights @ weights, gradient @ x + ridge * weights

    def compute_penalised_hessian(weights: np.ndarray) -> np.ndarray:
        expected_targets = evaluate_rows(weights)[1] + targets
        return compute_hessian(offsets, x, expected_targets) + ridge * np.eye(len(weights))

    return minimize(
        compute_objective,
        np.zeros(x.shape[1]),
        method="trust-exact",
        jac=True,
        hess=compute_penalised_hessian,
        options={"gtol": LOSS_TOLERANCE * targets.sum(), "maxiter": 30},
    ).x


def compute_hessian(offsets: np.ndarray, x: np.ndarray, expected_targets: np.ndarray) -> np.ndarray:
    """Return the Hessian of the loss in the weights of `x`, estimated from a sample of lists."""
    stride = max(1, (len(offsets) - 1) // MAX_HESSIAN_LISTS)
    centred = _centre_rows(offsets, x, expected_targets, stride)
    return stride * (centred.T @ centred).astype(float)


@njit(cache=True, nogil=True)
def _centre_rows(
    offsets: np.ndarray, x: np.ndarray, weights: np.ndarray, stride: int
) -> np.ndarray:
    """Return `sqrt(weights) × (x - its list's weighted mean)` for every `stride`th list."""
    row_count = 0
    for list_index in range(0, len(offsets) - 1, stride):
        row_count += offsets[list_index + 1] - offsets[list_index]
    centred, output_row = np.empty((row_count, x.shape[1]), np.float32), 0
    for list_index in range(0, len(offsets) - 1, stride):
        rows = range(offsets[list_index], offsets[list_index + 1])
        sums, total_weight = np.zeros(x.shape[1], np.float32), 1e-30
        for row in rows:
            total_weight += weights[row]
            for column in range(x.shape[1]):
                sums[column] += weights[row] * x[row, column]
        scale = np.float32(1 / total_weight)
        for row in rows:
            root_weight = np.float32(np.sqrt(max(weights[row], 0)))
            for column in range(x.shape[1]):
                centred[output_row, column] = root_weight * (x[row, column] - scale * sums[column])
            output_row += 1
    return centred
