"""Recall by location: near the user, ordered by users nearby, and near the user's last items."""

from functools import cached_property, partial

import numpy as np
import polars as pl
from pydantic import PositiveFloat, PositiveInt

from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.geo import to_points
from travel_dagster.dataset.spatial import SpatialIndex, find_nearest
from travel_dagster.lists import Lists
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.recall.neighbours import NeighbourConfig, NeighbourSource, neighbour_model
from travel_dagster.recall.tables import compute_recency_weights, rank_by_key, summarise_keyed_lists
from travel_dagster.store.artifact import Artifact

PRIOR_ORDERS = 0.1
"""Added to every item's orders, so that an item without any can still be recalled."""


def compute_recent_sales(data: Dataset) -> np.ndarray:
    orders = data.orders
    weights = compute_recency_weights(data, orders, None)
    return PRIOR_ORDERS + np.bincount(get_column_array(orders, "item"), weights, data.items.height)


class NearbyConfig(SourceConfig):
    radius_km: PositiveFloat = 5
    """How far from the user, or from the item that the request is about."""

    def needs(self) -> tuple[str, ...]:
        return ("items.lat", "items.lon")


class RadiusSource(Source[NearbyConfig]):
    """A source whose model holds `points`, searched around the request's focus."""

    @cached_property
    def index(self) -> SpatialIndex:
        return SpatialIndex(self.model["points"], self.config.radius_km)

    def search_radius(self, batch: Batch) -> Lists:
        return self.index.search_radius(
            batch.get_or_compute(_get_search_centres, partial(_get_search_centres, batch))
        )


def _get_search_centres(batch: Batch) -> np.ndarray:
    # The user's position is irrelevant while they browse another city.
    is_relevant = (batch.anchor >= 0) | (batch.city < 0) | (batch.located_city == batch.city)
    return np.where(is_relevant[:, None], batch.focus, np.nan)


@register("nearby", NearbyConfig)
class Nearby(RadiusSource):
    """A row is an item with its position and recent orders. A request gets the best sellers within
    `radius_km`.
    """

    reason = "Popular near you"

    @classmethod
    def fit(cls, config: NearbyConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        return {
            "points": data.catalogue.points,
            "sales": compute_recent_sales(data).astype(np.float32),
        }

    def recall(self, batch: Batch) -> Lists:
        neighbours = self.search_radius(batch)
        return neighbours.with_scores(self.model["sales"][neighbours.items])

    def summary(self, catalogue: Catalogue) -> Summary:
        sales = self.model["sales"]
        rows = (
            catalogue.items.head(len(sales))
            .select("item_id", "lat", "lon", score=sales)
            .drop_nulls()
        )
        rows = rows.sort("score", descending=True, maintain_order=True)
        chart = Chart("points", "Where the best sellers lie", rows.head(1000), "lon", "lat")
        return Summary(rows, {"items with a place": rows.height}, chart)


class NearbyBuyersConfig(NearbyConfig):
    radius_km: PositiveFloat = 5
    """How far from the user the other buyers were. Positions are pooled in cells 1/8 as wide."""

    def needs(self) -> tuple[str, ...]:
        return ("events.lat", "events.lon", "items.lat")


@register("nearby_buyers", NearbyBuyersConfig)
class NearbyBuyers(RadiusSource):
    """A row is an item scored by the recent orders placed from one small cell of the map."""

    reason = "Bought by people near you"

    @classmethod
    def fit(cls, config: NearbyConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        orders, width = data.orders.drop_nulls(["lat", "lon"]), config.radius_km / 8
        grid = np.round(
            to_points(get_column_array(orders, "lat"), get_column_array(orders, "lon")) / width
        )
        cell_ranks = pl.from_numpy(grid.astype(np.int64)).to_struct().rank("dense")
        cell = cell_ranks.cast(pl.Int64).to_numpy() - 1
        weights = compute_recency_weights(data, orders, None)
        table = rank_by_key(cell, get_column_array(orders, "item"), weights, data.catalogue)
        cells = grid.copy()
        cells[cell] = grid
        return {**table, "points": cells[table["keys"]] * width}

    def recall(self, batch: Batch) -> Lists:
        cells = self.search_radius(batch)
        return cells.with_scores(np.ones(len(cells.items))) @ self.model["lists"]

    def summary(self, catalogue: Catalogue) -> Summary:
        return summarise_keyed_lists(self.model, {"cell": pl.Series(self.model["keys"])}, catalogue)


class NearVisitsConfig(NeighbourConfig):
    size: PositiveInt = 60
    scale_km: PositiveFloat = 0.5
    """At this distance an item scores half of its sales."""

    def needs(self) -> tuple[str, ...]:
        return ("items.lat", "items.lon")


@register("near_visits", NearVisitsConfig)
class NearVisits(NeighbourSource[NearVisitsConfig]):
    """A row is an item and one of its nearest, scored by recent orders / (1 + distance / scale)."""

    reason = "Close to where you have been"

    @classmethod
    def fit(
        cls, config: NearVisitsConfig, data: Dataset, seed: int, **upstream: Artifact
    ) -> Artifact:
        points = data.catalogue.points
        neighbours = find_nearest(points, config.neighbours + 1)
        scores = compute_recent_sales(data)[neighbours.items] / (
            1 + neighbours.scores / config.scale_km
        )
        return neighbour_model(
            neighbours.with_scores(scores).filter_entries(neighbours.items != neighbours.rows),
            data.catalogue,
        )
