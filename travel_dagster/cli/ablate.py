"""`travel-dagster ablate`."""

from pathlib import Path

import click

from travel_dagster.cli import FORMAT, PROJECT


@click.command()
@PROJECT
@click.argument("strategy", default="default")
@click.option(
    "--only",
    multiple=True,
    help="A source or feature group to leave out. Repeatable; by default each.",
)
@click.option(
    "--periods",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="How many to measure on.",
)
@FORMAT
def ablate(project: Path, strategy: str, only: tuple[str, ...], periods: int, form: str) -> None:
    """Retrain STRATEGY without each source and feature group, to see what each adds.

    It trains once for each part. `show PROJECT ablation` prints the estimate that every run makes.
    """
    from travel_dagster.cli._terminal import print_csv, print_table
    from travel_dagster.evaluation.ablation import format_ablation_verdict
    from travel_dagster.experiments.ablation import run_ablation
    from travel_dagster.project.folder import ProjectFolder

    directory = ProjectFolder(project)
    table = run_ablation(directory, strategy, only, periods, _print_progress)
    if form == "csv":
        print_csv(table)
    else:
        print_table(table)
        prefix = "On simulated data. " if directory.config.simulated else ""
        click.echo(f"\n{prefix}{format_ablation_verdict(table)}")


def _print_progress(label: str, ndcg: float) -> None:
    click.echo(f"NDCG {ndcg:.4f} {label}", err=True)
