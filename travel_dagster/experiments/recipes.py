"""The settings that determine a strategy's lists."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from travel_dagster.config.project import ProjectConfig, override_config
from travel_dagster.engine.strategy import Strategy
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.steps import get_recipe
from travel_dagster.project.stored import get_source_class
from travel_dagster.store.fingerprint import fingerprint, to_json_value

MISSPELLING_SIMILARITY = 0.8


def apply_overrides(project: ProjectFolder, overrides: Mapping[str, Any] | str) -> ProjectFolder:
    """Return `project` with `overrides` to travel.toml: TOML text, or values by dotted key."""
    config = override_config(project.config, overrides)
    existing_names = [*project.config.strategies, *project.plan.strategies]
    _validate_strategy_names(config, existing_names)
    return project.with_config(config)


def _validate_strategy_names(config: ProjectConfig, existing_names: list[str]) -> None:
    """Raise TravelError if `config` adds a strategy whose name misspells one of `existing_names`.

    A name that extends an existing one, such as `default_v2`, is no misspelling.
    """
    for name, settings in config.strategies.items():
        if settings.get("enabled") is True or name in config.sources:
            continue
        matches = get_close_matches(name, existing_names, 1, MISSPELLING_SIMILARITY)
        if matches and not re.search(rf"(?<![a-z]){matches[0]}(?![a-z])", name):
            raise TravelError(
                f"strategies.{name} would be a new strategy. Did you mean "
                f"{matches[0]!r}? If you mean a new one, give it `enabled = true`."
            )


def get_strategy(project: ProjectFolder, name: str) -> Strategy:
    """Return the strategy `name`, or raise a TravelError that says why there is none."""
    plan = project.plan
    if name in plan.left_out:
        raise TravelError(f"{name} is left out for want of {plan.left_out[name]}.")
    if name not in plan.strategies:
        hint = format_suggestion(name, list(plan.strategies))
        raise TravelError(f"This project has no strategy or source {name!r}. {hint}")
    return plan.strategies[name]


def resolve_settings(project: ProjectFolder) -> dict[str, Any]:
    """Return the sections that determine a backtest, with every default filled in."""
    plan = project.plan
    return {
        "sources": {name: to_json_value(source) for name, source in plan.sources.items()},
        "strategies": {name: to_json_value(each) for name, each in plan.strategies.items()},
        **project.config.model_dump(mode="json", include={"rules", "training", "evaluation"}),
    }


def hash_recipe(project: ProjectFolder, name: str) -> str:
    """Return a hash of the settings that determine the lists of `name`, without the name itself."""
    plan, strategy = project.plan, get_strategy(project, name)
    upstream = [
        plan.sources[other]
        for source in strategy.sources or ()
        for other in get_source_class(plan, source).upstream
    ]
    recipe = get_recipe(project, [name]) | {"strategies": strategy}
    return fingerprint(recipe, upstream, strategy.ranker and project.config.training)
