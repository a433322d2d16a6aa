"""`travel-dagster promote`."""

from pathlib import Path

import click

from travel_dagster.cli import PROJECT
from travel_dagster.cli._live_release import show_live_release


@click.command()
@PROJECT
@click.argument("release", required=False)
def promote(project: Path, release: str | None) -> None:
    """Make a release live although the gate held it back. By default the newest."""
    from travel_dagster.project.folder import ProjectFolder
    from travel_dagster.release.log import ReleaseLog

    opened_project = ProjectFolder(project)
    click.echo(f"{ReleaseLog(opened_project).promote(release)} is live.")
    show_live_release(opened_project)
