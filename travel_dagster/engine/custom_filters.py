"""`@filter`: a user's function of the candidates that says which may be offered."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from travel_dagster.core.registry import Plugin, Registry
from travel_dagster.dataset.batch import Batch, Pairs
from travel_dagster.engine.trace import record_stage
from travel_dagster.lists import Lists, compute_indices_in_rows, compute_offsets
from travel_dagster.rank.candidate_function import (
    CandidateFunction,
    Offers,
    call_function,
    filter_pairs,
    select_functions,
)
from travel_dagster.rank.candidates import Candidates
from travel_dagster.rank.features import FittedModels

FILTERS: Registry[CandidateFunction] = Registry("filter")
DEPTH_GROWTH, MAX_DEPTH = 8, 2000
"""A list that filters leave short is finished again this many times deeper, up to `MAX_DEPTH`."""

Filters = Sequence[Plugin[CandidateFunction]]


def filter(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    offers: Offers = "places",
) -> Any:
    """Register `function` as a filter of every strategy. Use it with or without arguments.

    Args:
        function: Takes what a `feature` takes, and returns a boolean for each row. The rows with
            False or null are not offered.
        name: By default the function's.
        offers: Whether it applies to lists of places or of deals.
    """
    if function is None:
        return partial(filter, name=name, offers=offers)
    FILTERS.add(name or function.__name__, CandidateFunction(function, offers), function)
    return function


def select_filters(knowledge: FittedModels) -> Filters:
    return select_functions(FILTERS, knowledge.plugins, knowledge.offers)


def filter_candidates(knowledge: FittedModels, candidates: Candidates, key: Hashable) -> Candidates:
    """Return the `candidates` that pass the filter plugins. Their batch caches this by `key`."""
    filters = knowledge.get_or_build(select_filters)
    if not filters:
        return candidates
    pairs, offered_indices = candidates.pairs, candidates.offered_indices
    keep = pairs.batch.get_or_compute(("filtered", key), partial(_apply_filters, filters, pairs))
    return replace(
        candidates,
        pairs=filter_pairs(pairs, keep),
        reciprocal_ranks=candidates.reciprocal_ranks[keep],
        shares=candidates.shares[keep],
        offered_indices=None if offered_indices is None else offered_indices[keep],
    )


def finish_filtered_lists(
    knowledge: FittedModels,
    batch: Batch,
    finish_lists: Callable[[int], tuple[Lists, np.ndarray]],
    k: int,
) -> tuple[Lists, np.ndarray]:
    """Return the lists and origins of `finish_lists(k)`, with pins and back-fill filtered too."""
    filters, depth = knowledge.get_or_build(select_filters), k
    if not filters:
        return finish_lists(k)
    while True:
        lists, origins = finish_lists(depth)
        keep = origins >= 0
        entries = Pairs(batch, lists.offsets, lists.items)
        keep[origins < 0] = _apply_filters(filters, filter_pairs(entries, origins < 0))
        offsets = compute_offsets(keep)[lists.offsets]
        can_grow = (np.diff(offsets) < k) & (np.diff(lists.offsets) == depth)
        if depth >= MAX_DEPTH or not can_grow.any():
            keep[np.flatnonzero(keep)[compute_indices_in_rows(offsets) >= k]] = False
            return lists.filter_entries(keep), origins[keep]
        depth = min(depth * DEPTH_GROWTH, MAX_DEPTH)


def _apply_filters(filters: Filters, pairs: Pairs) -> np.ndarray:
    """Return whether each of `pairs` passes all `filters`."""
    keep = np.ones(len(pairs), bool)
    for plugin in filters:
        values = np.nan_to_num(call_function(plugin, pairs))
        invalid = values[(values != 0) & (values != 1)]
        if len(invalid):
            raise plugin.build_error(f"returned {invalid[0]:g}. It must return True or False.")
        passed = keep & (values == 1)
        record_stage(f"the filter {plugin.name}", pairs.item[keep], pairs.item[passed])
        keep = passed
    return keep
