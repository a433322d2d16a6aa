"""Assigning users to the strategies of an A/B test."""

import math
from collections.abc import Mapping

import xxhash


def assign_strategy(visitor_id: str, weights: Mapping[str, float], experiment: str) -> str:
    """Return the strategy of `visitor_id` in `experiment`, by weighted rendezvous hashing.

    The result is the same on every host, and raising one of `weights` moves users only to that
    strategy.
    """

    def draw_exponential(strategy: str) -> float:
        bits = xxhash.xxh3_64_intdigest(f"{experiment}\0{strategy}\0{visitor_id}".encode()) >> 12
        return -math.log((bits + 0.5) / 2**52) / weights[strategy]

    return min(weights, key=draw_exponential)
