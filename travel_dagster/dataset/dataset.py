"""The input tables with dense ids, which can be cut at any time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.dataset.availability import SCHEMA, Calendar
from travel_dagster.dataset.catalogue import Catalogue, get_prefixed_columns
from travel_dagster.dataset.clock import ALWAYS, DAY, NEVER
from travel_dagster.dataset.contributions import compute_event_expiries, flag_counted_impressions
from travel_dagster.dataset.feature_tables import FeatureTables, cut_feature_tables
from travel_dagster.dataset.log import Log
from travel_dagster.dataset.order_feed import OrderFeed
from travel_dagster.dataset.ratings import DEFAULT_SCALES, flag_low_ratings
from travel_dagster.dataset.schema import NEGATIVE_KINDS, Event
from travel_dagster.dataset.vocabulary import NameVocabulary, Vocabulary

FRAMES = (
    "events",
    "skips",
    "items",
    "profiles",
    "deals",
    "impressions",
    "weather",
    "rating_scales",
    "availability",
)
VISIT_COLUMNS = ("time", "user", "item", "kind", "city", "home", "day", "dwell", "rating")
HAS_ITEM = pl.col("item") >= 0


@dataclass(frozen=True)
class Dataset:
    """The encoded tables of a project.

    Times are microseconds since the epoch. Codes are int32, and negative where missing. Missing
    numbers are NaN.

    `events`, `impressions` and `log` are complete. Models learn from `orders`,
    `visits`, `of_kind` and `counted_impressions`, which bound each user's contribution and are net
    of refunds, rejections and low ratings (see `contributions`).
    """

    timezone: str
    target: int
    """The code of the target event."""
    vocabularies: dict[str, Vocabulary]
    """user, item, city, category, query, `context.<column>`, and `attribute.<column>` of items."""
    events: pl.DataFrame
    """In time order: time, user, item, kind, city (browsed, else the item's), home and age (as of
    the event), day, hour, weekday, month, lat, lon, dwell, price, rating, query, session,
    `context.<column>`, the `stays.ENCODED_COLUMNS`; deal_id and review_text as text."""
    skips: pl.DataFrame
    """time, user, item: unclicked items above the last click of a list, dated at that click."""
    items: pl.DataFrame
    """Row i is item i: every column of the schema and the user's own, exists_from, exists_until,
    and `code.<column>` for city, category and further text."""
    profiles: pl.DataFrame
    """By user and valid_from: user, valid_from, home, age and the further columns of users."""
    deals: pl.DataFrame
    """The columns of deals, and item."""
    impressions: pl.DataFrame
    """By time, request and position: time, request_id, user, item, city, position, clicked,
    purchased, randomized, strategy, session, incoming_position, `logged.<column>` and the
    `stays.ENCODED_COLUMNS`."""
    weather: pl.DataFrame
    """By city and day: city, day, time and `weather.<column>`."""
    rating_scales: pl.DataFrame = field(default_factory=DEFAULT_SCALES.clone)
    """The result of `ratings.infer_rating_scales`."""
    availability: pl.DataFrame = field(default_factory=SCHEMA.to_frame)
    """In `availability.SCHEMA`. Empty if the table has no `valid_from`, and so no history."""
    load_calendar: Callable[[], Calendar] | None = None
    """Returns the live calendar, which takes the place of `availability` in a release."""
    calendar_time: int | None = None
    """If set, the calendar is read as of this time, whatever the time of a request."""
    feature_tables: FeatureTables = field(default_factory=dict)
    _uncut: "Dataset | None" = field(default=None, init=False, repr=False)
    """Set by `until`, so that all periods share its cached tables. `replace` resets it."""
    _end: int = field(default=NEVER, init=False, repr=False)

    def until(self, end: int) -> "Dataset":
        """Return what was known strictly before `end`, which excludes today's `on_sale`."""
        vocabularies = {name: each.until(end) for name, each in self.vocabularies.items()}
        item_count = len(vocabularies["item"])
        profiles = _slice_before(self.profiles, len(vocabularies["user"]), "user")
        cut = replace(
            self,
            vocabularies=vocabularies,
            events=_slice_before(self.events, end),
            skips=_slice_before(self.skips, end),
            impressions=_slice_before(self.impressions, end),
            items=self.items.head(item_count).with_columns(on_sale=True),
            profiles=profiles.filter(pl.col("valid_from") < end),
            deals=_slice_before(self.deals, item_count, "item").with_columns(on_sale=True),
            weather=self.weather.filter(
                pl.col("time") < end, pl.col("city") < len(vocabularies["city"])
            ),
            rating_scales=_slice_before(self.rating_scales, max(end, ALWAYS + 1)),
            feature_tables=cut_feature_tables(self.feature_tables, end, vocabularies),
            availability=self.availability.filter(pl.col("time") < end),
        )
        vars(cut).update(_uncut=self._root, _end=min(end, self._end))
        return cut

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(
            self.timezone,
            self.target,
            self.vocabularies,
            self.items,
            self.profiles,
            self.weather,
            list(get_prefixed_columns(self.events.clear(), "context.")),
            self.rating_scales,
            self.load_calendar or self._root._load_stored_calendar,
            self.calendar_time,
            feature_tables=self.feature_tables,
        )

    @cached_property
    def log(self) -> Log:
        if self._uncut:
            return replace(self._uncut.log, end=self._end)
        low_ratings = self.events.filter(self._flag_low_ratings(self.events))
        return Log.from_events(self.events, self.skips, low_ratings, len(self.vocabularies["user"]))

    @cached_property
    def order_feed(self) -> OrderFeed:
        orders = self.select_all_events(self.target, "time", "user", "item", "rating")
        return OrderFeed(self.catalogue, orders.filter(pl.col("user") >= 0))

    @property
    def orders(self) -> pl.DataFrame:
        """The counted target events."""
        return self._drop_expired(*self._root._orders_and_expiries)

    @property
    def visits(self) -> pl.DataFrame:
        """The counted positive events that name an item, with `VISIT_COLUMNS`."""
        return self._drop_expired(*self._root._visits_and_expiries)

    def of_kind(self, kind: int, *columns: str) -> pl.DataFrame:
        """Return the counted events of `kind`, with `columns` or all columns."""
        return self.select_counted_events(_match_kind(kind), *columns)

    def select_counted_events(
        self, predicate: pl.Expr, *columns: str, low_ratings: bool = False
    ) -> pl.DataFrame:
        """Return the counted events that match `predicate`, with `columns` or all columns.

        Events with a low rating are left out unless `low_ratings` is true.
        """
        is_counted = self._root._expiries[: self.events.height] >= self._end
        if not low_ratings:
            is_counted &= ~self._flag_low_ratings(self.events, self._end)
        return self._select_events(predicate & pl.Series(is_counted), columns)

    @property
    def counted_impressions(self) -> pl.DataFrame:
        """The time, item, position and clicked columns of the counted impressions."""
        return _slice_before(self._root._counted_impressions, self._end)

    @property
    def all_orders(self) -> pl.DataFrame:
        """The target events, repeats included, that a backtest or a ranker should predict.

        Each refund, rejection or low rating removes its user's latest target event on the item.
        """
        orders = self.select_all_events(self.target)
        is_negative = pl.col("kind").is_in(NEGATIVE_KINDS) | pl.Series(
            self._flag_low_ratings(self.events)
        )
        negatives = self._select_events(is_negative, ("time", "user", "item"))
        if negatives.is_empty():
            return orders
        cancelled = negatives.join_asof(
            orders.select("time", "user", "item").with_row_index("row"),
            on="time",
            by=["user", "item"],
            check_sortedness=False,
        )
        return orders.filter(~pl.row_index().is_in(cancelled["row"].drop_nulls().implode()))

    def select_all_events(self, kind: int, *columns: str) -> pl.DataFrame:
        """Return the events of `kind`, counted or not, with `columns` or all columns."""
        return self._select_events(_match_kind(kind), columns)

    @property
    def now(self) -> int:
        """The time of the last event."""
        return self.events["time"][-1] if self.events.height else ALWAYS

    def compute_ages(self, events: pl.DataFrame) -> np.ndarray:
        """Return the ages of `events` in calendar days. The day of the last event has age 1."""
        today = self.events["day"][-1] + 1 if self.events.height else 0
        return today - events["day"].to_numpy()

    @cached_property
    def half_life(self) -> float:
        """The days that the latest 15% of orders took, or the latest 200 per item if fewer.

        A user's orders of one day count as one, so that a burst from one account cannot shorten it.
        """
        user_day = pl.col("user").cast(pl.Int64) * 2**20 + pl.col("day")
        times = self.orders.select(pl.col("time").filter(user_day.is_first_distinct())).to_series()
        if times.is_empty():
            return 1.0
        latest_count = min(int(0.15 * len(times)), 200 * self.items.height)
        return max(1.0, (self.now - times[-1 - latest_count]) / DAY)

    def to_artifact(self) -> dict[str, Any]:
        return {
            "timezone": self.timezone,
            "target": self.target,
            "vocabularies": {name: each.table for name, each in self.vocabularies.items()},
            "feature_tables": self.feature_tables,
            **{name: getattr(self, name) for name in FRAMES},
        }

    @classmethod
    def from_artifact(cls, artifact: dict[str, Any]) -> "Dataset":
        vocabularies = {
            name: NameVocabulary(table) if name in ("city", "category") else Vocabulary(table)
            for name, table in artifact["vocabularies"].items()
        }
        return cls(**{**artifact, "vocabularies": vocabularies})

    @property
    def _root(self) -> "Dataset":
        return self._uncut or self

    @cached_property
    def _load_stored_calendar(self) -> Callable[[], Calendar]:
        """All periods share one calendar, which each request reads as of its own time."""
        return cache(partial(Calendar, self.availability, self.vocabularies["item"]))

    @cached_property
    def _expiries(self) -> np.ndarray:
        return compute_event_expiries(self.events, self._flag_low_ratings(self.events))

    @cached_property
    def _orders_and_expiries(self) -> tuple[pl.DataFrame, np.ndarray]:
        return self._select_with_expiries(_match_kind(self.target), ())

    @cached_property
    def _visits_and_expiries(self) -> tuple[pl.DataFrame, np.ndarray]:
        is_positive = ~pl.col("kind").is_in(NEGATIVE_KINDS)
        return self._select_with_expiries(HAS_ITEM & is_positive, VISIT_COLUMNS)

    @cached_property
    def _counted_impressions(self) -> pl.DataFrame:
        is_counted = flag_counted_impressions(self.impressions)
        return self.impressions.select("time", "item", "position", "clicked").filter(is_counted)

    def _select_with_expiries(
        self, predicate: pl.Expr, columns: tuple[str, ...]
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """Return the events that match `predicate` and count at any time, and their expiries."""
        is_match = self.events.select(predicate).to_series().to_numpy() & (self._expiries > ALWAYS)
        return self.events.select(columns or pl.all()).filter(is_match), self._expiries[is_match]

    def _drop_expired(self, events: pl.DataFrame, expiries: np.ndarray) -> pl.DataFrame:
        """Return the rows that count at `_end`. Periods do not keep a copy each, to save memory."""
        events = _slice_before(events, self._end)
        is_counted = expiries[: events.height] >= self._end
        is_counted &= ~self._flag_low_ratings(events, self._end)
        return events if is_counted.all() else events.filter(is_counted)

    def _flag_low_ratings(self, events: pl.DataFrame, time: int | None = None) -> np.ndarray:
        """Read the ratings of `events` on the scale at `time`, by default each event's own."""
        if events["rating"].null_count() == events.height:
            return np.zeros(events.height, bool)
        times = events["time"].to_numpy() if time is None else time
        return flag_low_ratings(events["rating"].to_numpy(), times, self.rating_scales)

    def _select_events(self, predicate: pl.Expr, columns: tuple[str, ...]) -> pl.DataFrame:
        is_match = self.events.select(predicate).to_series()
        return self.events.select(columns or pl.all()).filter(is_match)


def slice_since(frame: pl.DataFrame, start: int) -> pl.DataFrame:
    """Return the rows of a time-ordered `frame` from `start` on, without a copy."""
    return frame.slice(frame["time"].search_sorted(start, side="left"))


def _slice_before(frame: pl.DataFrame, end: int, sorted_column: str = "time") -> pl.DataFrame:
    return frame.head(frame[sorted_column].search_sorted(end, side="left"))


def _match_kind(kind: int) -> pl.Expr:
    """Match the events of `kind` that are searches or name an item."""
    return (pl.col("kind") == int(kind)) & (HAS_ITEM | (kind == Event.search))
