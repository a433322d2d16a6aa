"""A project's Dagster definitions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from travel_dagster.assets import (
    automation,
    catalogue,
    embeddings,
    evaluation,
    experiments,
    ranking,
    recall,
    release,
    topics,
)
from travel_dagster.assets import inputs as input_assets
from travel_dagster.assets.io_manager import StoreIOManager
from travel_dagster.assets.resources import ProjectResource
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.release.publishing import validate_required_checks

EVERYTHING = "everything"


def travel_definitions(
    project: Path | str | ProjectFolder,
    key_prefix: str | Sequence[str] | None = None,
    inputs: Mapping[str, Any] | None = None,
) -> dg.Definitions:
    """Return a project's assets, checks, jobs, sensors and schedule, for `dg.Definitions.merge`.

    They set no executor, so they run on that of the deployment.

    Args:
        project: The directory that holds travel.toml.
        key_prefix: Prefixes every asset key, and the names of jobs, sensors, schedules and
            resources. Projects in one code location need different prefixes.
        inputs: For an input table, such as "events", the asset or assets that write its files or
            database table. They become its upstream dependencies.

    Raises:
        TravelError: travel.toml is invalid, or `inputs` names a table that it does not have.
    """
    directory = project if isinstance(project, ProjectFolder) else ProjectFolder(project)
    prefix = [key_prefix] if isinstance(key_prefix, str) else key_prefix or []
    resource = ProjectResource.from_directory(directory, prefix)
    upstream = _validate_inputs(directory, inputs or {})
    directory.ensure_plan()
    definitions = build_asset_definitions(resource, upstream)
    return dg.Definitions.merge(
        definitions,
        automation.build_definitions(resource, list(definitions.assets or ())),
        dg.Definitions(jobs=[experiments.build_trial_job(resource)]),
    )


def build_asset_definitions(
    project: ProjectResource,
    upstream: Mapping[str, Sequence[Any]] | None = None,
    shard_count: int = 0,
) -> dg.Definitions:
    """Return the assets, their resources, and the job that materializes all their partitions."""
    assets = [
        *input_assets.build_assets(project, upstream or {}),
        *catalogue.build_assets(project),
        *recall.build_assets(project),
        *embeddings.build_assets(project),
        *ranking.build_assets(project, shard_count),
        *evaluation.build_assets(project, shard_count),
        *experiments.build_assets(project),
        *topics.build_assets(project),
    ]
    assets += list(release.build_assets(project, assets))
    for name, count in Counter(asset.key.path[-1] for asset in assets).items():
        if count > 1:
            raise TravelError(
                f"Two assets are named {name!r}. Rename your source or strategy in travel.toml."
            )
    check_names = [spec.name for asset in assets for spec in asset.check_specs]
    validate_required_checks(project.config, check_names)
    everything = dg.define_asset_job(
        project.get_name(EVERYTHING),
        selection=assets,
        description="Every period of every asset. Those with an unchanged fingerprint are skipped.",
        tags=project.partition_range_tags,
    )
    resources = {
        project.resource_key: project,
        project.io_manager_key: StoreIOManager(project.loader),
    }
    return dg.Definitions(assets, jobs=[everything], resources=resources)


def _validate_inputs(project: ProjectFolder, inputs: Mapping[str, Any]) -> dict[str, list[Any]]:
    tables = list(project.config.tables.get_configured_tables())
    for name in inputs:
        if name not in tables:
            raise TravelError(
                f"inputs: travel.toml has no table {name!r}. {format_suggestion(name, tables)}"
            )
    return {
        name: list(assets) if isinstance(assets, list | set) else [assets]
        for name, assets in inputs.items()
    }
