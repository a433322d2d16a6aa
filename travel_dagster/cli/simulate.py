"""`travel-dagster simulate`."""

from pathlib import Path

import click


@click.command()
@click.argument("output_directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--events",
    type=click.IntRange(100),
    default=30_000,
    show_default=True,
    help="The approximate number of events.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option(
    "--stays/--no-stays",
    default=True,
    show_default=True,
    help="Give each session dates and a party, and write an availability table.",
)
def simulate(output_directory: Path, events: int, seed: int, stays: bool) -> None:
    """Write every input table of a simulated marketplace."""
    from travel_dagster.project.demo import write_simulated_data

    write_simulated_data(output_directory, events, seed, stays)
    click.echo(
        f"Wrote simulated tables to {output_directory}. "
        f"Next: travel-dagster init PROJECT --data {output_directory}"
    )
