"""A batch of requests, with everything that may be known when each is made."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numba import njit

from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.clock import WallClock, to_wall_clock
from travel_dagster.dataset.log import HISTORY_LENGTH, History, Log
from travel_dagster.dataset.order_feed import OrderFeed
from travel_dagster.dataset.stays import Stays
from travel_dagster.lists import Lists, compute_row_indices, take

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """Requests as arrays with one entry each.

    Codes are negative where missing, and can be newer than a model: use `lists.take`.
    """

    catalogue: Catalogue
    log: Log
    log_index: np.ndarray
    """The user's index in `log`."""
    time: np.ndarray
    user: np.ndarray
    home: np.ndarray
    age: np.ndarray
    city: np.ndarray
    """The city being browsed."""
    position: np.ndarray
    """The user's position, as `geo.to_points` gives it."""
    query: np.ndarray
    anchor: np.ndarray
    """The item that the request is about, such as the page being viewed. It is never offered."""
    category: np.ndarray
    """The required category, as a code of `catalogue.categories.vocabulary`."""
    tag: list[str | None]
    """The required tag."""
    context: dict[str, np.ndarray]
    """Declared context: codes for text, else numbers."""
    session: np.ndarray
    """The `log.hash_ids` code of `session_id`."""
    offered: Lists | None = None
    """The caller's own items to rerank, in place of recall, each list in its incoming order.

    An item's score is its incoming position from 1, or NaN if no ranker of the caller's gave it.
    """
    logged: dict[str, np.ndarray] = field(default_factory=dict)
    """The logged features of the offered items: float32 arrays, or object arrays of text."""
    external_ids: Mapping[str, Sequence[str | None] | pl.Series] = field(default_factory=dict)
    """Where they are known: `request_id`, `user_id`, and the `item_id` of each offered item."""
    stays: Stays | None = None
    """The dates, party and budget, unless no request has any."""
    excluded: Lists | None = None
    """The items of each request's `exclude`."""
    order_feed: OrderFeed | None = None
    """All users' orders. A request may use only those from before it."""
    traced: bool = False
    """Whether the filters' verdicts will be shown, so that sources must not filter in advance."""
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.time)

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, which is called once for each `key` in this batch."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    @cached_property
    def clock(self) -> WallClock:
        return to_wall_clock(self.time, self.catalogue.timezone)

    @cached_property
    def local(self) -> np.ndarray:
        return is_local(self.home, self.city)

    @cached_property
    def required_city(self) -> np.ndarray:
        """The browsed city, or -1 if it has no item yet, so that it imposes no restriction."""
        return _select_cities_with_items(self.city, self.time, self.catalogue.first_item_time)

    @cached_property
    def history(self) -> History:
        return self.log.get_history(self.log_index, self.time, self.catalogue.size)

    @cached_property
    def idle_days(self) -> np.ndarray:
        return self.log.compute_idle_days(self.log_index, self.time)

    @cached_property
    def skipped(self) -> History:
        return self.log.get_history(self.log_index, self.time, self.catalogue.size, skips=True)

    @cached_property
    def purchased(self) -> Lists:
        """The item of every earlier target event of each user."""
        return self.log.get_items_of_kind(self.log_index, self.time, self.catalogue.target)

    @cached_property
    def bookings(self) -> dict[str, np.ndarray]:
        """The `log.BOOKING_FIELDS` of each entry of `purchased`, or NaN.

        Without a logged nightly price, a booking has its item's price.
        """
        own_prices = self.catalogue.price[self.purchased.items]
        if not self.log.has_stays:
            return {"nightly_price": own_prices, "guests": np.full_like(own_prices, np.nan)}
        bookings = self.log.get_bookings(self.log_index, self.time, self.catalogue.target)
        prices = bookings["nightly_price"]
        return bookings | {"nightly_price": np.where(prices > 0, prices, own_prices)}

    @cached_property
    def rejected(self) -> Lists:
        """The items never to offer: those that the user rejected or rated low, and `excluded`."""
        rejected = self.log.get_rejected_items(
            self.log_index, self.time, self.catalogue.target, self.catalogue.size
        )
        if self.excluded is None:
            return rejected
        rows = np.append(rejected.rows, self.excluded.rows)
        items = np.append(rejected.items, self.excluded.items)
        return Lists.from_entries(rows, items, np.ones(len(items)), len(self))

    @cached_property
    def focus(self) -> np.ndarray:
        """The centre for distance filters: the anchor's position, or else the user's."""
        has_anchor = self.anchor >= 0
        if not has_anchor.any():
            return self.position
        return np.where(
            has_anchor[:, None], take(self.catalogue.points, self.anchor), self.position
        )

    @cached_property
    def located_city(self) -> np.ndarray:
        return self.catalogue.locate_cities(self.position, self.time)

    def seeds(self, decay: float) -> Lists:
        """Return the anchor, or else the user's distinct items, weighted by `decay` ** step."""
        offsets, items, steps = self._seed_arrays
        return self.get_or_compute(
            ("seeds", decay), lambda: Lists(offsets, items, _compute_powers(decay).take(steps))
        )

    @cached_property
    def _seed_arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        history = self.history
        return _select_seeds(history.offsets, history.item, history.step, self.anchor)


@dataclass(frozen=True)
class Pairs:
    """The candidates of a batch. Request r has `item[offsets[r]:offsets[r + 1]]`."""

    batch: Batch
    offsets: np.ndarray
    item: np.ndarray

    def __len__(self) -> int:
        return len(self.item)

    @cached_property
    def request(self) -> np.ndarray:
        return compute_row_indices(self.offsets)

    def sum_by_request(self, values: np.ndarray) -> np.ndarray:
        """Return, for each pair, the sum of `values` over its list."""
        return np.bincount(self.request, values, len(self.batch))[self.request]

    def average_by_request(self, values: np.ndarray) -> np.ndarray:
        """Return, for each pair, the mean of the finite `values` of its list."""
        is_finite = np.isfinite(values)
        return self.sum_by_request(np.where(is_finite, values, 0)) / np.maximum(
            self.sum_by_request(is_finite), 1
        )


@njit(cache=True, nogil=True)
def _select_cities_with_items(
    cities: np.ndarray, times: np.ndarray, first_item_time: np.ndarray
) -> np.ndarray:
    selected = np.empty(len(cities), np.int32)
    for request, city in enumerate(cities):
        has_items = 0 <= city < len(first_item_time) and first_item_time[city] <= times[request]
        selected[request] = city if has_items else -1
    return selected


@cache
def _compute_powers(decay: float) -> np.ndarray:
    return decay ** np.arange(HISTORY_LENGTH, dtype=np.float32)


@njit(cache=True, nogil=True)
def _select_seeds(
    offsets: np.ndarray, items: np.ndarray, steps: np.ndarray, anchors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the offsets, items and `History.step` values of each request's seeds."""
    seed_offsets, capacity = np.zeros(len(offsets), np.int64), len(items) + len(anchors)
    seeds, seed_steps = np.empty(capacity, np.int32), np.zeros(capacity, np.int64)
    seed_count = 0
    for request, anchor in enumerate(anchors):
        if anchor >= 0:
            seeds[seed_count] = anchor
            seed_count += 1
        else:
            for event in range(offsets[request], offsets[request + 1]):
                if steps[event] >= 0 and items[event] >= 0:
                    seeds[seed_count], seed_steps[seed_count] = items[event], steps[event]
                    seed_count += 1
        seed_offsets[request + 1] = seed_count
    return seed_offsets, seeds[:seed_count], seed_steps[:seed_count]


def is_local(home: np.ndarray, city: np.ndarray) -> np.ndarray:
    """Return whether `home` is `city`. A missing `home` or `city` counts as local."""
    return (home == city) | (home == -1) | (city < 0)
