"""User-based collaborative filtering."""

import numpy as np
import polars as pl
from pydantic import PositiveInt

from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.lists import Lists
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.recall.baskets import Baskets
from travel_dagster.store.artifact import Artifact


class UserCFConfig(SourceConfig):
    in_default: bool = False
    neighbours: PositiveInt = 100
    """How many of the most similar users vote."""
    users_per_item: PositiveInt = 500
    """Neighbours are sought among each item's most recently active users."""
    items_per_user: PositiveInt = 200
    """Only a user's latest items count."""


@register("user_cf", UserCFConfig)
class UserCF(Source[UserCFConfig]):
    """A row is an item with the number of its users who have other items. Neighbours are found at
    request time, by the cosine between sets of items, so a new user has them at once.
    """

    fits_concurrently = True
    reason = "Chosen by travellers with your taste"

    @classmethod
    def fit(cls, config: UserCFConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        visits = data.visits
        items = Baskets.from_events(visits, "item", data.items.height, config.items_per_user).lists
        sizes = np.diff(items.offsets)
        ids = data.vocabularies["user"].table["value"]
        tiebreak = ids.rank("ordinal").cast(pl.Int32).to_numpy(writable=True)
        last_day = np.zeros(len(items))
        np.maximum.at(
            last_day,
            get_column_array(visits, "user"),
            get_column_array(visits, "day").astype(float),
        )
        # A user with one item has nothing further to offer.
        multi_item_baskets = items.with_scores(last_day[items.rows]).filter_entries(
            sizes[items.rows] > 1
        )
        users = multi_item_baskets.transpose(data.items.height).select_top(
            config.users_per_item, tiebreak
        )
        return {
            "items": items,
            "users": users.with_scores(sizes[users.items] ** -0.5),
            "tiebreak": tiebreak,
        }

    def recall(self, batch: Batch) -> Lists:
        seeds = batch.seeds(1.0)
        similar = (
            seeds.with_scores(np.diff(seeds.offsets)[seeds.rows] ** -0.5) @ self.model["users"]
        )
        neighbours = similar.filter_entries(similar.items != batch.user[similar.rows])
        return (
            neighbours.select_top(self.config.neighbours, self.model["tiebreak"])
            @ self.model["items"]
        )

    def summary(self, catalogue: Catalogue) -> Summary:
        users = np.diff(self.model["users"].offsets)
        table = catalogue.describe_items(np.arange(len(users))).with_columns(users=users)
        return Summary(
            table,
            {"users with several items": int((np.diff(self.model["items"].offsets) > 1).sum())},
        )
