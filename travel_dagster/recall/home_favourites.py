"""Best sellers by the user's home city and the browsed city."""

import numpy as np
from pydantic import PositiveFloat

from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue, find_sorted, get_column_array
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.lists import Lists
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.recall.tables import (
    compute_recency_weights,
    pack_key,
    rank_by_key,
    split_key,
    summarise_keyed_lists,
)
from travel_dagster.store.artifact import Artifact

ANY_HOME = -3


class HomeFavouritesConfig(SourceConfig):
    smoothing: PositiveFloat = 30
    """The city's overall best sellers count as this many orders from each home city."""

    def needs(self) -> tuple[str, ...]:
        return ("users.home_city",)


@register("home_favourites", HomeFavouritesConfig)
class HomeFavourites(Source[HomeFavouritesConfig]):
    """A row is an item of a city, scored by the recent orders of people from one home city."""

    reason = "Chosen by people from your home city"

    @classmethod
    def fit(
        cls, config: HomeFavouritesConfig, data: Dataset, seed: int, **upstream: Artifact
    ) -> Artifact:
        orders = data.orders
        item, home = get_column_array(orders, "item"), get_column_array(orders, "home")
        city, weights = data.catalogue.city[item], compute_recency_weights(data, orders, None)
        prior_weights = config.smoothing * weights / np.bincount(city + 1, weights)[city + 1]
        keys = np.append(pack_key(home, city), pack_key(np.full(len(city), ANY_HOME), city))
        return rank_by_key(
            keys, np.tile(item, 2), np.append(weights, prior_weights), data.catalogue
        )

    def recall(self, batch: Batch) -> Lists:
        homes = np.full((len(batch), 2), ANY_HOME)
        homes[:, 0] = batch.home
        rows = find_sorted(self.model["keys"], pack_key(homes, batch.city[:, None]).ravel())
        selected_rows = Lists(
            np.arange(0, len(rows) + 1, 2), rows.astype(np.int32), np.ones(len(rows), np.float32)
        )
        return selected_rows @ self.model["lists"]

    def summary(self, catalogue: Catalogue) -> Summary:
        home, city = map(catalogue.vocabularies["city"].decode, split_key(self.model["keys"]))
        return summarise_keyed_lists(self.model, {"home_city": home, "city": city}, catalogue)
