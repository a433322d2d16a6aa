"""Recall and a ranking feature from the topics of descriptions."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import polars as pl
from pydantic import Field

from travel_dagster.core.checks import Check
from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.batch import Batch, Pairs
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.lists import Lists
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.recall.themes import index_themes, look_up_themes
from travel_dagster.store.artifact import Artifact
from travel_dagster.text.interests import compute_cosines, normalise_rows, sum_weighted_vectors
from travel_dagster.text.topics import TopicSettings, build_item_texts, fit_topics

CHARTED_TOPICS = 15


class TopicsConfig(TopicSettings, SourceConfig):
    decay: float = Field(0.8, gt=0, le=1)
    """What each step back in the user's history multiplies an item's weight by."""

    def needs(self) -> tuple[str, ...]:
        return ("items.description",)


def _keep_leading_topics(shares: np.ndarray) -> np.ndarray:
    """Return `shares` with 0 for the topics below a quarter of their row's maximum."""
    return shares * (shares >= shares.max(axis=1, keepdims=True, initial=0) / 4)


@register("topics", TopicsConfig)
class Topics(Source[TopicsConfig]):
    """LDA topics of the items' descriptions, with their top words and coherence, and each item's
    topic distribution.
    """

    group = "topics"
    fits_concurrently = True
    reason = "On a theme that interests you"
    feature_notes: ClassVar[dict[str, str]] = {
        "topic_similarity": "Cosine of the item's topics to those of the user's recent items."
    }

    @classmethod
    def fit(cls, config: TopicsConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        topics = fit_topics(build_item_texts(data.items), config, seed)
        index = index_themes(_keep_leading_topics(topics.shares), data.catalogue)
        training = {"descriptions learned from (max_training_texts)": topics.training_text_count}
        return {
            "shares": topics.shares,
            "table": topics.table,
            "index": index,
            "training": training,
        }

    def recall(self, batch: Batch) -> Lists:
        user_topics = self._get_user_topics(batch)
        candidates = look_up_themes(
            _keep_leading_topics(user_topics), batch.city, self.model["index"]
        )
        return candidates.with_scores(
            compute_cosines(user_topics, candidates.offsets, self._directions, candidates.items)
        )

    def features(self, pairs: Pairs) -> dict[str, np.ndarray]:
        user_topics = self._get_user_topics(pairs.batch)
        return {
            "topic_similarity": compute_cosines(
                user_topics, pairs.offsets, self._directions, pairs.item
            )
        }

    @cached_property
    def _directions(self) -> np.ndarray:
        return normalise_rows(self.model["shares"])

    def _get_user_topics(self, batch: Batch) -> np.ndarray:
        return batch.get_or_compute(
            self, lambda: sum_weighted_vectors(batch.seeds(self.config.decay), self.model["shares"])
        )

    def summary(self, catalogue: Catalogue) -> Summary:
        table, shares = self.model["table"], self.model["shares"]
        if table.is_empty():
            return Summary(table)
        figures = {
            "topics": len(table),
            "items with topics": int(shares.any(axis=1).sum()),
            "mean coherence (NPMI)": round(table["coherence"].mean(), 3),
            **self.model.get("training", {}),
        }
        largest = table.sort(-pl.col("items"), "topic").head(CHARTED_TOPICS)
        largest = largest.with_columns(pl.col("words").str.split(" ").list.head(4).list.join(" "))
        chart = Chart("bars", "Items led by each of the largest topics", largest, "words", "items")
        return Summary(
            table.hstack(catalogue.describe_items(shares.argmax(axis=0), "example")), figures, chart
        )

    def check(self, catalogue: Catalogue) -> Check:
        if self.model["table"].is_empty():
            return Check("usable", False, "The descriptions share too few words to have topics.")
        return super().check(catalogue)
