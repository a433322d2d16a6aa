"""Lists that give new and cheap items some exposure."""

from typing import Literal

import numpy as np

from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.clock import DAY
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.recall.base import SourceConfig, register
from travel_dagster.recall.tables import CitySource, best_by_city
from travel_dagster.store.artifact import Artifact


class ShowcaseConfig(SourceConfig):
    order: Literal["newest", "cheapest"] = "newest"
    """Which items come first."""

    def needs(self) -> tuple[str, ...]:
        return ("items.price",) if self.order == "cheapest" else ()


@register("new_items", ShowcaseConfig, low_price={"order": "cheapest", "in_default": False})
class Showcase(CitySource[ShowcaseConfig]):
    """A row is an item of a city, the newest or the cheapest first."""

    reason = "Worth a look"

    @classmethod
    def fit(
        cls, config: ShowcaseConfig, data: Dataset, seed: int, **upstream: Artifact
    ) -> Artifact:
        days_listed = (data.now - get_column_array(data.items, "exists_from").astype(float)) / DAY
        cost = days_listed if config.order == "newest" else data.catalogue.price
        return best_by_city(np.arange(len(cost)), 1 / (1 + np.maximum(cost, 0)), data.catalogue)
