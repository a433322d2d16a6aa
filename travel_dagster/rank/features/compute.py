"""Computes the shipped features, those of the sources, and those of plugins."""

from itertools import chain

import numpy as np

from travel_dagster.errors import TravelError
from travel_dagster.rank.candidates import Candidates
from travel_dagster.rank.features.base import GROUPS, FeatureContext, FittedModels, Group
from travel_dagster.rank.features.custom import FEATURES, build_plugin_groups
from travel_dagster.rank.features.table import Block, Features


def get_feature_groups(knowledge: FittedModels) -> dict[str, Group]:
    """Return the shipped groups, then one for each feature plugin."""
    return GROUPS | knowledge.get_or_build(build_plugin_groups)


def compute_features(
    knowledge: FittedModels,
    candidates: Candidates,
    keep: np.ndarray | None = None,
    groups: set[str] | None = None,
) -> Features:
    """Return the features of `groups`, or of all groups, for the `candidates` in `keep`."""
    context = FeatureContext(knowledge, candidates, keep)
    blocks = [
        (name, block)
        for name, group in get_feature_groups(knowledge).items()
        if groups is None or name in groups
        for block in group.compute(context)
    ]
    used_names = set(chain.from_iterable(block.names for _, block in blocks))
    for source in candidates.sources:
        if groups is not None and source not in groups:
            continue
        for name, values in knowledge.sources[source].features(context.pairs).items():
            if np.shape(values) != (len(context.pairs),):
                raise TravelError(
                    f"Each feature of the source {source} must have one number for each pair."
                )
            # A second source of one kind has the same feature names.
            unique_name = f"{name}_{source}" if name in used_names else name
            used_names.add(unique_name)
            blocks.append((source, Block((unique_name,), np.asarray(values)[:, None])))
    for name in knowledge.get_or_build(build_plugin_groups):
        if name in knowledge.sources or sum(name in block.names for _, block in blocks) > 1:
            plugin = FEATURES.get(name, knowledge.plugins)
            raise plugin.build_error("has the name of another feature or a source. Rename it.")
    return Features(context.pairs.request, blocks)
