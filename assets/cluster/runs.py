"""Executing a job on the workers, each of which builds it from the same travel.toml."""

import os
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import dagster as dg
import redis
from celery.exceptions import WorkerLostError
from dagster_celery import celery_executor
from kombu.exceptions import OperationalError

from travel_dagster.assets.cluster.monitor import WorkerMonitor
from travel_dagster.assets.cluster.settings import (
    CACHE_ROOT,
    CACHE_VARIABLE,
    check_servers,
    get_celery_settings,
)
from travel_dagster.assets.instance import NO_LOGGING, open_instance
from travel_dagster.assets.launch import LOCK_OWNER, raise_on_failure
from travel_dagster.assets.resources import LOCK_OWNER_TAG
from travel_dagster.config.cluster import BROKER_VARIABLE
from travel_dagster.errors import TravelError
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.store.bucket import Bucket
from travel_dagster.store.files import remove_path
from travel_dagster.store.fingerprint import fingerprint
from travel_dagster.store.mirror import BucketStore, claim_bucket, delete_run_objects

# dagster-celery declares its one task again for each step.
warnings.filterwarnings("ignore", message="Task name 'execute_plan' is already registered")


@dataclass(frozen=True)
class ClusterRun:
    """The JSON arguments from which a worker builds a job."""

    id: str
    project_path: str
    version: str
    shard_count: int
    store_url: str | None
    """None if the machines share the project's directory."""

    @cached_property
    def bucket(self) -> Bucket | None:
        return Bucket(self.store_url) if self.store_url else None

    @property
    def cache_directory(self) -> Path | None:
        """Set on a worker whose store is in a bucket."""
        return Path(os.environ[CACHE_VARIABLE]) if CACHE_VARIABLE in os.environ else None

    @property
    def scratch_directory(self) -> Path:
        return (self.cache_directory or Path(self.project_path, ".store")) / "scratch" / self.id

    def send(self, name: str) -> None:
        """Let other machines `receive` the directory `name` in `scratch_directory`."""
        if self.bucket:
            self.bucket.upload(self.scratch_directory / name, f"runs/{self.id}/{name}.zip")

    def receive(self, name: str) -> Path:
        if self.bucket:
            self.bucket.download(f"runs/{self.id}/{name}.zip", self.scratch_directory / name)
        return self.scratch_directory / name

    def open_project(self) -> ProjectFolder:
        cache = self.cache_directory
        project = ProjectFolder(
            cache.parents[len(CACHE_ROOT.parts)] if cache else self.project_path
        )
        if fingerprint(project.code_version, project.config) != self.version:
            raise TravelError(
                "A worker has other code, libraries or settings than this run. Give every machine "
                "the same versions and travel.toml, restart the workers, and do not edit "
                "travel.toml during a run."
            )
        if self.bucket and cache:
            project.store = BucketStore(cache, self.bucket, self.id)
            project.store.prune_cache()
            remove_path(self.scratch_directory.parent)
        return project


def build_executor(project: ProjectFolder) -> dg.ExecutorDefinition:
    assert project.config.cluster is not None
    url = {"env": BROKER_VARIABLE}  # So that the password stays out of the run history.
    settings = get_celery_settings(project.path, project.config.cluster)
    return celery_executor.configured({"broker": url, "backend": url, "config_source": settings})


@contextmanager
def open_cluster_run(project: ProjectFolder) -> Iterator[ClusterRun]:
    """Hold the project's lock, wait for a worker, and delete the run's files afterwards."""
    cluster = project.config.cluster
    assert cluster is not None
    check_servers()
    with project.lock():
        if cluster.store:
            project_id = cluster.project_id or project.project_id
            claim_bucket(Bucket(cluster.store), project_id, project.path.resolve().name)
        try:
            worker_count = WorkerMonitor(project).wait_for_workers()
            version = fingerprint(project.code_version, project.config)
            shard_count, path = cluster.shards or worker_count, str(project.path.resolve())
            run = ClusterRun(str(uuid.uuid4()), path, version, shard_count, cluster.store)
            try:
                yield run
            finally:
                remove_path(run.scratch_directory.parent)
                with suppress(TravelError):  # If the bucket is unreachable, the next run does it.
                    if run.bucket:
                        delete_run_objects(run.bucket)
        except (redis.RedisError, OperationalError):
            raise TravelError(
                "Redis stopped answering. What was finished is kept for the next run."
            ) from None


def execute_on_workers(
    project: ProjectFolder,
    run: ClusterRun,
    build_job: Callable[..., dg.JobDefinition],
    arguments: dict[str, Any],
    on_step: Callable[[list[Any]], None] = lambda _: None,
) -> None:
    """Execute the job of the top-level function `build_job`, again if a worker is lost.

    Args:
        arguments: JSON keyword arguments of `build_job`, besides `run_fields`.
        on_step: Called with the Dagster events of each step that a worker has finished.
    """
    assert project.config.cluster is not None
    job = dg.build_reconstructable_job(
        build_job.__module__,
        build_job.__name__,
        reconstructable_kwargs={"run_fields": asdict(run), **arguments},
        reconstructor_working_directory=run.project_path,
    )
    monitor, attempt_count = WorkerMonitor(project), project.config.cluster.retries + 1
    for _ in range(attempt_count):
        with (
            open_instance(project) as instance,
            monitor.watch_tasks(lambda events: on_step([*map(dg.deserialize_value, events)])),
        ):
            result = dg.execute_job(job, instance, NO_LOGGING, tags={LOCK_OWNER_TAG: LOCK_OWNER})
        if not monitor.errors:
            return raise_on_failure(result.all_events)
        for error in monitor.errors:
            if not isinstance(error, WorkerLostError):
                raise error
    raise TravelError(
        f"A worker was lost in each of {attempt_count} attempts. The usual cause is too little "
        f"memory. {monitor.errors[0]}"
    )
