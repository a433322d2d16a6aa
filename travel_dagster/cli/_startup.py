"""Context managers that shorten a command's startup and exit."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

GC_THRESHOLD = 100_000
"""Allocations between garbage collections."""


@contextmanager
def reduce_garbage_collection() -> Iterator[None]:
    """Collect garbage less often, and not at exit: imports create many long-lived objects."""
    original_threshold = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*original_threshold)


@contextmanager
def hide_scikit_learn() -> Iterator[None]:
    """Hide scikit-learn, which XGBoost would import, with pandas, for wrappers that are unused."""
    is_hidden = sys.modules.setdefault("sklearn", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules["sklearn"]
