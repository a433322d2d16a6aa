"""All users' target events, including those that are newer than the models."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.clock import DAY, NEVER
from travel_dagster.dataset.ratings import flag_low_ratings
from travel_dagster.dataset.schema import Event

MAX_DAILY_ORDERS = 5
MIN_USERS = 20
"""With fewer users than this, the feed counts for nothing."""


class LiveOrders(NamedTuple):
    """The orders that count, in time order."""

    time: np.ndarray
    item: np.ndarray
    usable_after: int
    """The time at which they came from `MIN_USERS` users."""


@dataclass(frozen=True, eq=False)
class OrderFeed:
    catalogue: Catalogue
    orders: pl.DataFrame
    """time, user (a code or an id), item and rating."""
    _live_orders: dict[int, LiveOrders] = field(default_factory=dict, init=False, repr=False)

    def select_after(self, start: int) -> LiveOrders:
        """Return the orders after `start`, bounded so that no account can dominate them."""
        if start not in self._live_orders:
            self._live_orders[start] = self._bound_orders(start)
        return self._live_orders[start]

    def _bound_orders(self, start: int) -> LiveOrders:
        orders = self.orders.filter(pl.col("time") > start, pl.col("item") >= 0)
        ratings, times = orders["rating"].to_numpy(), orders["time"].to_numpy()
        is_low = flag_low_ratings(ratings, times, self.catalogue.rating_scales)
        counted = (
            orders.filter(~is_low)
            .sort("time", "item")
            .unique(["user", "item"], keep="first", maintain_order=True)
            .filter(
                pl.col("item").cum_count().over("user", pl.col("time") // DAY) <= MAX_DAILY_ORDERS
            )
        )
        first_times = counted["time"].filter(counted["user"].is_first_distinct())
        usable_after = first_times[MIN_USERS - 1] if len(first_times) >= MIN_USERS else NEVER
        time, item = (get_column_array(counted, name) for name in ("time", "item"))
        return LiveOrders(time, item, usable_after)


def encode_orders(catalogue: Catalogue, events: pl.DataFrame) -> pl.DataFrame:
    """Return the `OrderFeed.orders` among `events`, which have external ids and `time`."""
    target = Event(catalogue.target).name
    optional = pl.DataFrame(schema=dict.fromkeys(("event_type", "item_id", "rating"), pl.Null))
    events = pl.concat([events, optional], how="diagonal_relaxed")
    is_order = pl.col("event_type").cast(pl.String).fill_null(target) == target
    return events.filter(is_order, pl.col("user_id").is_not_null()).select(
        "time",
        user=pl.col("user_id").cast(pl.String),
        item=catalogue.ids.encode_column("item_id"),
        rating=pl.col("rating").cast(pl.Float64),
    )
