"""Recall and real-time features from listing embeddings."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from pydantic import PositiveFloat, PositiveInt

from travel_dagster.core.checks import Check
from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Pairs
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.embeddings import interests
from travel_dagster.embeddings.cold_start import ColdStartConfig, impute_cold_start_vectors
from travel_dagster.embeddings.listings import ListingVectorConfig, train_listing_vectors
from travel_dagster.embeddings.sessions import (
    MINUTES_PER_DAY,
    select_session_steps,
    split_into_sessions,
)
from travel_dagster.embeddings.skipgram import plan_epochs
from travel_dagster.embeddings.vectors import build_keyed_vectors, find_nearest_in_market
from travel_dagster.recall.base import register
from travel_dagster.recall.neighbours import NeighbourConfig, NeighbourSource, neighbour_model
from travel_dagster.store.artifact import Artifact

if TYPE_CHECKING:
    from gensim.models import KeyedVectors

DEFAULT_RECENT_DAYS = 14


class SimilarListingsConfig(ColdStartConfig, ListingVectorConfig, NeighbourConfig):
    neighbours: PositiveInt = 50
    """The most similar listings of the same city that are kept for each listing."""
    recent_days: PositiveFloat | None = None
    """How far back the features look. Unset: two weeks, or the session gap if that is longer."""
    long_click_seconds: PositiveFloat = 60
    """A view that lasts longer is a long click."""


@register("similar_listings", SimilarListingsConfig)
class SimilarListings(NeighbourSource[SimilarListingsConfig]):
    """A vector for each listing, learned from click sessions, and its most similar listings in the
    same city.
    """

    group = "embeddings"
    fits_concurrently = True
    reason = "Similar to places you looked at"
    feature_notes = interests.FEATURE_DESCRIPTIONS

    def __init__(self, config: SimilarListingsConfig, model: Artifact) -> None:
        super().__init__(config, model)
        self.vectors = lru_cache(maxsize=1)(
            lambda catalogue: impute_cold_start_vectors(model["trained"], catalogue, config)
        )
        """Returns a unit vector or zeros for each item of a catalogue, new items included."""

    @classmethod
    def fit(
        cls, config: SimilarListingsConfig, data: Dataset, seed: int, **upstream: Artifact
    ) -> Artifact:
        sessions = split_into_sessions(select_session_steps(data), config, seed)
        trained = train_listing_vectors(sessions, data.catalogue, config, seed)
        vectors = impute_cold_start_vectors(trained, data.catalogue, config)
        # A listing is its own neighbour, or a viewed one would rank below those that resemble it.
        nearest = find_nearest_in_market(
            vectors, data.catalogue.city, 1 + config.neighbours, data.catalogue.tiebreak
        )
        return {
            "trained": trained,
            **neighbour_model(nearest, data.catalogue),
            "clicks": np.bincount(sessions.corpus.tokens, minlength=len(trained)),
            "sessions": len(sessions.user),
            "booked_sessions": int((sessions.corpus.booked >= 0).sum()),
            "gap_minutes": sessions.gap_minutes,
            "training": {
                "earlier sessions left out (max_sessions)": sessions.excluded_count,
                "epochs": plan_epochs(sessions.corpus, config, config.booked_repeats)[0],
            },
        }

    def features(self, pairs: Pairs) -> dict[str, np.ndarray]:
        days = self.config.recent_days or max(
            DEFAULT_RECENT_DAYS, self.model["gap_minutes"] / MINUTES_PER_DAY
        )
        return interests.compute_similarities(
            pairs, self.vectors(pairs.batch.catalogue), days, self.config.long_click_seconds
        )

    def keyed_vectors(self, catalogue: Catalogue) -> "KeyedVectors":
        """Return the vectors by item id, cold-started listings included."""
        return build_keyed_vectors(catalogue.ids.values, self.vectors(catalogue))

    def summary(self, catalogue: Catalogue) -> Summary:
        model, clicks = self.model, self.model["clicks"]
        vectors = self.vectors(catalogue)[: len(clicks)]
        is_cold = clicks == 0
        neighbours = model["neighbours"]
        closest = neighbours.filter_entries(neighbours.items != neighbours.rows).select_top(
            1, catalogue.tiebreak
        )
        table = pl.concat(
            [
                catalogue.describe_items(closest.rows),
                pl.DataFrame({"clicks": clicks[closest.rows], "cold_start": is_cold[closest.rows]}),
                catalogue.describe_items(closest.items, "most_similar"),
                pl.DataFrame({"cosine": closest.scores}),
            ],
            how="horizontal",
        ).sort(-pl.col("clicks"), "item_id")
        figures: dict[str, float | int | str] = {
            "sessions": model["sessions"],
            "booked sessions": model["booked_sessions"],
            "session gap in minutes": round(model["gap_minutes"], 1),
            "listings trained": int((~is_cold).sum()),
            "listings without sessions": int(is_cold.sum()),
            **model.get("training", {}),
        }
        if is_cold.any():
            figures["share of those covered by cold start"] = float(
                vectors[is_cold].any(axis=1).mean()
            )
        return Summary(table, figures)

    def check(self, catalogue: Catalogue) -> Check:
        if not self.model["sessions"]:
            return Check(
                "usable",
                False,
                "No session has two listings yet. A longer session_gap_minutes may help.",
            )
        return super().check(catalogue)
