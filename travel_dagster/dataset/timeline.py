"""The periods into which a log is cut."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Literal

import polars as pl

from travel_dagster.dataset.clock import to_time

Length = Literal["hour", "6 hours", "day", "week", "month", "quarter", "year"]
INTERVALS: dict[Length, str] = {
    "hour": "1h",
    "6 hours": "6h",
    "day": "1d",
    "week": "1w",
    "month": "1mo",
    "quarter": "1q",
    "year": "1y",
}
INTRADAY_LENGTHS: tuple[Length, ...] = ("6 hours", "hour")
MIN_PERIOD_COUNT = 4
"""One to fit sources on, one to train the reranker on, and two to measure."""


@dataclass(frozen=True)
class Period:
    key: str
    """The local date on which it starts, with the hour if periods are shorter than a day."""
    next_key: str
    start: int
    end: int


def get_key_format(length: Length) -> str:
    """Return the strftime format of the keys of periods of `length`."""
    return "%Y-%m-%dT%H" if length in INTRADAY_LENGTHS else "%Y-%m-%d"


def compute_periods(
    first: date, last: date, length: Length, count: int, timezone: str
) -> list[Period]:
    """Return the newest `count` calendar periods from `first` to `last`. Weeks start on Monday.

    `first` and `last` are dates, which count as whole days, or local datetimes.
    """
    first_time, last_time = _to_local_time(first, time.min), _to_local_time(last, time.max)
    starts = [_truncate_time(last_time, length)]
    while len(starts) < count and starts[0] > first_time:
        starts.insert(0, _truncate_time(starts[0] - timedelta(seconds=1), length))
    bounds = [*starts, pl.Series(starts[-1:]).dt.offset_by(INTERVALS[length]).item()]
    keys = [bound.strftime(get_key_format(length)) for bound in bounds]
    times = [to_time(bound, timezone) for bound in bounds]
    return list(map(Period, keys, keys[1:], times, times[1:]))


def _to_local_time(value: date, default_time: time) -> datetime:
    if isinstance(value, datetime):
        return value.replace(tzinfo=None)
    return datetime.combine(value, default_time)


def _truncate_time(local_time: datetime, length: Length) -> datetime:
    return pl.Series([local_time]).dt.truncate(INTERVALS[length]).item()


def choose_period_length(order_times: pl.Series, count: int) -> Length:
    """Return the shortest length whose newest `count` periods hold enough of `order_times`.

    It is shorter than a day only for a log that spans too few days for a backtest.
    """
    if order_times.dtype != pl.Date:
        first, last = order_times.sort().gather([0, -1])
        for length in ("day", *INTRADAY_LENGTHS):
            if len(compute_periods(first, last, length, count, "UTC")) >= min(
                count, MIN_PERIOD_COUNT
            ):
                break
        if length != "day" and order_times.dt.hour().n_unique() > 1:
            return length
    return _choose_calendar_length(order_times.dt.date(), count)


def _choose_calendar_length(order_days: pl.Series, count: int) -> Length:
    first, last = order_days.sort().gather([0, -1])
    chosen_length: Length = "day"
    for length in list(INTERVALS)[len(INTRADAY_LENGTHS) :]:
        periods = compute_periods(first, last, length, count, "UTC")
        if len(periods) < MIN_PERIOD_COUNT:
            break
        chosen_length, start = length, date.fromisoformat(periods[1].key)
        has_enough_orders = (order_days >= start).sum() >= min(0.3 * len(order_days), 15_000)
        if has_enough_orders and last - start >= (last - first) / 20:
            break
    return chosen_length
