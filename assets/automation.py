"""The job, sensors and schedule that keep a project fresh under the Dagster daemon.

Each evaluation reads travel.toml and the input files' metadata again.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any
from urllib.request import Request, urlopen

import dagster as dg

from travel_dagster.assets.inputs import GRAPH_VERSION_TAG, INPUT_STAMP, INPUT_STAMP_TAG
from travel_dagster.assets.instance import (
    INFO_LOGGING,
    PROJECT_VARIABLE,
    WEBSERVER_VARIABLE,
    prune_run_history,
)
from travel_dagster.assets.io_manager import convert_errors
from travel_dagster.assets.live_release import build_release_events
from travel_dagster.assets.resources import LOCK_OWNER_TAG, ProjectResource
from travel_dagster.project.folder import INPUT_FILES, ProjectFolder
from travel_dagster.release.alerts import alert_failure, alert_hold
from travel_dagster.release.arrivals import WatchState, read_input_stamp, wait_until_settled

UNFINISHED = [
    dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")
]
START_TIMEOUT_SECONDS = 300
"""An in-process run that is older and does not hold the project's lock has died."""
LOCATION_QUERY = """query($path: [String!]!) {
  assetNodeOrError(assetKey: {path: $path}) {... on AssetNode {repository {location {name}}}}
}"""


def build_definitions(project: ProjectResource, assets: Sequence[Any]) -> dg.Definitions:
    path, settings = project.path, project.config.automation
    loaded_version, asset_names = project.directory.graph_version, [a.key.path[-1] for a in assets]
    step_keys = {asset.op.name for asset in assets} | {project.get_name("try_settings")}
    files_key = project.get_key(INPUT_FILES)
    refresh = _build_refresh_job(project, assets)
    status = "RUNNING" if settings.enabled else "STOPPED"

    def get_options(name: str, status: str = "RUNNING") -> dict[str, Any]:
        return {
            "name": project.get_name(name),
            "minimum_interval_seconds": settings.poll_seconds,
            "default_status": dg.DefaultSensorStatus[status],
        }

    @dg.sensor(job=refresh, **get_options("new_files", status))
    def new_files(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Launches a refresh when input files are new, changed or deleted, and have settled."""
        directory = ProjectFolder(path)
        if _has_active_run(context.instance, directory, refresh.name):
            return dg.SkipReason("A run is in progress.")
        if directory.ensure_plan().graph_version != loaded_version:
            return dg.SkipReason("Waiting for the definitions to reload.")
        stamp, now = read_input_stamp(directory), time.time()
        # With the version, so that a run which found new periods does not count as a failure.
        state_key = f"{loaded_version} {stamp}"
        # A project that has never run waits for its first change.
        state = WatchState(state_key, now, is_done=not directory.releases.exists())
        if context.cursor:
            state = WatchState(*json.loads(context.cursor).values())
        has_succeeded = directory.read_last_run().get("files") == stamp
        state, reason = state.advance(state_key, now, has_succeeded, directory.config.automation)
        context.update_cursor(json.dumps(asdict(state)))
        # No run key: Dagster would never request one again after its run had failed.
        return (
            dg.SkipReason(reason)
            if reason
            else dg.RunRequest(run_config=INFO_LOGGING, tags={INPUT_STAMP_TAG: stamp})
        )

    @dg.sensor(**get_options("new_definitions"))
    def new_definitions() -> dg.SkipReason:
        """Reloads the code location when travel.toml, a plugin, or the data's periods or columns
        have changed."""
        if ProjectFolder(path).ensure_plan().graph_version == loaded_version:
            return dg.SkipReason("The definitions are current.")
        if WEBSERVER_VARIABLE not in os.environ:
            return dg.SkipReason(f"Reload the definitions, or set {WEBSERVER_VARIABLE}.")
        _reload_code_location(os.environ[WEBSERVER_VARIABLE], files_key)
        return dg.SkipReason("The definitions were reloaded.")

    @dg.sensor(**get_options("live_release"))
    def live_release(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Updates the page of the release asset after a rollback or a promotion."""
        directory, key = ProjectFolder(path), project.get_key("release")
        if directory.is_locked():
            return dg.SensorResult(skip_reason="A run is in progress.")
        return dg.SensorResult(asset_events=build_release_events(directory, context.instance, key))

    @dg.run_status_sensor(
        run_status=dg.DagsterRunStatus.SUCCESS,
        monitored_jobs=[refresh],
        **get_options("finished_runs"),
    )
    def finished_runs(context: dg.RunStatusSensorContext) -> None:
        """Prunes the store after a refresh, and posts a held release to automation.webhook."""
        directory, run = ProjectFolder(path), context.dagster_run
        _prune_own_history(context.instance, directory)
        # Else the run stopped after reading the input, or the project has changed since.
        if directory.graph_version != run.tags.get(GRAPH_VERSION_TAG):
            return
        alert_hold(directory, directory.store.load(directory.get_entry("release")), run.run_id)
        last_read: Any = context.instance.get_latest_materialization_event(files_key)
        stamp = last_read.asset_materialization.metadata.get(INPUT_STAMP)
        is_latest_refresh = stamp and last_read.run_id == run.run_id and not run.asset_selection
        if is_latest_refresh and not directory.is_locked():
            with directory.lock():
                directory.prune(asset_names)
                directory.record_run(stamp.value)

    @dg.run_failure_sensor(**get_options("failed_runs"))
    def failed_runs(context: dg.RunFailureSensorContext) -> None:
        """Posts each failed run of this project to automation.webhook."""
        run, steps = context.dagster_run, [e.step_key for e in context.get_step_failure_events()]
        own_steps = [step for step in steps if step in step_keys]
        if own_steps or (run.job_name == refresh.name and not steps):
            alert_failure(ProjectFolder(path), run.run_id, next(iter(own_steps), None))
            _prune_own_history(context.instance, ProjectFolder(path))

    hour, minute = map(int, settings.daily_at.split(":"))

    @dg.schedule(
        name=project.get_name("daily"),
        job=refresh,
        cron_schedule=f"{minute} {hour} * * *",
        execution_timezone=project.config.timezone,
        default_status=dg.DefaultScheduleStatus[status],
    )
    def daily() -> dg.RunRequest | dg.SkipReason:
        """Launches a refresh once a day, unless nothing has changed."""
        directory = ProjectFolder(path)
        last_run = {"state": directory.compute_state(), "files": read_input_stamp(directory)}
        if directory.read_last_run() == last_run:
            return dg.SkipReason("Everything is up to date.")
        return dg.RunRequest(run_config=INFO_LOGGING, tags={INPUT_STAMP_TAG: "unsettled"})

    sensors = [new_files, new_definitions, live_release, finished_runs, failed_runs]
    return dg.Definitions(jobs=[refresh], sensors=sensors, schedules=[daily])


def _build_refresh_job(project: ProjectResource, assets: Sequence[Any]) -> Any:
    name, description = project.get_name("refresh"), "What `travel-dagster run` does."
    if not (project.config.cluster and _is_standalone(project.directory)):
        tags = project.partition_range_tags | {GRAPH_VERSION_TAG: project.directory.graph_version}
        return dg.define_asset_job(
            name, assets, description=description, tags=tags, config=INFO_LOGGING
        )

    # Celery workers cache the definitions of a code location, so they would miss new periods.
    @dg.op
    def run_command(context: dg.OpExecutionContext) -> None:
        with convert_errors():
            wait_until_settled(project.directory, context.run.tags.get(INPUT_STAMP_TAG))
        command = [sys.executable, "-m", "travel_dagster.cli", "run", project.path]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise dg.Failure(result.stderr)
        context.log.info(result.stdout)

    @dg.job(name=name, description=description, config=INFO_LOGGING)
    def refresh() -> None:
        run_command()

    return refresh


def _reload_code_location(address: str, key: dg.AssetKey) -> None:
    """Reload the code location that defines the asset `key`, through the webserver at `address`."""
    from dagster_graphql import DagsterGraphQLClient

    body = json.dumps({"query": LOCATION_QUERY, "variables": {"path": key.path}}).encode()
    request = Request(f"http://{address}/graphql", body, {"Content-Type": "application/json"})
    with urlopen(request, timeout=30) as response:
        node = json.load(response)["data"]["assetNodeOrError"]
    DagsterGraphQLClient(address).reload_repository_location(node["repository"]["location"]["name"])


def _prune_own_history(instance: dg.DagsterInstance, directory: ProjectFolder) -> None:
    """The run history of a company's deployment is never pruned."""
    if _is_standalone(directory):
        prune_run_history(instance, directory)


def _is_standalone(directory: ProjectFolder) -> bool:
    """Return whether the deployment is that of `travel-dagster ui` for this project."""
    return os.environ.get(PROJECT_VARIABLE) == str(directory.path)


def _has_active_run(instance: dg.DagsterInstance, directory: ProjectFolder, job_name: str) -> bool:
    """Also fails the runs of killed processes, which Dagster would show as running forever."""
    if directory.is_locked():
        return True
    filters = [dg.RunsFilter(job_name=job_name, statuses=UNFINISHED)]
    if not _is_standalone(directory):
        # Another executor may hold the lock only step by step, and has run monitoring of its own.
        return bool(instance.get_run_records(filters[0]))
    filters.append(dg.RunsFilter(tags={LOCK_OWNER_TAG: "run"}, statuses=UNFINISHED))
    has_active_run = False
    for record in [record for each in filters for record in instance.get_run_records(each)]:
        age = time.time() - record.update_timestamp.timestamp()
        if record.dagster_run.status == dg.DagsterRunStatus.QUEUED or age < START_TIMEOUT_SECONDS:
            has_active_run = True
        else:
            instance.report_run_failed(record.dagster_run, "Its process ended before the run did.")
    return has_active_run
