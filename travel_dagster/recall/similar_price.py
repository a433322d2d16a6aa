"""Recall of the items that cost about as much as the one that the user is looking at."""

import numpy as np
from pydantic import PositiveInt

from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.item_attributes import PRICE_RATIO
from travel_dagster.lists import Lists, concatenate_ranges
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.recall.location import compute_recent_sales
from travel_dagster.store.artifact import Artifact

CITY_SPACING = 100
"""More than any log price, so that one number sorts items by city and then by price."""


class SimilarPriceConfig(SourceConfig):
    in_default: bool = False
    size: PositiveInt = 100
    window: PositiveInt = 100
    """At most this many of the next cheaper items, and as many of the next dearer ones."""

    def needs(self) -> tuple[str, ...]:
        return ("items.price",)


@register("similar_price", SimilarPriceConfig)
class SimilarPrice(Source[SimilarPriceConfig]):
    """A row is an item with its price and recent orders. A request gets the best sellers of the
    city that cost from half to twice as much as its item, or else the user's latest item.
    """

    reason = "In the same price range"

    @classmethod
    def fit(
        cls, config: SimilarPriceConfig, data: Dataset, seed: int, **upstream: Artifact
    ) -> Artifact:
        catalogue = data.catalogue
        keys = CITY_SPACING * catalogue.city + catalogue.log_price
        items = np.lexsort([catalogue.tiebreak, keys])[: np.isfinite(keys).sum()]
        sales = compute_recent_sales(data)[items].astype(np.float32)
        return {"keys": keys[items], "items": items.astype(np.int32), "sales": sales}

    def recall(self, batch: Batch) -> Lists:
        catalogue, seeds, keys = batch.catalogue, batch.seeds(0.5), self.model["keys"]
        has_seed = np.diff(seeds.offsets) > 0
        latest, cities = seeds.items[seeds.offsets[:-1][has_seed]], batch.city[has_seed]
        # NaN sorts last, so a request without a price gets an empty range.
        centres = np.full(len(batch), np.nan)
        cities = np.where(cities >= 0, cities, catalogue.city[latest])
        centres[has_seed] = CITY_SPACING * cities + catalogue.log_price[latest]
        middles, window = keys.searchsorted(centres), self.config.window
        starts = np.maximum(keys.searchsorted(centres - np.log(PRICE_RATIO)), middles - window)
        stops = np.minimum(keys.searchsorted(centres + np.log(PRICE_RATIO)), middles + window)
        offsets, entries = concatenate_ranges(starts, stops)
        return Lists(offsets, self.model["items"][entries], self.model["sales"][entries])

    def summary(self, catalogue: Catalogue) -> Summary:
        items = self.model["items"]
        table = catalogue.describe_items(items).with_columns(
            price=catalogue.price[items], score=self.model["sales"]
        )
        return Summary(table, {"items with a price": len(items)})
