"""The items that a user returns to, weighted by how well each past visit matches the request."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numba import njit
from pydantic import PositiveInt

from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.clock import DAY, HOUR
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.lists import Lists
from travel_dagster.recall.base import Filter, Source, SourceConfig, register
from travel_dagster.store.artifact import Artifact

HABIT_HISTORY_LENGTH = 2000
SATURDAY = 5
WEIGHTINGS = {
    "all": "every visit weighs 1",
    "days": "a half-life of 2 days",
    "weeks": "a half-life of 14 days",
    "months": "a half-life of 60 days",
    "hour": "within about half an hour of this time of day",
    "daypart": "within about two hours of this time of day",
    "daypart_recent": "as `daypart`, with a half-life of 14 days",
    "hour_of_week": "within about two hours of this time of the week",
    "day_type": "on a weekday, or on a weekend, like the request",
    "day_type_hour": "as `day_type` and `daypart` together, with a half-life of 60 days",
    "after_item": "directly after the user's latest item",
    "after_item_recent": "as `after_item`, with a half-life of 14 days",
    "after_item_daypart": "as `after_item` and `daypart` together",
    "after_category": "directly after an item of the latest item's category",
    "after_pause": "after about as long a pause as precedes the request",
    "same_day": "within half a day after a visit to the user's latest item",
}
"""The ways in which a past visit is weighted, in the order of `_weigh_visit`."""
WEIGHTING_COUNT = len(WEIGHTINGS)
RECALL_WEIGHTINGS = [
    list(WEIGHTINGS).index(name) for name in ("weeks", "day_type_hour", "after_item")
]


class Visits(NamedTuple):
    """Each request's distinct past items, newest first, with their weighted visit counts."""

    offsets: np.ndarray
    items: np.ndarray
    counts: np.ndarray
    """A row an item, and a column for each of `WEIGHTINGS`."""
    totals: np.ndarray
    """The sum of `counts` by request."""
    newest_ages: np.ndarray
    """Days since each item's latest visit."""
    oldest_ages: np.ndarray


def count_visits(batch: Batch) -> Visits:
    """Return the `Visits` of the users of `batch`, computed once a batch."""
    return batch.get_or_compute(count_visits, partial(_count_visits, batch))


def _count_visits(batch: Batch) -> Visits:
    catalogue, clock = batch.catalogue, batch.clock
    history = batch.log.get_history(
        batch.log_index, batch.time, catalogue.size, length=HABIT_HISTORY_LENGTH
    )
    days_into_week = clock.weekday + clock.hour / 24 + batch.time % HOUR / DAY
    is_visit = (history.kind == catalogue.target) & (history.item >= 0)
    offsets = np.append(0, is_visit.cumsum())[history.offsets]
    visits = offsets, history.item[is_visit], history.age[is_visit]
    return Visits(*_sum_weights(*visits, days_into_week, catalogue.category))


@njit(cache=True, nogil=True)
def _sum_weights(
    offsets: np.ndarray,
    items: np.ndarray,
    ages: np.ndarray,
    days_into_week: np.ndarray,
    categories: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Return the fields of `Visits`, from each request's visits, newest first."""
    row_offsets, row_items = np.zeros_like(offsets), np.empty_like(items)
    counts = np.zeros((len(items), WEIGHTING_COUNT), np.float32)
    totals = np.zeros((len(days_into_week), WEIGHTING_COUNT), np.float32)
    newest_ages, oldest_ages = np.empty((2, len(items)), np.float32)
    row_by_item = np.full(len(categories), -1, np.int32)
    row_count = 0
    for request in range(len(days_into_week)):
        newest, stop = offsets[request], offsets[request + 1]
        latest_item_age = np.inf
        for visit in range(stop - 1, newest - 1, -1):
            item = items[visit]
            if row_by_item[item] < row_offsets[request]:
                row_by_item[item], row_items[row_count] = row_count, item
                oldest_ages[row_count] = ages[visit]
                row_count += 1
            row = row_by_item[item]
            newest_ages[row] = ages[visit]
            has_previous = visit + 1 < stop
            previous_item = items[visit + 1] if has_previous else -1
            weights = _weigh_visit(
                ages[visit],
                days_into_week[request],
                previous_item == items[newest],
                has_previous and categories[previous_item] == categories[items[newest]] >= 0,
                (ages[visit + 1] - ages[visit] + 0.01) / (ages[newest] + 0.01)
                if has_previous
                else np.inf,
                latest_item_age - ages[visit],
            )
            for column, weight in enumerate(weights):
                counts[row, column] += weight
                totals[request, column] += weight
            if item == items[newest]:
                latest_item_age = ages[visit]
        row_offsets[request + 1] = row_count
    rows = slice(row_count)
    return row_offsets, row_items[rows], counts[rows], totals, newest_ages[rows], oldest_ages[rows]


@njit(cache=True, nogil=True, error_model="numpy")
def _weigh_visit(
    age: float,
    days_into_week: float,
    follows_item: bool,
    follows_category: bool,
    pause_ratio: float,
    days_after_latest_item: float,
) -> tuple[float, ...]:
    """Return the `WEIGHTINGS` of a visit `age` days before a request."""
    hours_apart = 24 * abs(age - np.rint(age))
    week_hours_apart = 24 * abs(age - 7 * np.rint(age / 7))
    weeks, months = np.exp2(-age / 14), np.exp2(-age / 60)
    daypart = _compute_closeness(hours_apart / 2)
    is_weekend = (days_into_week - age) % 7 >= SATURDAY
    day_type = 1.0 * (is_weekend == (days_into_week >= SATURDAY))
    return (
        1.0,
        np.exp2(-age / 2),
        weeks,
        months,
        _compute_closeness(hours_apart * 2),
        daypart,
        daypart * weeks,
        _compute_closeness(week_hours_apart / 2),
        day_type,
        day_type * daypart * months,
        1.0 * follows_item,
        follows_item * weeks,
        follows_item * daypart,
        1.0 * follows_category,
        min(pause_ratio, 1 / pause_ratio) * months,
        1.0 * (days_after_latest_item < 0.5),
    )


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_closeness(distance: float) -> float:
    return 1 / (1 + distance * distance) ** 2


class HabitsConfig(SourceConfig):
    size: PositiveInt = 100
    filters: tuple[Filter, ...] = ("other_city",)

    def needs(self) -> tuple[str, ...]:
        return ("rules.repeats",)


@register("habits", HabitsConfig)
class Habits(Source[HabitsConfig]):
    """The items that the user has chosen before, most of all recently, at this time of day and
    after their latest item. It reads each request's history and learns nothing, so a row is one
    way of weighting a past visit."""

    reason = "One of your regular places"

    @classmethod
    def fit(cls, config: HabitsConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        return {"weightings": list(WEIGHTINGS)}

    def recall(self, batch: Batch) -> Lists:
        visits = count_visits(batch)
        lists = Lists(visits.offsets, visits.items, visits.counts[:, 0])
        totals = visits.totals[:, RECALL_WEIGHTINGS][lists.rows]
        shares = visits.counts[:, RECALL_WEIGHTINGS] / (1 + totals)
        return lists.with_scores(shares.sum(axis=1) + 1e-4 * lists.scores)

    def summary(self, catalogue: Catalogue) -> Summary:
        return Summary(
            pl.DataFrame(list(WEIGHTINGS.items()), ["weighting", "meaning"], orient="row")
        )
