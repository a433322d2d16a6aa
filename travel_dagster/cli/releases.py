"""`travel-dagster releases`."""

from pathlib import Path

import click

from travel_dagster.cli import PROJECT


@click.command()
@PROJECT
@click.option(
    "--log",
    "show_all",
    is_flag=True,
    help="Print every decision ever made instead, oldest first.",
)
def releases(project: Path, show_all: bool) -> None:
    """List the releases that are kept, and why each is live or not."""
    from travel_dagster.project.folder import ProjectFolder
    from travel_dagster.release.log import NO_RELEASE, ReleaseLog

    log = ReleaseLog(ProjectFolder(project))
    decisions = log.read_decisions() if show_all else list(log.list_retained().values())
    if not decisions:
        click.echo(NO_RELEASE)
    for decision in decisions:
        is_replaced = not show_all and decision.outcome == "live" and decision.release != log.live
        state = "replaced" if is_replaced else decision.outcome
        heading = f"{decision.release}  {state:9}  {decision.at}"
        description = log.read_description(decision.release) or {}
        if description:
            heading += f"  serves {description['serves']}"
        if description.get("ndcg") is not None:
            heading += f", NDCG {description['ndcg']:.4f}"
        click.echo(f"{heading}\n{click.wrap_text(decision.reason, 100, '    ', '    ')}")
