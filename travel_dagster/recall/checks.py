"""The `usable` check of a fitted recall model."""

import numpy as np

from travel_dagster.core.checks import Check
from travel_dagster.lists import Lists
from travel_dagster.store.artifact import Artifact

VECTOR_PARTS = ("trained", "vectors", "shares")
"""The names under which models store a vector for each item or type."""
MIN_VECTORS, MAX_MEAN_COSINE = 20, 0.99


def check_model(model: Artifact) -> Check:
    """Fail if `model` is empty, has infinite scores, or has vectors that all point one way."""
    parts = [part.scores if isinstance(part, Lists) else part for part in model.values()]
    arrays = [part for part in parts if isinstance(part, np.ndarray) and part.dtype.kind == "f"]
    if any(np.isinf(array).any() for array in arrays):
        return Check("usable", False, "The model holds infinite scores.")
    if arrays and not any(array.size for array in arrays):
        message = "The model is empty: the events that it learns from have not occurred yet."
        return Check("usable", False, message)
    for vectors in (model.get(name) for name in VECTOR_PARTS):
        if isinstance(vectors, np.ndarray) and vectors.ndim == 2:
            return _check_vectors(vectors)
    for lists in model.values():
        if isinstance(lists, Lists):
            message = (
                f"{np.count_nonzero(np.diff(lists.offsets)):,} of its {len(lists):,} stored lists "
                f"have entries, with {np.count_nonzero(np.bincount(lists.items)):,} distinct ids "
                "among them. Every score is finite."
            )
            return Check("usable", True, message)
    return Check("usable", True, "The model is not empty, and has no infinite value.")


def _check_vectors(vectors: np.ndarray) -> Check:
    norms = np.linalg.norm(vectors, axis=1)
    count = np.count_nonzero(norms)
    message = f"{count:,} of its {len(vectors):,} vectors are trained"
    if count < MIN_VECTORS or vectors.shape[1] < 2:
        return Check("usable", True, f"{message}.")
    # The squared norm of the sum of unit vectors is the sum of the cosines of all pairs.
    total = np.einsum("i,ij->j", 1 / np.where(norms > 0, norms, np.inf), vectors)
    mean_cosine = (float(np.square(total).sum()) - count) / (count * (count - 1))
    message += f", and the mean cosine between two of them is {mean_cosine:.2f}."
    if mean_cosine <= MAX_MEAN_COSINE:
        return Check("usable", True, message)
    return Check("usable", False, f"{message} They have collapsed, and cannot tell items apart.")
