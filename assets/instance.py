"""A project's own Dagster instance, which holds its run history."""

from pathlib import Path

import dagster as dg

from travel_dagster.assets.cluster import require_cluster
from travel_dagster.config.cluster import POSTGRES_VARIABLE
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.store.files import remove_path, write_text

PROJECT_VARIABLE = "TRAVEL_DAGSTER_PROJECT"
WEBSERVER_VARIABLE = "TRAVEL_DAGSTER_WEBSERVER"
"""HOST:PORT of the Dagster webserver, through which a sensor reloads the definitions."""
KEPT_RUNS = 20
# Run configs. The default level prints a line for every engine event.
NO_LOGGING = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
INFO_LOGGING = {"loggers": {"console": {"config": {"log_level": "INFO"}}}}
NO_COMPUTE_LOGS = {
    "module": "dagster.core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}
SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
retention:
  sensor:
    purge_after_days:
      skipped: 7
"""
CLUSTER_SETTINGS = f"""\
{SETTINGS}storage:
  postgres:
    postgres_url:
      env: {POSTGRES_VARIABLE}
"""


def ensure_dagster_home(project: ProjectFolder) -> Path:
    """Return the directory of the project's instance, after writing its dagster.yaml if missing."""
    home, settings = project.dagster_directory, SETTINGS
    if project.config.cluster:
        require_cluster()
        home, settings = home / "cluster", CLUSTER_SETTINGS
    if not (home / "dagster.yaml").exists():
        write_text(home / "dagster.yaml", settings)
    return home


def open_instance(project: ProjectFolder) -> dg.DagsterInstance:
    """Return the project's instance. It does not capture stdout, which shows a run's progress."""
    home = ensure_dagster_home(project)
    return dg.DagsterInstance.local_temp(str(home), {"compute_logs": NO_COMPUTE_LOGS})


def prune_run_history(instance: dg.DagsterInstance, project: ProjectFolder) -> None:
    """Delete the finished runs of the project's own `instance` beyond the newest `KEPT_RUNS`.

    The run of an asset's latest materialization stays, because the UI takes its status from it.
    """
    old_runs = [record.dagster_run for record in instance.get_run_records()[KEPT_RUNS:]]
    if not old_runs:
        return
    events = [record.asset_entry.last_materialization for record in instance.get_asset_records()]
    needed_ids = {event.run_id for event in events if event}
    home = ensure_dagster_home(project)
    for run in old_runs:
        if run.is_finished and run.run_id not in needed_ids:
            instance.delete_run(run.run_id)
            # Dagster empties the run's database, but leaves its file and the captured output.
            for path in [
                *home.glob(f"history/runs/{run.run_id}.db*"),
                home / "storage" / run.run_id,
            ]:
                remove_path(path)
