"""Radius and nearest-neighbour search over points, any of which may be missing."""

import numpy as np
from numba import njit

from travel_dagster.kernels.selection import find_lower_bound
from travel_dagster.lists import Lists, compute_offsets

GRID_SIZE = 2**20
"""The cells along each axis: enough to span the Earth."""


class SpatialIndex:
    """A grid of cubic cells as wide as the radius `km`. SciPy's k-d tree costs 0.1 ms a call."""

    def __init__(self, points: np.ndarray, km: float) -> None:
        rows = np.flatnonzero(np.isfinite(points[:, 0]))
        self.km, self.width = float(km), max(float(km), 0.05)
        cells = np.floor(points[rows] / self.width).astype(np.int64) @ [GRID_SIZE**2, GRID_SIZE, 1]
        order = np.argsort(cells, kind="stable")
        self.cells, self.rows = cells[order], rows[order].astype(np.int32)
        self.points = points[self.rows]

    def search_radius(self, centres: np.ndarray) -> Lists:
        """Return the rows within the radius of each of `centres`, scored by distance in km."""
        return Lists(
            *_search_cells(centres, self.km, self.width, self.cells, self.rows, self.points)
        )


def find_nearest(points: np.ndarray, count: int) -> Lists:
    """Return the `count` nearest `points` to each, itself included, scored by distance in km."""
    from scipy.spatial import KDTree

    has_position = np.isfinite(points[:, 0])
    rows = np.flatnonzero(has_position).astype(np.int32)
    count = min(count, len(rows))
    if not count:
        return Lists.empty(len(points))
    km, matches = KDTree(points[rows]).query(points[rows], count, workers=-1)
    return Lists(
        compute_offsets(has_position * count), rows[matches.ravel()], km.ravel().astype(np.float32)
    )


@njit(cache=True, nogil=True)
def _search_cells(
    centres: np.ndarray,
    km: float,
    width: float,
    cells: np.ndarray,
    rows: np.ndarray,
    points: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # The 27 cells around a centre are nine runs of three.
    runs, capacity = np.zeros((len(centres), 9, 2), np.int64), 0
    for query in range(len(centres)):
        if not np.isnan(centres[query, 0]):
            i, j = (
                int(np.floor(centres[query, 0] / width)),
                int(np.floor(centres[query, 1] / width)),
            )
            k = int(np.floor(centres[query, 2] / width))
            for run in range(9):
                middle = ((i + run // 3 - 1) * GRID_SIZE + j + run % 3 - 1) * GRID_SIZE + k
                runs[query, run, 0] = find_lower_bound(cells, 0, len(cells), middle - 1)
                runs[query, run, 1] = find_lower_bound(
                    cells, runs[query, run, 0], len(cells), middle + 2
                )
                capacity += runs[query, run, 1] - runs[query, run, 0]
    offsets, match_count = np.zeros(len(centres) + 1, np.int64), np.uint64(0)
    matches, squares = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    for query in range(len(centres)):
        x, y, z = centres[query, 0], centres[query, 1], centres[query, 2]
        for run in range(9):
            for point in range(np.uint64(runs[query, run, 0]), np.uint64(runs[query, run, 1])):
                squared = (
                    (points[point, 0] - x) ** 2
                    + (points[point, 1] - y) ** 2
                    + (points[point, 2] - z) ** 2
                )
                # Written unconditionally, to avoid an unpredictable branch.
                matches[match_count], squares[match_count] = rows[point], squared
                match_count += np.uint64(squared <= km * km)
        offsets[query + 1] = match_count
    for entry in range(match_count):
        squares[entry] = np.sqrt(squares[entry])
    return offsets, matches[:match_count], squares[:match_count]
