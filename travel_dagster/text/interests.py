"""Travellers' trips, their clustering into stages, and the resulting topic interests."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numba import njit

from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.clock import DAY, to_wall_clock
from travel_dagster.kernels.dot_product import dot_rows
from travel_dagster.lists import Lists, compute_offsets, compute_row_indices, take


@dataclass(frozen=True)
class Journeys:
    """The target events of several travellers as one ragged array, oldest first."""

    offsets: np.ndarray
    item: np.ndarray
    time: np.ndarray
    month: np.ndarray
    age: np.ndarray
    """One value per traveller, like `user`."""
    user: np.ndarray

    @classmethod
    def from_orders(cls, orders: pl.DataFrame) -> "Journeys":
        orders = orders.sort("user", "time", "item")
        users = orders.group_by("user", maintain_order=True).agg(pl.len(), pl.col("age").last())
        item, time, month = (
            get_column_array(orders, column) for column in ("item", "time", "month")
        )
        offsets = compute_offsets(get_column_array(users, "len"))
        return cls(
            offsets,
            item,
            time,
            month,
            get_column_array(users, "age"),
            get_column_array(users, "user"),
        )

    @classmethod
    def from_batch(cls, batch: Batch) -> "Journeys":
        history = batch.history
        indices = np.flatnonzero((history.kind == batch.catalogue.target) & (history.item >= 0))
        indices = indices[np.lexsort([-indices, history.request[indices]])]
        offsets = compute_offsets(np.bincount(history.request[indices], minlength=len(batch)))
        times = history.time[indices]
        months = to_wall_clock(times, batch.catalogue.timezone).month
        return cls(offsets, history.item[indices], times, months, batch.age, batch.user)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def traveller(self) -> np.ndarray:
        """The traveller index of each event."""
        return compute_row_indices(self.offsets)

    @cached_property
    def routes(self) -> Lists:
        """Each traveller's distinct routes, scored by their event counts."""
        return Lists.from_entries(self.traveller, self.item, np.ones(len(self.item)), len(self))

    def flag_trip_starts(self, gap_days: float) -> np.ndarray:
        """Return whether each event is a traveller's first, or follows a gap over `gap_days`."""
        is_first_event = np.diff(self.traveller, prepend=-1) > 0
        return is_first_event | (np.diff(self.time, prepend=0) > gap_days * DAY)

    def compute_mean_trip_gap(self, gap_days: float) -> float:
        """Return the paper's γ, or `gap_days` if no traveller has two trips."""
        starts = self.flag_trip_starts(gap_days)
        gaps = np.diff(self.time[starts])[np.diff(self.traveller[starts]) == 0]
        return float(gaps.mean() / DAY) if len(gaps) else gap_days

    def assign_stages(self, gap_days: float, window_days: float) -> np.ndarray:
        """Return the stage of each event, numbered from 1 for a traveller's earliest."""
        starts = self.flag_trip_starts(gap_days)
        trips = compute_offsets(starts)
        days = self.time[starts] / DAY
        trip_stages = cluster_stages(trips[self.offsets], days, float(window_days))
        return trip_stages[trips[1:] - 1]

    def compute_stage_weights(self, stages: np.ndarray) -> np.ndarray:
        """Return each event's weight 2t / (n(n+1)), for stage t of its traveller's n stages."""
        stage_counts = np.zeros(len(self), np.int64)
        np.maximum.at(stage_counts, self.traveller, stages)
        return 2 * stages / (stage_counts * (stage_counts + 1))[self.traveller]

    def compute_interests(self, stages: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return each traveller's weighted sum of the mean topic `shares` of their `stages`."""
        has_topics = take(shares, self.item, 0).any(axis=1)
        stage_index = self.offsets[self.traveller] + stages - 1
        stage_sizes = np.maximum(np.bincount(stage_index, has_topics), 1)
        weights = has_topics * self.compute_stage_weights(stages) / stage_sizes[stage_index]
        return sum_weighted_vectors(
            Lists(self.offsets, self.item, weights.astype(np.float32)), shares
        )


def sum_weighted_vectors(lists: Lists, vectors: np.ndarray) -> np.ndarray:
    """Return each list's sum of score × `vectors[item]`. Items out of range add nothing."""
    return _sum_weighted_rows(*lists.arrays, vectors)


@njit(cache=True, nogil=True)
def _sum_weighted_rows(
    offsets: np.ndarray, items: np.ndarray, weights: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    sums = np.zeros((len(offsets) - 1, vectors.shape[1]), vectors.dtype)
    for row in range(len(sums)):
        for index in range(offsets[row], offsets[row + 1]):
            for column in range(vectors.shape[1] if 0 <= items[index] < len(vectors) else 0):
                sums[row, column] += weights[index] * vectors[items[index], column]
    return sums


@njit(cache=True, nogil=True)
def cluster_stages(offsets: np.ndarray, days: np.ndarray, window: float) -> np.ndarray:
    """Return the stage of each trip, by the paper's Algorithm 1 on each traveller's sorted `days`.

    In order of decreasing density, each trip becomes a cluster, and is merged with its nearest
    cluster for as long as their centres lie within `window`.
    """
    stage = np.zeros(len(days), np.int64)
    density, cluster = np.zeros(len(days), np.int64), np.full(len(days), -1)
    centre, size = days.copy(), np.zeros(len(days), np.int64)
    for traveller in range(len(offsets) - 1):
        trips = range(offsets[traveller], offsets[traveller + 1])
        for trip in trips:
            for other_trip in trips:
                density[trip] += abs(days[trip] - days[other_trip]) < window
        for _ in trips:
            current = -1
            for trip in trips:
                if cluster[trip] < 0 and (current < 0 or density[trip] > density[current]):
                    current = trip
            cluster[current], size[current] = current, 1
            while True:
                nearest, distance = -1, np.inf
                for other_trip in trips:
                    if (
                        other_trip != current
                        and size[other_trip]
                        and abs(centre[other_trip] - centre[current]) < distance
                    ):
                        nearest, distance = other_trip, abs(centre[other_trip] - centre[current])
                if distance > window:
                    break
                centre[current] += (
                    (centre[nearest] - centre[current])
                    * size[nearest]
                    / (size[current] + size[nearest])
                )
                size[current], size[nearest] = size[current] + size[nearest], 0
                for trip in trips:
                    if cluster[trip] == nearest:
                        cluster[trip] = current
        for trip in trips:
            for other_trip in trips:
                stage[trip] += size[other_trip] > 0 and centre[other_trip] <= centre[cluster[trip]]
    return stage


@njit(cache=True, nogil=True, error_model="numpy")
def normalise_rows(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` with each row scaled to unit length. A row of zeros becomes NaN."""
    normalised = np.empty_like(vectors)
    for row in range(len(vectors)):
        length = np.sqrt(dot_rows(vectors, row, vectors, row))
        for column in range(vectors.shape[1]):
            normalised[row, column] = vectors[row, column] / length
    return normalised


@njit(cache=True, nogil=True)
def compute_cosines(
    vectors: np.ndarray, offsets: np.ndarray, unit_vectors: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """Return the cosine of `vectors[r]` and `unit_vectors[item]` for each item of list r.

    `offsets` and `items` are the lists. The result is NaN for a zero vector or an unknown item.
    """
    unit_queries, result = normalise_rows(vectors), np.full(len(items), np.nan, np.float32)
    for row in range(len(vectors) if vectors.shape[1] else 0):
        if np.isnan(unit_queries[row, 0]):
            continue
        for pair in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            # Negative codes wrap around to huge ones.
            if np.uint32(items[pair]) < len(unit_vectors):
                result[pair] = dot_rows(unit_queries, row, unit_vectors, items[pair])
    return result
