"""Checks on a reranker and on its training samples."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from travel_dagster.core.checks import Check
from travel_dagster.rank.features.incoming import get_logged_column
from travel_dagster.rank.samples import Outcome, Samples
from travel_dagster.rank.training_set import MIN_LISTS
from travel_dagster.store.artifact import Artifact

MIN_POSITIVES = 15
LEAK_F1 = 0.9


def check_trained(model: Artifact) -> Check:
    list_count = model["figures"]["lists"]
    if model["members"]:
        return Check("trained", True, f"Learned from {list_count:,} requests.")
    message = f"It needs {MIN_LISTS} requests and has {list_count}, so lists are not reranked."
    return Check("trained", False, message)


def check_leaks(parts: Sequence[Samples], without: Sequence[str]) -> Check:
    """Fail if a logged column predicts an outcome so well that it must have been written later."""
    samples = Samples.concatenate(parts, without)
    logged = [name for name in samples.names if name.startswith("logged_")]
    outcomes = {
        "booked": samples.outcome >= Outcome.booked,
        "clicked": samples.outcome > Outcome.seen,
    }
    for name, (outcome, is_positive) in product(logged, outcomes.items()):
        values = samples.features[:, samples.names.index(name)]
        if is_positive.sum() >= MIN_POSITIVES and _compute_best_f1(values, is_positive) >= LEAK_F1:
            column = get_logged_column(name)
            message = (
                f"The logged column {column!r} gives away whether an item was {outcome}, so it "
                f'cannot have been known before. Add ignore = ["{column}"] to [tables.impressions].'
            )
            return Check("no_label_leak", False, message, blocking=True)
    message = f"None of {len(logged)} logged features reveals an outcome."
    return Check("no_label_leak", True, message, blocking=True)


def _compute_best_f1(values: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the best F1 of any rule "missing", "present", "above x" or "below x" on `values`."""
    best_f1 = 0.0
    for missing_key, sign in product((-np.inf, np.inf), (1, -1)):
        keys = np.where(np.isnan(values), missing_key, sign * values)
        order = np.argsort(keys)
        run_ends = np.flatnonzero(np.append(keys[order][1:] != keys[order][:-1], True))
        true_positives = np.cumsum(is_positive[order])[run_ends]
        f1_scores = 2 * true_positives / (run_ends + 1 + is_positive.sum())
        best_f1 = max(best_f1, float(f1_scores.max()))
    return best_f1
