"""Which rows of a log count in statistics and models, so that no account can dominate them.

- A user counts once for an item (or a search) and an event type within `REPEAT_INTERVAL`, and at
  most `MAX_DAILY_EVENTS` times for an event type within a day.
- A rejection or a low rating withdraws the user's earlier events on the item. So does a refund that
  leaves them no purchase of it.

Both rules depend only on earlier rows, so one pass over the log serves every period.
"""

import numpy as np
import polars as pl
from numba import njit

from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.clock import ALWAYS, DAY, NEVER
from travel_dagster.dataset.compact import argsort_dense
from travel_dagster.dataset.schema import LOW_RATING, NEGATIVE_KINDS, Event
from travel_dagster.kernels import inline_kernel
from travel_dagster.lists import compute_offsets

REPEAT_INTERVAL = 180 * DAY
"""The longest window of the item statistics, so that each of them counts a user once."""
MAX_DAILY_EVENTS = 200
PURCHASE, REFUND = Event.purchase.value, Event.refund.value


def compute_event_expiries(events: pl.DataFrame, is_low_rating: np.ndarray) -> np.ndarray:
    """Return the time until which each of `events` counts: `ALWAYS` if it never does."""
    subjects, kinds = get_column_array(events, "item"), get_column_array(events, "kind")
    is_search = subjects < 0
    searches = events.select("query", "city").filter(is_search).to_struct()
    subjects[is_search] = subjects.max(initial=0) + searches.rank("dense").to_numpy()
    kinds[is_low_rating] = LOW_RATING
    return _compute_expiries(events, subjects, kinds)


def flag_counted_impressions(impressions: pl.DataFrame) -> np.ndarray:
    """Return whether each row counts. Clicked and unclicked rows are bounded separately."""
    kinds = get_column_array(impressions, "clicked").astype(np.int8)
    return _compute_expiries(impressions, get_column_array(impressions, "item"), kinds) == NEVER


def _compute_expiries(log: pl.DataFrame, subjects: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    # Group 0 holds the rows without a user.
    groups = get_column_array(log, "user") + 1
    offsets = compute_offsets(np.bincount(groups, minlength=1))
    order = argsort_dense(groups, offsets)
    expiries = np.empty(log.height, np.int64)
    times = log["time"].to_numpy()
    expiries[order] = _scan_users(offsets, times[order], subjects[order], kinds[order])
    return expiries


@njit(cache=True, nogil=True)
def _scan_users(
    offsets: np.ndarray, times: np.ndarray, subjects: np.ndarray, kinds: np.ndarray
) -> np.ndarray:
    """Return the expiry of each row of a log that is sorted by user, then time."""
    expiries = np.full(len(times), NEVER, np.int64)
    subject_count = subjects.max() + 1 if len(subjects) else 0
    last_user = np.zeros(subject_count, np.int32)
    purchase_counts = np.zeros(subject_count, np.int32)
    # The counted rows of the current user on each subject, as a linked list from the newest.
    newest_row, previous_row = np.empty(subject_count, np.int32), np.empty(len(times), np.int32)
    day_starts, daily_counts = (
        np.empty(LOW_RATING + 1, np.int64),
        np.empty(LOW_RATING + 1, np.int64),
    )
    for user in range(1, len(offsets) - 1):
        day_starts[:] = ALWAYS
        for row in range(offsets[user], offsets[user + 1]):
            time, subject, kind = times[row], subjects[row], kinds[row]
            if last_user[subject] != user:
                last_user[subject], newest_row[subject], purchase_counts[subject] = user, -1, 0

            if kind == PURCHASE:
                purchase_counts[subject] += 1
            elif kind == REFUND and purchase_counts[subject] > 1:
                purchase_counts[subject] -= 1
            elif kind in NEGATIVE_KINDS:
                purchase_counts[subject] = 0
                newest_row[subject] = _withdraw_rows(
                    newest_row[subject], previous_row, kinds, expiries, time
                )

            if time - day_starts[kind] >= DAY:
                day_starts[kind], daily_counts[kind] = time, 0
            is_counted = daily_counts[kind] < MAX_DAILY_EVENTS
            earlier = newest_row[subject]
            while is_counted and earlier >= 0 and time - times[earlier] < REPEAT_INTERVAL:
                is_counted = kinds[earlier] != kind
                earlier = previous_row[earlier]
            if is_counted:
                previous_row[row], newest_row[subject] = newest_row[subject], row
                daily_counts[kind] += 1
            else:
                expiries[row] = ALWAYS
    return expiries


@inline_kernel
def _withdraw_rows(
    row: int, previous_row: np.ndarray, kinds: np.ndarray, expiries: np.ndarray, time: int
) -> int:
    """Expire and unlink the positive rows of the list from `row`; return its new first row."""
    newest_kept = oldest_kept = -1
    while row >= 0:
        if kinds[row] not in NEGATIVE_KINDS:
            expiries[row] = time
            if oldest_kept >= 0:
                previous_row[oldest_kept] = previous_row[row]
        else:
            newest_kept, oldest_kept = max(newest_kept, row), row
        row = previous_row[row]
    return newest_kept
