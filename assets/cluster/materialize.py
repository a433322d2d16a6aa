"""The assets that need no file of the project, on the workers."""

from collections.abc import Collection
from typing import Any

import dagster as dg

from travel_dagster.assets.cluster.runs import (
    ClusterRun,
    build_executor,
    execute_on_workers,
    open_cluster_run,
)
from travel_dagster.assets.definitions import build_asset_definitions
from travel_dagster.assets.resources import Progress, ProjectResource
from travel_dagster.assets.shards import SHARD_INFIX
from travel_dagster.config.manifest import Manifest
from travel_dagster.config.plan import make_plan
from travel_dagster.dataset.schema import INPUT_TABLES
from travel_dagster.project.folder import INPUT_FILES, ProjectFolder
from travel_dagster.store.mirror import delete_unused_entries, download_entries, upload_entries

JOB_NAME = "on_workers"


def materialize_on_cluster(
    project: ProjectFolder,
    assets: Collection[str],
    all_assets: Collection[str],
    progress: Progress | None,
) -> set[str]:
    """Materialize `assets` into the project's store. Return the names of the shards it added."""
    shard_names = set()

    def report_step(events: list[dg.DagsterEvent]) -> None:
        computed = [
            bool(event.step_materialization_data.materialization.metadata["computed"].value)
            for event in events
            if event.is_step_materialization
        ]
        for event in filter(lambda event: event.is_step_success, events):
            name, seconds = str(event.step_key), event.step_success_data.duration_ms / 1000
            if SHARD_INFIX in name:
                shard_names.add(name)
            if progress:
                progress(name, sum(computed), len(computed), seconds)

    arguments = {"manifest": project.plan.manifest.model_dump_json(), "assets": sorted(assets)}
    with open_cluster_run(project) as run:
        if run.bucket:
            upload_entries(project.store, run.bucket, run.id, [INPUT_FILES, *INPUT_TABLES])
        execute_on_workers(project, run, build_job, arguments, report_step)
        if run.bucket:
            download_entries(project.store, run.bucket, run.id)
            project.prune({*all_assets, *shard_names})
            delete_unused_entries(run.bucket, project.store)
    return shard_names


def build_job(run_fields: dict[str, Any], manifest: str, assets: list[str]) -> dg.JobDefinition:
    run = ClusterRun(**run_fields)
    project = run.open_project()
    project.plan = make_plan(project.config, Manifest.model_validate_json(manifest))
    resource = ProjectResource.from_directory(project)
    definitions = build_asset_definitions(resource, shard_count=run.shard_count)
    keys = [spec.key for spec in definitions.resolve_all_asset_specs()]
    job = dg.define_asset_job(
        JOB_NAME,
        [key for key in keys if key.path[-1].partition(SHARD_INFIX)[0] in assets],
        tags=resource.partition_range_tags,
        executor_def=build_executor(project),
    )
    return dg.Definitions.merge(definitions, dg.Definitions(jobs=[job])).resolve_job_def(JOB_NAME)
