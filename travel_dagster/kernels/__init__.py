"""Building blocks of the Numba kernels.

Kernels throughout the package use two idioms. An index is cast to an unsigned type, which removes
Numba's check for negative indices, and `count += condition` replaces an unpredictable branch.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

INT32, INT64, FLOAT32 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float32)
TUPLE_LENGTH_STEP = 24

inline_kernel = njit(cache=True, nogil=True, forceinline=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
"""Decorator for a kernel that allocates nothing: it is inlined and skips reference counting."""


def pad_array_tuple(arrays: Sequence[np.ndarray], dtype: np.dtype) -> tuple[np.ndarray, ...]:
    """Return `arrays` as C-contiguous arrays of `dtype`, in a tuple that a kernel can index.

    Numba compiles a kernel once per tuple length, so the length is rounded up to a multiple of
    `TUPLE_LENGTH_STEP` by repeating the first array.
    """
    converted = [
        array if array.dtype == dtype and array.flags.carray else np.array(array, dtype, order="C")
        for array in arrays
    ]
    return (*converted, *converted[:1] * (-len(converted) % TUPLE_LENGTH_STEP))
