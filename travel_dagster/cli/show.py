"""`travel-dagster show`."""

import sys
from pathlib import Path

import click

from travel_dagster.cli import PROJECT


@click.command()
@PROJECT
@click.argument("asset")
@click.option(
    "--period",
    help="The date on which the period starts, or the beginning of it. By default the newest.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "libsvm"]),
    default="table",
    show_default=True,
    help="csv prints every row; libsvm prints training samples in XGBoost's text format.",
)
@click.option(
    "--rows",
    type=click.IntRange(1),
    default=40,
    show_default=True,
    help="How many rows a table shows.",
)
def show(project: Path, asset: str, period: str | None, form: str, rows: int) -> None:
    """Print an asset, such as events, items, users or leaderboard."""
    from travel_dagster.cli._terminal import print_csv, print_table
    from travel_dagster.project.folder import ProjectFolder
    from travel_dagster.project.stored import AssetLoader
    from travel_dagster.report.views import format_libsvm_lines, summarise_entry

    directory = ProjectFolder(project)
    stored, entry = AssetLoader(directory), directory.get_entry(asset, period)
    if form == "libsvm":
        sys.stdout.writelines(format_libsvm_lines(stored, entry))
        return
    summary = summarise_entry(stored, entry)
    if form == "csv":
        print_csv(summary.table)
        return
    print_table(summary.table.head(rows))
    total, label = summary.table.height, ", simulated" * directory.config.simulated
    click.echo(f"\n{min(rows, total):,} of {total:,} rows{label}")
    for name, value in summary.figures.items():
        click.echo(f"{name}: {value}")
