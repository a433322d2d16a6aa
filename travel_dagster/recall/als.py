"""Implicit-feedback matrix factorization (Hu, Koren and Volinsky, 2008), using `implicit`."""

from functools import cached_property

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from travel_dagster.core.summary import Summary
from travel_dagster.core.threads import limit_blas_threads
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.lists import Lists, compute_offsets
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.recall.baskets import Baskets
from travel_dagster.recall.tables import LIST_LENGTH
from travel_dagster.store.artifact import Artifact


class ALSConfig(SourceConfig):
    in_default: bool = False
    factors: PositiveInt = 32
    """The length of the vectors."""
    regularization: PositiveFloat = 10
    """The weight of the L2 penalty."""
    confidence: PositiveFloat = 10
    """The weight of a visited item, relative to an unvisited one."""
    iterations: PositiveInt = 10
    """Passes over users and items."""
    max_users: PositiveInt = 200_000
    """It learns from this many of the newest users with several items."""


@register("als", ALSConfig)
class ALS(Source[ALSConfig]):
    """A row is an item with the norm of its vector. A user's vector is solved from their history at
    request time.
    """

    fits_concurrently = True
    reason = "Matches your taste"

    @classmethod
    def fit(cls, config: ALSConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        from implicit.cpu.als import AlternatingLeastSquares
        from scipy.sparse import csr_matrix

        item_count = data.items.height
        baskets = Baskets.from_events(data.visits, "item", item_count, longest=500).lists
        users = np.flatnonzero(np.diff(baskets.offsets) > 1)
        baskets = baskets.select_rows(users[-config.max_users :])
        vectors = np.zeros((item_count, config.factors), np.float32)
        if len(baskets):
            # One thread, because idle OpenMP threads spin and slow down other processes.
            with limit_blas_threads():
                model = AlternatingLeastSquares(
                    config.factors,
                    config.regularization,
                    config.confidence,
                    iterations=config.iterations,
                    num_threads=1,
                    random_state=seed,
                )
                matrix = csr_matrix(baskets.arrays[::-1], (len(baskets), item_count))
                model.fit(matrix, show_progress=False)
            vectors = model.item_factors
        gram = vectors.T.astype(float) @ vectors + config.regularization * np.eye(config.factors)
        training = {
            "users learned from": len(baskets),
            "earlier users left out (max_users)": len(users) - len(baskets),
        }
        return {"vectors": vectors, "gram": gram, "city": data.catalogue.city, "training": training}

    @cached_property
    def _vectors_by_city(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The items and vectors of each city, and all of them under -1."""
        vectors, city = self.model["vectors"], self.model["city"]
        order = np.argsort(city, kind="stable").astype(np.int32)
        codes, starts = np.unique(city[order], return_index=True)
        groups = dict(zip(codes.tolist(), np.split(order, starts[1:]), strict=False))
        groups = groups if "other_city" in self.config.filters else {}
        return {code: (items, vectors[items]) for code, items in {**groups, -1: order}.items()}

    def recall(self, batch: Batch) -> Lists:
        vectors, confidence = self.model["vectors"], self.config.confidence
        seeds = batch.seeds(1.0)
        seeds = seeds.filter_entries(seeds.items < len(vectors))
        sizes, items, scores = np.zeros(len(batch), np.int64), [seeds.items[:0]], [seeds.scores[:0]]
        for request in np.flatnonzero(np.diff(seeds.offsets)):
            seed_items = seeds.items[seeds.offsets[request] : seeds.offsets[request + 1]]
            seed_vectors = vectors[seed_items].astype(float)
            gram = self.model["gram"] + (confidence - 1) * seed_vectors.T @ seed_vectors
            user_vector = np.linalg.solve(gram, confidence * seed_vectors.sum(axis=0))
            city_items, city_vectors = self._vectors_by_city.get(
                int(batch.city[request]), self._vectors_by_city[-1]
            )
            predictions = city_vectors @ user_vector.astype(np.float32)
            threshold = (
                np.partition(predictions, -LIST_LENGTH)[-LIST_LENGTH]
                if len(predictions) > LIST_LENGTH
                else 0
            )
            is_selected = (predictions >= threshold) & (predictions > 0)
            sizes[request] = is_selected.sum()
            items.append(city_items[is_selected])
            scores.append(predictions[is_selected])
        return Lists(compute_offsets(sizes), np.concatenate(items), np.concatenate(scores))

    def summary(self, catalogue: Catalogue) -> Summary:
        lengths = np.linalg.norm(self.model["vectors"], axis=1)
        table = catalogue.describe_items(np.arange(len(lengths))).with_columns(
            vector_length=lengths
        )
        figures = {"factors": self.config.factors, "items with a vector": int((lengths > 0).sum())}
        return Summary(table, figures | self.model.get("training", {}))
