"""EASE, the closed-form item-to-item regression (Steck, 2019)."""

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from travel_dagster.core.threads import limit_blas_threads
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.lists import Lists
from travel_dagster.recall.base import register
from travel_dagster.recall.baskets import Baskets
from travel_dagster.recall.neighbours import NeighbourConfig, NeighbourSource, neighbour_model
from travel_dagster.store.artifact import Artifact


class EASEConfig(NeighbourConfig):
    in_default: bool = False
    decay: float = Field(default=0.8, gt=0, le=1)
    regularization: PositiveFloat = 500
    """The weight of the L2 penalty."""
    max_items: PositiveInt = 2000
    """It inverts a dense matrix, so it covers only this many of the most visited items."""


@register("ease", EASEConfig)
class EASE(NeighbourSource[EASEConfig]):
    """A row is an item and one that it predicts, with the regression weight."""

    fits_concurrently = True

    @classmethod
    def fit(cls, config: EASEConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        from scipy.linalg import inv
        from scipy.sparse import csr_matrix

        item_count, tiebreak = data.items.height, data.catalogue.tiebreak
        baskets = Baskets.from_events(data.visits, "item", item_count, longest=500).lists
        if not len(baskets.items):
            return neighbour_model(Lists.empty(item_count), data.catalogue)
        by_popularity = np.lexsort([tiebreak, -np.bincount(baskets.items, minlength=item_count)])
        covered = np.sort(by_popularity[: config.max_items])
        matrix = csr_matrix(baskets.arrays[::-1], (len(baskets), item_count))[:, covered]
        penalty = config.regularization * np.eye(len(covered), dtype=np.float32)
        gram = (matrix.T @ matrix).toarray() + penalty
        with limit_blas_threads():
            inverse = inv(gram, overwrite_a=True, check_finite=False)
        weights = -inverse / np.diag(inverse)
        np.fill_diagonal(weights, 0)
        # Keep the largest weights of either sign: negative ones distinguish EASE from counting.
        top_count = min(config.neighbours, len(covered))
        columns = np.sort(
            np.argpartition(-np.abs(weights), top_count - 1, axis=1)[:, :top_count], axis=1
        )
        top_weights = np.take_along_axis(weights, columns, axis=1).ravel()
        table = Lists.from_sorted_entries(
            np.repeat(covered, top_count), covered[columns].ravel(), top_weights, item_count
        )
        return neighbour_model(table.filter_entries(top_weights != 0), data.catalogue)

    def recall(self, batch: Batch) -> Lists:
        lists = super().recall(batch)
        return lists.filter_entries(lists.scores > 0)
