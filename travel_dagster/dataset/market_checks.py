"""Checks for cities that would make the metrics of a dataset misleading."""

import numpy as np
import polars as pl

from travel_dagster.core.checks import Check
from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.dataset import Dataset

MARKET_CHECKS = {"city_size": False, "locals": False}
"""The name of each check, and whether it is blocking."""
MAX_SMALL_CITY_SHARE = 0.25


def check_markets(data: Dataset, k: int) -> list[Check]:
    """Return the `MARKET_CHECKS` of `data`, for lists of `k` items."""
    orders = data.all_orders
    return [_check_city_size(data.catalogue.city, orders, k), _check_locals(orders)]


def _check_city_size(item_cities: np.ndarray, orders: pl.DataFrame, k: int) -> Check:
    city_sizes = np.bincount(item_cities + 1, minlength=1)[
        item_cities[get_column_array(orders, "item")] + 1
    ]
    small_share = float(np.mean(city_sizes <= 2 * k)) if len(city_sizes) else 0.0
    passed = small_share <= MAX_SMALL_CITY_SHARE
    message = f"{small_share:.0%} of target events are in cities of at most {2 * k} items."
    if not passed:
        message += (
            f" A list of {k} can hardly miss there, which inflates every metric."
            " Use larger areas as cities."
        )
    return Check("city_size", passed, message)


def _check_locals(orders: pl.DataFrame) -> Check:
    orders = orders.filter(pl.col("home") >= 0, pl.col("city") >= 0)
    local_count = int((orders["home"] == orders["city"]).sum())
    passed = orders.is_empty() or local_count > 0
    message = (
        f"{local_count:,} of {orders.height:,} target events with a known home are in the user's"
        " home city."
    )
    if not passed:
        message += " Check that home_city and city name places in the same way."
    return Check("locals", passed, message)
