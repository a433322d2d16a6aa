"""From ranked candidates to the final lists: pins, the cap per category, and back-fill."""

import numpy as np
from numba import njit

from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.engine.filters import (
    CATEGORY,
    CITY,
    OTHER_CITY,
    FilterArguments,
    check_item,
    get_member_range,
    is_in_category,
    mark_user_items,
)
from travel_dagster.kernels import inline_kernel
from travel_dagster.lists import Lists, take
from travel_dagster.rank.features import FittedModels

BACK_FILLED, PINNED = -1, -2
PINS, CANDIDATES, CITY_BACK_FILL, GLOBAL_BACK_FILL = range(4)
"""The stages that fill a list, in order."""


def build_back_fill_lists(knowledge: FittedModels) -> Lists:
    """Return all items by descending sales: list 0 for any city, and list 1 + c for city c."""
    catalogue, counts = knowledge.catalogue, knowledge.statistics["counts"]
    sales = take(get_column_array(counts, "popularity_medium"), np.arange(catalogue.size), -1)
    order = np.lexsort([catalogue.tiebreak, -sales])
    by_city = order[np.argsort(catalogue.city[order], kind="stable")]
    by_city = by_city[catalogue.city[by_city] >= 0]
    rows = np.append(np.zeros(len(order), np.int64), catalogue.city[by_city] + 1)
    items = np.append(order, by_city)
    return Lists.from_sorted_entries(
        rows, items, sales[items], len(catalogue.vocabularies["city"]) + 1
    )


@njit(cache=True, nogil=True)
def finish_lists(
    k: int,
    offsets: np.ndarray,
    order: np.ndarray,
    candidates: np.ndarray,
    scores: np.ndarray,
    pinned: np.ndarray,
    per_category: int,
    back_fill_offsets: np.ndarray,
    back_fill: np.ndarray,
    bits: int,
    filters: FilterArguments,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return offsets, items, scores, and each entry's candidate index, `PINNED` or `BACK_FILLED`.

    A pinned item gets the highest score of its list, and a back-filled item the lowest.
    """
    request_count, item_count = len(offsets) - 1, len(filters.item_table)
    capacity = min(request_count * k, len(order) + request_count * (len(pinned) + len(back_fill)))
    list_offsets, items = np.zeros(request_count + 1, np.int64), np.empty(capacity, np.int32)
    list_scores, origins = np.empty(capacity, np.float32), np.empty(capacity, np.int64)
    marks, last_request = np.zeros(item_count, np.uint32), np.zeros(item_count, np.int32)
    entry_count = 0
    for request in range(request_count):
        mark_user_items(request, filters, marks)
        first, city = entry_count, filters.conditions[request, CITY]
        has_candidates = offsets[request + 1] > offsets[request]
        score = scores[order[offsets[request]]] if has_candidates else np.float32(0)
        for stage in range(GLOBAL_BACK_FILL + 1):
            if stage == PINS:
                stage_items, start, stop = pinned, 0, len(pinned)
            elif stage == CANDIDATES:
                stage_items, start, stop = candidates, offsets[request], offsets[request + 1]
            else:
                row = city + 1 if stage == CITY_BACK_FILL else 0
                is_global_allowed = stage == GLOBAL_BACK_FILL and (
                    city < 0 or not bits & OTHER_CITY
                )
                if not len(back_fill) or not (row > 0 or is_global_allowed):
                    continue
                stage_items = back_fill
                start, stop = back_fill_offsets[row], back_fill_offsets[row + 1]
            for entry in range(start, stop):
                if entry_count - first == k:
                    break
                index = order[entry] if stage == CANDIDATES else entry
                item = stage_items[index]
                if item >= 0:
                    if last_request[item] == request + 1:
                        continue
                    if stage != CANDIDATES and check_item(
                        item, request, bits, filters, marks[item]
                    ):
                        continue
                    is_capped = per_category > 0 and stage != PINS
                    if (
                        is_capped
                        and _count_peers(item, items[first:entry_count], filters) >= per_category
                    ):
                        continue
                    last_request[item] = request + 1
                if stage == CANDIDATES:
                    score, origins[entry_count] = scores[index], index
                else:
                    origins[entry_count] = PINNED if stage == PINS else BACK_FILLED
                items[entry_count], list_scores[entry_count] = item, score
                entry_count += 1
        list_offsets[request + 1] = entry_count
    return list_offsets, items[:entry_count], list_scores[:entry_count], origins[:entry_count]


@inline_kernel
def _count_peers(item: int, listed_items: np.ndarray, filters: FilterArguments) -> int:
    """Return the highest number of `listed_items` in any one category of `item`."""
    start, stop = get_member_range(filters.item_table[item, CATEGORY], filters)
    highest_count = 0
    for category in filters.category_members[start:stop]:
        count = 0
        for listed in listed_items:
            count += listed >= 0 and is_in_category(listed, category, filters)
        highest_count = max(highest_count, count)
    return highest_count
