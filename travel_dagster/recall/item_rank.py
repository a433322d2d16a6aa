"""ItemRank (Gori and Pucci): a random walk with restart on the item co-occurrence graph."""

import numpy as np
import polars as pl
from pydantic import Field, PositiveInt

from travel_dagster.core.summary import Summary
from travel_dagster.core.threads import limit_blas_threads
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.lists import Lists
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.store.artifact import Artifact

MAX_ENTRY_EDGES = 20


class ItemRankConfig(SourceConfig):
    in_default: bool = False
    restart: float = Field(0.15, gt=0, lt=1)
    """The probability that the walk returns to the user's items at each step."""
    graph_items: int = Field(1_500, ge=2)
    """The walk is solved exactly on this many most visited items. Others first step onto them."""
    neighbours: PositiveInt = 200
    """How many of the likeliest destinations are kept for each item."""


def fit_item_rank(visits: pl.DataFrame, config: ItemRankConfig, tiebreak: np.ndarray) -> Artifact:
    """Return the walk's distribution from each item. A user's is the sum over their items."""
    from scipy.sparse import csr_array

    item_count, users, items = (
        len(tiebreak),
        get_column_array(visits, "user"),
        get_column_array(visits, "item"),
    )
    shape = (users.max(initial=0) + 1, item_count)
    visited = csr_array((np.ones(len(users), bool), (users, items)), shape).astype("f4")
    core = np.lexsort([tiebreak, -visited.sum(axis=0)])[: config.graph_items]
    cooccurrences = (visited.T @ visited[:, core]).tocsr()

    transitions = cooccurrences[core].toarray()
    np.fill_diagonal(transitions, 0)
    transitions /= np.maximum(transitions.sum(axis=1, keepdims=True), 1)
    with limit_blas_threads():
        system = np.eye(len(core), dtype="f4") - (1 - config.restart) * transitions
        ranks = config.restart * np.linalg.inv(system)
    start, end = np.nonzero(ranks > 1e-7)
    walks = Lists.from_sorted_entries(start, core[end], ranks[start, end], len(core))
    walks = walks.select_top(config.neighbours, tiebreak)

    edges = Lists(
        cooccurrences.indptr.astype(np.int64),
        cooccurrences.indices.astype(np.int32),
        cooccurrences.data,
    )
    edges = edges.filter_entries(~np.isin(edges.rows, core)).select_top(
        MAX_ENTRY_EDGES, tiebreak[core]
    )
    probabilities = (
        (1 - config.restart)
        * edges.scores
        / np.bincount(edges.rows, edges.scores, item_count)[edges.rows]
    )
    entries = Lists.from_entries(
        np.concatenate([core, edges.rows]),
        np.concatenate([np.arange(len(core)), edges.items]),
        np.concatenate([np.ones(len(core)), probabilities]),
        item_count,
    )
    return {"core": core, "entries": entries, "walks": walks}


def compute_walk_scores(seeds: Lists, model: Artifact) -> Lists:
    return seeds @ model["entries"] @ model["walks"]


@register("item_rank", ItemRankConfig)
class ItemRank(Source[ItemRankConfig]):
    """The stationary distribution of a random walk from each item, whose edges are weighted by
    shared users.
    """

    group = "topics"
    fits_concurrently = True
    reason = "Often part of trips like yours"

    @classmethod
    def fit(
        cls, config: ItemRankConfig, data: Dataset, seed: int, **upstream: Artifact
    ) -> Artifact:
        return fit_item_rank(data.visits, config, data.catalogue.tiebreak)

    def recall(self, batch: Batch) -> Lists:
        return compute_walk_scores(batch.seeds(1.0), self.model)

    def summary(self, catalogue: Catalogue) -> Summary:
        core, walks = self.model["core"], self.model["walks"]
        best = walks.filter_entries(walks.items != core[walks.rows]).select_top(
            1, catalogue.tiebreak
        )
        destinations = catalogue.describe_items(best.items, "destination")
        pairs = catalogue.describe_items(core[best.rows]).hstack(destinations)
        return Summary(
            pairs.with_columns(share_of_time=best.scores), {"items in the graph": len(core)}
        )
