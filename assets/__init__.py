"""The Dagster side: assets, checks, jobs, sensors, the project resource and the IO manager."""

import warnings
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from travel_dagster.assets.definitions import travel_definitions

__all__ = ["travel_definitions"]

# Dagster labels offset partition mappings and data versions as beta.
warnings.filterwarnings("ignore", message=".* is currently in (beta|preview)")


def __getattr__(name: str) -> Any:
    # Lazy, because a Celery worker imports this package and must not load Polars before it forks.
    if name in __all__:
        from travel_dagster.assets import definitions

        return getattr(definitions, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
