"""The baseline: the best sellers of the browsed city."""

from pydantic import PositiveFloat, PositiveInt

from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.recall.base import SourceConfig, register
from travel_dagster.recall.tables import CitySource, best_by_city, compute_recency_weights
from travel_dagster.store.artifact import Artifact


class BestSellersConfig(SourceConfig):
    size: PositiveInt = 80
    half_life_days: PositiveFloat | None = None
    """The age at which an order counts half. By default, the span of the latest 15% of orders."""


@register("best_sellers", BestSellersConfig, deal_best_sellers={"offers": "deals"})
class BestSellers(CitySource[BestSellersConfig]):
    """A row is an item of a city, scored by its orders, newer ones counting more."""

    reason = "A best seller here"

    @classmethod
    def fit(
        cls, config: BestSellersConfig, data: Dataset, seed: int, **upstream: Artifact
    ) -> Artifact:
        orders = data.orders
        weights = compute_recency_weights(data, orders, config.half_life_days)
        return best_by_city(get_column_array(orders, "item"), weights, data.catalogue)
