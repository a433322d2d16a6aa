"""Meituan's hot sales, separately for locals and visitors, and its variants by time."""

from functools import partial
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field, PositiveInt

from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Batch, is_local
from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.clock import FRIDAY
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.schema import Event
from travel_dagster.dataset.stays import Stays
from travel_dagster.lists import Lists
from travel_dagster.recall.base import Filter, Source, SourceConfig, register
from travel_dagster.recall.tables import (
    compute_recency_weights,
    get_lists,
    pack_key,
    rank_by_key,
    split_key,
    summarise_keyed_lists,
)
from travel_dagster.store.artifact import Artifact

LOCALS, VISITORS = 0, 1
SEASON_WEIGHTS = {-1: 0.5, 0: 1.0, 1: 0.5}
"""What a stay counts in the month before its own, in its own, and in the next."""
SEASON_HALF_LIFE_DAYS = 365


class HotSalesConfig(SourceConfig):
    filters: tuple[Filter, ...] = ("too_far",)
    alpha: float | None = Field(default=None, gt=0, le=1)
    """An order that is n days old counts alpha**n. By default it follows the log's density."""
    window_days: PositiveInt | None = None
    """Older orders do not count. The article uses 28; by default there is no limit."""
    count: Literal["orders", "views"] = "orders"
    """What is counted."""
    split: Literal["none", "daypart", "weekpart", "last_year", "stay_season"] = "none"
    """Keep lists by time of day, by weekday or weekend (Friday to Sunday), by last year's month, or
    by the month of check-in."""

    def needs(self) -> tuple[str, ...]:
        split_needs = {
            "daypart": ["events.time_of_day"],
            "last_year": ["events.a_year"],
            "stay_season": ["events.check_in"],
        }
        count_needs = ["events.view"] if self.count == "views" else []
        return (*split_needs.get(self.split, []), *count_needs)


@register(
    "hot_sales",
    HotSalesConfig,
    hot_sales_daypart={"split": "daypart", "in_default": False},
    hot_sales_weekpart={"split": "weekpart", "in_default": False},
    last_year={"split": "last_year"},
    stay_season={"split": "stay_season"},
    most_viewed={"count": "views"},
    deal_hot_sales={"offers": "deals", "size": 60},
)
class HotSales(Source[HotSalesConfig]):
    """A row is an item in the list for a city's locals (what its residents chose, in any city) or
    for its visitors (what non-residents chose in it), scored by Σ events × α^age.
    """

    reason = "Popular with travellers like you"

    @classmethod
    def fit(
        cls, config: HotSalesConfig, data: Dataset, seed: int, **upstream: Artifact
    ) -> Artifact:
        columns = ("item", "home", "city", "hour", "weekday", "month")
        has_seasons = config.split == "stay_season"
        view_columns = () if has_seasons else (*columns, "day")
        events = (
            data.orders if config.count == "orders" else data.of_kind(Event.view, *view_columns)
        )
        if has_seasons:
            events = _spread_over_season(events)
        item, home, browsed, hour, weekday, month = (
            get_column_array(events, name) for name in columns
        )
        ages = data.compute_ages(events)
        half_life = SEASON_HALF_LIFE_DAYS if has_seasons else None
        weights = (
            config.alpha**ages if config.alpha else compute_recency_weights(data, events, half_life)
        )
        if has_seasons:
            weights = weights * get_column_array(events, "season_weight")
        if config.split == "last_year":
            weights = _flag_last_twelve_months(data, events).astype(float)
        elif config.window_days:
            weights = weights * (ages <= config.window_days)
        cuts = find_troughs(np.bincount(hour, minlength=24))
        bucket = _compute_time_bucket(config, cuts, hour, weekday, month)
        item_city = data.catalogue.city[item]
        is_visitor = ~is_local(home, item_city)
        keys = np.append(
            pack_key(np.where(home >= 0, home, browsed), 2 * bucket + LOCALS),
            pack_key(item_city, 2 * bucket + VISITORS)[is_visitor],
        )
        table = rank_by_key(
            keys,
            np.append(item, item[is_visitor]),
            np.append(weights, weights[is_visitor]),
            data.catalogue,
        )
        return {**table, "cuts": cuts}

    def recall(self, batch: Batch) -> Lists:
        clock, month = batch.clock, batch.clock.month
        if self.config.split == "stay_season":
            month = _get_stay_months(batch.stays, month)
        bucket = _compute_time_bucket(
            self.config, self.model["cuts"], clock.hour, clock.weekday, month
        )
        keys = batch.get_or_compute(_compute_audience_keys, partial(_compute_audience_keys, batch))
        return get_lists(self.model, keys + 2 * bucket)

    def summary(self, catalogue: Catalogue) -> Summary:
        city, rest = split_key(self.model["keys"])
        names = {
            "daypart": [f"from {hour}:00" for hour in np.roll(self.model["cuts"], 1)]
            or ["all day"],
            "weekpart": ["weekday", "weekend"],
            "last_year": [f"month {month}" for month in range(1, 13)],
            "stay_season": [f"check-in in month {month}" for month in range(1, 13)],
        }
        labels = {
            "city": catalogue.vocabularies["city"].decode(city),
            "audience": pl.Series(["locals", "visitors"]).gather(rest % 2),
        }
        if self.config.split in names:
            labels["when"] = pl.Series(names[self.config.split]).gather(rest // 2)
        return summarise_keyed_lists(self.model, labels, catalogue)


def _compute_audience_keys(batch: Batch) -> np.ndarray:
    return pack_key(
        np.where(batch.city >= 0, batch.city, batch.home), np.where(batch.local, LOCALS, VISITORS)
    )


def find_troughs(orders_by_hour: np.ndarray) -> np.ndarray:
    """Return the hours of up to three deepest local minima of `orders_by_hour`, in order."""
    smoothed = 2 * orders_by_hour + np.roll(orders_by_hour, 1) + np.roll(orders_by_hour, -1)
    minima = np.flatnonzero((smoothed <= np.roll(smoothed, 1)) & (smoothed < np.roll(smoothed, -1)))
    # Depth is measured from the lower of the maxima within six hours on either side.
    before, after = (
        np.max([np.roll(smoothed, side * hours) for hours in range(1, 7)], axis=0)
        for side in (1, -1)
    )
    depth = (np.minimum(before, after) - smoothed)[minima]
    return np.sort(minima[np.argsort(-depth, kind="stable")[:3]])


def _compute_time_bucket(
    config: HotSalesConfig,
    cuts: np.ndarray,
    hour: np.ndarray,
    weekday: np.ndarray,
    month: np.ndarray,
) -> np.ndarray | int:
    match config.split:
        case "daypart":
            return cuts.searchsorted(hour, side="right") % max(len(cuts), 1)
        case "weekpart":
            return (weekday >= FRIDAY).astype(np.int64)
        case "last_year" | "stay_season":
            return month.astype(np.int64)
    return 0


def _get_stay_months(stays: Stays | None, current_months: np.ndarray) -> np.ndarray:
    """Return the months of check-in. Without dates, a stay is taken to begin at once."""
    return np.where(stays.month >= 0, stays.month, current_months) if stays else current_months


def _spread_over_season(events: pl.DataFrame) -> pl.DataFrame:
    """Return `events` once for each of `SEASON_WEIGHTS`, with that `month` and `season_weight`."""
    months = _get_stay_months(Stays.from_log(events), get_column_array(events, "month"))
    return pl.concat(
        events.with_columns(month=(months + shift) % 12, season_weight=weight)
        for shift, weight in SEASON_WEIGHTS.items()
    )


def _flag_last_twelve_months(data: Dataset, events: pl.DataFrame) -> np.ndarray:
    """Return whether each of `events` is in the twelve calendar months before the current one."""
    days = np.append(
        get_column_array(events, "day"), data.events["day"][-1] if data.events.height else 0
    )
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return (months[:-1] < months[-1]) & (months[:-1] >= months[-1] - 12)
