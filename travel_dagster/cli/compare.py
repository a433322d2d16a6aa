"""`travel-dagster compare`."""

from pathlib import Path

import click

from travel_dagster.cli import FORMAT, PROJECT


@click.command()
@PROJECT
@click.argument("a")
@click.argument("b")
@click.option(
    "--metric",
    help="A leaderboard metric, such as hit_rate, mrr, auc, revenue or one of your own.",
    default="ndcg",
    show_default=True,
)
@click.option(
    "--track",
    help="The kind of request: replayed, logged, deals or a scenario. By default the first on "
    "which both were measured.",
)
@click.option(
    "--comparisons",
    type=click.IntRange(1),
    help="How many to allow for. By default, one for every other recipe ever measured on these "
    "requests.",
)
@FORMAT
def compare(
    project: Path,
    a: str,
    b: str,
    metric: str,
    track: str | None,
    comparisons: int | None,
    form: str,
) -> None:
    """Say whether strategy A is better than B, overall and by period and segment.

    NAME@3 is that strategy as it was in result 3 of `history`.
    """
    from travel_dagster.cli._terminal import print_csv, print_table
    from travel_dagster.experiments.comparison import compare_results
    from travel_dagster.project.folder import ProjectFolder

    directory = ProjectFolder(project)
    finding = compare_results(directory, a, b, metric, track, comparisons)
    table = finding.comparison.table
    if form == "csv":
        print_csv(table)
    else:
        simulated = " of simulated data" * directory.config.simulated
        click.echo(f"{metric} on {finding.track} requests{simulated}\n")
        # The spaces keep a strategy from taking another column's name.
        print_table(table.rename({"mean_a": f" {a}", "mean_b": f" {b}"}))
    click.echo("\n".join(["", finding.comparison.sentence, *finding.notes]), err=form == "csv")
