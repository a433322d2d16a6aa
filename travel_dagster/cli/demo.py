"""`travel-dagster demo`."""

from pathlib import Path

import click

from travel_dagster.cli.run import run


@click.command()
@click.argument("project", default="demo", type=click.Path(file_okay=False, path_type=Path))
@click.pass_context
def demo(context: click.Context, project: Path) -> None:
    """Make a project on simulated data and run it."""
    from travel_dagster.project.demo import ensure_demo

    context.invoke(run, project=ensure_demo(project))
    click.echo(f"See it in Dagster with: travel-dagster ui {project}")
