"""TLDA: the routes of similar travellers, ranked by a drifting interest in their topics."""

from typing import Any

import numpy as np
from numba import njit
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from travel_dagster.core.settings import Settings
from travel_dagster.kernels.selection import allocate_workspace, select_top
from travel_dagster.lists import Lists, take
from travel_dagster.text.interests import Journeys, compute_cosines, normalise_rows

SEASONS = 4
AGE_BANDS = (18, 25, 35, 50, 60)
"""The highest age in each band but the last."""
MONTHS = 12


class TldaSettings(Settings):
    trip_gap_days: NonNegativeFloat = 2
    """Target events no further apart than this belong to one trip."""
    window_days: PositiveFloat | None = None
    """The window γ within which trips form a stage. Unset: the mean gap between a user's trips."""
    neighbours: PositiveInt = 40
    """The number of travellers with the nearest profiles whose routes are considered."""
    price_bands: tuple[float, ...] = Field((100, 300, 500, 1000, 2000, 3000), max_length=20)
    """The highest price in each band but the last. The default is the paper's, in yuan."""
    travellers_per_profile: PositiveInt = 500
    """Only this many of the most recently active travellers of one profile can be neighbours."""

    def resolve_window_days(self, journeys: Journeys) -> float:
        """Return `window_days`, or its default for `journeys`."""
        return self.window_days or journeys.compute_mean_trip_gap(self.trip_gap_days)


def get_age_band(ages: np.ndarray) -> np.ndarray:
    return np.searchsorted(AGE_BANDS, np.floor(ages))


def encode_profiles(journeys: Journeys, prices: np.ndarray, settings: TldaSettings) -> np.ndarray:
    """Return a bit mask per traveller of their seasons, age band and price bands.

    An unknown age or price sets no bit.
    """
    event_prices = take(prices, journeys.item)
    price_bands = np.searchsorted(sorted(settings.price_bands), event_prices)
    first_price_bit = SEASONS + len(AGE_BANDS) + 1
    season_bits = 1 << (journeys.month.astype(np.int64) + 1) % MONTHS // 3
    price_bits = ~np.isnan(event_prices) << first_price_bit + price_bands
    masks = ~np.isnan(journeys.age) << SEASONS + get_age_band(journeys.age)
    np.bitwise_or.at(masks, journeys.traveller, season_bits | price_bits)
    return masks


def fit_tlda(
    journeys: Journeys, shares: np.ndarray, prices: np.ndarray, settings: TldaSettings
) -> dict[str, Any]:
    """Return the model: the pool of possible neighbours, grouped by profile.

    `shares` holds each item's topic distribution. A traveller with a single route is excluded,
    because they have no other route to offer to someone who took it.
    """
    window_days = settings.resolve_window_days(journeys)
    interests = journeys.compute_interests(
        journeys.assign_stages(settings.trip_gap_days, window_days), shares
    )
    masks = encode_profiles(journeys, prices, settings)
    pool = np.flatnonzero(np.diff(journeys.routes.offsets) > 1)
    last_event_times = journeys.time[journeys.offsets[pool + 1] - 1]
    pool = pool[np.lexsort([-last_event_times, masks[pool]])]
    rank_in_profile = np.arange(len(pool)) - masks[pool].searchsorted(masks[pool])
    pool = pool[rank_in_profile < settings.travellers_per_profile]
    distinct_masks, starts = np.unique(masks[pool], return_index=True)
    return {
        "window_days": window_days,
        "shares": shares,
        "prices": prices,
        "profiles": distinct_masks,
        "profile_offsets": np.append(starts, len(pool)),
        "users": journeys.user[pool],
        "interests": interests[pool],
        "directions": {
            "routes": normalise_rows(shares),
            "interests": normalise_rows(interests[pool]),
        },
        "routes": journeys.routes.select_rows(pool),
        "months": _count_route_months(journeys).select_rows(pool),
    }


def compute_drifting_interests(
    journeys: Journeys, model: dict[str, Any], settings: TldaSettings
) -> np.ndarray:
    """Return each traveller's topic interests, with later stages weighted more."""
    stages = journeys.assign_stages(settings.trip_gap_days, model["window_days"])
    return journeys.compute_interests(stages, model["shares"])


def find_neighbours(
    journeys: Journeys, interests: np.ndarray, model: dict[str, Any], settings: TldaSettings
) -> Lists:
    """Return each traveller's neighbours as rows of `model`, nearest first.

    Travellers are never their own neighbours, and one without a route has none.
    """
    neighbours = _search_pool(
        np.diff(journeys.offsets) > 0,
        encode_profiles(journeys, model["prices"], settings),
        journeys.user,
        interests,
        model["profiles"],
        model["profile_offsets"],
        model["users"],
        model["directions"]["interests"],
        settings.neighbours,
    )
    rows, ranks = np.nonzero(neighbours >= 0)
    return Lists.from_sorted_entries(
        rows, neighbours[rows, ranks], np.ones(len(rows)), len(journeys)
    )


def recommend_routes(
    journeys: Journeys, interests: np.ndarray, model: dict[str, Any], settings: TldaSettings
) -> Lists:
    """Return the neighbours' routes that each traveller has not taken, scored by topic cosine.

    A neighbour counts only if they took one of the traveller's routes in the same calendar month.
    """
    neighbours = find_neighbours(journeys, interests, model, settings)
    route_months = model["months"].select_rows(neighbours.items)
    travellers = neighbours.rows[route_months.rows]
    overlaps = _count_route_months(journeys).look_up_scores(travellers, route_months.items)
    has_overlap = np.bincount(route_months.rows, overlaps, len(route_months)) > 0
    routes = neighbours.filter_entries(has_overlap) @ model["routes"]
    routes = routes.filter_entries(journeys.routes.look_up_scores(routes.rows, routes.items) == 0)
    similarity = compute_cosines(
        interests, routes.offsets, model["directions"]["routes"], routes.items
    )
    return routes.with_scores(similarity).filter_entries(similarity > 0)


def _count_route_months(journeys: Journeys) -> Lists:
    """Return each traveller's event counts by `item * MONTHS + month`."""
    keys = journeys.item * MONTHS + journeys.month
    return Lists.from_entries(journeys.traveller, keys, np.ones(len(keys)), len(journeys))


@njit(cache=True, nogil=True)
def _search_pool(
    has_routes: np.ndarray,
    masks: np.ndarray,
    users: np.ndarray,
    interests: np.ndarray,
    pool_masks: np.ndarray,
    pool_offsets: np.ndarray,
    pool_users: np.ndarray,
    pool_interests: np.ndarray,
    count: int,
) -> np.ndarray:
    """Return `count` pool rows per traveller, padded with -1.

    Profiles are visited by increasing Hamming distance, and the search stops at `count`, so its
    cost does not grow with the pool. Within one distance, the order is by cosine of interests.
    """
    neighbours = np.full((len(masks), count), -1)
    candidates, distances = np.empty(len(pool_users), np.int32), np.empty(len(pool_masks), np.int64)
    tiebreak, workspace = np.arange(len(pool_users)), allocate_workspace(len(pool_users))
    for row in range(len(masks)):
        if not has_routes[row]:
            continue
        max_distance = -1
        for profile in range(len(pool_masks)):
            differing_bits = masks[row] ^ pool_masks[profile]
            distances[profile] = 0
            while differing_bits:
                differing_bits &= differing_bits - 1
                distances[profile] += 1
            max_distance = max(max_distance, distances[profile])
        neighbour_count = 0
        for distance in range(max_distance + 1):
            size = 0
            for profile in range(len(pool_masks)):
                if distances[profile] == distance:
                    for pool_row in range(pool_offsets[profile], pool_offsets[profile + 1]):
                        if pool_users[pool_row] != users[row]:
                            candidates[size] = pool_row
                            size += 1
            offsets = np.array([0, size])
            scores = compute_cosines(
                interests[row : row + 1], offsets, pool_interests, candidates[:size]
            )
            for index in range(size):
                scores[index] = 0 if np.isnan(scores[index]) else scores[index]
            slots = neighbours[row, neighbour_count:]
            added_count = select_top(scores, candidates, tiebreak, False, slots, workspace)
            for index in range(added_count):
                slots[index] = candidates[slots[index]]
            neighbour_count += added_count
            if neighbour_count == count:
                break
    return neighbours
