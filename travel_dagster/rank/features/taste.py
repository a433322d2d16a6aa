"""Features that compare a candidate with the user's earlier items (the seeds).

In each kernel, `offsets` and `items` are the requests' candidates, and `seed_offsets`, `seeds` and
`weights` their seeds, newest first. The latest seeds have a weight of 1.
"""

import numpy as np
from numba import njit

from travel_dagster.dataset.geo import NEAR_KM, compute_squared_length, gather_coordinates

MAX_SEEDS = 30
STREET_KM, DISTRICT_KM = 0.3, 3.0


def compute_closeness(
    offsets: np.ndarray,
    items: np.ndarray,
    seed_offsets: np.ndarray,
    seeds: np.ndarray,
    weights: np.ndarray,
    points: np.ndarray,
    idle_days: np.ndarray,
) -> np.ndarray:
    """Return five log-scaled distance features per candidate; NaN without coordinates.

    The columns are the distance to the latest seed, that distance damped by `idle_days`, the
    distance to the nearest seed, and the seed density at street and at district scale.
    """
    features = _measure_distances(offsets, items, seed_offsets, seeds, weights, points)
    np.log(features, out=features)
    features[:, 1] /= (1 + 12 * idle_days).astype(np.float32).repeat(np.diff(offsets))
    return features


@njit(cache=True, nogil=True, error_model="numpy")
def _measure_distances(
    offsets: np.ndarray,
    items: np.ndarray,
    seed_offsets: np.ndarray,
    seeds: np.ndarray,
    weights: np.ndarray,
    points: np.ndarray,
) -> np.ndarray:
    """Return the five columns of distance features before their logs are taken."""
    features = np.full((len(items), 5), np.nan, np.float32)
    one, nan = np.float32(1), np.float32(np.nan)
    for request in range(len(offsets) - 1):
        start, count = offsets[request], offsets[request + 1] - offsets[request]
        first_seed = seed_offsets[request]
        seed_stop = min(seed_offsets[request + 1], first_seed + MAX_SEEDS)
        while first_seed < seed_stop and np.isnan(points[seeds[first_seed], 0]):
            first_seed += 1
        if first_seed == seed_stop:
            continue
        origin = points[seeds[first_seed]]
        x, y, z = gather_coordinates(items[start : start + count], points, origin)
        seed_x, seed_y, seed_z = gather_coordinates(seeds[first_seed:seed_stop], points, origin)
        # Squared distances to the nearest of all seeds, and to the nearest of the latest seeds.
        nearest, latest = np.full(count, np.inf, np.float32), np.full(count, np.inf, np.float32)
        street, district = np.zeros(count, np.float32), np.zeros(count, np.float32)
        total_weight = np.float32(0)
        for seed in range(len(seed_x)):
            x0, y0, z0, weight = (
                seed_x[seed],
                seed_y[seed],
                seed_z[seed],
                weights[first_seed + seed],
            )
            if np.isnan(x0):
                continue
            total_weight += weight
            for index in range(count):
                squared = compute_squared_length(x[index] - x0, y[index] - y0, z[index] - z0)
                nearest[index] = squared if squared < nearest[index] else nearest[index]
                street[index] += weight / (squared * np.float32(STREET_KM**-2) + one)
                district[index] += weight / (squared * np.float32(DISTRICT_KM**-2) + one)
            for index in range(count if weight == 1 else 0):
                latest[index] = nearest[index]
        for index in range(count):
            pair = np.uint64(start + index)
            latest_km = np.sqrt(latest[index] if latest[index] < np.inf else nan)
            nearest_km = np.sqrt(nearest[index] if nearest[index] < np.inf else nan)
            features[pair, 0] = np.float32(NEAR_KM) + latest_km
            features[pair, 1] = np.float32(STREET_KM) + latest_km
            features[pair, 2] = np.float32(NEAR_KM) + nearest_km
            features[pair, 3] = np.float32(1e-3) + street[index] / total_weight
            features[pair, 4] = np.float32(1e-2) + district[index] / total_weight
    return features


@njit(cache=True, nogil=True)
def compute_affinities(
    offsets: np.ndarray,
    items: np.ndarray,
    seed_offsets: np.ndarray,
    seeds: np.ndarray,
    weights: np.ndarray,
    codes: np.ndarray,
    code_count: int,
) -> np.ndarray:
    """Return two columns for each attribute in `codes`, which is indexed by attribute and item.

    They are the weighted share of the seeds with the candidate's code, and whether a latest seed
    has that code.
    """
    features = np.empty((len(items), 2 * len(codes)), np.float32)
    # Indexed by code + 1. Index 0 is a missing code, and stays 0.
    shares, is_latest = np.zeros(code_count + 1, np.float32), np.zeros(code_count + 1, np.float32)
    for request in range(len(offsets) - 1):
        first_seed = seed_offsets[request]
        seed_range = range(first_seed, min(seed_offsets[request + 1], first_seed + MAX_SEEDS))
        total_weight = 1.0  # a pseudo-count, so that a single seed does not get a share of 1
        for seed in seed_range:
            total_weight += weights[seed]
        for attribute in range(len(codes)):
            for seed in seed_range:
                code = codes[attribute, seeds[seed]] + 1
                if code > 0:
                    shares[code] += weights[seed] / total_weight
                    is_latest[code] = max(is_latest[code], weights[seed] == 1)
            for pair in range(np.uint64(offsets[request]), np.uint64(offsets[request + 1])):
                item = items[pair]
                slot = np.uint32(max(codes[attribute, np.uint32(item)] + 1, 0) if item >= 0 else 0)
                features[pair, 2 * attribute] = shares[slot]
                features[pair, 2 * attribute + 1] = is_latest[slot]
            for seed in seed_range:
                code = max(codes[attribute, seeds[seed]] + 1, 0)
                shares[code] = is_latest[code] = 0
    return features


@njit(cache=True, nogil=True, error_model="numpy")
def compare_popularity_and_price(
    offsets: np.ndarray,
    items: np.ndarray,
    seed_offsets: np.ndarray,
    seeds: np.ndarray,
    weights: np.ndarray,
    popularity: np.ndarray,
    log_prices: np.ndarray,
    item_cities: np.ndarray,
    request_cities: np.ndarray,
) -> np.ndarray:
    """Return three columns per candidate.

    They are its `popularity` times the seeds' smoothed mean popularity, its `popularity` times the
    log count of seeds in the request's city, and its distance from the seeds' mean log price.
    The last element of `popularity` is that of an unknown item.
    """
    features = np.full((len(items), 3), np.nan, np.float32)
    for request in range(len(offsets) - 1):
        seed_range = range(seed_offsets[request], seed_offsets[request + 1])
        popularity_sum, in_city_count, price_sum, price_weight = 0.0, 0, 0.0, 0.0
        for seed in seed_range:
            item = seeds[seed]
            popularity_sum += popularity[item]
            in_city_count += item_cities[item] == request_cities[request]
            if np.isfinite(log_prices[item]):
                price_sum += weights[seed] * log_prices[item]
                price_weight += weights[seed]
        mean_popularity = popularity_sum / (len(seed_range) + 3)
        log_visits = np.log1p(in_city_count)
        for pair in range(offsets[request], offsets[request + 1]):
            item = items[pair]
            item_popularity = popularity[item if item >= 0 else -1]
            features[pair, 0] = item_popularity * mean_popularity
            features[pair, 1] = item_popularity * log_visits
            if item >= 0:
                features[pair, 2] = abs(log_prices[item] - price_sum / price_weight)
    return features
