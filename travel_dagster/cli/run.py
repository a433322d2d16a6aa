"""`travel-dagster run`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from travel_dagster.cli import PROJECT
from travel_dagster.cli._startup import reduce_garbage_collection

if TYPE_CHECKING:
    from travel_dagster.project.folder import ProjectFolder

WORKER_MODULES = ("travel_dagster.ingest.suites", "great_expectations", "matplotlib.figure")
"""A second process imports these while this one imports Dagster and reads the input."""
HELD_EXIT_CODE = 3
"""1 is a failed run, and 2 a usage error."""


@click.command()
@PROJECT
@click.option(
    "--fail-on-hold",
    is_flag=True,
    help=f"Exit with status {HELD_EXIT_CODE} if the gate holds the release back.",
)
@reduce_garbage_collection()
def run(project: Path, fail_on_hold: bool) -> None:
    """Materialize what is missing or stale, measure it, and publish."""
    from travel_dagster.cli._terminal import print_results
    from travel_dagster.project.folder import ProjectFolder
    from travel_dagster.release.alerts import alert_failure, alert_hold

    opened_project = ProjectFolder(project)
    try:
        is_up_to_date = opened_project.is_up_to_date()
        if is_up_to_date:
            click.echo("Everything is up to date.", err=True)
        else:
            click.echo("Reading the input files…", err=True)
            _materialize_project(opened_project)
    except Exception:
        alert_failure(opened_project)
        raise
    decision = opened_project.store.load(opened_project.get_entry("release"))
    if not is_up_to_date:
        alert_hold(opened_project, decision)
    print_results(opened_project)
    if fail_on_hold and decision["outcome"] == "held":
        raise click.exceptions.Exit(HELD_EXIT_CODE)


def _materialize_project(project: "ProjectFolder") -> None:
    from travel_dagster.cli._terminal import print_long_steps, print_progress
    from travel_dagster.core.executors import start_worker_process
    from travel_dagster.release.arrivals import read_input_stamp

    with ExitStack() as stack:
        stack.enter_context(print_long_steps())
        if project.read_last_run().get("files") != read_input_stamp(project):
            project.executor = stack.enter_context(start_worker_process(WORKER_MODULES))
        from travel_dagster.assets.launch import materialize_everything

        materialize_everything(project, print_progress)
