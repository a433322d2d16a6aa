"""Models that are a table of scored items for each key."""

import numpy as np
import polars as pl

from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue, find_sorted
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.lists import Lists, compute_indices_in_rows
from travel_dagster.recall.base import Config, Source
from travel_dagster.store.artifact import Artifact

LIST_LENGTH = 400
ANYWHERE = -1
"""The city of a list that serves requests without one."""


def pack_key(first: np.ndarray, second: np.ndarray | int) -> np.ndarray:
    """Return one sortable key for the codes `first` and `second`, which may be negative."""
    return first * np.int64(2**32) + 2**31 + second


def split_key(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two codes of each `pack_key`."""
    return keys >> 32, (keys & 0xFFFFFFFF) - 2**31


def sum_by_key(
    keys: np.ndarray, items: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, Lists]:
    """Return the sorted distinct `keys`, and for each the sum of positive `weights` by item."""
    is_positive = weights > 0
    keys, items, weights = keys[is_positive], items[is_positive], weights[is_positive]
    distinct = pl.Series(keys).unique().sort().to_numpy(writable=True)
    return distinct, Lists.from_entries(find_sorted(distinct, keys), items, weights, len(distinct))


def rank_by_key(
    keys: np.ndarray, items: np.ndarray, weights: np.ndarray, catalogue: Catalogue
) -> Artifact:
    """Return a table of the `LIST_LENGTH` items with the highest sum of `weights` for each key."""
    distinct, sums = sum_by_key(keys, items, weights)
    return {"keys": distinct, "lists": sums.select_top(LIST_LENGTH, catalogue.tiebreak)}


def best_by_city(items: np.ndarray, weights: np.ndarray, catalogue: Catalogue) -> Artifact:
    """Return a `rank_by_key` table with a list for each city of `items`, and for `ANYWHERE`."""
    has_city = catalogue.city[items] >= 0
    keys = np.concatenate([catalogue.city[items[has_city]], np.full(len(items), ANYWHERE)])
    return rank_by_key(
        keys, np.append(items[has_city], items), np.append(weights[has_city], weights), catalogue
    )


def get_lists(table: Artifact, keys: np.ndarray) -> Lists:
    """Return the list of each of `keys` in `table`, empty for an unknown key."""
    return table["lists"].select_rows(find_sorted(table["keys"], keys))


def compute_decay(half_lives: np.ndarray) -> np.ndarray:
    """Return 0.5 ** `half_lives`, decaying slower beyond 60 so that float32 does not underflow."""
    return 0.5 ** np.minimum(half_lives, 60 + np.log1p(half_lives))


def compute_recency_weights(
    data: Dataset, events: pl.DataFrame, half_life: float | None
) -> np.ndarray:
    """Return the weight of each of `events`. `half_life` is in days, by default the log's."""
    ages = data.compute_ages(events)
    return compute_decay(np.arange(ages.max(initial=0) + 1) / (half_life or data.half_life))[ages]


def describe_lists(
    lists: Lists, labels: pl.DataFrame, catalogue: Catalogue, column: str = "item_id"
) -> pl.DataFrame:
    """Return a row for each entry of `lists`, joined with its list's row of `labels`."""
    ranks = compute_indices_in_rows(lists.offsets) + 1
    entries = catalogue.describe_items(lists.items, column).with_columns(
        rank=ranks, score=lists.scores
    )
    return labels[lists.rows].hstack(entries)


def summarise_keyed_lists(
    table: Artifact, labels: dict[str, pl.Series], catalogue: Catalogue
) -> Summary:
    rows = describe_lists(table["lists"], pl.DataFrame(labels), catalogue)
    label = pl.coalesce(column for column in ("name", "item_id") if column in rows.columns)
    best = rows.sort("score", descending=True, maintain_order=True).select(
        item=label, score="score"
    )
    chart = Chart(
        "bars", "Highest scores", best.unique("item", maintain_order=True).head(10), "item", "score"
    )
    return Summary(rows, {"lists": len(table["lists"]), "items": rows["item_id"].n_unique()}, chart)


class CitySource(Source[Config]):
    """A source whose model is `best_by_city`."""

    def recall(self, batch: Batch) -> Lists:
        return get_lists(self.model, batch.required_city)

    def summary(self, catalogue: Catalogue) -> Summary:
        return summarise_keyed_lists(
            self.model,
            {"city": catalogue.vocabularies["city"].decode(self.model["keys"])},
            catalogue,
        )
