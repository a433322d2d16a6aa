"""How well a candidate fits the user's habits."""

import numpy as np
from numba import njit

from travel_dagster.lists import compute_row_indices, take
from travel_dagster.rank.features.base import Blocks, FeatureContext, feature_group
from travel_dagster.rank.features.table import Block
from travel_dagster.recall.habits import WEIGHTINGS, count_visits

SOURCE = "habits"
SHARE_FLOOR = 0.02
CATEGORY_WEIGHTINGS = ("months", "day_type_hour", "after_category")
CATEGORY_COLUMNS = [list(WEIGHTINGS).index(name) for name in CATEGORY_WEIGHTINGS]
NOTES = {
    **{
        f"habit_count_{name}": f"The log of 1 + the user's visits to the item, where {meaning}."
        for name, meaning in WEIGHTINGS.items()
    },
    "habit_share_*": "The log of the item's share of the user's visits, under that weighting.",
    "habit_category_*": "The log of its category's share of the visits, under that weighting.",
    "habit_visited": "Whether the user has visited it.",
    "habit_last_visit": "The log of the hours since their last visit to it.",
    "habit_today": "Whether that visit was within the last 12 hours.",
    "habit_overdue": "The log of that time over their mean time between visits to it.",
    "habit_return_rate": "If they have visited it, the share of their visits that were returns.",
}


@feature_group(SOURCE, NOTES)
def compute_habit_features(context: FeatureContext) -> Blocks:
    if SOURCE not in context.candidates.sources:
        return
    pairs = context.pairs
    catalogue = pairs.batch.catalogue
    visits = count_visits(pairs.batch)
    request = compute_row_indices(visits.offsets)
    shares = visits.counts / (1 + visits.totals[request])
    visit_counts = visits.counts[:, 0]
    mean_gaps = (visits.oldest_ages + 1) / visit_counts
    return_rates = 1 - (np.diff(visits.offsets) + 1) / (visits.totals[:, 0] + 2)
    columns = {
        "habit_visited": np.ones(len(request)),
        "habit_last_visit": np.log1p(24 * visits.newest_ages),
        "habit_today": visits.newest_ages < 0.5,
        "habit_overdue": np.log((visits.newest_ages + 0.05) / mean_gaps),
        "habit_return_rate": return_rates[request],
    }
    names = [f"habit_{kind}_{name}" for kind in ("count", "share") for name in WEIGHTINGS]
    values = np.column_stack(
        [np.log1p(visits.counts), np.log1p(shares / SHARE_FLOOR), *columns.values()]
    )
    # A last row of zeros serves the items without a visit.
    values = np.vstack([values, np.zeros(values.shape[1])], dtype=np.float32)
    rows = _find_rows(pairs.offsets, pairs.item, visits.offsets, visits.items, catalogue.size)
    yield Block([*names, *columns], values, rows)

    category_shares = _sum_by_category(
        pairs.offsets,
        take(catalogue.category, pairs.item, -1),
        visits.offsets,
        catalogue.category[visits.items],
        np.ascontiguousarray(shares[:, CATEGORY_COLUMNS]),
        len(catalogue.vocabularies["category"]),
    )
    names = [f"habit_category_{name}" for name in CATEGORY_WEIGHTINGS]
    yield Block(names, np.log1p(category_shares / np.float32(SHARE_FLOOR)))


@njit(cache=True, nogil=True)
def _find_rows(
    offsets: np.ndarray,
    items: np.ndarray,
    row_offsets: np.ndarray,
    row_items: np.ndarray,
    item_count: int,
) -> np.ndarray:
    """Return each pair's index into `row_items`, or `len(row_items)` if its request lacks it."""
    rows = np.full(len(items), len(row_items))
    row_by_item = np.full(item_count, -1, np.int32)
    for request in range(len(offsets) - 1):
        for row in range(row_offsets[request], row_offsets[request + 1]):
            row_by_item[row_items[row]] = row
        for pair in range(offsets[request], offsets[request + 1]):
            if items[pair] >= 0 and row_by_item[items[pair]] >= row_offsets[request]:
                rows[pair] = row_by_item[items[pair]]
    return rows


@njit(cache=True, nogil=True)
def _sum_by_category(
    offsets: np.ndarray,
    categories: np.ndarray,
    row_offsets: np.ndarray,
    row_categories: np.ndarray,
    values: np.ndarray,
    category_count: int,
) -> np.ndarray:
    """Return, for each pair, the sum of its request's rows of `values` that have its category."""
    result = np.zeros((len(categories), values.shape[1]), np.float32)
    sums = np.empty((category_count, values.shape[1]), np.float32)
    for request in range(len(offsets) - 1):
        sums[:] = 0
        for row in range(row_offsets[request], row_offsets[request + 1]):
            for column in range(values.shape[1] if row_categories[row] >= 0 else 0):
                sums[row_categories[row], column] += values[row, column]
        for pair in range(offsets[request], offsets[request + 1]):
            for column in range(values.shape[1] if categories[pair] >= 0 else 0):
                result[pair, column] = sums[categories[pair], column]
    return result
