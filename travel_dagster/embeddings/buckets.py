"""Types: users or listings, grouped by the buckets of their attributes.

Types form a tree with one level per attribute. A rare or new type falls back on its deepest
ancestor with enough bookings, and uses that ancestor's vector.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import FiniteFloat, PositiveInt

from travel_dagster.dataset.catalogue import find_sorted
from travel_dagster.store.artifact import Artifact

Rule = Literal["each"] | PositiveInt | list[FiniteFloat]
"""A bucket per value, a number of quantile buckets, or bucket edges. Text is always "each"."""

Attributes = dict[str, np.ndarray]
"""Columns of floats, with NaN for missing values, or of text objects, with None."""


def compute_bucket_edges(values: np.ndarray, rule: Rule) -> np.ndarray:
    """Return the sorted edges that `rule` gives for `values`."""
    if isinstance(rule, list):
        return np.unique(rule)
    present = values[~np.isnan(values)]
    if rule == "each" or not len(present):
        return np.unique(present)
    return np.unique(np.quantile(present, np.arange(1, rule) / rule))


def assign_buckets(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the bucket of each of `values`, from 1, or 0 for NaN.

    Upper edges are inclusive, so that a frequent zero gets its own bucket.
    """
    return np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values))


@dataclass(frozen=True)
class Types:
    levels: Artifact
    """For each attribute in order, its edges (an array) or its values (a list of text)."""
    keys: np.ndarray
    """Type n > 0 has the key `keys[n - 1]`, which is `parent << 32 | bucket`. Type 0 is the root.
    """

    @classmethod
    def fit(
        cls, attributes: Attributes, rules: dict[str, Rule], row_count: int, min_count: int
    ) -> Self:
        """Build the types with at least `min_count` rows. Constant attributes are skipped."""
        levels: Artifact = {}
        for name, values in attributes.items():
            if values.dtype != object:
                if len(np.unique(values)) > 1:
                    levels[name] = compute_bucket_edges(values, rules[name])
            elif len(set(values)) > 1:
                levels[name] = sorted(set(values) - {None})
        keys, parent = np.zeros(0, np.int64), np.zeros(row_count, np.int64)
        for bucket in cls(levels, keys).assign_level_buckets(attributes).values():
            children, counts = np.unique((parent << 32 | bucket)[parent >= 0], return_counts=True)
            keys = np.concatenate([keys, children[counts >= min_count]])
            parent = _find_children(keys, parent, bucket)
        return cls(levels, keys)

    def __len__(self) -> int:
        return len(self.keys) + 1

    def assign_types(self, attributes: Attributes, row_count: int) -> np.ndarray:
        """Return the deepest type of each row of `attributes`."""
        return self.find_types(self.assign_level_buckets(attributes), row_count)

    def assign_level_buckets(self, attributes: Attributes) -> dict[str, np.ndarray]:
        """Return each row's bucket for each of the levels that `attributes` has."""
        buckets = {}
        for name in filter(attributes.__contains__, self.levels):
            values, codes = attributes[name], self._codes.get(name)
            if codes:
                buckets[name] = np.array([codes.get(text, len(codes)) for text in values], np.int64)
            else:
                buckets[name] = assign_buckets(values, self.levels[name])
        return buckets

    def find_types(self, buckets: dict[str, np.ndarray], row_count: int) -> np.ndarray:
        """Return the deepest type of each row, from its `buckets` of all levels."""
        finest = node = np.zeros(row_count, np.int64)
        for name in self.levels:
            node = _find_children(self.keys, node, buckets[name])
            finest = np.maximum(finest, node)
        return finest

    def pool_vectors(self, vectors: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return each type's sum of `vectors × counts` over itself and its descendants."""
        sums = vectors * counts[:, None]
        for child in range(len(self.keys), 0, -1):
            sums[self.keys[child - 1] >> 32] += sums[child]
        return sums

    def format_names(self) -> list[str]:
        """Return a name per type, such as `market=Beijing price=(80,150]`; the root is `*`."""
        names, depths, levels = ["*"], [0], list(self.levels.items())
        for key in self.keys.tolist():
            parent, bucket = divmod(key, 1 << 32)
            attribute, level = levels[depths[parent]]
            part = f"{attribute}={_format_bucket(level, bucket)}"
            names.append(f"{names[parent]} {part}" if parent else part)
            depths.append(depths[parent] + 1)
        return names

    @cached_property
    def _codes(self) -> dict[str, dict[str | None, int]]:
        texts = {name: level for name, level in self.levels.items() if isinstance(level, list)}
        return {
            name: {value: code for code, value in enumerate([None, *level])}
            for name, level in texts.items()
        }


def _find_children(keys: np.ndarray, parent: np.ndarray, bucket: np.ndarray) -> np.ndarray:
    index = find_sorted(keys, parent << 32 | bucket)
    return np.where(index >= 0, index + 1, -1)


def _format_bucket(level: list[str] | np.ndarray, bucket: int) -> str:
    if bucket == 0:
        return "?"
    if isinstance(level, list):
        return level[bucket - 1]
    bounds = [-np.inf, *level, np.inf]
    return f"({bounds[bucket - 1]:g},{bounds[bucket]:g}]"
