"""`@feature`: a user's function of the candidates as a feature of the reranker."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from travel_dagster.core.registry import Plugin, Registry, read_summary
from travel_dagster.rank.candidate_function import (
    CandidateFunction,
    Offers,
    call_function,
    filter_pairs,
    select_functions,
)
from travel_dagster.rank.features.base import GROUPS, Blocks, FeatureContext, FittedModels, Group
from travel_dagster.rank.features.table import Block
from travel_dagster.recall.base import get_registered_sources, get_source_kinds

FEATURES: Registry[CandidateFunction] = Registry("feature")


def feature(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    offers: Offers = "places",
) -> Any:
    """Register `function` as a feature of every reranker. Use it with or without arguments.

    Args:
        function: Takes a Polars frame with a row for each candidate: `request_id`, `user_id`,
            `item_id`, `timestamp` and the columns of the item and the request. A parameter named
            `events` receives each request's earlier events of its user. It returns a number for
            each row, as a Series, an expression, an array or a list.
        name: By default the function's. A name that a shipped feature has gets the prefix `my_`.
        offers: Whether it applies to lists of places or of deals.
    """
    if function is None:
        return partial(feature, name=name, offers=offers)
    name = name or function.__name__
    unique_name = f"my_{name}" if name in _list_shipped_names() else name
    FEATURES.add(unique_name, CandidateFunction(function, offers), function)
    return function


def build_plugin_groups(knowledge: FittedModels) -> dict[str, Group]:
    """Return a group for each feature plugin, so that each can be ablated on its own."""
    return {
        plugin.name: Group({plugin.name: _describe(plugin)}, partial(_compute_feature, plugin))
        for plugin in select_functions(FEATURES, knowledge.plugins, knowledge.offers)
    }


def _describe(plugin: Plugin[CandidateFunction]) -> str:
    return read_summary(plugin.value.function) or f"The plugin feature {plugin.name}."


def _compute_feature(plugin: Plugin[CandidateFunction], context: FeatureContext) -> Blocks:
    # The function sees whole lists, not the sampled rows, whose selection depends on the label.
    pairs = context.candidates.pairs
    is_needed = (np.diff(context.pairs.offsets) > 0)[pairs.request]
    values = np.full(len(pairs), np.nan)
    values[is_needed] = call_function(plugin, filter_pairs(pairs, is_needed))
    # XGBoost rejects infinite values.
    values[np.abs(values) > np.finfo(np.float32).max] = np.nan
    yield Block((plugin.name,), context.select_rows(values).astype(np.float32)[:, None])


def _list_shipped_names() -> set[str]:
    notes = [group.notes for group in GROUPS.values()]
    notes += [source.feature_notes for source, _ in get_source_kinds().values()]
    suffixes = ("", "_score", "_rank")
    source_names = [name + suffix for name in get_registered_sources() for suffix in suffixes]
    return {*GROUPS, *source_names, *(name for group_notes in notes for name in group_notes)}
