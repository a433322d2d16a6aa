"""Each user's items, as the input of the collaborative sources."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numba import njit

from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.compact import argsort_dense
from travel_dagster.lists import Lists, compute_offsets


@dataclass(frozen=True)
class Baskets:
    """Each user's latest items or queries, oldest first."""

    offsets: np.ndarray
    items: np.ndarray
    steps: np.ndarray
    """Increases by one from each distinct time to the next."""
    size: int

    @classmethod
    def from_events(
        cls, events: pl.DataFrame, column: str, size: int, longest: int, repeats: bool = False
    ) -> "Baskets":
        """Build from the codes in `column`, which are below `size`, of time-ordered `events`.

        Each user keeps at most `longest` entries, which bounds the quadratic cost of counting
        pairs.
        """
        users = get_column_array(events, "user")
        offsets = compute_offsets(np.bincount(users))
        order = argsort_dense(users, offsets)
        items, times = get_column_array(events, column), get_column_array(events, "time")
        return cls(*_select_latest(offsets, order, items, times, size, longest, repeats), size)

    @property
    def lists(self) -> Lists:
        return Lists(self.offsets, self.items, np.ones(len(self.items), np.float32))


@njit(cache=True, nogil=True)
def _select_latest(
    offsets: np.ndarray,
    order: np.ndarray,
    event_items: np.ndarray,
    event_times: np.ndarray,
    item_count: int,
    max_length: int,
    repeats: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the offsets, items and steps of `Baskets`. The arrays are filled from their ends."""
    basket_offsets = np.zeros_like(offsets)
    items, steps = np.empty(len(order), np.int32), np.empty(len(order), np.int32)
    last_user, last_step = np.full(item_count, -1, np.int32), np.zeros(item_count, np.int32)
    start = basket_offsets[-1] = len(order)
    for user in range(len(offsets) - 2, -1, -1):
        step, instant = 0, 0
        for index in range(offsets[user + 1] - 1, offsets[user] - 1, -1):
            item, time = event_items[order[index]], event_times[order[index]]
            # Even with repeats, consecutive events on one item are one step.
            if last_user[item] == user and (not repeats or last_step[item] == step):
                continue
            if basket_offsets[user + 1] - start == max_length:
                break
            if time != instant:
                step, instant = step - 1, time
            start -= 1
            items[start], steps[start] = item, step
            last_user[item], last_step[item] = user, step
        basket_offsets[user] = start
    return basket_offsets - start, items[start:], steps[start:]
