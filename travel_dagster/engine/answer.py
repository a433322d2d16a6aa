"""The engine's result for a batch, with the origin of each entry."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numba import njit

from travel_dagster.engine.post_rank import BACK_FILLED, PINNED
from travel_dagster.kernels.selection import allocate_workspace, select_top
from travel_dagster.lists import Lists
from travel_dagster.rank.candidates import Candidates
from travel_dagster.rank.reranker import Reranker

UNRECALLED = ("candidates", "pinned", "back_fill")
"""The source labels of entries that no source recalled."""


@dataclass(frozen=True)
class Answer:
    lists: Lists
    """The final lists, best first."""
    origins: np.ndarray
    """For each entry of `lists`, its index in `candidates`, or `PINNED` or `BACK_FILLED`."""
    candidates: Candidates
    scores: np.ndarray
    """The score of every candidate."""
    make_features: Callable[[], np.ndarray] | None
    reranker: Reranker | None = None

    @cached_property
    def features(self) -> np.ndarray | None:
        """The reranker's feature matrix, or None if the strategy has no reranker."""
        return self.make_features() if self.make_features else None

    def format_sources(self) -> str:
        """Return a line per entry with its sources, joined by "|", from the highest-ranking one."""
        names, name_lengths = _encode_names((*self.candidates.sources, *UNRECALLED))
        reciprocal_ranks = self.candidates.reciprocal_ranks
        lines = _format_lines(
            self.origins, reciprocal_ranks, names, name_lengths, PINNED, BACK_FILLED
        )
        return str(lines.data, "utf-8")


@lru_cache(maxsize=256)
def _encode_names(names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the UTF-8 bytes of each name plus "|" as zero-padded rows, and their lengths."""
    encoded = [f"{name}|".encode() for name in names]
    padded = np.array(encoded, f"S{-(-max(map(len, encoded)) // 32) * 32}")
    return padded.view(np.uint8).reshape(len(names), -1), np.char.str_len(padded)


@njit(cache=True, nogil=True)
def _format_lines(
    origins: np.ndarray,
    reciprocal_ranks: np.ndarray,
    names: np.ndarray,
    name_lengths: np.ndarray,
    pinned: int,
    back_filled: int,
) -> np.ndarray:
    """Return the bytes of a line per entry. `names` has the sources, then `UNRECALLED`."""
    source_count, width = reciprocal_ranks.shape[1], names.shape[1]
    text, length = np.empty(len(origins) * max(source_count, 1) * width, np.uint8), 0
    sources, ranked = np.arange(source_count), np.empty(source_count + 1, np.int64)
    workspace = allocate_workspace(source_count)
    for origin in origins:
        count = 0
        if origin >= 0:
            count = select_top(reciprocal_ranks[origin], sources, sources, True, ranked, workspace)
        if not count:
            ranked[0] = source_count + (origin == pinned) + 2 * (origin == back_filled)
            count = 1
        for rank in range(count):
            name = np.uint64(ranked[rank])
            # A fixed-length copy is faster. The next name overwrites the padding.
            for index in range(width):
                text[np.uint64(length + index)] = names[name, index]
            length += name_lengths[name]
        text[length - 1] = ord("\n")
    return text[:length]
