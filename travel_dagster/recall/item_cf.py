"""Item-based collaborative filtering."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from travel_dagster.dataset.dataset import Dataset
from travel_dagster.recall.base import register
from travel_dagster.recall.baskets import Baskets
from travel_dagster.recall.neighbours import NeighbourConfig, NeighbourSource, neighbour_model
from travel_dagster.recall.similarity import Measure, compute_neighbours
from travel_dagster.store.artifact import Artifact


class ItemCFConfig(NeighbourConfig):
    decay: float = Field(default=1, gt=0, le=1)
    similarity: Measure = "cosine"
    """The similarity measure."""
    neighbours_of: Literal["candidate", "seed"] = "candidate"
    """For `cosine` and `llr`: count a pair if the user's item is among the candidate's nearest, as
    the article does, or the reverse, as the asymmetric similarities always do.
    """
    alpha: float = Field(default=1, gt=0, le=2)
    """For `directional`, the decay per step; for `rp3beta`, the exponent of the probabilities."""
    beta: NonNegativeFloat = 0
    """For `rp3beta`, the exponent of the popularity penalty."""
    window_days: PositiveInt | None = None
    """Older events do not count. The article uses 30; by default there is no limit."""
    items_per_user: PositiveInt = 500
    """Only this many of a user's latest items count."""


@register(
    "item_cf",
    ItemCFConfig,
    next_step={"similarity": "directional", "alpha": 0.5, "decay": 0.3},
    rp3beta={"similarity": "rp3beta", "decay": 0.6, "size": 50},
    llr={"similarity": "llr", "decay": 0.6, "neighbours_of": "seed", "in_default": False},
)
class ItemCF(NeighbourSource[ItemCFConfig]):
    """A row is an item and one that the same users visit, with their similarity."""

    @classmethod
    def fit(cls, config: ItemCFConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        events, catalogue = data.visits, data.catalogue
        if config.window_days:
            events = events.filter(data.compute_ages(events) <= config.window_days)
        directional = config.similarity == "directional"
        baskets = Baskets.from_events(
            events, "item", catalogue.size, config.items_per_user, repeats=directional
        )
        nearest = compute_neighbours(
            baskets,
            config.similarity,
            config.neighbours,
            catalogue.tiebreak,
            config.alpha,
            config.beta,
        )
        if config.neighbours_of == "candidate" and config.similarity in ("cosine", "llr"):
            nearest = nearest.transpose(catalogue.size)
        return neighbour_model(nearest, catalogue)
