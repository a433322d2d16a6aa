"""An export whose lists the workers compute, one shard each."""

import shutil
from datetime import datetime
from typing import Any

import dagster as dg
import polars as pl

from travel_dagster.assets.cluster.runs import (
    ClusterRun,
    build_executor,
    execute_on_workers,
    open_cluster_run,
)
from travel_dagster.assets.io_manager import convert_errors
from travel_dagster.engine.chunks import Shard
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release
from travel_dagster.release.export import Chunks, Export
from travel_dagster.store.files import write_atomically, write_parquet


def export_on_cluster(
    project: ProjectFolder, release: Release, kind: str, options: dict[str, Any]
) -> Chunks:
    """Yield the chunks of `Export(project, release, **options).chunks(kind)`."""
    arguments = {
        "release_name": release.name,
        "suspended_routes": release.suspended_routes,
        "kind": kind,
        "options": {**options, "at": options["at"] and options["at"].isoformat()},
    }
    with open_cluster_run(project) as run:
        if run.bucket:
            # The live catalogue is a file beside the release.
            others = [p.name for p in project.releases.iterdir() if p.is_dir()]
            others.remove(release.name)
            shutil.copytree(
                project.releases,
                run.scratch_directory / "releases",
                ignore=shutil.ignore_patterns(*others),
            )
            run.send("releases")
        execute_on_workers(project, run, build_job, arguments)
        for index in range(run.shard_count):
            for path in sorted(run.receive(str(index)).iterdir()):
                yield pl.read_parquet(path, glob=False)


def build_job(
    run_fields: dict[str, Any],
    release_name: str,
    suspended_routes: list[str],
    kind: str,
    options: dict[str, Any],
) -> dg.JobDefinition:
    run = ClusterRun(**run_fields)
    project = run.open_project()
    options = {**options, "at": options["at"] and datetime.fromisoformat(options["at"])}

    def build_shard(index: int) -> dg.OpDefinition:
        @dg.op(name=f"{kind}_shard_{index}")
        def write_shard() -> None:
            with convert_errors():
                # By name, because another release may go live meanwhile.
                releases = run.receive("releases") if run.bucket else project.releases
                release = Release(releases / release_name, project.config.rules)
                release.suspended_routes = suspended_routes
                export = Export(project, release, **options, share=Shard(index, run.shard_count))
                with write_atomically(run.scratch_directory / str(index)) as draft:
                    draft.mkdir()
                    for chunk_index, chunk in enumerate(export.generate_chunks(kind)):
                        write_parquet(chunk, draft / f"{chunk_index:09}.parquet")
                run.send(str(index))

        return write_shard

    @dg.job(executor_def=build_executor(project))
    def export() -> None:
        for index in range(run.shard_count):
            build_shard(index)()

    return export
