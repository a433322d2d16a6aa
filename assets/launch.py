"""`travel-dagster run`: one Dagster run over every asset and period."""

import sqlite3
from collections.abc import Collection, Sequence
from contextlib import ExitStack

import dagster as dg
import sqlalchemy.exc

from travel_dagster.assets.cluster import require_cluster
from travel_dagster.assets.definitions import EVERYTHING, build_asset_definitions
from travel_dagster.assets.inputs import report_unreadable_table
from travel_dagster.assets.instance import NO_LOGGING, open_instance, prune_run_history
from travel_dagster.assets.resources import LOCK_OWNER_TAG, Progress, ProjectResource
from travel_dagster.assets.sqlite_tuning import reuse_connections
from travel_dagster.core.progress import log_progress
from travel_dagster.errors import TableError, TravelError
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.release.arrivals import read_input_stamp
from travel_dagster.release.catalogue import LIVE_CATALOGUE

LOCK_OWNER = "run"
INTERRUPTED = "The run was stopped. What it had finished is kept for the next one."


def materialize_everything(project: ProjectFolder, progress: Progress | None = None) -> bool:
    """Bring every asset up to date, after any other run of `project` has ended.

    Returns:
        False if there was nothing to do.
    """
    with project.lock(), project.lock_for(LOCK_OWNER):
        input_stamp = read_input_stamp(project)
        if project.is_up_to_date():
            project.record_run(input_stamp)
            return False
        with ExitStack() as stack:
            try:
                with log_progress(lambda: "input_files: still reading"):
                    stack.enter_context(project.pin_inputs())
            except TableError as error:
                with open_instance(project) as instance:
                    report_unreadable_table(instance, dg.AssetKey(error.table), error)
                raise
            asset_names = _materialize_assets(project, progress)
        project.prune(asset_names)
        project.record_run(input_stamp)
    return True


def _materialize_assets(project: ProjectFolder, progress: Progress | None) -> set[str]:
    """Return the names of the materialized assets."""
    definitions = build_asset_definitions(ProjectResource.from_directory(project, (), progress))
    job = definitions.resolve_job_def(EVERYTHING)
    groups = {spec.key.path[-1]: spec.group_name for spec in definitions.resolve_all_asset_specs()}
    if not project.config.cluster:
        _execute_in_process(project, job)
        return set(groups)
    require_cluster()
    from travel_dagster.assets.cluster.materialize import materialize_on_cluster
    from travel_dagster.assets.cluster.settings import check_servers

    check_servers()
    # The assets that read or write the project's files stay in this process.
    first = {name for name, group in groups.items() if group == "inputs"} | {LIVE_CATALOGUE}
    last = {name for name, group in groups.items() if group == "release"} - first
    last |= {"ab_test", "experiments"}
    _execute_in_process(project, job, first)
    shards = materialize_on_cluster(project, groups.keys() - first - last, groups.keys(), progress)
    _execute_in_process(project, job, last)
    return groups.keys() | shards


def _execute_in_process(
    project: ProjectFolder, job: dg.JobDefinition, assets: Collection[str] = ()
) -> None:
    try:
        with reuse_connections(project.dagster_directory), open_instance(project) as instance:
            result = job.execute_in_process(
                NO_LOGGING,
                instance,
                raise_on_error=False,
                asset_selection=[dg.AssetKey(name) for name in assets] or None,
                tags={LOCK_OWNER_TAG: LOCK_OWNER},
            )
            prune_run_history(instance, project)
    except (sqlalchemy.exc.OperationalError, sqlite3.OperationalError) as error:
        cause = str(error).splitlines()[0]
        raise TravelError(
            f"The run history in {project.dagster_directory} cannot be written; is the disk "
            f"full? {cause}"
        ) from None
    raise_on_failure(result.all_events)


def raise_on_failure(events: Sequence[dg.DagsterEvent]) -> None:
    """Raise the cause of the run with `events`, unless it succeeded."""
    if any(event.event_type == dg.DagsterEventType.RUN_SUCCESS for event in events):
        return
    causes = [get_failure_cause(event) for event in events if event.is_step_failure]
    for cause in causes:
        if not isinstance(cause, TravelError):
            raise cause
    raise TravelError("\n".join(dict.fromkeys(map(str, causes))) or INTERRUPTED)


def get_failure_cause(event: dg.DagsterEvent) -> Exception:
    """Return the cause of a step failure `event`: a TravelError if the user can fix it."""
    failure = event.step_failure_data
    if failure.user_failure_data:
        return TravelError(failure.user_failure_data.description)
    assert failure.error is not None
    cause = failure.error.cause or failure.error
    if cause.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt"):
        return TravelError(INTERRUPTED)
    if cause.cls_name in ("OSError", "PermissionError", "TravelError"):
        return TravelError(f"{event.step_key} failed: {cause.message.strip()}")
    return RuntimeError(f"{event.step_key} failed:\n{cause.to_string()}")
