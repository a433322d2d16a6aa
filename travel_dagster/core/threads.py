"""Thread pools for functions that release the GIL."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

Task = TypeVar("Task")
Result = TypeVar("Result")
THREADS = min(os.cpu_count() or 1, 8)
_thread_local = threading.local()


def map_in_threads(
    function: Callable[[Task], Result], tasks: Iterable[Task], first_alone: bool = False
) -> list[Result]:
    """Return `function(task)` for each of `tasks`, computed in a thread pool.

    With `first_alone`, the first task finishes before the others start.
    """
    tasks = iter(tasks)
    with ThreadPoolExecutor(THREADS) as pool:
        # The first task runs in the pool too: a thread cannot reuse another's freed memory.
        first = list(pool.map(function, islice(tasks, int(first_alone))))
        return first + list(pool.map(function, tasks))


def get_scratch_matrix(rows: int, columns: int) -> np.ndarray:
    """Return an uninitialised float32 matrix that this thread's next call overwrites.

    Reusing the buffer avoids the page faults of a new allocation.
    """
    if len(getattr(_thread_local, "buffer", ())) <= rows * columns:
        _thread_local.buffer = np.empty(rows * columns * 9 // 8, np.float32)
    return _thread_local.buffer[: rows * columns].reshape(rows, columns)


def limit_blas_threads() -> threadpool_limits:
    """Limit BLAS to one thread in the whole process, until the returned context exits."""
    import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before it is limited.

    return threadpool_limits(1, "blas")


def map_with_blas_limit(function: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    """Map `function` over `tasks` in a thread pool, with BLAS limited until all have finished."""
    with limit_blas_threads():
        return map_in_threads(function, tasks)
