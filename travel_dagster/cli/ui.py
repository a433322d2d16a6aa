"""`travel-dagster ui`."""

import os
import sys
from pathlib import Path

import click

from travel_dagster.cli import PROJECT


@click.command()
@PROJECT
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
def ui(project: Path, port: int) -> None:
    """Open the project in the Dagster UI, with its daemon."""
    from travel_dagster.assets import instance
    from travel_dagster.project.folder import ProjectFolder

    directory, address = ProjectFolder(project), f"127.0.0.1:{port}"
    home, period_count = instance.ensure_dagster_home(directory), len(directory.plan.periods)
    os.environ["DAGSTER_HOME"] = str(home)
    os.environ[instance.PROJECT_VARIABLE] = str(directory.path)
    os.environ[instance.WEBSERVER_VARIABLE] = address
    click.echo(f"The UI of {period_count} periods will be at http://{address}. Ctrl-C stops it.")
    os.chdir(home)
    command = [sys.executable, "-W", "ignore:Function `dev_command`", "-m", "dagster", "dev"]
    command += ["--module-name", "travel_dagster.assets.workspace"]
    os.execv(sys.executable, [*command, "--port", str(port), "--log-level", "warning"])
