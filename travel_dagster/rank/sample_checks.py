"""Checks on the labels and the feature values of training samples. They only warn."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import polars as pl

from travel_dagster.core.checks import Check
from travel_dagster.rank.samples import Outcome, Samples

SAMPLE_CHECKS = ("label_balance", "feature_values")
MIN_LISTS, MAX_ROWS = 100, 4000
MIN_VARYING_SHARE = 0.2
"""Of the features. Many are constant or missing in any log, because it lacks their columns."""
MAX_DRIFT_FEATURES, MAX_MISSING_RISE, MAX_MEAN_SHIFT = 10, 0.5, 3.0
MAX_LISTED_NAMES = 8


def check_samples(samples: Samples) -> list[Check]:
    """Return the `SAMPLE_CHECKS` of one period's `samples`."""
    if len(samples) < MIN_LISTS:
        message = f"The period has {len(samples)} lists, and the check needs {MIN_LISTS}."
        return [Check(name, True, message) for name in SAMPLE_CHECKS]
    return [_check_label_balance(samples), _check_feature_values(samples)]


def _check_label_balance(samples: Samples) -> Check:
    is_positive = (samples.outcome != Outcome.seen) & (samples.outcome != Outcome.rejected)
    lists_without_negative = float(np.mean(samples.sum_by_list(~is_positive) == 0))
    message = (
        f"{is_positive.mean():.1%} of {len(is_positive):,} rows are positive, and "
        f"{lists_without_negative:.0%} of {len(samples):,} lists have no negative."
    )
    if is_positive.any() and lists_without_negative <= 0.5:
        return Check("label_balance", True, message)
    hint = "A ranker learns from lists with both. Check that the log has the items not chosen."
    return Check("label_balance", False, f"{message} {hint}")


def _check_feature_values(samples: Samples) -> Check:
    rows, names = _sample_rows(samples), samples.names
    is_nan = np.isnan(rows)
    is_missing = is_nan.all(axis=0)
    is_constant = (rows == rows[0]).all(axis=0)
    is_infinite = np.isinf(rows).any(axis=0)
    varying_count = len(names) - int(is_missing.sum() + is_constant.sum())
    sentences = [f"{varying_count} of {len(names)} features vary in {len(rows):,} sampled rows."]
    kinds = {"Infinite": is_infinite, "Always missing": is_missing, "Constant": is_constant}
    sentences += [
        f"{label}: {_format_names(list(compress(names, mask)))}."
        for label, mask in kinds.items()
        if mask.any()
    ]
    passed = not is_infinite.any() and varying_count >= MIN_VARYING_SHARE * len(names)
    return Check("feature_values", passed, " ".join(sentences))


def check_feature_drift(parts: Sequence[Samples], importance: pl.DataFrame) -> Check:
    """Compare the most important features between the last two of `parts`, which are periods.

    It fails if a feature has gone missing, or if its mean has moved by `MAX_MEAN_SHIFT` standard
    deviations. The request's context is left out, because the calendar always moves.
    """
    if len(parts) < 2 or min(map(len, parts[-2:])) < MIN_LISTS or importance.is_empty():
        return Check("feature_drift", True, f"It needs two periods of {MIN_LISTS} lists each.")
    earlier, newest = parts[-2:]
    names = [
        name
        for name in importance["feature"]
        if name in earlier.groups and newest.groups.get(name, "context") != "context"
    ][:MAX_DRIFT_FEATURES]
    earlier_rows, newest_rows = _sample_rows(earlier), _sample_rows(newest)
    problems = []
    for name in names:
        before = np.ma.masked_invalid(earlier_rows[:, earlier.names.index(name)].astype(float))
        after = np.ma.masked_invalid(newest_rows[:, newest.names.index(name)].astype(float))
        missing_before, missing_after = (1 - each.count() / each.size for each in (before, after))
        if missing_after - missing_before > MAX_MISSING_RISE:
            problems.append(
                f"{name} is missing in {missing_after:.0%} of rows, up from {missing_before:.0%}."
            )
        elif _has_mean_shifted(before.compressed(), after.compressed()):
            problems.append(
                f"The mean of {name} went from {before.mean():.3g} to {after.mean():.3g}."
            )
    if problems:
        hint = "Look for a column that was emptied or changed its unit."
        return Check("feature_drift", False, " ".join([*problems, hint]))
    message = (
        f"None of the {len(names)} most important features has gone missing or moved by "
        f"{MAX_MEAN_SHIFT:g} standard deviations since the previous period."
    )
    return Check("feature_drift", True, message)


def _has_mean_shifted(before: np.ndarray, after: np.ndarray) -> bool:
    if min(len(before), len(after)) < MIN_LISTS:
        return False
    return bool(0 < MAX_MEAN_SHIFT * before.std() < abs(after.mean() - before.mean()))


def _sample_rows(samples: Samples) -> np.ndarray:
    return np.asarray(samples.features[:: 1 + len(samples.features) // MAX_ROWS])


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + f" and {omitted_count} more" * (omitted_count > 0)
