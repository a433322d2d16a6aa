"""The availability calendar: whether each item is open on each night, and at what price."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from numba import njit

from travel_dagster.dataset.clock import ALWAYS, NEVER
from travel_dagster.dataset.schema import MAX_STAY_NIGHTS
from travel_dagster.dataset.stays import END_DAY
from travel_dagster.dataset.vocabulary import Vocabulary
from travel_dagster.kernels import inline_kernel
from travel_dagster.kernels.selection import find_lower_bound

UNSTATED, OPEN, CLOSED = range(3)
STATE_MASK, POSTED_STATE, POSTED_PRICE = 3, 4, 8
"""The bits of `CalendarArrays.states`. A posted value holds whatever the time of the request."""
START, STOP, LAST_CHANGE, FIRST_OPEN = range(4)
NO_VERSIONS = (0, 0, ALWAYS, NEVER)
"""The row of `CalendarArrays.item_table` for an item without rows."""
SCHEMA = pl.Schema(
    {
        "item_id": pl.Categorical(),
        "night": pl.Int32(),
        "time": pl.Int64(),
        "state": pl.Int8(),
        "price": pl.Float32(),
    }
)
"""An encoded table. `night` is days since 1970. An item's rows are adjacent, by night and time."""


def encode_availability(table: pl.DataFrame | None) -> pl.DataFrame:
    """Return the input table `availability` in `SCHEMA`."""
    if table is None:
        return SCHEMA.to_frame()
    units = pl.col("available") if "available" in table else pl.lit(None, pl.Float64)
    time = pl.col("valid_from").dt.epoch("us") if "valid_from" in table else pl.lit(None)
    encoded = table.select(
        "item_id",
        night="date",
        time=time.fill_null(ALWAYS),
        state=pl.when(units > 0).then(OPEN).when(units <= 0).then(CLOSED).otherwise(UNSTATED),
        price=pl.col("price") if "price" in table else None,
    )
    return encoded.cast(SCHEMA)


class CalendarArrays(NamedTuple):
    """A calendar as the kernels read it. Its matrices have a row a night and a column an item."""

    row_by_night: np.ndarray
    """Row 0, which states nothing, is that of every night that the calendar lacks."""
    states: np.ndarray
    prices: np.ndarray
    """With `states`, the newest values. Older ones are looked up among the versions."""
    item_table: np.ndarray
    """By column: the range of its versions, the time of the last, and of the first open one."""
    mean_prices: np.ndarray
    version_nights: np.ndarray
    version_times: np.ndarray
    version_states: np.ndarray
    version_prices: np.ndarray
    """The table's columns, or empty if it has no `valid_from`."""


class Calendar:
    """The encoded `table`. The items of `ids` have their code as column, with or without rows."""

    def __init__(self, table: pl.DataFrame, ids: Vocabulary) -> None:
        self.ids = ids
        self.has_prices = table["price"].count() > 0
        first_nights = table.group_by("time").agg(pl.min("night")).sort("time")
        self._change_times = first_nights["time"].to_numpy()
        self._first_nights = np.append(END_DAY, first_nights["night"].cum_min())
        versions = [table[name].to_numpy(writable=True) for name in SCHEMA.names()[1:]]
        is_dated = (self._change_times > ALWAYS).any()
        self.arrays = CalendarArrays(
            np.zeros(END_DAY + MAX_STAY_NIGHTS, np.int32),
            np.zeros((1, 0), np.int8),
            np.zeros((1, 0), np.float32),
            np.zeros((0, len(NO_VERSIONS)), np.int64),
            np.zeros(0, np.float32),
            *(column if is_dated else column[:0].copy() for column in versions),
        )
        columns = self._allocate_cells(table)
        if table.height:
            nights, times, states, prices = versions
            _write_versions(columns, nights, times, states, prices, self.arrays)

    def get_first_nights(self, times: np.ndarray) -> np.ndarray:
        """Return the first night of the table as it stood at each of `times`."""
        return self._first_nights[self._change_times.searchsorted(times, side="right")]

    def apply_updates(self, updates: pl.DataFrame) -> None:
        """Overwrite what `updates` states. It is in `SCHEMA`, and has each cell at most once."""
        columns = self._allocate_cells(updates)
        states, prices = updates["state"].to_numpy(), updates["price"].to_numpy()
        rows = self.arrays.row_by_night[updates["night"].to_numpy()]
        has_state, has_price = states != UNSTATED, ~np.isnan(prices)
        self.arrays.prices[rows[has_price], columns[has_price]] = prices[has_price]
        cells = self.arrays.states[rows, columns]
        cells = np.where(has_state, cells & POSTED_PRICE | POSTED_STATE | states, cells)
        self.arrays.states[rows, columns] = cells | has_price * POSTED_PRICE
        self.has_prices |= bool(has_price.any())

    def _allocate_cells(self, table: pl.DataFrame) -> np.ndarray:
        """Add the nights and items of `table` that are new, and return the column of each row."""
        item_ids = table["item_id"].unique(maintain_order=True).cast(pl.String)
        ids = self.ids.extend(item_ids)
        arrays, nights = self.arrays, table["night"].unique().to_numpy()
        new_nights = nights[arrays.row_by_night[nights] == 0]
        new_item_count = len(ids) - len(arrays.item_table)
        if len(new_nights) or new_item_count:
            # Other threads may be reading the old arrays, so these are replaced and not changed.
            row_by_night = arrays.row_by_night.copy()
            row_by_night[new_nights] = len(arrays.states) + np.arange(len(new_nights))
            padding = ((0, len(new_nights)), (0, new_item_count))
            new_items = np.full((new_item_count, len(NO_VERSIONS)), NO_VERSIONS, np.int64)
            self.arrays = arrays._replace(
                row_by_night=row_by_night,
                states=np.pad(arrays.states, padding),
                prices=np.pad(arrays.prices, padding, constant_values=np.nan),
                item_table=np.vstack([arrays.item_table, new_items]),
                mean_prices=np.pad(arrays.mean_prices, padding[1], constant_values=np.nan),
            )
        self.ids = ids
        runs = table["item_id"].rle().struct.unnest()
        return ids.encode(runs["value"].cast(pl.String)).repeat(runs["len"].to_numpy())


@cache
def get_empty_calendar() -> Calendar:
    """Return a calendar without any item."""
    return Calendar(SCHEMA.to_frame(), Vocabulary(pl.DataFrame(schema={"value": pl.String})))


@njit(cache=True, nogil=True)
def _write_versions(
    columns: np.ndarray,
    nights: np.ndarray,
    times: np.ndarray,
    states: np.ndarray,
    prices: np.ndarray,
    calendar: CalendarArrays,
) -> None:
    """Fill the matrices, `item_table` and `mean_prices` of `calendar` from a table's columns."""
    item_table, price_sum, price_count = calendar.item_table, 0.0, 0
    for version, column in enumerate(columns):
        row, time = calendar.row_by_night[nights[version]], times[version]
        if version == 0 or column != columns[version - 1]:
            item_table[column, START], price_sum, price_count = version, 0.0, 0
        item_table[column, STOP] = version + 1
        item_table[column, LAST_CHANGE] = max(item_table[column, LAST_CHANGE], time)
        state = calendar.states[row, column] = _update_state(
            calendar.states[row, column], states[version]
        )
        if state == OPEN:
            item_table[column, FIRST_OPEN] = min(item_table[column, FIRST_OPEN], time)
        if not np.isnan(prices[version]):
            calendar.prices[row, column] = prices[version]
            price_sum, price_count = price_sum + prices[version], price_count + 1
            calendar.mean_prices[column] = price_sum / price_count


@inline_kernel
def _update_state(previous_state: int, state: int) -> int:
    """A row without `available` keeps the previous state of its night, or else opens it."""
    return state if state != UNSTATED else max(previous_state, OPEN)


@inline_kernel
def read_night(calendar: CalendarArrays, column: int, night: int, time: int) -> tuple[int, float]:
    """Return the state and the price of `night` for the item in `column`, as known at `time`."""
    row = calendar.row_by_night[night]
    cell, price = calendar.states[row, column], calendar.prices[row, column]
    if time >= calendar.item_table[column, LAST_CHANGE]:
        return cell & STATE_MASK, price
    start, stop = calendar.item_table[column, START], calendar.item_table[column, STOP]
    known_state, known_price = UNSTATED, np.nan
    for version in range(find_lower_bound(calendar.version_nights, start, stop, night), stop):
        if calendar.version_nights[version] != night or calendar.version_times[version] > time:
            break
        known_state = _update_state(known_state, calendar.version_states[version])
        if not np.isnan(calendar.version_prices[version]):
            known_price = calendar.version_prices[version]
    state = cell & STATE_MASK if cell & POSTED_STATE else known_state
    return state, price if cell & POSTED_PRICE else known_price  # type: ignore[return-value]
