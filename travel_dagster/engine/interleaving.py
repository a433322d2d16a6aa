"""Team-draft interleaving of two rankings (Radlinski, Kurup and Joachims, 2008)."""

from collections.abc import Hashable, Sequence
from random import Random
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)
INTERLEAVED_SUFFIX = " (interleaved)"
"""Ends the logged `experiment` of an interleaved list."""


def draft_teams(
    rankings: tuple[Sequence[Item], Sequence[Item]], k: int, random: Random
) -> dict[Item, int | None]:
    """Return up to `k` items in their merged order, each with the index of the ranking that won it.

    In each round a coin decides which ranking first adds its best remaining item. An item that is
    the best remaining one of both has no team, because a click on it would only add noise.
    """
    teams: dict[Item, int | None] = {}

    def find_best(team: int) -> Item | None:
        return next((item for item in rankings[team] if item not in teams), None)

    while len(teams) < k:
        picks = [(find_best(team), team) for team in (0, 1)]
        random.shuffle(picks)
        items = [item for item, _ in picks if item is not None]
        if not items:
            break
        # Once a ranking has run out, the other's items have no competitor either.
        is_contested = len(set(items)) == 2
        teams |= {item: team if is_contested else None for item, team in picks if item is not None}
    return dict(list(teams.items())[:k])
