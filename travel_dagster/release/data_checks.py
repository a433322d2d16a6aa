"""The gate's checks on a release's data, which compare it with the live release's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.core.checks import Check
from travel_dagster.dataset.clock import DAY
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.evaluation.monitoring import MIN_WEEKLY_EVENTS, REFERENCE_WEEKS, check_quality
from travel_dagster.project.release_files import Description

WEEK_DAYS, YEAR_DAYS = 7, 364
MAX_LOST_SHARE = 0.2
"""Of the live release's events, on the days that both logs span."""
MIN_TAIL_EVENTS = 200
"""The live log's tail is at least this long, so that removing a few outliers loses no tail."""
MIN_LOG_SHARE = 1 / 3
"""Of the live release's event count."""
MIN_VOLUME_SHARE = 0.2
"""Of a usual week's events. A seasonal low stays above it."""
MAX_PERIOD_QUALITY_DROP = 0.5
MIN_COVERAGE = 0.5
"""The share of the recent events' ids that a complete catalogue lists at least."""


@dataclass(frozen=True)
class DailyCounts:
    """The events of a log on each day, from its first day to its last."""

    first_day: int
    counts: list[int]

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> "DailyCounts":
        days = dataset.events["day"].to_numpy()
        return cls(int(days.min()), np.bincount(days - days.min()).tolist())

    @property
    def end_day(self) -> int:
        """The day after the last event."""
        return self.first_day + len(self.counts)

    def count_events(self, start_day: int, end_day: int) -> int:
        start, stop = (max(day - self.first_day, 0) for day in (start_day, end_day))
        return sum(self.counts[start:stop])

    def find_day(self, event_index: int) -> int:
        """Return the day of the event at `event_index` in time order."""
        return self.first_day + int(np.searchsorted(np.cumsum(self.counts), event_index, "right"))


def build_data_profile(dataset: Dataset, coverage: Mapping[str, float]) -> dict[str, Any]:
    """Return the `data` of a release's description. It holds no ids."""
    return {"events": vars(DailyCounts.from_dataset(dataset)), "coverage": dict(coverage)}


def check_trends(profile: Mapping[str, Any], period_quality: pl.DataFrame) -> list[Check]:
    """Return the checks that compare the end of the log with its own past."""
    quality = check_quality(period_quality, MAX_PERIOD_QUALITY_DROP)
    return [
        _check_volume(DailyCounts(**profile["events"])),
        Check("quality_collapse", quality.passed, f"Quality has collapsed: {quality.message}"),
    ]


def check_against_live(
    profile: Mapping[str, Any], last_event: int, live_description: Description
) -> list[Check]:
    """Return the checks that compare `profile` with that of the live release."""
    checks = [
        Check(
            "catalogue_coverage",
            not is_coverage_lost(offers, coverage, live_description),
            f"The catalogue lists only {coverage:.0%} of the {offers} that recent events name. "
            "Look for a truncated file or changed ids.",
        )
        for offers, coverage in profile["coverage"].items()
    ]
    if "data" in live_description:
        live_counts = DailyCounts(**live_description["data"]["events"])
        return [*checks, *_check_lost_events(DailyCounts(**profile["events"]), live_counts)]
    # A release of format 1 records only the time of its last event.
    lost_days = (live_description["last_event"] - last_event) / DAY
    message = f"The log ends {lost_days:.0f} days before the live release's."
    return [*checks, Check("lost_events", lost_days < WEEK_DAYS, message)]


def is_coverage_lost(offers: str, coverage: float, live_description: Description | None) -> bool:
    """Return whether `coverage` is below `MIN_COVERAGE` and clearly below the live release's."""
    if live_description is None:
        return False
    live_coverage = live_description.get("data", {}).get("coverage", {}).get(offers, 1.0)
    return coverage < min(MIN_COVERAGE, 0.75 * live_coverage)


def _check_lost_events(daily: DailyCounts, live: DailyCounts) -> list[Check]:
    total, live_total = sum(daily.counts), sum(live.counts)
    # A rolling export drops its oldest days. The quantile skips a partial day and early outliers.
    overlap_start = daily.find_day(total // 100) + 1
    tail_start = min(live.end_day - WEEK_DAYS, live.find_day(live_total - MIN_TAIL_EVENTS))
    checks = []
    for start_day in (overlap_start, max(overlap_start, tail_start)):
        expected = live.count_events(start_day, live.end_day)
        actual = daily.count_events(start_day, live.end_day)
        message = (
            f"The log has {actual:,} events from {_format_day(start_day)} to "
            f"{_format_day(live.end_day - 1)}, where the live release had {expected:,}. "
            "Look for a truncated export or missing files."
        )
        checks.append(Check("lost_events", actual >= (1 - MAX_LOST_SHARE) * expected, message))
    message = f"The log has {total:,} events, where the live release had {live_total:,}."
    checks.append(Check("lost_events", total >= MIN_LOG_SHARE * live_total, message))
    return [check for check in checks if not check.passed][:1]


def _check_volume(daily: DailyCounts) -> Check:
    def count_week(end_day: int) -> int:
        return daily.count_events(end_day - WEEK_DAYS, end_day)

    week_ends = range(daily.end_day - WEEK_DAYS, daily.first_day, -WEEK_DAYS)
    # Empty weeks are skipped, so that a few events long after the rest are compared with the rest.
    earlier_weeks = [count for count in map(count_week, week_ends) if count][:REFERENCE_WEEKS]
    expected = float(np.median(earlier_weeks or [0]))
    expected = min(expected, count_week(daily.end_day - YEAR_DAYS) or expected)
    actual = count_week(daily.end_day)
    return Check(
        "volume_collapse",
        expected < MIN_WEEKLY_EVENTS or actual >= MIN_VOLUME_SHARE * expected,
        f"The last seven days hold {actual:,} events, where a usual week holds {expected:,.0f}. "
        "Look for missing files.",
    )


def _format_day(day: int) -> str:
    return str(np.datetime64(day, "D"))
