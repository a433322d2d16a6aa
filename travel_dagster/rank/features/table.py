"""Computed feature blocks, and their assembly into one matrix."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from travel_dagster.core.threads import get_scratch_matrix
from travel_dagster.kernels import FLOAT32, INT64, inline_kernel, pad_array_tuple

TILE_ROWS = 64
"""The matrix is written this many rows at a time, so that they stay in the CPU cache."""
NO_ROW_MAP, NO_FACTORS = np.zeros(0, np.int64), np.zeros((0, 0), np.float32)


class Block(NamedTuple):
    names: Collection[str]
    values: np.ndarray
    """A column per feature, and a row per (request, item) pair unless `rows` is set."""
    rows: np.ndarray | None = None
    """Each pair's row in `values`, if pairs share rows (one per request or item, for example)."""
    factors: np.ndarray | None = None
    """Multipliers of `values`, by request and column."""


@dataclass(frozen=True)
class Features:
    request: np.ndarray
    """The request index of each pair."""
    blocks: list[tuple[str, Block]]
    """Each block with its feature group. A source's own features form a group of its name."""

    @property
    def groups(self) -> dict[str, str]:
        """The group of each feature."""
        return {name: group for group, block in self.blocks for name in block.names}

    def build_matrix(self, names: Sequence[str], reuse_buffer: bool = False) -> np.ndarray:
        """Return a row per pair and a column for each of `names`, NaN if no block has it.

        With `reuse_buffer`, the matrix is this thread's scratch buffer, which the next such call
        overwrites.
        """
        shape = (len(self.request), len(names))
        matrix = get_scratch_matrix(*shape) if reuse_buffer else np.empty(shape, np.float32)
        blocks = [block for _, block in self.blocks]
        if not blocks:
            matrix.fill(np.nan)
            return matrix
        columns = _map_columns(tuple(names), tuple(tuple(block.names) for block in blocks))
        values = [block.values for block in blocks]
        row_maps = [NO_ROW_MAP if block.rows is None else block.rows for block in blocks]
        factors = [NO_FACTORS if block.factors is None else block.factors for block in blocks]
        arrays = (
            pad_array_tuple(values, FLOAT32),
            pad_array_tuple(row_maps, INT64),
            pad_array_tuple(factors, FLOAT32),
        )
        _copy_columns(*arrays, self.request, columns, matrix)
        return matrix


@lru_cache(maxsize=256)
def _map_columns(names: tuple[str, ...], block_names: tuple[tuple[str, ...], ...]) -> np.ndarray:
    """Return a row of (block, column in the block, index in `names`) per available feature."""
    pending = {name: target for target, name in enumerate(names)}
    columns = [
        (block, source, pending.pop(name))
        for block, features in enumerate(block_names)
        for source, name in enumerate(features)
        if name in pending
    ]
    return np.array(columns, np.uint64).reshape(-1, 3)


@inline_kernel
def _copy_columns(
    block_values: tuple[np.ndarray, ...],
    block_row_maps: tuple[np.ndarray, ...],
    block_factors: tuple[np.ndarray, ...],
    requests: np.ndarray,
    columns: np.ndarray,
    matrix: np.ndarray,
) -> None:
    for start in range(0, len(matrix), TILE_ROWS):
        pairs = range(np.uint64(start), np.uint64(min(start + TILE_ROWS, len(matrix))))
        # This sequential write also loads the tile into the cache for the strided writes below.
        for pair in pairs:
            for column in range(matrix.shape[1]):
                matrix[pair, column] = np.nan
        for index in range(len(columns)):
            block, source, target = columns[index, 0], columns[index, 1], columns[index, 2]
            values, factors = block_values[block], block_factors[block]
            row_map = block_row_maps[block]
            for pair in pairs:
                value = values[np.uint64(row_map[pair]) if len(row_map) else pair, source]
                if len(factors):
                    value *= factors[np.uint64(requests[pair]), source]
                matrix[pair, target] = value
