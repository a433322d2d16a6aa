"""The reranker's features, declared once in named groups."""

# Importing a module registers its groups.
from travel_dagster.rank.features import (  # noqa: F401
    context,
    habits,
    history,
    incoming,
    item,
    live,
    session,
    sources,
    stay,
    warehouse,
)
from travel_dagster.rank.features.base import GROUPS, FittedModels
from travel_dagster.rank.features.compute import compute_features, get_feature_groups
from travel_dagster.rank.features.table import Features

__all__ = ["GROUPS", "Features", "FittedModels", "compute_features", "get_feature_groups"]
