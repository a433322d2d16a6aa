"""A strategy's recipe: the settings that decide its lists, given the data."""

from typing import Any

from travel_dagster.config.project import ProjectConfig
from travel_dagster.core.registry import Plugins
from travel_dagster.engine.strategy import Strategy
from travel_dagster.evaluation.config import TrainingConfig
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release
from travel_dagster.project.release_files import Description
from travel_dagster.recall.base import get_source_kinds

Recipe = dict[str, Any]
"""JSON with the keys `strategy`, `sources` and `training`, and `plugins` if it uses any."""


def build_recipe(project: ProjectFolder, strategy_name: str) -> Recipe:
    plan, strategy = project.plan, project.plan.strategies[strategy_name]
    source_names = list(strategy.sources or ())
    for name in source_names:
        source_class, _ = get_source_kinds(plan.plugins)[plan.kinds[name]]
        source_names += [other for other in source_class.upstream if other not in source_names]
    digests = plan.get_plugin_digests([strategy_name])
    return {
        **({"plugins": digests} if digests else {}),
        "strategy": strategy.model_dump(mode="json"),
        "sources": {
            name: {"kind": plan.kinds[name], **plan.sources[name].model_dump(mode="json")}
            for name in source_names
        },
        "training": project.config.training.model_dump(mode="json") if strategy.ranker else {},
    }


def find_recipe(description: Description | None, traffic: str) -> tuple[str, Recipe] | None:
    """Return the strategy that takes `traffic` in a release, and its recipe, if it records them."""
    description = description or {}
    name = description.get("assignments", {}).get(traffic)
    if name is not None:
        return name, _fill_defaults(description["recipes"][name])
    # A release of format 1 records only the recipe of `serves`.
    if traffic == "serves" and "recipe" in description:
        return description["serves"], _fill_defaults(description["recipe"])
    return None


def build_shadow_config(config: ProjectConfig, strategy_name: str, recipe: Recipe) -> ProjectConfig:
    """Return `config` with `recipe` in place of its own settings for `strategy_name`."""
    return config.model_copy(
        update={
            "sources": config.sources | recipe["sources"],
            "strategies": config.strategies | {strategy_name: recipe["strategy"]},
            "training": config.training.model_copy(update=recipe["training"]),
        }
    )


def build_shadow_project(
    project: ProjectFolder, strategy_name: str, recipe: Recipe
) -> ProjectFolder:
    """Return `project` with the settings and the plugin code of the live `recipe`."""
    # Features and filters apply without being named, so the project's newer ones must go.
    named = [each for each in project.plugins.entries if each.kind not in ("feature", "filter")]
    live = Release.current(project).plugins.entries if "plugins" in recipe else ()
    plugins = Plugins(tuple(named)).extend(each for each in live if each.kind != "metric")
    return project.with_config(build_shadow_config(project.config, strategy_name, recipe), plugins)


def _fill_defaults(recipe: Recipe) -> Recipe:
    """Return `recipe` with the settings that were added since it was stored."""
    training = recipe["training"] and TrainingConfig(**recipe["training"]).model_dump(mode="json")
    strategy = Strategy(**recipe["strategy"]).model_dump(mode="json")
    return recipe | {"strategy": strategy, "training": training}
