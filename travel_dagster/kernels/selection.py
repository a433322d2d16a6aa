"""Branch-free top-k selection and binary search."""

import numpy as np
from numba import njit

from travel_dagster.kernels import inline_kernel

MAX_TIEBREAK = 2**32 - 1
SURPLUS = 8
"""How many candidates beyond k are cheaper to rank than to eliminate."""
MAX_THRESHOLD_PROBES = 10
EXPONENT_UNIT = 2**23
"""Adding this to the bit pattern of a float32 doubles its value."""


@njit(cache=True, nogil=True)
def allocate_workspace(max_length: int) -> np.ndarray:
    """Return the scratch memory that `select_top` needs for up to `max_length` scores."""
    return np.empty((3, max_length + 1), np.int64)


@inline_kernel
def select_top(
    scores: np.ndarray,
    items: np.ndarray,
    tiebreak: np.ndarray,
    positive_only: bool,
    top_indices: np.ndarray,
    workspace: np.ndarray,
) -> int:
    """Write the indices of the highest `scores` to `top_indices`, best first; return their count.

    k is `len(top_indices)`. Equal scores are ordered by ascending `tiebreak[items[index]]`.
    With `positive_only`, scores of 0 or less are skipped.
    """
    k = len(top_indices)
    if k == 0:
        return 0
    indices, keys, key_copies = workspace[0], workspace[1], workspace[2]
    threshold = _find_threshold(scores, k) if len(scores) > k + SURPLUS else 0
    keep_all = threshold == 0 and not positive_only
    count = 0
    for index in range(len(scores)):
        indices[np.uint64(count)] = index
        count += keep_all | (_get_bits(scores[index]) > threshold)
    for slot in range(count):
        entry = np.uint64(indices[slot])
        keys[slot] = make_rank_key(scores[entry], tiebreak[np.uint32(items[entry])])

    # Stored lists are already sorted.
    if _is_descending(keys, count):
        for slot in range(min(k, count)):
            top_indices[slot] = indices[slot]
        return min(k, count)

    if count > k + 2 * SURPLUS:
        for slot in range(count):
            key_copies[slot] = keys[slot]
        min_key = _quickselect(key_copies, count, k)
        kept_count = 0
        for slot in range(count):
            key = keys[slot]
            keys[np.uint64(kept_count)], indices[np.uint64(kept_count)] = key, indices[slot]
            kept_count += key >= min_key
        count = kept_count

    # Counting the larger keys is quadratic, but it vectorises and beats a sort at these sizes.
    for slot in range(min(k, count)):
        top_indices[slot] = -1
    for slot in range(count):
        key, rank = keys[slot], 0
        for other_slot in range(count):
            rank += keys[other_slot] > key
        while rank < k and top_indices[rank] >= 0:  # a repeated item has an equal key
            rank += 1
        if rank < k:
            top_indices[rank] = indices[slot]
    return min(k, count)


@inline_kernel
def make_rank_key(score: float, tiebreak: int) -> int:
    """Return an integer that increases with `score` and, for equal scores, as `tiebreak` falls."""
    bits = np.int64(_get_bits(np.float32(score) + np.float32(0)))  # adding 0 turns -0 into 0
    return int((bits ^ (bits >> 32 & 0x7FFFFFFF)) << 32 | (MAX_TIEBREAK - tiebreak))


@inline_kernel
def find_lower_bound(values: np.ndarray, start: int, stop: int, target: int) -> int:
    """Return `start + np.searchsorted(values[start:stop], target)`."""
    length = stop - start
    while length > 1:
        half = length >> 1
        start += half & -int(values[np.uint64(start + half - 1)] < target)
        length -= half
    return start + (length == 1 and values[np.uint64(start)] < target)


@inline_kernel
def _find_threshold(scores: np.ndarray, k: int) -> int:
    """Return the bit pattern of a positive value that at least `k` scores exceed, or 0.

    It bisects on the bit patterns, because the counting loop vectorises.
    """
    low, high, max_step = 0, 2**31, EXPONENT_UNIT
    # The first probe succeeds if `scores` is sorted.
    probe = max(0, int(np.int64(_get_bits(scores[k + SURPLUS // 2]))))
    for _ in range(MAX_THRESHOLD_PROBES):
        greater_count, probe_bits = np.int32(0), np.int32(probe)
        for index in range(len(scores)):
            greater_count = np.int32(greater_count + (_get_bits(scores[index]) > probe_bits))
        if k <= greater_count <= k + SURPLUS:
            return probe
        low, high = (probe, high) if greater_count >= k else (low, probe)
        probe = min(max((low + high) >> 1, probe - max_step), probe + max_step)
        max_step *= 2
    return low


@inline_kernel
def _quickselect(keys: np.ndarray, count: int, k: int) -> int:
    """Return the `k`th largest of `keys[:count]`, which are reordered in place."""
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) // 2
        pivot = keys[middle]
        keys[middle] = keys[high]
        boundary = np.uint64(low)
        for index in range(np.uint64(low), np.uint64(high)):
            key = keys[index]
            keys[index], keys[boundary] = keys[boundary], key
            boundary += np.uint64(key > pivot)
        keys[high], keys[boundary] = keys[boundary], pivot
        pivot_index = int(np.int64(boundary))
        low = pivot_index + 1 if pivot_index <= k - 1 else low
        high = pivot_index - 1 if pivot_index >= k - 1 else high
    return keys[k - 1]


@inline_kernel
def _is_descending(keys: np.ndarray, count: int) -> bool:
    inversion_count = 0
    for index in range(count - 1):
        inversion_count += keys[index] < keys[index + 1]
    return inversion_count == 0


@inline_kernel
def _get_bits(score: float) -> np.int32:
    """Return the float32 bit pattern of `score`. Positive scores and their patterns sort alike."""
    return np.float32(score).view(np.int32)
