"""What is learned about stays: each item's usual nightly price, and the groups of their lifts."""

import numpy as np
import polars as pl

from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.log import NIGHTLY_PRICE
from travel_dagster.dataset.stays import Stays, average_by_key
from travel_dagster.store.artifact import Artifact

LEAD_DAY_EDGES, NIGHT_EDGES, GUEST_EDGES = (1, 7, 30, 90), (1, 2, 4, 7), (1, 2, 4)
"""The inclusive upper bounds of the groups."""


def fit_stay_statistics(data: Dataset) -> Artifact:
    """Return each item's mean log nightly price, or nothing if no log has stays.

    The item's own price counts as one booking.
    """
    if "nights" not in data.events and "nights" not in data.impressions:
        return {}
    items, log_prices = np.arange(data.catalogue.size), data.catalogue.log_price
    if "nights" in data.events:
        orders = data.orders.select("item", NIGHTLY_PRICE).filter(pl.col("nightly_price") > 0)
        items = np.append(items, get_column_array(orders, "item"))
        log_prices = np.append(log_prices, np.log1p(get_column_array(orders, "nightly_price")))
    return {"log_prices": average_by_key(items, log_prices, data.catalogue.size)}


def assign_stay_groups(stays: Stays | None, days: np.ndarray) -> dict[str, np.ndarray]:
    """Return the group codes, as `lifts.assign_groups` does, of `stays` requested on `days`."""
    if stays is None:
        return {}
    banded = {
        "lead_days": (stays.check_in - days, LEAD_DAY_EDGES),
        "nights": (stays.nights, NIGHT_EDGES),
        "weekend": (stays.weekend_share, (0, 0.5)),
        "guests": (stays.guests, GUEST_EDGES),
    }
    return {"stay_month": stays.month} | {
        f"stay_{name}": np.where(np.isnan(values), -1, np.searchsorted(edges, values))
        for name, (values, edges) in banded.items()
    }
