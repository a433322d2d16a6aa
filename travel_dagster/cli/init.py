"""`travel-dagster init`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from travel_dagster.cli import PROJECT

if TYPE_CHECKING:
    from travel_dagster.ingest.inference import Question


def _parse_assignments(
    context: click.Context, option: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, str]:
    for assignment in assignments:
        if "=" not in assignment:
            raise click.BadParameter(f"{assignment!r} is not of the form {option.metavar}.")
    return dict(assignment.split("=", 1) for assignment in assignments)


@click.command()
@PROJECT
@click.option(
    "--data",
    required=True,
    metavar="PATH|URL",
    help="A directory, a file, a zip archive, or a database such as sqlite:///FILE.",
)
@click.option(
    "--timezone", default="UTC", show_default=True, help="The zone of times without an offset."
)
@click.option("--encoding", help="The encoding of text files that are not UTF-8, such as gbk.")
@click.option("--date-format", help="A pattern such as %d/%m/%Y, if the log's dates are ambiguous.")
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="ROLE=NAME",
    callback=_parse_assignments,
    help="The column for a role, as in item_id=hotel or items.name=title. Repeatable.",
)
@click.option(
    "--event",
    "event_types",
    multiple=True,
    metavar="VALUE=TYPE",
    callback=_parse_assignments,
    help="The type of an event, as in 4=purchase or ping=skip. Repeatable.",
)
def init(
    project: Path,
    data: str,
    timezone: str,
    encoding: str | None,
    date_format: str | None,
    columns: dict[str, str],
    event_types: dict[str, str],
) -> None:
    """Infer the tables and columns of your data, and write PROJECT/travel.toml."""
    from travel_dagster.ingest.database import is_database_url, split_password
    from travel_dagster.ingest.inference import Answers
    from travel_dagster.project.starter import init_project

    data, variables = split_password(data) if is_database_url(data) else (data, {})
    os.environ.update(variables)
    init_project(
        project,
        data,
        timezone,
        encoding=encoding,
        date_format=date_format,
        answers=Answers(columns, event_types),
        ask=_prompt_for_answer if sys.stdin.isatty() else None,
        report=click.echo,
    )
    for name in variables:
        click.echo(f"The password is not stored. Set the environment variable {name} to it.")
    click.echo(f"Wrote {project / 'travel.toml'}. Next: travel-dagster run {project}")


def _prompt_for_answer(question: "Question") -> str:
    click.echo(question.format_choices())
    return click.prompt("Answer", type=click.Choice(list(question.choices)), show_choices=False)
