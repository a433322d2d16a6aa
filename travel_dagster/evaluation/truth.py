"""What the users of a period's requests did next, which all strategies are scored against."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from travel_dagster.dataset.batch import Pairs
from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.clock import DAY
from travel_dagster.dataset.item_attributes import ItemAttributes
from travel_dagster.engine.objectives import compute_booking_values
from travel_dagster.engine.past_requests import PastRequests
from travel_dagster.lists import Lists, take
from travel_dagster.rank.samples import Outcome

GAINS = np.array(
    [{Outcome.seen: 0, Outcome.booked: 5}.get(outcome, 1) for outcome in Outcome], np.float32
)
"""By outcome. A booking is worth five clicks, as in the ICDM 2013 hotel contest."""


def compute_gains(requests: PastRequests) -> Lists:
    """Return the labels of `requests`, scored by gain instead of outcome."""
    return requests.labels.with_scores(GAINS[requests.labels.scores.astype(np.int64)])


@dataclass(frozen=True)
class GroundTruth:
    requests: PastRequests
    descriptions: pl.DataFrame
    """The `requests` table of the backtest."""
    item_counts: pl.DataFrame
    """The `counts` of the item statistics with which the requests were answered."""
    weights: np.ndarray
    """The inverse propensity of each label."""
    is_seen: np.ndarray
    """For each label, whether the user has an earlier event on its item."""
    in_item_set: np.ndarray
    """For each label, whether it is in the `ItemSets` of its request."""

    @cached_property
    def labels(self) -> Lists:
        """Scored by gain."""
        return compute_gains(self.requests)

    @cached_property
    def is_booked(self) -> np.ndarray:
        return self.requests.labels.scores == Outcome.booked

    @cached_property
    def identities(self) -> pl.DataFrame:
        """request_id, user_id and timestamp. The id of a replayed request is its number."""
        id_column = "request_id" if "request_id" in self.descriptions else "request"
        request_ids = pl.col(id_column).cast(pl.String).alias("request_id")
        return self.descriptions.select(request_ids, "user_id", "timestamp")

    @cached_property
    def attributes(self) -> ItemAttributes:
        return ItemAttributes(self.requests.data.catalogue)

    @cached_property
    def surprisals(self) -> np.ndarray:
        """-log2 of each item's smoothed share of all target events."""
        counts = get_column_array(self.item_counts, "popularity_ever")
        smoothed_counts = take(counts, np.arange(self.requests.data.catalogue.size), 0) + 1
        return -np.log2(smoothed_counts / (counts.sum() + len(counts) + 1))

    @cached_property
    def is_new_item(self) -> np.ndarray:
        """For each item, whether the models had no event on it."""
        has_events = self.item_counts.sum_horizontal().to_numpy() > 0
        return ~take(has_events, np.arange(self.requests.data.catalogue.size), False)

    @cached_property
    def prices(self) -> np.ndarray:
        """The price of each label: that of its target event, else the quoted one, or NaN."""
        requests, data, labels = self.requests, self.requests.data, self.labels
        labelled = requests.table.select("time", "user")[labels.rows].with_columns(
            item=labels.items
        )
        paid = labelled.join_asof(
            data.select_all_events(data.target, "time", "user", "item", "price"),
            on="time",
            by=["user", "item"],
            strategy="forward",
            tolerance=DAY,
            check_sortedness=False,
        )["price"]
        offered_indices = None
        if requests.impressions is not None:
            offered_indices = np.flatnonzero(requests.get_impression_column("outcome", slice(None)))
        pairs = Pairs(requests.build_batch(slice(None)), labels.offsets, labels.items)
        quoted = compute_booking_values(pairs, "price", offered_indices)
        return np.where(np.isfinite(paid.to_numpy()), paid.to_numpy(), quoted)
