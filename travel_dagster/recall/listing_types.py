"""Recall and a long-term feature from user-type and listing-type embeddings."""

from functools import lru_cache, partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import polars as pl
from pydantic import PositiveInt

from travel_dagster.core.blocks import select_top_in_blocks
from travel_dagster.core.checks import Check
from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Batch, Pairs
from travel_dagster.dataset.bookability import compute_nightly_prices
from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.embeddings.attributes import (
    compute_price_attributes,
    compute_request_user_attributes,
    get_listing_attributes,
)
from travel_dagster.embeddings.buckets import Types
from travel_dagster.embeddings.type_vectors import TypeVectorConfig, fit_types
from travel_dagster.embeddings.vectors import build_keyed_vectors, compute_max_cosines
from travel_dagster.lists import Lists, take
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.recall.tables import best_by_city, get_lists
from travel_dagster.store.artifact import Artifact

if TYPE_CHECKING:
    from gensim.models import KeyedVectors

TIEBREAK_WEIGHT = 0.01
MAX_SUMMARY_TYPES = 5_000


class ListingTypesConfig(TypeVectorConfig, SourceConfig):
    size: PositiveInt = 10
    in_default: bool = False

    def needs(self) -> tuple[str, ...]:
        return () if self.listing_buckets else ("items.category|items.price|items.room_type",)


@register("listing_types", ListingTypesConfig)
class ListingTypes(Source[ListingTypesConfig]):
    """A vector for each type of user and of listing, in one space, learned from bookings and hosts'
    rejections.
    """

    group = "embeddings"
    fits_concurrently = True
    reason = "The kind of place that travellers like you book"
    feature_notes: ClassVar[dict[str, str]] = {
        "UserTypeListingTypeSim": "Cosine of the user's current type and the listing's type."
    }

    def __init__(self, config: ListingTypesConfig, model: Artifact) -> None:
        super().__init__(config, model)
        self.users, self.listings = Types(**model["users"]), Types(**model["listings"])
        self._single_market = np.zeros(len(model["vectors"]), np.int32)
        self._classify_items = lru_cache(maxsize=1)(
            partial(_classify_items, self.listings, model["reviews"])
        )

    @classmethod
    def fit(
        cls, config: ListingTypesConfig, data: Dataset, seed: int, **upstream: Artifact
    ) -> Artifact:
        ordered_items = get_column_array(data.orders, "item")
        shares = np.full(len(ordered_items), 1 / max(1, len(ordered_items)))
        return {
            **fit_types(data, config, seed),
            "best_sellers": best_by_city(ordered_items, shares, data.catalogue),
        }

    def recall(self, batch: Batch) -> Lists:
        pool = get_lists(self.model["best_sellers"], batch.required_city)
        cosines = np.nan_to_num(self._compute_cosines(batch, pool.offsets, pool.items))
        # Listings of one type have the same cosine, so bookings break the tie.
        return pool.with_scores(1 + cosines + TIEBREAK_WEIGHT * (1 + pool.scores))

    def features(self, pairs: Pairs) -> dict[str, np.ndarray]:
        return {
            "UserTypeListingTypeSim": self._compute_cosines(pairs.batch, pairs.offsets, pairs.item)
        }

    def get_user_types(self, batch: Batch) -> np.ndarray:
        attributes = compute_request_user_attributes(self.users.levels, batch)
        return self.users.assign_types(attributes, len(batch)).astype(np.int32)

    def get_listing_types(self, pairs: Pairs) -> np.ndarray:
        """Return the type of each pair's item at its price for the stay, or -1 if it is unknown."""
        catalogue, items = pairs.batch.catalogue, pairs.item
        item_types, item_buckets = self._classify_items(catalogue)
        if pairs.batch.stays is None:
            return take(item_types, items, -1)
        prices = compute_nightly_prices(pairs)
        attributes = compute_price_attributes(self.listings.levels, catalogue, items, prices)
        buckets = {name: take(values, items, 0) for name, values in item_buckets.items()}
        buckets |= self.listings.assign_level_buckets(attributes)
        return np.where(items >= 0, self.listings.find_types(buckets, len(items)), -1)

    def _compute_cosines(self, batch: Batch, offsets: np.ndarray, items: np.ndarray) -> np.ndarray:
        users = batch.get_or_compute((self, "user types"), lambda: self.get_user_types(batch))
        types = self.get_listing_types(Pairs(batch, offsets, items))
        listings = np.where(types >= 0, len(self.users) + types, -1).astype(np.int32)
        return compute_max_cosines(
            np.arange(len(batch) + 1),
            users,
            self._single_market,
            offsets,
            listings,
            self.model["vectors"],
        )

    def keyed_vectors(self, catalogue: Catalogue) -> "KeyedVectors":
        """Return the vectors by names such as `user market=Beijing language=zh`."""
        names = [f"user {name}" for name in self.users.format_names()]
        names += [f"listing {name}" for name in self.listings.format_names()]
        return build_keyed_vectors(names, self.model["vectors"])

    def summary(self, catalogue: Catalogue) -> Summary:
        counts, vectors, user_type_count = (
            self.model["counts"],
            self.model["vectors"],
            len(self.users),
        )
        users, listings = (
            np.flatnonzero(counts[:user_type_count]),
            np.flatnonzero(counts[user_type_count:]),
        )
        top_users = users[np.argsort(-counts[users], kind="stable")[:MAX_SUMMARY_TYPES]]
        table, order = vectors[user_type_count + listings], np.arange(len(counts), dtype=np.int32)
        closest = select_top_in_blocks(
            lambda block: vectors[top_users[block]] @ table.T, len(top_users), listings, 1, order
        )
        top_users = top_users[closest.rows]
        rows = {
            "user_type": pl.Series(self.users.format_names()).gather(top_users),
            "bookings": counts[top_users],
            "closest_listing_type": pl.Series(self.listings.format_names()).gather(closest.items),
            "cosine": closest.scores,
        }
        figures = {
            "user types": len(users),
            "user types shown (the most booked)": len(top_users),
            "listing types": len(listings),
            "rejections": self.model["rejections"],
            "user attributes": ", ".join(self.users.levels),
            "listing attributes": ", ".join(self.listings.levels),
            **self.model.get("training", {}),
        }
        return Summary(pl.DataFrame(rows).sort(-pl.col("bookings"), "user_type"), figures)

    def check(self, catalogue: Catalogue) -> Check:
        if not self.model["counts"].any():
            return Check("usable", False, "There are no bookings to learn from yet.")
        if not self.listings.levels:
            return Check(
                "usable",
                False,
                "All booked listings are of one type. Name attributes in listing_buckets.",
            )
        return super().check(catalogue)


def _classify_items(
    listings: Types, review_totals: Artifact, catalogue: Catalogue
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return each item's type at its own price, and its bucket of each level."""
    items = np.arange(catalogue.size)
    review_attributes = {
        "reviews": take(review_totals["reviews"], items, 0),
        "rating": take(review_totals["rating"], items),
    }
    attributes = get_listing_attributes(listings.levels, catalogue, items, review_attributes)
    buckets = listings.assign_level_buckets(attributes)
    return listings.find_types(buckets, catalogue.size), buckets
