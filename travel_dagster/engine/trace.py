"""The record of the stages that drop or reorder a request's items, for explanations."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from travel_dagster.dataset.batch import Pairs


class Stage(NamedTuple):
    name: str
    """The setting, filter or plugin as the user knows it."""
    before: np.ndarray
    after: np.ndarray
    """The item codes that entered and left the stage, in their order."""


_pending_stages: ContextVar[list[Stage] | None] = ContextVar("pending_stages", default=None)


@contextmanager
def trace_stages() -> Iterator[None]:
    """Make `record_stage` record within the block, which must answer a batch of one request."""
    context_token = _pending_stages.set([])
    try:
        yield
    finally:
        _pending_stages.reset(context_token)


def record_stage(name: str, before: np.ndarray, after: np.ndarray) -> None:
    """Record a `Stage`. Outside `trace_stages` it does nothing."""
    stages = _pending_stages.get()
    if stages is not None:
        stages.append(Stage(name, before, after))


def record_rescoring(name: str, pairs: Pairs, before: np.ndarray, after: np.ndarray) -> None:
    """Record a stage that changed the scores of `pairs` from `before` to `after`."""
    if _pending_stages.get() is not None:
        record_stage(name, sort_items(pairs, before), sort_items(pairs, after))


def sort_items(pairs: Pairs, scores: np.ndarray) -> np.ndarray:
    """Return the items of one request by descending `scores`, with ties in the engine's order."""
    batch = pairs.batch
    keys = [batch.catalogue.tiebreak[pairs.item]] if batch.offered is None else []
    return pairs.item[np.lexsort([*keys, -scores])]


def pop_stages() -> tuple[Stage, ...]:
    """Return the stages recorded since the previous call."""
    stages = _pending_stages.get() or []
    popped_stages = tuple(stages)
    stages.clear()
    return popped_stages
