"""Recall of the items in the user's own history."""

from typing import Literal

import numpy as np
import polars as pl
from numba import njit
from pydantic import PositiveFloat

from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.schema import Event
from travel_dagster.lists import Lists
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.recall.tables import compute_decay
from travel_dagster.store.artifact import Artifact

EventName = Literal["view", "favorite", "cart", "inquiry", "purchase"]


class OwnHistoryConfig(SourceConfig):
    weights: dict[EventName, PositiveFloat] = {"view": 1, "favorite": 1}  # noqa: RUF012 (Pydantic copies defaults)
    """The event types that count, with their weights."""
    window_days: PositiveFloat | None = 30
    """Older events do not count."""
    half_life_days: PositiveFloat = 1
    """The age at which an event counts half."""
    combine: Literal["newest", "sum"] = "newest"
    """Score an item by its highest event, or by all of them."""

    def needs(self) -> tuple[str, ...]:
        return ("events.second_chances",)


@register(
    "viewed",
    OwnHistoryConfig,
    interest={
        "weights": {"view": 1, "favorite": 3, "cart": 3, "inquiry": 3, "purchase": 1},
        "window_days": None,
        "combine": "sum",
        "filters": ["other_city"],
        "size": 60,
    },
)
class OwnHistory(Source[OwnHistoryConfig]):
    """Items that the user has viewed or saved, newer first. It reads each request's history and
    learns nothing, so a row is an event type with its weight.
    """

    reason = "You looked at this"

    @classmethod
    def fit(
        cls, config: OwnHistoryConfig, data: Dataset, seed: int, **upstream: Artifact
    ) -> Artifact:
        weights = np.zeros(len(Event))
        weights[[Event[name] for name in config.weights]] = list(config.weights.values())
        return {"weights": weights}

    def recall(self, batch: Batch) -> Lists:
        history, config = batch.history, self.config
        decays = batch.get_or_compute(
            (compute_decay, config.half_life_days),
            lambda: compute_decay(history.age / config.half_life_days),
        )
        events = (history.offsets, history.item, history.kind, history.age, decays)
        settings = (self.model["weights"], config.window_days or np.inf, config.combine == "sum")
        return Lists(*_combine_scores(*events, *settings, batch.catalogue.size))

    def summary(self, catalogue: Catalogue) -> Summary:
        weights = pl.DataFrame(
            list(self.config.weights.items()), ["event_type", "weight"], orient="row"
        )
        return Summary(weights, {"half-life in days": self.config.half_life_days})


@njit(cache=True, nogil=True)
def _combine_scores(
    offsets: np.ndarray,
    items: np.ndarray,
    kinds: np.ndarray,
    ages: np.ndarray,
    decays: np.ndarray,
    weights: np.ndarray,
    window_days: float,
    use_sum: bool,
    item_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct items of each history, with the sum or maximum of their scores."""
    list_offsets, list_items = np.zeros_like(offsets), np.empty_like(items)
    totals = np.zeros(len(items), np.float32)
    # For each item, 1 + the index of its latest entry.
    entry_numbers = np.zeros(item_count, np.int32)
    entry_count = 0
    for request in range(len(offsets) - 1):
        for event in range(offsets[request], offsets[request + 1]):
            item, score = items[event], np.float32(weights[kinds[event]] * decays[event])
            if not (score > 0 and item >= 0 and ages[event] <= window_days):
                continue
            if entry_numbers[item] <= list_offsets[request]:
                list_items[entry_count] = item
                entry_count += 1
                entry_numbers[item] = entry_count
            entry = entry_numbers[item] - 1
            totals[entry] = totals[entry] + score if use_sum else max(totals[entry], score)
        list_offsets[request + 1] = entry_count
    return list_offsets, list_items[:entry_count], totals[:entry_count]
