"""Sources that recall the neighbours of the user's items."""

import numpy as np
import polars as pl
from numba import njit
from pydantic import Field, PositiveInt

from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.errors import TravelError
from travel_dagster.lists import Lists, get_row_bounds, sum_weighted_spans
from travel_dagster.recall.base import Config, Source, SourceConfig
from travel_dagster.recall.tables import ANYWHERE, describe_lists
from travel_dagster.store.artifact import Artifact


class NeighbourConfig(SourceConfig):
    neighbours: PositiveInt = 100
    """How many neighbours each item keeps."""
    decay: float = Field(default=0.5, gt=0, le=1)
    """The weight of an item in the user's history is this to the power of its steps back."""


def neighbour_model(neighbours: Lists, catalogue: Catalogue) -> Artifact:
    """Return the model of a `NeighbourSource` from `neighbours`, a list for each item.

    Each list is grouped by city, so that a request reads only the neighbours in the browsed city.
    """
    if neighbours.width > catalogue.size or neighbours.items.min(initial=0) < 0:
        raise TravelError("A table of neighbours holds an item code out of range.")
    city_count = int(catalogue.city.max(initial=-1)) + 1
    items, scores, *runs = _group_by_city(*neighbours.arrays, catalogue.city, city_count)
    return {
        "neighbours": Lists(neighbours.offsets, items, scores),
        "runs": dict(zip(("offsets", "cities", "starts"), runs, strict=True)),
        "width": neighbours.width,
    }


class NeighbourSource(Source[Config]):
    """A source whose model is a `neighbour_model`."""

    reason = "Like places you have looked at"

    def recall(self, batch: Batch) -> Lists:
        assert isinstance(self.config, NeighbourConfig)
        seeds = batch.seeds(self.config.decay)
        table, runs = self.model["neighbours"], self.model["runs"]
        filters_by_city = "other_city" in self.config.filters and not batch.traced
        cities = (
            batch.required_city if filters_by_city else np.full_like(batch.required_city, ANYWHERE)
        )
        spans = _find_spans(
            seeds.offsets, seeds.items, cities, runs["offsets"], runs["cities"], runs["starts"]
        )
        return sum_weighted_spans(seeds, *spans, table, self.model["width"])

    def summary(self, catalogue: Catalogue) -> Summary:
        table: Lists = self.model["neighbours"]
        seeds = catalogue.describe_items(np.arange(len(table)))
        rows = describe_lists(
            table.select_top(10, catalogue.tiebreak), seeds, catalogue, "neighbour"
        )
        by_rank = rows.group_by("rank").agg(pl.col("score").median()).sort("rank")
        figures = {
            "pairs": len(table.items),
            "items with neighbours": int((np.diff(table.offsets) > 0).sum()),
        }
        return Summary(
            rows,
            dict(figures),
            Chart("lines", "Median score of the ten nearest", by_rank, "rank", "score"),
        )


@njit(cache=True, nogil=True)
def _group_by_city(
    offsets: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
    item_cities: np.ndarray,
    city_count: int,
) -> tuple[np.ndarray, ...]:
    """Reorder each list into a run for each city.

    Returns the items and scores, then the offsets, cities and first entries of the runs.
    """
    grouped_items, grouped_scores = np.empty_like(items), np.empty_like(scores)
    run_offsets, run_cities = np.zeros_like(offsets), np.empty(len(items), np.int32)
    starts = np.empty(len(items) + 1, np.int64)
    starts[0] = run_count = 0
    # By city: the size of its run, and then its next index. City -1 uses the last element.
    cursors = np.zeros(city_count + 1, np.int64)
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            run_cities[run_count] = city = item_cities[items[entry]]
            run_count += cursors[city] == 0
            cursors[city] += 1
        run_offsets[row + 1] = run_count
        for run in range(run_offsets[row], run_count):
            starts[run + 1] = starts[run] + cursors[run_cities[run]]
            cursors[run_cities[run]] = starts[run]
        for entry in range(offsets[row], offsets[row + 1]):
            city = item_cities[items[entry]]
            index = cursors[city]
            grouped_items[index], grouped_scores[index] = items[entry], scores[entry]
            cursors[city] = index + 1
        for run in range(run_offsets[row], run_count):
            cursors[run_cities[run]] = 0
    run_cities, starts = run_cities[:run_count].copy(), starts[: run_count + 1].copy()
    return grouped_items, grouped_scores, run_offsets, run_cities, starts


@njit(cache=True, nogil=True)
def _find_spans(
    offsets: np.ndarray,
    seeds: np.ndarray,
    request_cities: np.ndarray,
    run_offsets: np.ndarray,
    run_cities: np.ndarray,
    starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop of each seed's neighbours in its request's city.

    Each step has its own loop, so that the cache misses of different seeds overlap.
    """
    first, stop = get_row_bounds(run_offsets, seeds)
    for request, city in enumerate(request_cities):
        if city < 0:
            continue
        for seed in range(offsets[request], offsets[request + 1]):
            run = first[seed]
            while run < stop[seed] and run_cities[run] != city:
                run += 1
            first[seed], stop[seed] = (run, run + 1) if run < stop[seed] else (0, 0)
    for seed in range(len(seeds)):
        first[seed], stop[seed] = starts[first[seed]], starts[stop[seed]]
    return first, stop
