"""Every user's events, and the part of them that is visible to a request."""

from collections.abc import Iterable
from dataclasses import dataclass
from zlib import crc32

import numpy as np
import polars as pl
from numba import njit

from travel_dagster.dataset.clock import DAY, NEVER
from travel_dagster.dataset.schema import LOW_RATING, NEGATIVE_KINDS, SKIP, Event
from travel_dagster.dataset.vocabulary import MISSING
from travel_dagster.kernels import inline_kernel
from travel_dagster.kernels.selection import find_lower_bound
from travel_dagster.lists import Lists, compute_offsets, compute_row_indices, concatenate_ranges

REJECT, REFUND, PURCHASE = Event.reject.value, Event.refund.value, Event.purchase.value
HISTORY_LENGTH = 200
FIELDS = {
    "time": np.int64,
    "item": np.int32,
    "kind": np.int8,
    "dwell": np.float32,
    "query": np.int32,
    "session": np.int32,
}
BOOKING_FIELDS = ("nightly_price", "guests")
"""Further float32 columns of a log that has stays."""
NIGHTLY_PRICE = (pl.col("price") / pl.col("nights")).alias("nightly_price")
IDENTITY_FIELDS = ("time", "item", "kind", "query")
"""A user's events that agree in these fields are the same event."""
Arrays = tuple[np.ndarray, ...]


def hash_ids(ids: Iterable[str | None]) -> np.ndarray:
    """Return a non-negative 30-bit code for each of `ids`, or `MISSING` for None.

    The codes need no vocabulary. They are only compared within one user's history.
    """
    return np.array(
        [MISSING if text is None else crc32(text.encode()) >> 2 for text in ids], np.int32
    )


@dataclass(frozen=True)
class History:
    """Each request's latest events from strictly before it, newest first, as one ragged array."""

    offsets: np.ndarray
    request: np.ndarray
    """The request that each event belongs to."""
    time: np.ndarray
    item: np.ndarray
    """Below `MISSING` for an item that the catalogue lacks. `MISSING` for a search, and for a
    negative signal and the events that it withdraws, so that these never raise an item."""
    kind: np.ndarray
    dwell: np.ndarray
    query: np.ndarray
    session: np.ndarray
    """The `hash_ids` code of `session_id`."""
    age: np.ndarray
    """Days before the request."""
    step: np.ndarray
    """For the newest event on each item, the number of distinct later times among such events.
    Otherwise -1."""

    def __len__(self) -> int:
        return len(self.offsets) - 1


@dataclass(frozen=True)
class Log:
    """Events sorted by user, time, item and kind, whatever their order in the files."""

    offsets: np.ndarray
    columns: dict[str, np.ndarray]
    end: int = NEVER
    """Rows from this time on are hidden, so that all periods can share the same arrays."""

    def __post_init__(self) -> None:
        # Releases of format 1 have no sessions.
        if "session" not in self.columns:
            self.columns["session"] = np.full(len(self.columns["time"]), MISSING, np.int32)

    @classmethod
    def from_events(
        cls, events: pl.DataFrame, skips: pl.DataFrame, low_ratings: pl.DataFrame, user_count: int
    ) -> "Log":
        """Build the log of `events`, with a further row for each of `skips` and `low_ratings`."""
        missing = pl.lit(MISSING, pl.Int32)
        markers = [
            frame.select("user", "time", "item", kind=pl.lit(kind, pl.Int8))
            for frame, kind in ((skips, SKIP), (low_ratings, LOW_RATING))
        ]
        marker_rows = pl.concat(markers).with_columns(query=missing, session=missing)
        fields = FIELDS
        if "nights" in events:
            events = events.with_columns(NIGHTLY_PRICE)
            fields = FIELDS | dict.fromkeys(BOOKING_FIELDS, np.float32)
        rows = pl.concat([events.select("user", *fields), marker_rows], how="diagonal")
        rows = rows.sort(list(dict.fromkeys(["user", *IDENTITY_FIELDS, *fields])))
        columns = {name: rows[name].to_numpy().astype(dtype) for name, dtype in fields.items()}
        return cls(
            compute_offsets(np.bincount(rows["user"].to_numpy(), minlength=user_count)), columns
        )

    @property
    def has_stays(self) -> bool:
        return BOOKING_FIELDS[0] in self.columns

    def with_recent(
        self, users: np.ndarray, owners: np.ndarray, recent: dict[str, np.ndarray]
    ) -> "Log":
        """Return a log whose user n has the rows of `users[n]`, and of `recent` with owner n."""
        stored_offsets, stored_rows = concatenate_ranges(
            *self._get_row_ranges(users, np.full(len(users), NEVER))
        )
        columns = {
            name: np.append(self.columns[name][stored_rows], recent[name]) for name in recent
        }
        sort_keys = [recent[name] for name in ("session", "dwell", *reversed(IDENTITY_FIELDS))]
        order = np.lexsort([*sort_keys, owners])
        offsets, rows = _merge_rows(
            stored_offsets,
            owners[order],
            len(stored_rows) + order,
            tuple(columns[name] for name in IDENTITY_FIELDS),
        )
        return Log(offsets, {name: values[rows] for name, values in columns.items()})

    def get_history(
        self,
        users: np.ndarray,
        times: np.ndarray,
        item_count: int,
        skips: bool = False,
        length: int = HISTORY_LENGTH,
    ) -> History:
        """Return the latest `length` events of each of `users`, or their skips, before `times`."""
        columns = self.columns
        offsets, rows, history_items, step = _select_latest_rows(
            *self._get_row_ranges(users, times),
            columns["time"],
            columns["item"],
            columns["kind"],
            item_count,
            skips,
            length,
        )
        request = compute_row_indices(offsets)
        fields = {name: columns[name].take(rows) for name in FIELDS if name != "item"}
        age = (times.take(request) - fields["time"]) / DAY
        return History(offsets, request, **fields, item=history_items, age=age, step=step)

    def compute_idle_days(self, users: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the days since the last event of each of `users` before `times`, or NaN."""
        return _compute_idle_days(*self._get_row_ranges(users, times), self.columns["time"], times)

    def get_items_of_kind(self, users: np.ndarray, times: np.ndarray, kind: int) -> Lists:
        """Return the item of every event of `kind` by each of `users` before `times`."""
        return Lists(
            *_select_items_of_kind(
                *self._get_row_ranges(users, times),
                self.columns["item"],
                self.columns["kind"],
                kind,
            )
        )

    def get_bookings(
        self, users: np.ndarray, times: np.ndarray, kind: int
    ) -> dict[str, np.ndarray]:
        """Return the `BOOKING_FIELDS` of each entry of `get_items_of_kind`."""
        _, rows = concatenate_ranges(*self._get_row_ranges(users, times))
        rows = rows[(self.columns["kind"][rows] == kind) & (self.columns["item"][rows] >= 0)]
        return {name: self.columns[name][rows] for name in BOOKING_FIELDS}

    def get_rejected_items(
        self, users: np.ndarray, times: np.ndarray, target: int, item_count: int
    ) -> Lists:
        """Return the items that each user rejected or rated low, with no `target` event since."""
        item, kind = self.columns["item"], self.columns["kind"]
        return Lists(
            *_select_rejected_items(
                *self._get_row_ranges(users, times), item, kind, target, item_count
            )
        )

    def _get_row_ranges(
        self, users: np.ndarray, times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return find_rows_before(
            self.offsets, self.columns["time"], users, np.minimum(times, self.end)
        )


@njit(cache=True, nogil=True)
def _compute_idle_days(
    start: np.ndarray, stop: np.ndarray, row_times: np.ndarray, times: np.ndarray
) -> np.ndarray:
    days = np.full(len(times), np.nan)
    for request in range(len(times)):
        if stop[request] > start[request]:
            days[request] = (times[request] - row_times[stop[request] - 1]) / DAY
    return days


@njit(cache=True, nogil=True)
def _select_items_of_kind(
    start: np.ndarray, stop: np.ndarray, item: np.ndarray, kind: np.ndarray, selected_kind: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets = np.zeros(len(start) + 1, np.int64)
    items = np.empty(stop.sum() - start.sum(), np.int32)
    item_count = 0
    for request in range(len(start)):
        for row in range(start[request], stop[request]):
            if kind[row] == selected_kind and item[row] >= 0:
                items[item_count] = item[row]
                item_count += 1
        offsets[request + 1] = item_count
    return offsets, items[:item_count], np.ones(item_count, np.float32)


@njit(cache=True, nogil=True)
def _select_rejected_items(
    start: np.ndarray,
    stop: np.ndarray,
    item: np.ndarray,
    kind: np.ndarray,
    target: int,
    catalogue_size: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets = np.zeros(len(start) + 1, np.int64)
    items = np.empty(stop.sum() - start.sum(), np.int32)
    last_request_by_item = np.zeros(catalogue_size, np.int32)
    item_count = 0
    for request in range(len(start)):
        for row in range(stop[request] - 1, start[request] - 1, -1):
            if kind[row] in (REJECT, LOW_RATING, target) and item[row] >= 0:
                if kind[row] != target and last_request_by_item[item[row]] != request + 1:
                    items[item_count] = item[row]
                    item_count += 1
                last_request_by_item[item[row]] = request + 1
        offsets[request + 1] = item_count
    return offsets, items[:item_count], np.ones(item_count, np.float32)


@inline_kernel
def _find_item(items: np.ndarray, start: int, stop: int, item: int) -> int:
    """Return the first index of `item` in `items` from `start` to `stop`, or `stop`."""
    while start < stop and items[start] != item:
        start += 1
    return start


@njit(cache=True, nogil=True)
def find_rows_before(
    offsets: np.ndarray, row_times: np.ndarray, users: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop of the rows of each of `users` strictly before `times`."""
    start, stop = np.zeros(len(users), np.int64), np.zeros(len(users), np.int64)
    for index, user in enumerate(users):
        if 0 <= user < len(offsets) - 1:
            start[index] = offsets[user]
            stop[index] = find_lower_bound(row_times, start[index], offsets[user + 1], times[index])
    return start, stop


@njit(cache=True, nogil=True)
def _select_latest_rows(
    start: np.ndarray,
    stop: np.ndarray,
    time: np.ndarray,
    item: np.ndarray,
    kind: np.ndarray,
    item_count: int,
    skips: bool,
    length: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the offsets, log rows, items and steps of a `History`."""
    capacity = np.minimum(stop - start, length).sum()
    offsets = np.zeros(len(start) + 1, np.int64)
    rows, items = np.empty(capacity, np.int64), np.empty(capacity, np.int32)
    steps = np.full(capacity, -1, np.int32)
    last_request_by_item = np.full(item_count, -1, np.int32)
    # The items with a negative signal, and how many earlier purchases of each it withdraws.
    negated_items, withdrawals = np.empty(length + 1, np.int32), np.empty(length + 1, np.int64)
    row_count = 0
    for request in range(len(start)):
        step, instant, negated_count = -1, 0, 0
        for row in range(stop[request] - 1, start[request] - 1, -1):
            if row_count - offsets[request] == length:
                break
            if (kind[row] == SKIP) != skips:
                continue

            code = item[row]
            index = _find_item(negated_items, 0, negated_count, code)
            if kind[row] in NEGATIVE_KINDS:
                if index == negated_count:
                    negated_items[index], withdrawals[index] = code, 0
                    negated_count = min(negated_count + 1, length)
                withdrawals[index] += 1 if kind[row] == REFUND else length
                code = MISSING
            elif index < negated_count:
                withdrawals[index] -= kind[row] == PURCHASE
                code = MISSING if withdrawals[index] >= 0 else code
            if kind[row] == LOW_RATING:
                continue

            if code >= 0:
                is_newest = last_request_by_item[code] != request
                last_request_by_item[code] = request
            else:
                is_newest = (
                    code != MISSING
                    and _find_item(items, offsets[request], row_count, code) == row_count
                )
            if is_newest:
                if step < 0 or time[row] != instant:
                    step, instant = step + 1, time[row]
                steps[row_count] = step
            rows[row_count], items[row_count] = row, code
            row_count += 1
        offsets[request + 1] = row_count
    return offsets, rows[:row_count], items[:row_count], steps[:row_count]


@njit(cache=True, nogil=True)
def _merge_rows(
    stored_offsets: np.ndarray, recent_owners: np.ndarray, recent_rows: np.ndarray, columns: Arrays
) -> tuple[np.ndarray, np.ndarray]:
    """Return offsets and rows that interleave each user's sorted stored and recent rows."""
    offsets = np.zeros_like(stored_offsets)
    rows = np.empty(stored_offsets[-1] + len(recent_rows), np.int64)
    row_count = recent_index = 0
    for user in range(len(offsets) - 1):
        stored, stop = stored_offsets[user], stored_offsets[user + 1]
        while recent_index < len(recent_rows) and recent_owners[recent_index] == user:
            recent = recent_rows[recent_index]
            recent_index += 1
            identity = _get_identity(columns, recent)
            while stored < stop and _get_identity(columns, stored) <= identity:
                rows[row_count] = stored
                row_count, stored = row_count + 1, stored + 1
            # A recent event that this log already has would count twice.
            if stored == stored_offsets[user] or _get_identity(columns, stored - 1) != identity:
                rows[row_count] = recent
                row_count += 1
        for row in range(stored, stop):
            rows[row_count] = row
            row_count += 1
        offsets[user + 1] = row_count
    return offsets, rows[:row_count]


@inline_kernel
def _get_identity(columns: Arrays, row: int) -> tuple[int, int, int, int]:
    time, item, kind, query = columns
    return time[row], item[row], kind[row], query[row]
