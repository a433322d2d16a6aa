"""The skip-gram training loop that all embeddings share.

For a centre token v it takes one gradient ascent step on Σ weight · log σ(±v·v′). The sum covers
the window's contexts (+), their random negatives (−), the session's booked listing (+), negatives
from the centre's market (−) and, in a rejection, the other party (−). All of a centre's scores are
computed before any vector is updated, so the step is the exact gradient and the CPU can overlap
the dot products.
"""

from typing import NamedTuple

import numba
import numpy as np

from travel_dagster.embeddings.rows import add_scaled_row, dot_fixed_rows


class Corpus(NamedTuple):
    tokens: np.ndarray
    starts: np.ndarray
    """Sentence s is `tokens[starts[s]:starts[s + 1]]`."""
    booked: np.ndarray
    """For each sentence, the token that is a context of all its tokens, or -1."""
    rejected: np.ndarray
    """For each sentence, whether its tokens are each other's negatives instead of contexts."""


class Negatives(NamedTuple):
    noise: np.ndarray
    """Tokens, each repeated in proportion to its sampling probability."""
    by_market: np.ndarray
    market_start: np.ndarray
    market_size: np.ndarray
    """Token t's market is `by_market[market_start[t]:][:market_size[t]]`."""


class Terms(NamedTuple):
    """The sample counts and weights of the objective's terms."""

    window: int
    negatives: int
    negative_weight: float
    booked_weight: float = 0.0
    market_negatives: int = 0
    market_weight: float = 0.0
    rejection_weight: float = 0.0


@numba.njit(inline="always")
def _draw_integer(state: np.uint64, bound: int) -> tuple[np.uint64, np.int64]:
    """Advance Knuth's 64-bit congruential generator; return its state and a value in [0, bound)."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, np.int64(((state >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@numba.njit(inline="always")
def _approximate_sigmoid(x: np.float32) -> np.float32:
    """Return the sigmoid of `x` to within 1e-5, from a Taylor series of exp(-x/16).

    The series vectorises; with `np.exp`, training takes 25% more CPU time.
    """
    one = np.float32(1)
    y = min(max(x, np.float32(-12)), np.float32(12)) * np.float32(-1 / 16)
    e = one + y * (one + y * (np.float32(1 / 2) + y * (np.float32(1 / 6) + y * np.float32(1 / 24))))
    return one / (one + e**16)


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def train_sentences(
    inputs: np.ndarray,
    outputs: np.ndarray,
    corpus: Corpus,
    pools: Negatives,
    terms: Terms,
    order: np.ndarray,
    rates: np.ndarray,
    state: np.uint64,
    width: tuple[int, ...],
) -> None:
    """Update `inputs` and `outputs` in place from the sentences in `order`, at learning `rates`.

    `state` seeds the random generator, and `width` is a tuple as long as a vector.
    """
    tokens, starts, booked, rejected = corpus
    noise, by_market, market_start, market_size = pools
    max_targets = 2 * terms.window * (1 + terms.negatives) + terms.market_negatives + 1
    targets = np.empty(max_targets, np.uint32)
    weights = np.empty(max_targets, np.float32)  # below 0 for a negative sample
    steps = np.empty(max_targets, np.float32)
    centre_update = np.empty((1, len(width)), np.float32)

    for index in range(len(order)):
        sentence, rate = order[index], rates[index]
        start, stop = starts[sentence], starts[sentence + 1]
        for position in range(start, stop):
            centre, count = np.uint32(tokens[position]), 0
            state, reduction = _draw_integer(state, terms.window)
            radius = terms.window - reduction
            for neighbour in range(max(start, position - radius), min(stop, position + radius + 1)):
                if neighbour == position:
                    continue
                context = tokens[neighbour]
                targets[count] = context
                weights[count] = -terms.rejection_weight if rejected[sentence] else 1.0
                count += 1
                for _ in range(0 if rejected[sentence] else terms.negatives):
                    state, draw = _draw_integer(state, len(noise))
                    # An invalid draw gets weight 0. A branch would wait for the memory read.
                    targets[count] = noise[draw]
                    weights[count] = -terms.negative_weight * (noise[draw] != context)
                    count += 1
            if booked[sentence] >= 0 and booked[sentence] != centre:
                targets[count], weights[count] = booked[sentence], terms.booked_weight
                count += 1
            for _ in range(terms.market_negatives if market_size[centre] else 0):
                state, draw = _draw_integer(state, market_size[centre])
                negative = by_market[market_start[centre] + draw]
                is_valid = (negative != centre) & (negative != booked[sentence])
                targets[count], weights[count] = negative, -terms.market_weight * is_valid
                count += 1

            for n in range(count):
                steps[n] = dot_fixed_rows(inputs, centre, outputs, targets[n], width)
            for n in range(count):
                signed_score = -steps[n] if weights[n] > 0 else steps[n]
                steps[n] = rate * weights[n] * _approximate_sigmoid(signed_score)
            for dimension in range(len(width)):
                centre_update[0, dimension] = 0
            for n in range(count):
                add_scaled_row(centre_update, 0, outputs, targets[n], steps[n], width)
            for n in range(count):
                add_scaled_row(outputs, targets[n], inputs, centre, steps[n], width)
            add_scaled_row(inputs, centre, centre_update, 0, 1, width)
