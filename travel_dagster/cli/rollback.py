"""`travel-dagster rollback`."""

from pathlib import Path

import click

from travel_dagster.cli import PROJECT
from travel_dagster.cli._live_release import show_live_release


@click.command()
@PROJECT
@click.argument("release", required=False)
def rollback(project: Path, release: str | None) -> None:
    """Withdraw the live release, and restore the one before it or the one named."""
    from travel_dagster.project.folder import ProjectFolder
    from travel_dagster.release.log import ReleaseLog

    opened_project = ProjectFolder(project)
    name = ReleaseLog(opened_project).roll_back(release)
    click.echo(
        f"{name} is live. It stays so until new data or settings give a release that passes "
        "the gate."
    )
    show_live_release(opened_project)
