"""The dates, party and budget of requests and of logged events."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from travel_dagster.dataset.clock import EPOCH
from travel_dagster.dataset.schema import MAX_STAY_NIGHTS, STAY_COLUMNS, YEARS
from travel_dagster.errors import TravelError

STAY_FIELDS = (*STAY_COLUMNS, "min_price", "max_price")
ENCODED_COLUMNS = ("check_in", "nights", "guests")
"""The columns of an encoded log that has stays. Other logs lack them."""
FIRST_DAY, END_DAY = (int(np.datetime64(f"{year}-01-01").astype(int)) for year in YEARS)


class Stays(NamedTuple):
    """Float arrays with an entry for each request, NaN where the request does not say."""

    check_in: np.ndarray
    """Days since 1970."""
    nights: np.ndarray
    """At least 1: a visit without a night needs its day."""
    guests: np.ndarray
    min_price: np.ndarray
    max_price: np.ndarray
    calendar_time: np.ndarray
    """The calendar's rows count if their `valid_from` is up to this time."""

    @classmethod
    def from_log(cls, columns: Mapping[str, Any] | pl.DataFrame) -> "Stays | None":
        """Return the stays of encoded events or lists, or None if their log has no stays."""
        if "check_in" not in columns:
            return None
        check_in, nights, guests, time = (
            np.array(columns[name], float) for name in (*ENCODED_COLUMNS, "time")
        )
        no_prices = np.full(len(time), np.nan)
        # A calendar row with the time of a booking can be its consequence.
        return cls(check_in, nights, guests, no_prices, no_prices, time - 1)

    @classmethod
    def create_unknown(cls, count: int) -> "Stays":
        return cls(*np.full((len(cls._fields), count), np.nan))

    @property
    def month(self) -> np.ndarray:
        """The month of check-in, where 0 is January, or -1."""
        days = np.nan_to_num(self.check_in).astype(np.int64).astype("datetime64[D]")
        months = days.astype("datetime64[M]").astype(np.int64) % 12
        return np.where(np.isnan(self.check_in), -1, months)

    @property
    def weekday(self) -> np.ndarray:
        """The weekday of check-in, where 0 is Monday."""
        return (self.check_in + 3) % 7

    @property
    def weekend_share(self) -> np.ndarray:
        """The share of the nights that begin on a Friday or a Saturday."""
        counts = [(self.nights + 6 - (day - self.weekday) % 7) // 7 for day in (4, 5)]
        return sum(counts) / self.nights


def parse_stays(table: Mapping[str, Sequence[Any]]) -> Stays | None:
    """Return the stays of requests or posted events, or None if no row has a field of one.

    Dates are `date` objects or ISO text. `table` needs the column `time`.

    Raises:
        TravelError: The fields of a row contradict each other or are out of range.
    """
    if all(value is None for name in STAY_FIELDS for value in table.get(name, ())):
        return None
    nulls = [None] * len(table["time"])
    check_in, check_out = (_to_days(table.get(name, nulls)) for name in STAY_FIELDS[:2])
    guests, min_price, max_price = (
        np.array(table.get(name, nulls), float) for name in STAY_FIELDS[2:]
    )
    nights = check_out - check_in
    violations = {
        "check_out {check_out} needs a check_in": np.isnan(check_in) & ~np.isnan(check_out),
        "check_out {check_out} is before check_in {check_in}": nights < 0,
        "check_out {check_out} is more than {limit} days after check_in {check_in}": (
            nights > MAX_STAY_NIGHTS
        ),
        "check_in {check_in} is not between the years {years[0]} and {years[1]}": (
            (check_in < FIRST_DAY) | (check_in >= END_DAY)
        ),
        "max_price {max_price:g} is below min_price {min_price:g}": max_price < min_price,
    }
    for template, is_invalid in violations.items():
        if is_invalid.any():
            row = {name: values[int(is_invalid.argmax())] for name, values in table.items()}
            message = template.format(**row, limit=MAX_STAY_NIGHTS, years=YEARS)
            prefix = f"Request {row['request_id']!r}: " if row.get("request_id") else ""
            raise TravelError(f"{prefix}{message}.")
    nights = np.where(np.isnan(check_in), np.nan, np.fmax(nights, 1))
    guests[guests <= 0] = np.nan
    return Stays(check_in, nights, guests, min_price, max_price, np.array(table["time"], float))


def _to_days(dates: Sequence[Any]) -> np.ndarray:
    try:
        days = [date.fromisoformat(day) if isinstance(day, str) else day for day in dates]
    except ValueError as error:
        raise TravelError(f"Write check_in and check_out like 2026-07-10. {error}.") from None
    return np.array([day.toordinal() if day else None for day in days], float) - EPOCH.toordinal()


def encode_stay_columns(log: pl.DataFrame) -> list[pl.Expr]:
    """Return the `ENCODED_COLUMNS` of the input table `log`, or none if it has no stays."""
    if not any(log[name].count() for name in STAY_COLUMNS):
        return []
    check_in, check_out = (pl.col(name).cast(pl.Int32) for name in STAY_COLUMNS[:2])
    nights = pl.when(check_in.is_not_null()).then(pl.max_horizontal(check_out - check_in, 1))
    columns = (check_in, nights.alias("nights"), pl.col("guests"))
    return [column.cast(pl.Float32) for column in columns]


def average_by_key(keys: np.ndarray, values: np.ndarray, key_count: int) -> np.ndarray:
    """Return the mean of the `values` other than NaN for each of `key_count` keys, or NaN."""
    is_known = ~np.isnan(values)
    counts = np.bincount(keys[is_known], minlength=key_count)
    sums = np.bincount(keys[is_known], values[is_known], key_count)
    return sums / np.where(counts, counts, np.nan)
