"""Precomputed features of users, items or pairs, which a request reads as of its own time."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl
import polars.selectors as cs

from travel_dagster.dataset.log import find_rows_before
from travel_dagster.dataset.schema import combine_named_tables, split_named_tables
from travel_dagster.dataset.vocabulary import Vocabulary

KEYS = ("user", "item")
FeatureTables = dict[str, pl.DataFrame]
"""By name, and sorted by their first columns: user, item or both; time; `<name>.<column>`."""


def encode_feature_tables(
    features: pl.DataFrame | None, vocabularies: Mapping[str, Vocabulary]
) -> FeatureTables:
    """Encode each part of the input table `features`. Rows of unknown items are dropped."""
    parts = {} if features is None else split_named_tables(features)
    return {name: _encode_table(name, rows, vocabularies) for name, rows in parts.items()}


def _encode_table(
    name: str, rows: pl.DataFrame, vocabularies: Mapping[str, Vocabulary]
) -> pl.DataFrame:
    keys = [key for key in KEYS if f"{key}_id" in rows]
    rows = rows.with_columns(pl.col("valid_from").dt.epoch("us"))

    def encode_values() -> Iterator[pl.Expr]:
        for column in rows.select(cs.exclude("user_id", "item_id", "valid_from")):
            values = pl.col(column.name)
            if not column.dtype.is_numeric():
                # In order of first occurrence, so that a later row changes no code.
                vocabulary = Vocabulary.from_occurrences(rows.select(column.name, "valid_from"))
                values = pl.when(values.is_not_null()).then(vocabulary.encode_column(column.name))
            yield values.cast(pl.Float32).alias(f"{name}.{column.name}")

    encoded = rows.select(
        *(vocabularies[key].encode_column(f"{key}_id").alias(key) for key in keys),
        pl.col("valid_from").alias("time"),
        *encode_values(),
    )
    return encoded.filter(pl.col(key) >= 0 for key in keys).sort(*keys, "time")


def select_user_features(features: pl.DataFrame | None) -> pl.DataFrame | None:
    """Return the parts of the input table `features` that also apply to lists of deals."""
    parts = {} if features is None else split_named_tables(features)
    user_parts = {name: rows for name, rows in parts.items() if "item_id" not in rows}
    return combine_named_tables(user_parts) if user_parts else None


def cut_feature_tables(
    tables: FeatureTables, end: int, vocabularies: Mapping[str, Vocabulary]
) -> FeatureTables:
    """Return the rows from before `end` whose keys are in `vocabularies`."""
    return {
        name: rows.filter(
            pl.col("time") < end,
            *(pl.col(key) < len(vocabularies[key]) for key in KEYS if key in rows),
        )
        for name, rows in tables.items()
    }


class FeatureIndex:
    """One encoded table as arrays."""

    def __init__(self, name: str, rows: pl.DataFrame) -> None:
        self.keys = [key for key in KEYS if key in rows]
        # A sparse table, such as a wish list, says most by whether it has a row at all.
        has_row = pl.repeat(1, pl.len(), dtype=pl.Float32).alias(name)
        values = rows.select(cs.exclude(*KEYS, "time"), has_row)
        self.names = values.columns
        no_row = np.array([[np.nan] * (values.width - 1) + [0]], np.float32)
        self.values = np.concatenate([values.to_numpy(order="c"), no_row], dtype=np.float32)
        """A row for each of `rows`, then one for keys without a row."""
        packed_keys = _pack_codes([rows[key].to_numpy() for key in self.keys])
        self._keys, starts = np.unique(packed_keys, return_index=True)
        self._offsets = np.append(starts, rows.height)
        self._times = rows["time"].to_numpy(writable=True)

    def find_rows(self, codes: Mapping[str, np.ndarray], times: np.ndarray) -> np.ndarray:
        """Return the row of `values` that was the latest for `codes` strictly before `times`."""
        packed_keys = _pack_codes([codes[key] for key in self.keys])
        indices = self._keys.searchsorted(packed_keys)
        is_listed = self._keys.searchsorted(packed_keys, side="right") > indices
        indices = np.where(is_listed, indices, -1).astype(np.int32)
        start, stop = find_rows_before(self._offsets, self._times, indices, times)
        return np.where(stop > start, stop - 1, len(self._times))


def _pack_codes(codes: list[np.ndarray]) -> np.ndarray:
    """Return one key for one or two arrays of `codes`. It is negative if a code is."""
    return codes[0].astype(np.int64) << 32 | codes[-1]
