"""A prior for new listings, from the established listings that resemble them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import PositiveFloat, PositiveInt

from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Batch, Pairs
from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.clock import DAY
from travel_dagster.dataset.dataset import Dataset, slice_since
from travel_dagster.embeddings.lookalikes import find_lookalikes, index_words
from travel_dagster.lists import Lists, take
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.store.artifact import Artifact

PRIOR_ORDERS = 2
"""The prior weighs as much as this many orders of the listing's own."""
MIN_ORDERS = 0.1
"""Added to the orders of every established listing, so that each prior is positive."""
MAX_MARGIN = 500
"""The exponential of a larger difference of scores could overflow."""
SEED_WEIGHT = 30
"""A new listing that resembles only the user's latest item is recalled this many times higher."""


class NewListingsConfig(SourceConfig):
    new_days: PositiveFloat | None = None
    """A listing is new for this long. By default, the span of the latest 15% of orders."""
    lookalikes: PositiveInt = 10
    """How many similar established listings of its city give a new listing its prior."""

    def needs(self) -> tuple[str, ...]:
        return ("items.available_from",)


class Priors(NamedTuple):
    """Arrays and lists by item code. They are 0 or empty for an item that is not new."""

    lookalikes: Lists
    orders: np.ndarray
    """The orders expected in `new_days`, given the prior and the listing's own orders."""
    total_orders: float
    """The orders of all items in that time."""
    confidence: np.ndarray
    """Those orders as a share of the prior's, at most 1."""
    table: Lists
    """The new listings that resemble each item, then those of any city, then of each city."""


@register("new_listings", NewListingsConfig)
class NewListings(Source[NewListingsConfig]):
    """A row is a new listing with the orders to expect of it, judging by the established listings
    that resemble it in attributes, location and text.
    """

    reason = "New, and like places that people book"
    feature_notes = {  # noqa: RUF012
        "new_listing": "Whether it is a new listing without an order.",
        "new_listing_prior": "The log of the share of orders that such a listing can expect.",
        "new_listing_days": "The log of the days since such a listing opened.",
    }

    def __init__(self, config: NewListingsConfig, model: Artifact) -> None:
        super().__init__(config, model)
        # The catalogue can be newer than the model, and then lists further new items.
        self.get_priors = lru_cache(maxsize=1)(self._estimate_priors)

    @classmethod
    def fit(
        cls, config: NewListingsConfig, data: Dataset, seed: int, **upstream: Artifact
    ) -> Artifact:
        catalogue, duration = data.catalogue, int((config.new_days or data.half_life) * DAY)
        start = data.now - duration if data.events.height else data.now
        recent_items = get_column_array(slice_since(data.orders, start), "item")
        is_established = (catalogue.exists_from <= start) & (catalogue.exists_until >= data.now)
        established = np.flatnonzero(is_established)
        return {
            "start": start,
            "duration": duration,
            "orders": np.bincount(recent_items, minlength=catalogue.size).astype(np.float32),
            "established": established,
            "word_index": index_words(catalogue, established),
        }

    def recall(self, batch: Batch) -> Lists:
        seeds, requests = batch.seeds(0.5), np.arange(len(batch))
        city_rows = batch.catalogue.size + 1 + batch.required_city
        queries = Lists.from_entries(
            np.append(seeds.rows, requests),
            np.append(seeds.items, city_rows),
            np.append(SEED_WEIGHT * seeds.scores, np.ones(len(batch))),
            len(batch),
        )
        return queries @ self.get_priors(batch.catalogue).table

    def features(self, pairs: Pairs) -> dict[str, np.ndarray]:
        catalogue, priors = pairs.batch.catalogue, self.get_priors(pairs.batch.catalogue)
        orders = take(priors.orders, pairs.item)
        has_own_orders = take(self.model["orders"], pairs.item, 0) > 0
        needs_prior = (orders > 0) & ~has_own_orders
        listed_at = take(catalogue.exists_from, pairs.item, 0).astype(float)
        listed_days = (pairs.batch.time[pairs.request] - listed_at).clip(0) / DAY
        return {
            "new_listing": np.where(has_own_orders, 0, np.sign(orders)),
            "new_listing_prior": np.log(
                np.where(needs_prior, orders / priors.total_orders, np.nan)
            ),
            "new_listing_days": np.where(needs_prior, np.log1p(listed_days), np.nan),
        }

    def apply_prior(self, pairs: Pairs, scores: np.ndarray) -> np.ndarray:
        """Raise the `scores` of new listings to the mean probability of their lookalikes.

        A reranker can learn to trust the prior only from new listings that were booked, and a
        listing that is never shown is not booked. A lookalike that is no candidate counts with
        the lowest score of the list.
        """
        priors = self.get_priors(pairs.batch.catalogue)
        new_pairs = np.flatnonzero(take(priors.orders, pairs.item, 0))
        if not len(new_pairs):
            return scores
        minima = np.full(len(pairs.batch), np.inf, np.float32)
        np.minimum.at(minima, pairs.request, scores)
        is_known = pairs.item >= 0
        margins = Lists.from_entries(
            pairs.request[is_known],
            pairs.item[is_known],
            (scores - minima[pairs.request])[is_known],
            len(pairs.batch),
        )
        requests, items = pairs.request[new_pairs], pairs.item[new_pairs]
        lookalikes = priors.lookalikes.select_rows(items)
        their_margins = margins.look_up_scores(requests[lookalikes.rows], lookalikes.items)
        their_odds = np.exp(np.minimum(their_margins, MAX_MARGIN, dtype=float))
        mean_odds = np.bincount(lookalikes.rows, lookalikes.scores * their_odds)
        floors = minima[requests] + np.log(mean_odds * priors.confidence[items])
        raised = scores.copy()
        raised[new_pairs] = np.maximum(scores[new_pairs], floors)
        return raised

    def summary(self, catalogue: Catalogue) -> Summary:
        priors = self.get_priors(catalogue)
        closest = priors.lookalikes.select_top(1, catalogue.tiebreak)
        table = (
            catalogue.describe_items(closest.rows)
            .with_columns(expected_orders=priors.orders[closest.rows])
            .hstack(catalogue.describe_items(closest.items, "most_similar"))
            .sort(-pl.col("expected_orders"), "item_id")
        )
        days = round(self.model["duration"] / DAY, 1)
        return Summary(table, {"new listings": table.height, "days as a new listing": days})

    def _estimate_priors(self, catalogue: Catalogue) -> Priors:
        model, size = self.model, catalogue.size
        new = np.flatnonzero(catalogue.exists_from > model["start"])
        matches = find_lookalikes(
            catalogue, new, model["established"], model["word_index"], self.config.lookalikes
        )
        lookalikes = Lists.from_entries(new[matches.rows], matches.items, matches.scores, size)
        their_orders = model["orders"][lookalikes.items] + MIN_ORDERS
        prior = np.bincount(lookalikes.rows, lookalikes.scores * their_orders, size)

        # The posterior mean of a Poisson rate with a gamma prior, as a multiple of the prior.
        listed_after = (catalogue.exists_from - float(model["start"])) / model["duration"]
        own_orders = take(model["orders"], np.arange(size), 0)
        ratio = (PRIOR_ORDERS + own_orders) / (PRIOR_ORDERS + prior * (1 - listed_after).clip(0, 1))
        orders = (prior * ratio).astype(np.float32)

        listed = np.flatnonzero(orders)
        located = listed[catalogue.city[listed] >= 0]
        rows = [lookalikes.items, np.full(len(listed), size), size + 1 + catalogue.city[located]]
        items = np.concatenate([lookalikes.rows, listed, located])
        weights = np.append(lookalikes.scores, np.ones(len(listed) + len(located)))
        table = Lists.from_entries(np.concatenate(rows), items, weights * orders[items], size)
        total_orders = 1 + float(model["orders"].sum())
        return Priors(lookalikes, orders, total_orders, np.minimum(ratio, 1), table)
