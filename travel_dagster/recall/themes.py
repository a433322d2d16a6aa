"""An index of each city's items by theme (a topic or a tag), to avoid scoring all items."""

import numpy as np
from numba import njit

from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.kernels.selection import find_lower_bound
from travel_dagster.lists import Lists
from travel_dagster.recall.tables import ANYWHERE, pack_key, sum_by_key
from travel_dagster.store.artifact import Artifact

ITEMS_PER_THEME = 100


def index_themes(strengths: np.ndarray, catalogue: Catalogue) -> Artifact:
    """Return each theme's top items by city and `ANYWHERE`. `strengths` is by item and theme."""
    item, theme = np.nonzero(strengths > 0)
    has_city = catalogue.city[item] >= 0
    cities = np.append(np.full(len(item), ANYWHERE), catalogue.city[item[has_city]])
    item, theme = np.append(item, item[has_city]), np.append(theme, theme[has_city])
    keys, lists = sum_by_key(pack_key(cities, theme), item, strengths[item, theme])
    return {"keys": keys, "lists": lists.select_top(ITEMS_PER_THEME, catalogue.tiebreak)}


def look_up_themes(preferences: np.ndarray, cities: np.ndarray, index: Artifact) -> Lists:
    """Return the indexed items of `cities`, scored by Σ preference × strength.

    `preferences` has a row for each request and a column for each theme.
    """
    first_keys = pack_key(np.maximum(cities, ANYWHERE), 0)
    return Lists(*_select_index_rows(preferences, first_keys, index["keys"])) @ index["lists"]


@njit(cache=True, nogil=True)
def _select_index_rows(
    preferences: np.ndarray, first_keys: np.ndarray, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each request's index rows and weights. A city's themes have consecutive keys."""
    offsets = np.zeros(len(preferences) + 1, np.int64)
    rows, weights = np.empty(preferences.size, np.int32), np.empty(preferences.size, np.float32)
    row_count = 0
    for request, first_key in enumerate(first_keys):
        for row in range(find_lower_bound(keys, 0, len(keys), first_key), len(keys)):
            if keys[row] - first_key >= preferences.shape[1]:
                break
            if preferences[request, keys[row] - first_key] > 0:
                rows[row_count], weights[row_count] = (
                    row,
                    preferences[request, keys[row] - first_key],
                )
                row_count += 1
        offsets[request + 1] = row_count
    return offsets, rows[:row_count], weights[:row_count]
