"""Real-time features: each candidate's similarity to the user's recent listings."""

import numpy as np
from numba import njit

from travel_dagster.dataset.batch import Pairs
from travel_dagster.dataset.schema import Event
from travel_dagster.embeddings.vectors import compute_max_cosines

FEATURE_DESCRIPTIONS = {
    "EmbClickSim": "Highest cosine to the per-city means of the recently viewed listings.",
    "EmbSkipSim": "Highest cosine to the per-city means of the listings that the user skipped.",
    "EmbLongClickSim": "Highest cosine to the per-city means of the listings viewed for long.",
    "EmbWishlistSim": "Highest cosine to the per-city means of the saved and carted listings.",
    "EmbInqSim": "Highest cosine to the per-city means of the listings asked about.",
    "EmbBookSim": "Highest cosine to the per-city means of the listings booked.",
    "EmbLastLongClickSim": "Cosine to the listing of the latest long view.",
}
FEATURE_COUNT = len(FEATURE_DESCRIPTIONS)
SKIPPED, LAST_LONG_CLICK = 1, 6
VIEW, INQUIRY, PURCHASE = Event.view.value, Event.inquiry.value, Event.purchase.value
SAVED = (Event.favorite.value, Event.cart.value)


def compute_similarities(
    pairs: Pairs, vectors: np.ndarray, days: float, long_click_seconds: float
) -> dict[str, np.ndarray]:
    """Return the features in `FEATURE_DESCRIPTIONS` for `pairs`, from the last `days` of events.

    `vectors` must have a row for every item of the batch's catalogue.
    """
    history, skipped = pairs.batch.history, pairs.batch.skipped
    events = (history.offsets, history.item, history.kind, history.age, history.dwell)
    members = _collect_members(
        *events, skipped.offsets, skipped.item, skipped.age, float(days), float(long_click_seconds)
    )
    best = compute_max_cosines(
        *members, pairs.batch.catalogue.city, pairs.offsets, pairs.item, vectors
    )
    return dict(
        zip(FEATURE_DESCRIPTIONS, best.reshape(len(FEATURE_DESCRIPTIONS), len(pairs)), strict=True)
    )


@njit(cache=True, nogil=True)
def _collect_members(
    offsets: np.ndarray,
    items: np.ndarray,
    kinds: np.ndarray,
    ages: np.ndarray,
    dwells: np.ndarray,
    skip_offsets: np.ndarray,
    skips: np.ndarray,
    skip_ages: np.ndarray,
    days: float,
    long_click_seconds: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and listings of one list per feature and request, feature-major."""
    request_count, count = len(offsets) - 1, 0
    member_offsets = np.zeros(FEATURE_COUNT * request_count + 1, np.int64)
    members = np.empty(3 * len(items) + len(skips), np.int32)
    for feature in range(FEATURE_COUNT):
        for request in range(request_count):
            for index in range(
                skip_offsets[request], skip_offsets[request + 1] if feature == SKIPPED else 0
            ):
                if skip_ages[index] <= days and skips[index] >= 0:
                    members[count], count = skips[index], count + 1
            for index in range(offsets[request], offsets[request + 1]):
                if ages[index] > days:
                    break
                kind, is_long_view = (
                    kinds[index],
                    kinds[index] == VIEW and dwells[index] > long_click_seconds,
                )
                is_member = (
                    kind == VIEW,
                    False,
                    is_long_view,
                    kind in SAVED,
                    kind == INQUIRY,
                    kind == PURCHASE,
                    is_long_view,
                )
                if is_member[feature] and items[index] >= 0:
                    members[count], count = items[index], count + 1
                    if feature == LAST_LONG_CLICK:
                        break
            member_offsets[feature * request_count + request + 1] = count
    return member_offsets, members[:count]
