"""Positions as 3D points in km from the Earth's centre, so that distances are Euclidean.

The chord is shorter than the great-circle distance by 0.004% at 200 km and 0.1% at 1,000 km.
"""

import numpy as np
from numba import njit

from travel_dagster.kernels import inline_kernel

EARTH_RADIUS_KM = 6371.0
NEAR_KM = 0.05
"""Added to a distance before its log is taken."""


def to_points(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Return a row of x, y, z for each position, with NaN where a coordinate is missing."""
    lat, lon = np.radians(lat), np.radians(lon)
    points = np.empty((len(lat), 3))
    points[:, 0] = np.cos(lat) * np.cos(lon)
    points[:, 1] = np.cos(lat) * np.sin(lon)
    points[:, 2] = np.sin(lat)
    return EARTH_RADIUS_KM * points


def compute_distance_km(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    difference = first - second
    difference *= difference
    return np.sqrt(difference[..., 0] + difference[..., 1] + difference[..., 2])


@njit(cache=True, nogil=True)
def gather_coordinates(
    items: np.ndarray, points: np.ndarray, origin: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the x, y and z of `items` (NaN if unknown) as separate arrays, for vectorized loops.

    They are float32, relative to `origin`. The error is half a metre at the far side of the Earth.
    """
    result = np.empty((3, len(items)), np.float32)
    for index, item in enumerate(items):
        for axis in range(3):
            result[axis, index] = (
                points[np.uint32(item), axis] - origin[axis] if item >= 0 else np.nan
            )
    return result[0], result[1], result[2]


@inline_kernel
def compute_squared_length(x: np.float32, y: np.float32, z: np.float32) -> np.float32:
    return x * x + y * y + z * z
