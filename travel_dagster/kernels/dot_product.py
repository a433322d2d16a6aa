"""The dot product of two matrix rows."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True, forceinline=True, fastmath={"reassoc", "contract"}, _nrt=False)  # type: ignore[call-overload]
def dot_rows(left: np.ndarray, left_row: int, right: np.ndarray, right_row: int) -> np.float32:
    """Return `left[left_row] @ right[right_row]`. Neither row index may be negative.

    Unlike a BLAS matrix product, the result does not depend on the other rows in a batch.
    """
    total = np.float32(0)
    for column in range(left.shape[1]):
        total += left[np.uint64(left_row), column] * right[np.uint64(right_row), column]
    return total
