"""The merged candidates of a batch, which are the reranker's input."""

from dataclasses import dataclass

import numpy as np

from travel_dagster.dataset.batch import Pairs


@dataclass(frozen=True)
class Candidates:
    pairs: Pairs
    """In the order in which the merge selected them."""
    sources: tuple[str, ...]
    reciprocal_ranks: np.ndarray
    """By pair and source, 1 / the item's rank, or 0 if it is not in the source's shortlist."""
    shares: np.ndarray
    """By pair and source, the item's share of the source's scores for all eligible items."""
    offered_indices: np.ndarray | None = None
    """Each pair's index into the batch's offered items."""

    def get_ranks(self, pair: int) -> np.ndarray:
        """Return the rank of `pair` in each source, from 1, or 0 if it is not in the shortlist."""
        reciprocals = self.reciprocal_ranks[pair].tolist()
        return np.array([round(1 / value) if value else 0 for value in reciprocals], np.int32)
