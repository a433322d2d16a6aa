"""`travel-dagster export`."""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

from travel_dagster.cli import LENGTH, PROJECT


@click.command()
@PROJECT
@click.argument(
    "what", type=click.Choice(["users", "cities", "segments", "similar", "tags", "vectors"])
)
@click.option("--out", required=True, help="A .csv or .parquet file, or a database URL.")
@click.option("--table", help="The table to replace, if --out is a database URL.")
@LENGTH
@click.option(
    "--strategy", help="A row of the leaderboard. By default the one that the release serves."
)
@click.option("--scenario", help="Where the lists will appear, such as push.")
@click.option("--city", help="Only this city. For users, the city that all of them browse.")
@click.option(
    "--at",
    type=datetime.fromisoformat,
    metavar="TIME",
    help="When the lists are for, such as 2026-03-01T09:00. By default they suit any hour.",
)
@click.option("--check-in", metavar="DATE", help="Only items available from this night on.")
@click.option("--check-out", metavar="DATE", help="The day after the last night.")
@click.option("--guests", type=click.IntRange(1), help="Only items with room for this many.")
@click.option("--min-price", type=click.FloatRange(0), help="The lowest mean nightly price.")
@click.option("--max-price", type=click.FloatRange(0), help="The highest mean nightly price.")
@click.option("--source", help="For vectors: similar_listings (the default), als or topics.")
def export(project: Path, what: str, out: str, table: str | None, **options: Any) -> None:
    """Write lists for every user, city or segment, or each item's similar items, tags or vector."""
    from travel_dagster.project.folder import ProjectFolder
    from travel_dagster.project.release import Release
    from travel_dagster.release.destinations import write_export
    from travel_dagster.release.export import DIVISIBLE, Export

    opened_project = ProjectFolder(project)
    release = Release.current(opened_project)
    if opened_project.config.cluster and what in DIVISIBLE:
        from travel_dagster.assets.cluster import require_cluster

        require_cluster()
        from travel_dagster.assets.cluster.export import export_on_cluster

        chunks = export_on_cluster(opened_project, release, what, options)
    else:
        chunks = Export(opened_project, release, **options).generate_chunks(what)
    row_count = write_export(opened_project, chunks, out, table, Path())
    # A database URL may hold a password.
    destination = f"the table {table}" if table else out
    simulated = ", which learned from simulated data" if opened_project.config.simulated else ""
    click.echo(
        f"Wrote {row_count:,} rows to {destination}, from release {release.name}{simulated}."
    )
