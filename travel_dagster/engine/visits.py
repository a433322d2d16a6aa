"""The moments of users' visits at which requests are replayed, and what the users did next.

A visit is a user's run of events without a gap of over 30 minutes. Each target event gives a
request just before it. A visit in which the user also browsed gives two more: one before its first
event, and one at a random moment in between.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.clock import HOUR
from travel_dagster.dataset.dataset import Dataset, slice_since
from travel_dagster.dataset.schema import Event
from travel_dagster.dataset.stays import ENCODED_COLUMNS
from travel_dagster.engine.scenarios import Scenario
from travel_dagster.lists import Lists, compute_row_indices, concatenate_ranges
from travel_dagster.rank.samples import Outcome, hash_to_unit_interval

VISIT_TIMEOUT = HOUR // 2
MAX_LABEL_EVENTS = 100
"""How many of a visit's later events label a request, which bounds the cost of a crawler."""
STAGES = ("visit_start", "visit_middle", "before_target")
VISIT_START, VISIT_MIDDLE, BEFORE_TARGET = range(len(STAGES))
OUTCOMES = {
    Event.search: Outcome.seen,
    Event.view: Outcome.clicked,
    Event.favorite: Outcome.inquired,
    Event.cart: Outcome.inquired,
    Event.inquiry: Outcome.inquired,
    Event.purchase: Outcome.inquired,
}
"""The events that make up a visit. Whichever is the target has the outcome `booked` instead."""
REQUEST_COLUMNS = (
    *("time", "user", "city", "lat", "lon", "session"),
    f"^(context\\..*|{'|'.join(ENCODED_COLUMNS)})$",
)


class Visits:
    """The visits with a target event from the time `start` on.

    Unless `repeats` are allowed, only a user's first target event on an item counts.
    """

    def __init__(self, data: Dataset, start: int, repeats: bool) -> None:
        self.data, self.repeats = data, repeats
        key = pl.struct("user", "item", *(["time"] if repeats else []))
        self.all_targets = data.all_orders.filter(key.is_first_distinct())
        self.targets = slice_since(self.all_targets, start).select("item", *REQUEST_COLUMNS)
        self.outcomes = {int(kind): int(outcome) for kind, outcome in OUTCOMES.items()}
        self.outcomes[data.target] = int(Outcome.booked)
        self.events = self._select_browsing_visits(start)

    def build_requests(self) -> pl.DataFrame:
        """Return the requests in time order.

        Beside `REQUEST_COLUMNS` each has its stage, the item of its next target event, and the
        range (start, stop) of the rows of `events` that label it.
        """
        instants = self.events.filter(pl.struct("user", "time").is_first_distinct())
        instant_columns = instants.select("user", "time", "visit", "start", "stop")
        targets = self.targets.join(
            instant_columns, on=["user", "time"], how="left", maintain_order="left"
        )
        # Targets of one instant of a browsing visit have the same labels, so one request serves.
        is_first = pl.struct("user", "time").is_first_distinct()
        targets = targets.filter(pl.col("visit").is_null() | is_first)
        earlier = self._sample_earlier_instants(instants, targets)
        requests = pl.concat(
            [targets.with_columns(stage=BEFORE_TARGET), earlier.select(*targets.columns, "stage")]
        )
        requests = requests.with_columns(pl.col("start", "stop").fill_null(0))
        return requests.drop("visit").sort("time", maintain_order=True)

    def add_anchors(self, requests: pl.DataFrame, scenario: Scenario) -> pl.DataFrame:
        """Return the `requests` that `scenario` can answer, as it would receive them.

        The anchor is the item of the user's latest earlier event of the right type. It gives the
        request its city, and must differ from the target.
        """
        catalogue = self.data.catalogue
        kinds = [self.data.target] if scenario.anchor == "last_booking" else list(self.outcomes)
        can_anchor = match_kinds(catalogue, [scenario.item_kind] if scenario.item_kind else [])
        earlier = (
            self.data.events.select("time", "user", "kind", anchor="item")
            .filter(pl.col("kind").is_in(kinds), pl.col("anchor") >= 0)
            .filter(pl.lit(pl.Series(can_anchor)).gather("anchor"))
        )
        requests = requests.join_asof(
            earlier.drop("kind"),
            on="time",
            by="user",
            allow_exact_matches=False,
            check_sortedness=False,
        ).filter(self._is_offered(scenario))
        cities = pl.Series(catalogue.city).gather(requests["anchor"])
        return requests.with_columns(city=cities).drop("lat", "lon")

    def build_labels(self, requests: pl.DataFrame, scenario: Scenario | None) -> Lists:
        """Return each request's later items that it could be offered, scored by best outcome."""
        starts = get_column_array(requests, "start")
        stops = np.minimum(get_column_array(requests, "stop"), starts + MAX_LABEL_EVENTS)
        offsets, rows = concatenate_ranges(starts, stops)
        requests = requests.with_columns(request=pl.int_range(pl.len()))
        later = self.events.select("item", "outcome")[rows].with_columns(
            request=pl.Series(compute_row_indices(offsets))
        )
        later = later.filter(pl.col("item") >= 0, pl.col("outcome") > 0)
        later = later.join(requests.select("request", "user", "time", "^anchor$"), on="request")
        if scenario:
            later = later.filter(self._is_offered(scenario))
        if not self.repeats:
            first_times = self.all_targets.select("user", "item", first_time="time")
            later = later.join(first_times, on=["user", "item"], how="left")
            later = later.filter((pl.col("first_time") >= pl.col("time")).fill_null(True))
        targets = requests.select("request", "item", outcome=pl.lit(int(Outcome.booked), pl.Int8))
        labels = (
            pl.concat([targets, later.select(targets.columns)])
            .group_by("request", "item")
            .max()
            .sort("request", "item")
        )
        rows, items, outcomes = (
            get_column_array(labels, name) for name in ("request", "item", "outcome")
        )
        return Lists.from_sorted_entries(rows, items, outcomes, size=requests.height)

    def _is_offered(self, scenario: Scenario) -> pl.Expr:
        has_kind = pl.Series(match_kinds(self.data.catalogue, scenario.kinds))
        return (pl.col("item") != pl.col("anchor")) & pl.lit(has_kind).gather("item")

    def _select_browsing_visits(self, start: int) -> pl.DataFrame:
        """Return, by user and time, the events of visits that hold more than target events.

        A visit of one instant, as in a log of dates, has no order of events and is left out.
        """
        events = (
            slice_since(self.data.events, start)
            .lazy()
            .select("item", "kind", *REQUEST_COLUMNS)
            .filter(pl.col("kind").is_in(list(self.outcomes)))
            .join(self.targets.lazy(), on="user", how="semi", maintain_order="left")
            .sort("user", maintain_order=True)
        )
        is_new_visit = (pl.col("user").diff() != 0) | (pl.col("time").diff() > VISIT_TIMEOUT)
        has_browsed = (pl.col("kind") != self.data.target).any()
        has_order = pl.col("time").max() > pl.col("time").min()
        return (
            events.with_columns(visit=is_new_visit.fill_null(True).cum_sum())
            .filter((has_browsed & has_order).over("visit"))
            .with_columns(
                outcome=pl.col("kind").replace_strict(self.outcomes, return_dtype=pl.Int8),
                start=pl.int_range(pl.len()),
            )
            .with_columns(stop=pl.col("start").max().over("visit") + 1)
            .collect()
        )

    @staticmethod
    def _sample_earlier_instants(instants: pl.DataFrame, targets: pl.DataFrame) -> pl.DataFrame:
        """Return each visit's first instant and one more, of those before one of its `targets`."""
        next_targets = targets.drop_nulls("visit").select(
            "visit", "time", "item", target_time="time"
        )
        earlier = (
            instants.drop("item")
            .with_columns(is_start=pl.col("visit").is_first_distinct())
            .join_asof(
                next_targets, on="time", by="visit", strategy="forward", check_sortedness=False
            )
            .filter(pl.col("time") < pl.col("target_time"))
        )
        draws = pl.Series(hash_to_unit_interval(get_column_array(earlier, "time")))
        return (
            earlier.with_columns(draw=draws)
            .filter(pl.col("draw") == pl.col("draw").min().over("visit", "is_start"))
            .with_columns(stage=pl.when("is_start").then(VISIT_START).otherwise(VISIT_MIDDLE))
        )


def match_kinds(catalogue: Catalogue, kinds: Sequence[str]) -> np.ndarray:
    """Return for each item whether it is of one of `kinds`. Without `kinds`, every item is."""
    if not kinds:
        return np.ones(catalogue.size, bool)
    return catalogue.items["kind"].fill_null("poi").is_in(list(kinds)).to_numpy()
