"""Which settings `tune` varies, and over which values."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from travel_dagster.core.settings import Settings
from travel_dagster.errors import TravelError
from travel_dagster.experiments.recipes import (
    apply_overrides,
    get_strategy,
    hash_recipe,
    resolve_settings,
)
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.recall.base import SourceConfig


@dataclass(frozen=True)
class Range:
    """Of integers if both bounds are integers. It is log-scaled if `high >= 10 * low`."""

    low: float
    high: float

    @property
    def is_integer(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def __contains__(self, value: Any) -> bool:
        return (
            isinstance(value, int | float)
            and self.low <= value <= self.high
            and not (self.is_integer and value % 1)
        )


SearchSpace = dict[str, Range | list[Any]]
"""By dotted key of travel.toml."""

TREE_RANGES = {
    "depth": Range(2, 8),
    "learning_rate": Range(0.03, 0.3),
    "min_child_weight": Range(1.0, 100.0),
}
BLEND_RANGES = {"ridge": Range(1.0, 1000.0)}
FALLBACK_RANGES = {
    "half_life_days": Range(1.0, 730.0),
    "window_days": Range(7, 730),
    "topics": Range(4, 64),
}
"""For settings that follow the data unless they are given."""
BUDGET_KEYWORDS = ("max_", "_per_", "threads", "iterations", "passes", "epochs", "graph_items")
"""Substrings of settings that trade time for accuracy. A search would only raise them."""
RANGE_FACTOR = 8


def build_search_space(
    project: ProjectFolder, name: str, searches: Sequence[str] = ()
) -> SearchSpace:
    """Parse `searches`, each `KEY=LOW..HIGH`, `KEY=[A, B]` or `sources.NAME`.

    Without any, return the default space of the strategy `name`.
    """
    get_strategy(project, name)
    space: SearchSpace = {}
    for search in searches:
        space |= _parse_search(project, search)
    space = space or _get_default_space(project, name)
    if not space:
        raise TravelError(
            f"{name} has no numbers to tune. "
            "Name settings with --search KEY=LOW..HIGH or KEY=[A, B]."
        )
    for key, values in space.items():
        bounds = [values.low, values.high] if isinstance(values, Range) else values
        recipes = {hash_recipe(apply_overrides(project, {key: value}), name) for value in bounds}
        if len(recipes) == 1:
            raise TravelError(f"--search {key}: these values make no difference to {name}.")
    return space


def get_current_values(project: ProjectFolder, space: SearchSpace) -> dict[str, Any]:
    """Return the current value of each setting in `space`, if it lies within its range."""
    settings, current_values = resolve_settings(project), {}
    for key, values in space.items():
        value: Any = settings
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value in values:
            current_values[key] = value
    return current_values


def _get_default_space(project: ProjectFolder, name: str) -> SearchSpace:
    ranker, source = project.plan.strategies[name].ranker, project.plan.sources.get(name)
    if ranker:
        ranges = TREE_RANGES if ranker.trees else {}
        ranges = ranges | (BLEND_RANGES if ranker.smooth_start else {})
        return {f"strategies.{name}.ranker.{key}": values for key, values in ranges.items()}
    if source is None:
        return {}
    keys = [key for key in type(source).model_fields if key not in SourceConfig.model_fields]
    source_ranges = {f"sources.{name}.{key}": _derive_range(source, key) for key in keys}
    return {key: values for key, values in source_ranges.items() if values}


def _derive_range(settings: Settings, key: str) -> Range | None:
    """Return the range within `RANGE_FACTOR` of the current value that the setting allows."""
    value = getattr(settings, key)
    if value is None:
        return FALLBACK_RANGES.get(key)
    if type(value) not in (int, float) or value < 0 or any(part in key for part in BUDGET_KEYWORDS):
        return None
    schema = type(settings).model_json_schema()["properties"][key]
    numeric = [
        variant
        for variant in schema.get("anyOf", [schema])
        if variant.get("type") in ("integer", "number")
    ]
    limits: dict[str, Any] = numeric[0] if numeric else {}
    low, high = (value / RANGE_FACTOR, value * RANGE_FACTOR) if value else (0, 1)
    low = max(low, limits.get("minimum", 0), 1.01 * limits.get("exclusiveMinimum", 0))
    high = min(high, limits.get("maximum", high), 0.99 * limits.get("exclusiveMaximum", 2 * high))
    if limits.get("type") == "integer":
        return Range(max(round(low), min(value, 1)), int(high))
    return Range(float(low), float(high))


def _parse_search(project: ProjectFolder, search: str) -> SearchSpace:
    key, separator, text = (part.strip() for part in search.partition("="))
    section, _, setting = key.partition(".")
    if section not in ("sources", "strategies", "training") or not setting:
        raise TravelError(
            f"--search {search}: a key starts with `sources.`, `strategies.` or `training.`."
        )
    if not separator and setting in project.plan.sources:
        return _get_default_space(project, setting)
    if key.endswith((".offers", ".learns_from")):
        raise TravelError(
            f"--search {key}: that changes which requests are measured, "
            "so trials cannot be compared."
        )
    is_list = text.startswith("[")
    try:
        values = tomllib.loads(
            f"values = {text if is_list else '[' + text.replace('..', ',') + ']'}"
        )["values"]
    except tomllib.TOMLDecodeError:
        values = []
    if is_list and len(values) > 1:
        return {key: values}
    if (
        ".." in text
        and [type(value) in (int, float) for value in values] == [True, True]
        and values[0] < values[1]
    ):
        return {key: Range(*values)}
    raise TravelError(
        f'--search {search}: write KEY=LOW..HIGH, or two or more TOML values as in KEY=["a", "b"].'
    )
