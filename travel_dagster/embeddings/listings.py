"""Listing vectors from click sessions, which model short-term interest."""

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.embeddings.sessions import SessionConfig, Sessions
from travel_dagster.embeddings.skipgram import SkipGramConfig, train_skipgram
from travel_dagster.embeddings.vectors import combine_vectors


class ListingVectorConfig(SkipGramConfig, SessionConfig):
    booked_repeats: PositiveInt = 5
    """Times that a session with a booking is seen in each epoch."""
    booked_weight: NonNegativeFloat = 1.0
    """Weight of the booked listing as context for its whole session; 0 turns the term off."""
    market_negatives: NonNegativeInt = 5
    """Negatives for each click from the clicked listing's own city; 0 turns the term off."""
    market_weight: NonNegativeFloat = 1.0
    """Weight of a negative from the same city."""
    max_judged_clicks: PositiveInt = 25_000
    """`booked_listing_rank` samples users evenly, down to about this many clicks."""


def train_listing_vectors(
    sessions: Sessions, catalogue: Catalogue, config: ListingVectorConfig, seed: int
) -> np.ndarray:
    """Train on `sessions`; return a unit vector per item, or zeros for an item without any."""
    return combine_vectors(
        *train_skipgram(
            sessions.corpus, catalogue.size, config, seed, catalogue.city, config.booked_repeats
        )
    )
