"""TLDA as a source."""

from typing import ClassVar

import numpy as np
import polars as pl

from travel_dagster.core.checks import Check
from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Batch, Pairs
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.lists import Lists
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.store.artifact import Artifact
from travel_dagster.text.interests import Journeys, compute_cosines
from travel_dagster.text.tlda import (
    TldaSettings,
    compute_drifting_interests,
    fit_tlda,
    recommend_routes,
)


class TldaConfig(TldaSettings, SourceConfig):
    in_default: bool = False

    def needs(self) -> tuple[str, ...]:
        return ("items.description",)


@register("tlda", TldaConfig)
class Tlda(Source[TldaConfig]):
    """The travellers who can serve as neighbours, each with topic interests weighted towards their
    later trips.
    """

    group = "topics"
    reason = "Taken by travellers like you"
    upstream = ("topics",)
    feature_notes: ClassVar[dict[str, str]] = {
        "interest_similarity": "Cosine of the item's topics to the user's drifting interest."
    }

    @classmethod
    def fit(cls, config: TldaConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        return fit_tlda(
            Journeys.from_orders(data.orders),
            upstream["topics"]["shares"],
            data.catalogue.price,
            config,
        )

    def recall(self, batch: Batch) -> Lists:
        return recommend_routes(*self._get_journeys_and_interests(batch), self.model, self.config)

    def features(self, pairs: Pairs) -> dict[str, np.ndarray]:
        _, interests = self._get_journeys_and_interests(pairs.batch)
        routes = self.model["directions"]["routes"]
        return {
            "interest_similarity": compute_cosines(interests, pairs.offsets, routes, pairs.item)
        }

    def _get_journeys_and_interests(self, batch: Batch) -> tuple[Journeys, np.ndarray]:
        journeys = batch.get_or_compute(Journeys, lambda: Journeys.from_batch(batch))
        return journeys, batch.get_or_compute(
            self, lambda: compute_drifting_interests(journeys, self.model, self.config)
        )

    def summary(self, catalogue: Catalogue) -> Summary:
        model, interests = self.model, self.model["interests"]
        table = pl.DataFrame(
            {
                "user_id": catalogue.vocabularies["user"].decode(model["users"]),
                "routes": np.diff(model["routes"].offsets),
                "leading_topic": interests.argmax(axis=1)
                if interests.size
                else np.full(len(interests), -1),
                "interest_in_it": interests.max(axis=1, initial=0),
            }
        )
        figures = {
            "window in days": round(model["window_days"], 1),
            "possible neighbours": len(table),
            "distinct profiles": len(model["profiles"]),
        }
        return Summary(table.sort(-pl.col("routes"), "user_id"), figures)

    def check(self, catalogue: Catalogue) -> Check:
        if not self.model["interests"].any():
            return Check(
                "usable", False, "Nobody has yet taken two routes, of which one is described."
            )
        return super().check(catalogue)
