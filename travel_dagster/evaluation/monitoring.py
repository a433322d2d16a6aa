"""Signs that the log, or the models' accuracy, has changed more than sampling noise explains."""

import numpy as np
import polars as pl

from travel_dagster.core.checks import Check
from travel_dagster.core.intervals import compute_interval
from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.verdicts import MIN_USERS
from travel_dagster.lists import take

MAX_WEEKS, REFERENCE_WEEKS = 26, 4
MIN_WEEKLY_EVENTS = 50
DRIFT_LABELS = {
    "event_type_drift": "event types",
    "city_drift": "cities",
    "category_drift": "categories",
}
MAX_BINS = 10
"""The most frequent codes get a bin each, and the rest share one more."""
NO_REFERENCE = "The log is too short or too sparse to have a usual week."
QUALITY_SCHEMA = {
    "period": pl.String,
    **dict.fromkeys(("requests", "users"), pl.Int64),
    **dict.fromkeys(("ndcg", "ndcg_low", "ndcg_high"), pl.Float64),
}


def compute_weekly_activity(dataset: Dataset) -> pl.DataFrame:
    """Return a row a week. Weeks end at the last event, so the newest is as long as the others."""
    events, last_day = dataset.events, dataset.events["day"][-1]
    weeks_ago = (last_day - get_column_array(events, "day")) // 7
    # The oldest week may be incomplete.
    week_count = max(1, (last_day - events["day"][0] + 1) // 7)
    categories = take(
        get_column_array(dataset.items, "code.category"), get_column_array(events, "item"), -1
    )
    code_columns = (get_column_array(events, "kind"), get_column_array(events, "city"), categories)
    event_counts, rows = np.bincount(weeks_ago, minlength=week_count), []
    for week in reversed(range(min(MAX_WEEKS, week_count))):
        reference_counts = event_counts[week + 1 : min(week + 1 + REFERENCE_WEEKS, week_count)]
        bounds = [-week - len(reference_counts), -week, 1 - week]
        reference_start, start, end = np.searchsorted(-weeks_ago, bounds)
        current, reference = slice(start, end), slice(reference_start, start)
        # One user's events are correlated, so the effective sample size is the user count.
        user_counts = events["user"][current].n_unique(), events["user"][reference].n_unique()
        drifts = {
            name: compute_stability_index(codes[current], codes[reference], user_counts)
            for name, codes in zip(DRIFT_LABELS, code_columns, strict=True)
        }
        rows.append(
            {
                "week_ending": last_day - 7 * week,
                "events": int(event_counts[week]),
                "usual_events": np.median(reference_counts) if len(reference_counts) else None,
                "users": user_counts[0],
                **drifts,
            }
        )
    float_columns = dict.fromkeys(["usual_events", *DRIFT_LABELS], pl.Float64)
    return pl.DataFrame(rows, schema_overrides=float_columns).cast({"week_ending": pl.Date})


def compute_stability_index(
    current: np.ndarray, reference: np.ndarray, sample_sizes: tuple[int, int]
) -> float | None:
    """Return the population stability index of two samples of codes, or None if one is too small.

    Its expected value for two samples of `sample_sizes` from one distribution is subtracted.
    """
    if min(sample_sizes) < MIN_USERS:
        return None
    dense_codes = np.unique(np.concatenate([current, reference]), return_inverse=True)[1]
    frequency_ranks = np.argsort(np.argsort(-np.bincount(dense_codes), kind="stable"))
    bins = np.minimum(frequency_ranks, MAX_BINS)[dense_codes]
    samples = np.split(bins, [len(current)])
    histograms = [np.bincount(sample, minlength=bins.max() + 1) + 0.5 for sample in samples]
    p, q = (histogram / histogram.sum() for histogram in histograms)
    bias = (len(p) - 1) * (1 / sample_sizes[0] + 1 / sample_sizes[1])
    return max(0.0, float(np.sum((p - q) * np.log(p / q)) - bias))


def check_volume(weeks: pl.DataFrame, factor: float) -> Check:
    """Fail if the newest week has `factor` times more or fewer events than a usual one."""
    actual, expected = weeks.select("events", "usual_events").row(-1)
    if expected is None or max(actual, expected) < MIN_WEEKLY_EVENTS:
        return Check("volume", True, NO_REFERENCE)
    message = (
        f"The last seven days hold {actual:,} events, where a usual week holds {expected:,.0f}."
    )
    if expected / factor <= actual <= expected * factor:
        return Check("volume", True, message)
    hint = f"Look for {'missing' if actual < expected else 'repeated'} files."
    return Check("volume", False, f"{message} {hint}")


def check_drift(weeks: pl.DataFrame, limit: float) -> Check:
    """Fail if a stability index of the newest week exceeds `limit`."""
    newest = weeks.row(-1, named=True)
    indexes = {
        label: newest[name] for name, label in DRIFT_LABELS.items() if newest[name] is not None
    }
    if not indexes:
        return Check("drift", True, NO_REFERENCE)
    label = max(indexes, key=indexes.__getitem__)
    message = (
        f"Over the last seven days the mix of {label} has moved most: "
        f"stability index {indexes[label]:.2f}, where the limit is {limit:g}."
    )
    return Check("drift", indexes[label] <= limit, message)


def compute_period_quality(backtests: BacktestResults | None, strategy: str) -> pl.DataFrame:
    """Return the NDCG of `strategy` and its 95% interval in each evaluated period."""
    rows = []
    if backtests:
        ndcg = backtests.get_metric_values("ndcg")[:, backtests.strategies.index(strategy)]
        for period in backtests.requests["period"].unique(maintain_order=True):
            is_in_period = backtests.requests["period"] == period
            users = backtests.requests["traveller"].filter(is_in_period)
            mean, low, high, _ = compute_interval(ndcg[is_in_period.to_numpy()], users)
            rows.append((period, len(users), users.n_unique(), mean, low, high))
    return pl.DataFrame(rows, QUALITY_SCHEMA, orient="row")


def check_quality(periods: pl.DataFrame, max_drop: float) -> Check:
    """Fail if the newest period's interval is below earlier periods by the share `max_drop`."""
    if periods.height < 2 or periods["users"][-1] < MIN_USERS:
        message = "Too little has been measured to compare the newest period with earlier ones."
        return Check("quality", True, message)
    earlier, newest = periods.head(-1), periods.row(-1, named=True)
    expected = float(np.average(earlier["ndcg"], weights=earlier["requests"]))
    message = (
        f"NDCG is {newest['ndcg']:.4f} in {newest['period']} (95% interval "
        f"{newest['ndcg_low']:.4f} to {newest['ndcg_high']:.4f}), against {expected:.4f} in "
        "earlier periods."
    )
    return Check("quality", newest["ndcg_high"] >= (1 - max_drop) * expected, message)
