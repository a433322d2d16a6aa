"""Features of the request's context, and of how well a candidate fits it."""

from itertools import compress

import numpy as np
from numba import njit

from travel_dagster.dataset.geo import NEAR_KM, compute_squared_length, gather_coordinates
from travel_dagster.dataset.stays import Stays
from travel_dagster.rank.features.base import Blocks, FeatureContext, feature_group
from travel_dagster.rank.features.table import Block
from travel_dagster.rank.lifts import assign_groups, get_log_lifts
from travel_dagster.rank.stay_statistics import assign_stay_groups


def mask_missing_codes(codes: np.ndarray) -> np.ndarray:
    """Replace negative integer `codes` with NaN. Other dtypes are returned unchanged."""
    return np.where(codes >= 0, codes, np.nan) if codes.dtype.kind == "i" else codes


@feature_group(
    "context",
    {
        "hour": "The hour of the day, as a plain number.",
        "weekday": "0 is Monday.",
        "month": "0 is January.",
        "city": "The browsed city's code. Cities are numbered in order of first appearance.",
        "local": "Whether the user is browsing their home city, or has none.",
        "in_city": "Whether the item lies in the browsed city.",
        "model_age": "Days from the models' last event to the request.",
        "distance": "Log km from the user, or from the item that the request is about.",
        "distance_from_centre": "Log km from the centre of the browsed city.",
        "distance_from_home": "Log km from the centre of the user's home city.",
        "relative_distance": "`distance` less the mean of its list.",
        "relative_price": "Log price less the mean of its list.",
        "context_*": "A declared context column: its number, or the code of its text.",
        "weather_*": "A reading of the weather table for that city and day.",
    },
)
def compute_context_features(context: FeatureContext) -> Blocks:
    pairs, statistics = context.candidates.pairs, context.knowledge.statistics
    batch, catalogue, clock = pairs.batch, pairs.batch.catalogue, pairs.batch.clock
    weather = catalogue.get_weather(batch.city, clock.day)
    request_features = {
        "hour": clock.hour,
        "weekday": clock.weekday,
        "month": clock.month,
        "city": mask_missing_codes(batch.city),
        "local": batch.local,
        "model_age": context.model_age,
        **{f"context_{name}": mask_missing_codes(values) for name, values in batch.context.items()},
        **{f"weather_{name}": values for name, values in weather.items()},
    }
    yield context.build_request_block(request_features)

    origins = (statistics["centres"], batch.city, batch.home, batch.focus)
    log_distances = _measure_distances(pairs.offsets, pairs.item, catalogue.points, *origins)
    np.log(log_distances, out=log_distances)
    values = context.select_rows(
        _assemble_columns(
            pairs.offsets,
            pairs.item,
            log_distances,
            catalogue.city,
            catalogue.log_price,
            batch.city,
        )
    )
    distances = ["distance_from_centre", "distance_from_home", "distance", "relative_distance"]
    is_available = [True, *[catalogue.has_points] * len(distances), catalogue.has_prices]
    names = list(compress(["in_city", *distances, "relative_price"], is_available))
    yield Block(names, values if all(is_available) else values[:, is_available])


@njit(cache=True, nogil=True, error_model="numpy")
def _measure_distances(
    offsets: np.ndarray,
    items: np.ndarray,
    points: np.ndarray,
    centres: np.ndarray,
    request_cities: np.ndarray,
    home_cities: np.ndarray,
    focus: np.ndarray,
) -> np.ndarray:
    """Return three rows of km: from the browsed city's centre, the home city's, and `focus`."""
    distances = np.full((3, len(items)), np.nan, np.float32)
    for request in range(len(offsets) - 1):
        span = slice(offsets[request], offsets[request + 1])
        for row, city in enumerate((request_cities[request], home_cities[request])):
            if 0 <= city < len(centres):
                _write_distances(items[span], points, centres[city], 1.0, distances[row, span])
        _write_distances(items[span], points, focus[request], NEAR_KM, distances[2, span])
    return distances


@njit(cache=True, nogil=True, error_model="numpy")
def _write_distances(
    items: np.ndarray, points: np.ndarray, origin: np.ndarray, added_km: float, out: np.ndarray
) -> None:
    if not np.isnan(origin[0]):
        x, y, z = gather_coordinates(items, points, origin)
        for index in range(len(out)):
            km = np.sqrt(compute_squared_length(x[index], y[index], z[index]))
            out[index] = np.float32(added_km) + km


@njit(cache=True, nogil=True, error_model="numpy")
def _assemble_columns(
    offsets: np.ndarray,
    items: np.ndarray,
    log_distances: np.ndarray,
    item_cities: np.ndarray,
    log_prices: np.ndarray,
    request_cities: np.ndarray,
) -> np.ndarray:
    """Return `in_city`, the three `log_distances`, `relative_distance` and `relative_price`."""
    features, prices = np.empty((len(items), 6), np.float32), np.empty(len(items), np.float32)
    for request in range(len(offsets) - 1):
        start, stop = offsets[request], offsets[request + 1]
        for pair in range(np.uint64(start), np.uint64(stop)):
            item = items[pair]
            # A caller's candidate that the catalogue lacks is assumed to be in the browsed city.
            city = item_cities[np.uint32(item)] if item >= 0 else request_cities[request]
            features[pair, 0] = city == request_cities[request]
            prices[pair] = log_prices[np.uint32(item)] if item >= 0 else np.nan
        mean_distance = _average_finite(log_distances[2, start:stop])
        mean_price = _average_finite(prices[start:stop])
        for pair in range(np.uint64(start), np.uint64(stop)):
            for row in range(3):
                features[pair, 1 + row] = log_distances[row, pair]
            features[pair, 4] = log_distances[2, pair] - mean_distance
            features[pair, 5] = prices[pair] - mean_price
    return features


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _average_finite(values: np.ndarray) -> float:
    """Return the mean of the finite `values`, or 0 if there are none."""
    total, count = 0.0, 0
    for index in range(len(values)):
        is_finite = abs(values[index]) < np.inf
        total += values[index] if is_finite else 0.0
        count += is_finite
    return total / max(count, 1)


@feature_group(
    "lifts",
    {
        "lift_*": "The log of how much more than usual the item is chosen with this home city, "
        "by locals or visitors, at this age, month, weekday or hour, in this declared context, "
        "or for a stay like this one; smoothed towards 0.",
    },
)
def compute_lift_features(context: FeatureContext) -> Blocks:
    fitted = context.knowledge.statistics["lifts"]
    if fitted:
        batch = context.pairs.batch
        groups = assign_groups(
            batch.home, batch.city, batch.age, batch.idle_days, batch.clock, batch.context
        )
        if context.knowledge.statistics.get("stays"):
            stays = batch.stays or Stays.create_unknown(len(batch))
            groups |= assign_stay_groups(stays, batch.clock.day)
        yield Block(
            [f"lift_{name}" for name in fitted["groupings"]],
            get_log_lifts(fitted, context.pairs, groups),
        )
