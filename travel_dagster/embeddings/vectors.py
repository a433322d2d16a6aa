"""Matrices of unit vectors, in which a row of zeros is a token without a vector."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numba import njit

from travel_dagster.core.blocks import concatenate_lists, select_top_in_blocks
from travel_dagster.core.threads import limit_blas_threads
from travel_dagster.kernels.dot_product import dot_rows
from travel_dagster.lists import Lists

if TYPE_CHECKING:
    from gensim.models import KeyedVectors


def normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` with each non-zero row scaled to unit length."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def combine_vectors(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Combine skip-gram's `inputs` and `outputs` into centred unit vectors.

    The sum makes co-occurring tokens similar even if they share no contexts, as a user type and a
    listing type never do. Centring removes the common direction that negative sampling adds, which
    would dominate the vectors of rare tokens.
    """
    vectors, known_rows = inputs + outputs, inputs.any(axis=1)
    if known_rows.any():
        vectors[known_rows] -= vectors[known_rows].mean(axis=0)
    return normalise_vectors(vectors)


def find_nearest_in_market(
    vectors: np.ndarray, markets: np.ndarray, count: int, tiebreak: np.ndarray
) -> Lists:
    """Return each row's `count` highest positive cosines in its market, including its own."""

    def find_neighbours(members: np.ndarray) -> Lists:
        table = vectors[members]
        return select_top_in_blocks(
            lambda rows: table[rows] @ table.T, len(members), members, count, tiebreak
        )

    known_rows = np.flatnonzero(vectors.any(axis=1))
    known_rows = known_rows[np.argsort(markets[known_rows], kind="stable")]
    with limit_blas_threads():
        parts = [
            find_neighbours(members)
            for members in np.split(known_rows, 1 + np.flatnonzero(np.diff(markets[known_rows])))
        ]
    positions = np.full(len(vectors), -1)
    positions[known_rows] = np.arange(len(known_rows))
    return concatenate_lists(parts).select_rows(positions)


@njit(cache=True, nogil=True, error_model="numpy")
def compute_max_cosines(
    member_offsets: np.ndarray,
    members: np.ndarray,
    markets: np.ndarray,
    offsets: np.ndarray,
    candidates: np.ndarray,
    vectors: np.ndarray,
) -> np.ndarray:
    """Return each candidate's highest cosine to a per-market mean of its request's `members`.

    Repeated members count once, and the result is NaN without any. `member_offsets` may hold
    several sets of one list per request; the result then has one set of cosines for each.
    """
    request_count, dimensions = len(offsets) - 1, vectors.shape[1]
    best = np.full(
        (len(member_offsets) - 1) // max(request_count, 1) * len(candidates), np.nan, np.float32
    )
    mean = np.empty((1, dimensions), np.float32)
    for row in range(len(member_offsets) - 1):
        start, stop = member_offsets[row], member_offsets[row + 1]
        request, output_offset = row % request_count, row // request_count * len(candidates)
        for market_start in range(start, stop):
            mean[:] = 0
            for index in range(start, stop):
                if markets[members[index]] != markets[members[market_start]]:
                    continue
                if index < market_start:  # this market was already scored
                    break
                first_occurrence = market_start
                while members[first_occurrence] != members[index]:
                    first_occurrence += 1
                if first_occurrence == index:
                    for dimension in range(dimensions):
                        mean[0, dimension] += vectors[members[index], dimension]
            norm = np.sqrt(dot_rows(mean, 0, mean, 0))
            if norm == 0:
                continue
            mean /= norm
            for pair in range(np.uint64(offsets[request]), np.uint64(offsets[request + 1])):
                item, slot = candidates[pair], pair + np.uint64(output_offset)
                if item >= 0:
                    cosine = dot_rows(mean, 0, vectors, item)
                    if cosine != 0 or dot_rows(vectors, item, vectors, item) > 0:
                        best[slot] = best[slot] if best[slot] > cosine else cosine
    return best


def build_keyed_vectors(keys: Sequence[str], vectors: np.ndarray) -> "KeyedVectors":
    """Return the non-zero rows of `vectors` as gensim `KeyedVectors`, named by `keys`."""
    from gensim.models import KeyedVectors

    rows = np.flatnonzero(vectors.any(axis=1))
    keyed = KeyedVectors(vectors.shape[1])
    keyed.add_vectors([keys[row] for row in rows.tolist()], vectors[rows])
    return keyed
