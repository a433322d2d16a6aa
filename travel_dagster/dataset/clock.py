"""Times inside the engine: microseconds since the epoch, and their local calendar fields."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
ALWAYS, NEVER = -(2**62), 2**62
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
FRIDAY = 4


class WallClock(NamedTuple):
    day: np.ndarray  # days since 1970
    hour: np.ndarray
    weekday: np.ndarray  # 0 is Monday
    month: np.ndarray  # 0 is January


def to_time(moment: datetime, timezone: str) -> int:
    """Return `moment` in microseconds since the epoch. A naive `moment` is in `timezone`."""
    zoned = moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(timezone))
    return (zoned - EPOCH) // timedelta(microseconds=1)


def to_datetime(time: int, timezone: str) -> datetime:
    """Return `time` as a datetime in `timezone`."""
    return (EPOCH + timedelta(microseconds=int(time))).astimezone(ZoneInfo(timezone))


def to_wall_clock(times: np.ndarray, timezone: str) -> WallClock:
    """Return the local calendar fields of `times` in `timezone`."""
    # Zones change their offset only on quarter hours, so each quarter hour is converted once.
    quarters = times // (15 * MINUTE)
    quarters, indices = (
        np.unique(quarters, return_inverse=True) if len(times) > 1 else (quarters, slice(None))
    )
    moments = [to_datetime(quarter * 15 * MINUTE, timezone) for quarter in quarters.tolist()]
    fields = [
        (moment.toordinal() - EPOCH.toordinal(), moment.hour, moment.weekday(), moment.month - 1)
        for moment in moments
    ]
    return WallClock(*(column[indices] for column in np.array(fields, np.int32).reshape(-1, 4).T))
