"""Labelled candidates with their features, on which a reranker is trained."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from travel_dagster.lists import compute_indices_in_rows, compute_offsets, compute_row_indices
from travel_dagster.store.artifact import Artifact

LIST_FIELDS = ("time", "weight", "randomized", "user")
ROW_FIELDS = ("outcome", "sampling_weight", "position", "item")


class Outcome(IntEnum):
    seen = 0
    clicked = 1
    inquired = 2
    booked = 3
    rejected = 4


def hash_to_unit_interval(keys: np.ndarray, salt: np.ndarray | int = 0) -> np.ndarray:
    """Return a number in [0, 1) that depends only on each key and `salt` (SplitMix64)."""
    increment = np.full(1, 0x9E3779B97F4A7C15, np.uint64)
    state = keys.astype(np.uint64) + np.asarray(salt).astype(np.uint64) * increment
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return (state >> np.uint64(11)) / 2.0**53


@dataclass(frozen=True)
class Samples:
    """Lists that have a positive, in time order.

    `LIST_FIELDS` have an element for each list, and `features` and `ROW_FIELDS` for each row.
    """

    groups: dict[str, str]
    """The group of each feature, in the order of the columns of `features`."""
    offsets: np.ndarray
    time: np.ndarray
    weight: np.ndarray
    """It is lower for a user with many requests."""
    randomized: np.ndarray
    features: np.ndarray
    outcome: np.ndarray
    sampling_weight: np.ndarray
    """The inverse of the probability with which the row was sampled."""
    position: np.ndarray
    """The position at which the item was shown, from 1, or 0 for a replayed request."""
    user: np.ndarray
    item: np.ndarray

    @property
    def names(self) -> list[str]:
        return list(self.groups)

    @cached_property
    def request(self) -> np.ndarray:
        """The list of each row."""
        return compute_row_indices(self.offsets)

    def __len__(self) -> int:
        return len(self.time)

    def sum_by_list(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.request, values, len(self))

    def draw_numbers(self, seed: int) -> np.ndarray:
        """Return a reproducible number in [0, 1) for each row."""
        return hash_to_unit_interval(
            self.time[self.request] + seed, compute_indices_in_rows(self.offsets)
        )

    def slice_lists(self, start: int, stop: int) -> "Samples":
        """Return the lists from `start` up to `stop`, without copying."""
        rows = slice(self.offsets[start], self.offsets[stop])
        offsets = self.offsets[start : stop + 1] - self.offsets[start]
        return self._select(offsets, slice(start, stop), rows)

    def get_latest(self, count: int) -> "Samples":
        return self.slice_lists(max(0, len(self) - count), len(self))

    def filter_rows(self, mask: np.ndarray) -> "Samples":
        """Return the rows where `mask` is true, without the lists that become empty."""
        if mask.all():
            return self
        sizes = self.sum_by_list(mask).astype(np.int64)
        return self._select(compute_offsets(sizes[sizes > 0]), sizes > 0, mask)

    def select_features(self, names: Sequence[str]) -> "Samples":
        """Return these samples with only the features `names`, in that order."""
        columns = [self.names.index(name) for name in names]
        groups = {name: self.groups[name] for name in names}
        return replace(self, groups=groups, features=self.features.take(columns, axis=1))

    def _select(
        self, offsets: np.ndarray, lists: slice | np.ndarray, rows: slice | np.ndarray
    ) -> "Samples":
        arrays = {name: getattr(self, name)[lists] for name in LIST_FIELDS}
        arrays |= {name: getattr(self, name)[rows] for name in ("features", *ROW_FIELDS)}
        return Samples(self.groups, offsets, **arrays)

    @classmethod
    def concatenate(cls, parts: Sequence["Samples"], without: Sequence[str] = ()) -> "Samples":
        """Concatenate `parts`, omitting the features and groups in `without`.

        A feature that a part lacks is NaN there.
        """
        groups = {
            name: group
            for part in parts
            for name, group in part.groups.items()
            if name not in without and group not in without
        }
        offsets = compute_offsets(np.concatenate([np.diff(part.offsets) for part in parts]))
        features = np.empty((offsets[-1], len(groups)), np.float32)
        part_ends = np.cumsum([len(part.outcome) for part in parts])
        for part, block in zip(parts, np.split(features, part_ends[:-1]), strict=True):
            if part.groups:
                column_by_name = {name: column for column, name in enumerate(part.groups)}
                columns = [column_by_name.get(name, 0) for name in groups]
                part.features.take(columns, axis=1, out=block, mode="clip")
            block[:, [name not in part.groups for name in groups]] = np.nan
        arrays = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in (*LIST_FIELDS, *ROW_FIELDS)
        }
        return cls(groups, offsets, features=features, **arrays)

    def to_artifact(self) -> Artifact:
        return {field.name: getattr(self, field.name) for field in fields(self)}
