"""Items, user profiles and vocabularies as the arrays that a request reads."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numba import njit

from travel_dagster.dataset.availability import Calendar, get_empty_calendar
from travel_dagster.dataset.categories import Categories
from travel_dagster.dataset.clock import NEVER
from travel_dagster.dataset.feature_tables import FeatureTables
from travel_dagster.dataset.geo import to_points
from travel_dagster.dataset.log import find_rows_before
from travel_dagster.dataset.ratings import DEFAULT_SCALES
from travel_dagster.dataset.spatial import SpatialIndex
from travel_dagster.dataset.vocabulary import MISSING, Vocabulary
from travel_dagster.kernels.selection import find_lower_bound, make_rank_key
from travel_dagster.lists import compute_offsets

T = TypeVar("T")
CITY_SEARCH_RADII_KM = (3, 50)
"""The small radius goes first, to avoid scanning all items of a large city."""


def get_column_array(frame: pl.DataFrame, column: str) -> np.ndarray:
    """Return `column` as a writable array. Numba would compile again for a read-only view."""
    return frame[column].to_numpy(writable=True)


def get_prefixed_columns(frame: pl.DataFrame, prefix: str) -> dict[str, np.ndarray]:
    """Return the columns of `frame` whose names start with `prefix`, by the rest of the name."""
    return {
        name.removeprefix(prefix): get_column_array(frame, name)
        for name in frame.columns
        if name.startswith(prefix)
    }


class Catalogue:
    """The tables of a `Dataset` other than its logs, as arrays indexed by code."""

    def __init__(
        self,
        timezone: str,
        target: int,
        vocabularies: dict[str, Vocabulary],
        items: pl.DataFrame,
        profiles: pl.DataFrame,
        weather: pl.DataFrame,
        context: list[str],
        rating_scales: pl.DataFrame = DEFAULT_SCALES,
        load_calendar: Callable[[], Calendar] = get_empty_calendar,
        calendar_time: int | None = None,
        feature_tables: FeatureTables | None = None,
    ) -> None:
        """The last two arguments are those of `Dataset`."""
        self.load_calendar, self.calendar_time = load_calendar, calendar_time
        self.timezone, self.target, self.vocabularies = timezone, target, vocabularies
        self.items, self.profiles, self.weather, self.context = items, profiles, weather, context
        self.rating_scales, self.feature_tables = rating_scales, feature_tables or {}
        self.size = items.height
        self.ids = vocabularies["item"]
        self.codes = get_prefixed_columns(items, "code.")
        self.city = self.codes["city"]
        self.category = self.codes["category"]
        """The code of each item's whole label. Rules match through `categories`."""
        self.price, self.star = get_column_array(items, "price"), get_column_array(items, "star")
        self.exists_from = get_column_array(items, "exists_from")
        self.exists_until = get_column_array(items, "exists_until")
        self.points = to_points(get_column_array(items, "lat"), get_column_array(items, "lon"))
        self.log_price = np.log1p(np.maximum(self.price, 0))
        self.has_points = bool(np.isfinite(self.points).any())
        self.has_prices = bool(np.isfinite(self.price).any())
        self.tiebreak = items["item_id"].rank("ordinal").cast(pl.Int32).to_numpy(writable=True)
        """The rank of each item's external id."""
        self._tables: dict[Any, Any] = {}

    def get_or_build(self, build: Callable[["Catalogue"], T]) -> T:
        """Return `build(self)`, which is computed once."""
        if build not in self._tables:
            self._tables[build] = build(self)
        return self._tables[build]

    @cached_property
    def categories(self) -> Categories:
        return Categories(self.vocabularies["category"], self.category)

    @cached_property
    def _profile_arrays(self) -> tuple[np.ndarray, ...]:
        user_count = len(self.vocabularies["user"])
        offsets = compute_offsets(
            np.bincount(get_column_array(self.profiles, "user"), minlength=user_count)
        )
        # Row -1, for users without a profile, reads the appended values.
        home = np.append(self.profiles["home"], np.int32(MISSING))
        age = np.append(self.profiles["age"], np.nan)
        return offsets, get_column_array(self.profiles, "valid_from"), home, age

    def find_profile_rows(self, users: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the row of `profiles` that is valid for each of `users` at `times`, or -1."""
        offsets, valid_from, _, _ = self._profile_arrays
        users = users.astype(np.int32, copy=False)
        start, stop = find_rows_before(offsets, valid_from, users, times + 1)
        return stop * (stop > start) - 1

    def get_home_and_age(
        self, users: np.ndarray, times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the home city and the age of each of `users` at `times`."""
        rows = self.find_profile_rows(users, times)
        _, _, home, age = self._profile_arrays
        return home[rows], age[rows]

    @cached_property
    def _weather_arrays(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        keys = get_column_array(self.weather, "city").astype(np.int64) << 32 | get_column_array(
            self.weather, "day"
        )
        readings = get_prefixed_columns(self.weather, "weather.")
        return keys, {name: np.append(values, np.nan) for name, values in readings.items()}

    def get_weather(self, cities: np.ndarray, days: np.ndarray) -> dict[str, np.ndarray]:
        """Return each weather reading for `cities` on `days`, or NaN."""
        keys, readings = self._weather_arrays
        rows = find_sorted(keys, cities.astype(np.int64) << 32 | days)
        return {name: values[rows] for name, values in readings.items()}

    @cached_property
    def first_item_time(self) -> np.ndarray:
        """For each city, the earliest `exists_from` of its items."""
        times = np.full(len(self.vocabularies["city"]), NEVER)
        has_city = self.city >= 0
        np.minimum.at(times, self.city[has_city], self.exists_from[has_city])
        return times

    @cached_property
    def _spatial_indexes(self) -> list[SpatialIndex]:
        points = np.where(self.city[:, None] >= 0, self.points, np.nan)
        return [SpatialIndex(points, radius_km) for radius_km in CITY_SEARCH_RADII_KM]

    def locate_cities(self, points: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the city of the item nearest to each of `points` that exists at `times`, or -1."""
        cities = np.full(len(points), MISSING, np.int32)
        for index in self._spatial_indexes:
            nearby = index.search_radius(points)
            points = _assign_cities(
                *nearby.arrays, self.exists_from, self.tiebreak, self.city, times, points, cities
            )
            if np.isnan(points).all():
                break
        return cities

    def describe_items(self, items: np.ndarray, column: str = "item_id") -> pl.DataFrame:
        """Return the ids of `items` as `column`, and their names if the catalogue has any."""
        name_column = "name" if column == "item_id" else f"{column}_name"
        rows = self.items.select("item_id", "name")[items]
        rows = rows.rename({"item_id": column, "name": name_column})
        return rows if self.items["name"].null_count() < self.size else rows.drop(name_column)


@njit(cache=True, nogil=True)
def _assign_cities(
    offsets: np.ndarray,
    items: np.ndarray,
    distances_km: np.ndarray,
    exists_from: np.ndarray,
    tiebreak: np.ndarray,
    item_cities: np.ndarray,
    times: np.ndarray,
    points: np.ndarray,
    cities: np.ndarray,
) -> np.ndarray:
    """Write the city of each list's nearest item to `cities`; return the unassigned `points`."""
    unassigned = points.copy()
    for row in range(len(points)):
        best_key = make_rank_key(-np.inf, 0)
        for entry in range(offsets[row], offsets[row + 1]):
            key = make_rank_key(-distances_km[entry], tiebreak[items[entry]])
            if key > best_key and exists_from[items[entry]] <= times[row]:
                best_key, cities[row], unassigned[row] = key, item_cities[items[entry]], np.nan
    return unassigned


@njit(cache=True, nogil=True)
def find_sorted(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of each of `values` in the sorted `keys`, or -1."""
    indices = np.empty(len(values), np.int64)
    for row, value in enumerate(values):
        index = find_lower_bound(keys, 0, len(keys), value)
        indices[row] = index if index < len(keys) and keys[index] == value else -1
    return indices
