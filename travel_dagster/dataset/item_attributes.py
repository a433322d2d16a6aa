"""How much two items differ in their attributes.

The scales are fixed, so that the distance of two items does not depend on any other item.
"""

import numpy as np
import polars as pl
from numba import njit

from travel_dagster.dataset.catalogue import Catalogue

PRICE_RATIO, CAPACITY_RATIO, STAR_DIFFERENCE, DISTANCE_KM = 2, 2, 2, 10
"""The differences that count as a distance of 1."""
PRICE, CAPACITY, STAR, ROOM_TYPE, CATEGORY, POSITION = range(6)
"""The columns of `ItemAttributes.table`. The position takes three."""
TYPE_MISMATCH = 0.5
UNKNOWN_MISMATCHES = np.array([1.25, 0.25, 0.25], np.float32)
"""The mismatch of a missing price, capacity and star level. An unpriced item is not comparable."""


class ItemAttributes:
    """The attributes of the items of `catalogue`. A negative item code has none."""

    def __init__(self, catalogue: Catalogue) -> None:
        no_codes = np.full(catalogue.size, -1)
        codes = np.column_stack([catalogue.codes.get("room_type", no_codes), catalogue.category])
        capacity = np.maximum(read_numeric_column(catalogue, "capacity"), 0)
        columns = [
            catalogue.log_price / np.log(PRICE_RATIO),
            np.log1p(capacity) / np.log(CAPACITY_RATIO),
            catalogue.star / STAR_DIFFERENCE,
            np.where(codes >= 0, codes, np.nan),
            catalogue.points / DISTANCE_KM,
        ]
        self.table = np.full((catalogue.size + 1, POSITION + 3), np.nan, np.float32)
        self.table[:-1] = np.column_stack(columns)
        self.is_empty = bool(np.isnan(self.table).all())

    def compute_distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return Gower's distance, from 0 to 1, between the items `first[i]` and `second[i]`.

        It is the mean over the attributes that both items have, or 1 if there is none.
        """
        return _compute_distances(
            self.table, first.astype(np.int32, copy=False), second.astype(np.int32, copy=False)
        )

    def compute_mismatches(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the squared distance in price, capacity and class, which has no upper bound.

        The class is the star level and the room type. For an item of `first` with a price, the
        category stands in for a missing room type. Items up to 1 apart are comparable.
        """
        first_rows, second_rows = (self.table[np.maximum(items, -1)] for items in (first, second))
        squares = np.square(first_rows - second_rows)
        uses_category = np.isnan(squares[:, ROOM_TYPE]) & np.isfinite(first_rows[:, PRICE])
        has_other_type = np.where(uses_category, squares[:, CATEGORY], squares[:, ROOM_TYPE]) > 0
        is_unknown = (np.isnan(second_rows) > np.isnan(first_rows))[:, :ROOM_TYPE]
        terms = np.where(is_unknown, UNKNOWN_MISMATCHES, squares[:, :ROOM_TYPE])
        return np.nansum(terms, axis=1) + TYPE_MISMATCH * has_other_type


def read_numeric_column(catalogue: Catalogue, name: str) -> np.ndarray:
    """Return the item column `name` as floats, with NaN where it is absent or no number."""
    if name not in catalogue.items.columns:
        return np.full(catalogue.size, np.nan)
    return catalogue.items[name].cast(pl.Float64, strict=False).to_numpy()


@njit(cache=True, nogil=True)
def _compute_distances(table: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    distances = np.empty(len(first), np.float32)
    for index in range(len(first)):
        one, other = max(first[index], -1), max(second[index], -1)
        squared_length = 0.0
        for column in range(POSITION, POSITION + 3):
            squared_length += (table[one, column] - table[other, column]) ** 2
        total, count = 0.0, 0
        for column in range(POSITION + 1):
            difference = abs(table[one, column] - table[other, column])
            if column == POSITION:
                difference = np.sqrt(squared_length)
            if not np.isnan(difference):
                total += min(difference, 1.0)
                count += 1
        distances[index] = total / count if count else 1.0
    return distances
