"""Returning freed memory to the operating system."""

import ctypes

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.


def release_free_memory() -> None:
    """Return the free pages of every malloc arena.

    glibc keeps what a thread has freed in that thread's arena, where the next stage rarely reuses
    it. That adds up to hundreds of megabytes in a run.
    """
    if _malloc_trim:
        _malloc_trim(0)
