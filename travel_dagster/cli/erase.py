"""`travel-dagster erase`."""

from pathlib import Path

import click

from travel_dagster.cli import PROJECT
from travel_dagster.errors import TravelError


@click.command()
@PROJECT
@click.argument("user_ids", metavar="USER_ID...", nargs=-1)
@click.option(
    "--session",
    "session_ids",
    metavar="SESSION_ID",
    multiple=True,
    help="Also erase what this session did while logged out. Can be repeated.",
)
def erase(project: Path, user_ids: tuple[str, ...], session_ids: tuple[str, ...]) -> None:
    """Remove users from everything that the project stores, and keep them out of later runs.

    This cannot be undone. Put `--` before an id that starts with a dash.
    """
    from travel_dagster.project.folder import ProjectFolder
    from travel_dagster.release.erasure import erase_from_project, format_count
    from travel_dagster.service.erasure import erase_from_service

    visitor_ids = _parse_visitor_ids(user_ids, session_ids)
    loaded_project = ProjectFolder(project)
    if loaded_project.is_locked():
        click.echo("Waiting for the current run to finish.", err=True)
    with loaded_project.lock():
        report = erase_from_project(loaded_project, visitor_ids)
        erase_from_service(loaded_project, visitor_ids, report)

    click.echo(f"Later runs and the service leave out {format_count(len(visitor_ids), 'user')}.")
    if report.removed:
        click.echo("\nRemoved:")
    for location, summary in report.removed.items():
        click.echo(f"  {location}: {summary}")
    click.echo("\nNot reached:")
    for description in report.not_reached:
        click.echo(f"  {description}")
    if report.failed:
        failures = "".join(f"\n  {location}: {error}" for location, error in report.failed.items())
        raise TravelError(f"The erasure is incomplete. Fix these and repeat it:{failures}")


def _parse_visitor_ids(user_ids: tuple[str, ...], session_ids: tuple[str, ...]) -> set[str]:
    from travel_dagster.dataset.schema import get_visitor_id

    if not user_ids and not session_ids:
        raise click.UsageError("Give at least one USER_ID or --session.")
    visitor_ids = set()
    id_pairs = [(text, "") for text in user_ids] + [("", text) for text in session_ids]
    for user_id, session_id in id_pairs:
        visitor_id = get_visitor_id(user_id.strip() or None, session_id.strip() or None)
        if visitor_id is None:
            raise TravelError(
                f"{user_id or session_id!r} is blank or a placeholder, so it names no one user."
            )
        visitor_ids.add(visitor_id)
    return visitor_ids
