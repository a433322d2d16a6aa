"""`travel-dagster export-backtest`."""

from pathlib import Path

import click

from travel_dagster.cli import PROJECT


@click.command()
@PROJECT
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="A new directory.",
)
@click.option("--strategy", default="default", show_default=True, help="Whose samples to write.")
@click.option(
    "--candidates", is_flag=True, help="Also write each request's candidates with their features."
)
def export_backtest(project: Path, out: Path, strategy: str, candidates: bool) -> None:
    """Write the backtest's requests and the training samples, for a model trained elsewhere."""
    from travel_dagster.experiments.backtest_export import write_backtest
    from travel_dagster.project.folder import ProjectFolder

    row_counts = write_backtest(ProjectFolder(project), out, strategy, candidates)
    for table, row_count in row_counts.items():
        click.echo(f"Wrote {row_count:,} rows to {out / table}")
