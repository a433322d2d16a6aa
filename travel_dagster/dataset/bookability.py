"""Whether an item can be booked for a request's dates, party and budget, and its nightly price."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numba import njit

from travel_dagster.dataset.availability import (
    CLOSED,
    FIRST_OPEN,
    UNSTATED,
    CalendarArrays,
    get_empty_calendar,
    read_night,
)
from travel_dagster.dataset.batch import Batch, Pairs
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.item_attributes import read_numeric_column
from travel_dagster.dataset.stays import Stays
from travel_dagster.kernels import inline_kernel
from travel_dagster.lists import compute_indices_in_rows, compute_offsets, compute_row_indices, take

BOOKABLE, SOLD_OUT, TOO_SMALL, OUTSIDE_BUDGET = 0, 9, 10, 11
"""The values of `engine.filters.FilterResult`."""
CHECK_IN, NIGHTS, GUESTS, MIN_PRICE, MAX_PRICE, TIME, FIRST_NIGHT, NEEDS_PRICE = range(8)
PRICE, CAPACITY = range(2)
PRICE_TOLERANCE = 2**-23
"""The calendar's prices are float32, so a price that equals a limit can be off by this share."""


class StayArguments(NamedTuple):
    """The arrays that `check_stay` reads."""

    requests: np.ndarray
    """A row for each request, or none if no request has a stay. The first columns are `Stays`."""
    terms: np.ndarray
    """Each item's own price and capacity."""
    links: np.ndarray
    """For each item, the calendar's column of it or of each place of a deal, padded with -1."""
    has_nightly_prices: bool
    """False for deals, which keep their own price."""
    calendar: CalendarArrays


def get_stay_arguments(batch: Batch) -> StayArguments:
    """Return the arguments for the stays of `batch`. Without stays no calendar is loaded."""
    if batch.stays is None:
        return _build_empty_arguments()
    build = partial(build_stay_arguments, batch.catalogue, batch.stays)
    return batch.get_or_compute(StayArguments, build)


def build_stay_arguments(catalogue: Catalogue, stays: Stays) -> StayArguments:
    calendar = catalogue.load_calendar()
    if catalogue.calendar_time is not None:
        stays = stays._replace(calendar_time=np.full_like(stays.nights, catalogue.calendar_time))
    has_nightly_prices = "linked" not in catalogue.items
    # In a project without any price, no budget could be met.
    needs_price = catalogue.has_prices or (calendar.has_prices and has_nightly_prices)
    first_nights = calendar.get_first_nights(stays.calendar_time)
    requests = np.column_stack([*stays, first_nights, np.full(len(first_nights), needs_price)])
    terms, links = catalogue.get_or_build(build_item_terms), catalogue.get_or_build(_build_links)
    return StayArguments(requests, terms, links, has_nightly_prices, calendar.arrays)


@cache
def _build_empty_arguments() -> StayArguments:
    calendar, no_rows = get_empty_calendar(), np.zeros((0, 0))
    return StayArguments(no_rows, no_rows, no_rows.astype(np.int32), False, calendar.arrays)


def build_item_terms(catalogue: Catalogue) -> np.ndarray:
    """Return `StayArguments.terms`."""
    capacity = read_numeric_column(catalogue, "capacity")
    # Exports write 0 for an unknown capacity.
    return np.column_stack([catalogue.price, np.where(capacity > 0, capacity, np.nan)])


def _build_links(catalogue: Catalogue) -> np.ndarray:
    if "linked" not in catalogue.items:
        return np.arange(catalogue.size, dtype=np.int32).reshape(-1, 1)
    places = catalogue.items["linked"].str.split("\n")
    lengths = places.list.len().to_numpy()
    offsets = compute_offsets(lengths)
    links = np.full((catalogue.size, lengths.max(initial=1)), -1, np.int32)
    cells = compute_row_indices(offsets), compute_indices_in_rows(offsets)
    links[cells] = catalogue.load_calendar().ids.encode(places.explode())
    return links


def check_offered_items(batch: Batch) -> np.ndarray:
    """Return the result of `check_stay` for each of the caller's candidates in `batch`.

    A candidate's logged `price` takes the place of its item's. Without any price it is kept.
    """
    assert batch.offered is not None
    arguments, items = get_stay_arguments(batch), batch.offered.items
    terms, links = take(arguments.terms, items), take(arguments.links, items, -1)
    prices = batch.logged.get("price")
    if prices is not None and prices.dtype != object:
        terms[:, PRICE] = np.where(np.isnan(prices), terms[:, PRICE], prices)
    if "item_id" in batch.external_ids and items.min(initial=0) < 0:
        # The live calendar can have items that are newer than the release.
        columns = batch.catalogue.load_calendar().ids.encode(batch.external_ids["item_id"])
        is_new = (items < 0) & (columns < len(arguments.calendar.item_table))
        links[is_new, 0] = columns[is_new]
    requests = arguments.requests.copy()
    requests[:, NEEDS_PRICE] = False
    arguments = arguments._replace(requests=requests, terms=terms, links=links)
    return _check_stays(batch.offered.offsets, arguments)


def compute_nightly_prices(pairs: Pairs) -> np.ndarray:
    """Return each pair's mean nightly price as known at its request, else the item's, or NaN."""
    if pairs.batch.stays is None:
        return take(pairs.batch.catalogue.price, pairs.item)
    return quote_stays(pairs.offsets, pairs.item, get_stay_arguments(pairs.batch))


@njit(cache=True, nogil=True)
def _check_stays(offsets: np.ndarray, arguments: StayArguments) -> np.ndarray:
    results = np.empty(offsets[-1], np.uint8)
    for request in range(len(offsets) - 1):
        for entry in range(offsets[request], offsets[request + 1]):
            results[entry] = check_stay(entry, request, arguments)
    return results


@njit(cache=True, nogil=True)
def quote_stays(offsets: np.ndarray, items: np.ndarray, arguments: StayArguments) -> np.ndarray:
    """Return the mean nightly price of each of `items`, whose requests `offsets` delimits."""
    prices = np.full(len(items), np.nan)
    for request in range(len(offsets) - 1):
        for entry in range(offsets[request], offsets[request + 1]):
            if items[entry] >= 0:
                prices[entry] = _read_stay(items[entry], request, arguments, False)[1]
    return prices


@inline_kernel
def check_stay(item: int, request: int, arguments: StayArguments) -> int:
    """Return `BOOKABLE`, or the reason why `item` cannot be booked for `request`."""
    requests = arguments.requests
    if not len(requests):
        return BOOKABLE
    if requests[request, GUESTS] > arguments.terms[item, CAPACITY]:
        return TOO_SMALL
    is_open, price = _read_stay(item, request, arguments, True)
    if not is_open:
        return SOLD_OUT
    min_price, max_price = requests[request, MIN_PRICE], requests[request, MAX_PRICE]
    column = arguments.links[item, 0]
    if np.isnan(price) and arguments.has_nightly_prices and column >= 0:
        price = arguments.calendar.mean_prices[column]
    if np.isnan(price):
        has_budget = min_price > 0 or not np.isnan(max_price)
        return OUTSIDE_BUDGET if has_budget and requests[request, NEEDS_PRICE] else BOOKABLE
    tolerance = price * PRICE_TOLERANCE
    is_outside = price + tolerance < min_price or price - tolerance > max_price
    return OUTSIDE_BUDGET if is_outside else BOOKABLE


@inline_kernel
def _read_stay(
    item: int, request: int, arguments: StayArguments, stops_when_closed: bool
) -> tuple[bool, float]:
    """Return whether `item` is open on each night of `request`, and its mean nightly price."""
    requests, calendar = arguments.requests, arguments.calendar
    own_price, price_sum, price_count = arguments.terms[item, PRICE], 0.0, 0
    if np.isnan(requests[request, CHECK_IN]):
        return True, own_price
    check_in, time = int(requests[request, CHECK_IN]), int(requests[request, TIME])
    for link in range(arguments.links.shape[1]):
        column = arguments.links[item, link]
        for night in range(check_in, check_in + int(requests[request, NIGHTS]) * (column >= 0)):
            state, price = read_night(calendar, column, night, time)
            # An item that lists its open nights is closed on those that it does not list.
            is_unlisted = (
                state == UNSTATED
                and night >= requests[request, FIRST_NIGHT]
                and time >= calendar.item_table[column, FIRST_OPEN]
            )
            if stops_when_closed and (state == CLOSED or is_unlisted):
                return False, np.nan
            nightly_price = own_price if np.isnan(price) else price
            if not np.isnan(nightly_price):
                price_sum, price_count = price_sum + nightly_price, price_count + 1
    has_price = arguments.has_nightly_prices and price_count > 0
    return True, price_sum / price_count if has_price else own_price
