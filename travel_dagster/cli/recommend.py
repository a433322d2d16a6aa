"""`travel-dagster recommend`."""

from contextlib import nullcontext
from pathlib import Path

import click

from travel_dagster.cli import INPUT_FILE, LENGTH, OUT, PROJECT, validate_output_path
from travel_dagster.cli._startup import hide_scikit_learn, reduce_garbage_collection


@click.command()
@PROJECT
@click.option(
    "--requests",
    type=INPUT_FILE,
    required=True,
    help="request_id, timestamp, and what is known of each.",
)
@click.option("--recent", type=INPUT_FILE, help="Events newer than the release.")
@click.option(
    "--candidates",
    type=INPUT_FILE,
    help="Your own items to rerank: request_id, item_id, position and logged features.",
)
@click.option(
    "--strategy", help="A row of the leaderboard. By default each request's scenario decides."
)
@LENGTH
@OUT
@reduce_garbage_collection()
def recommend(
    project: Path,
    requests: Path,
    recent: Path | None,
    candidates: Path | None,
    strategy: str | None,
    k: int,
    out: Path,
) -> None:
    """Answer a file of requests from the current release."""
    from travel_dagster.ingest.readers import read_table
    from travel_dagster.project.folder import ProjectFolder
    from travel_dagster.project.release import Release
    from travel_dagster.release.candidates import load_candidates
    from travel_dagster.release.chunked_files import write_chunks
    from travel_dagster.release.recommend import generate_recommendations
    from travel_dagster.release.recommend import recommend as answer_requests

    validate_output_path(out, requests, recent, candidates)
    project_folder = ProjectFolder(project)
    config, release = project_folder.config, Release.current(project_folder)
    timezone, column_types = release.places.timezone, release.get_column_types()
    request_table = read_table(requests, "requests", timezone, column_types)
    events = read_table(recent, "events", timezone, column_types) if recent else None
    offered = load_candidates(release, candidates) if candidates else None
    # A plugin may need scikit-learn.
    with nullcontext() if release.plugins.files else hide_scikit_learn():
        if offered is None:
            parts = generate_recommendations(release, request_table, events, strategy, k, config)
        else:  # These lists are no larger than the candidates, which are in memory already.
            lists = answer_requests(release, request_table, events, offered, strategy, k, config)
            parts = iter([lists])
        row_count = write_chunks(parts, out)
    click.echo(
        f"Wrote {row_count:,} rows for {request_table.height:,} requests to {out}, "
        f"from release {release.name}."
    )
    if offered is not None and "degraded" in lists:
        columns = lists["degraded"].str.split("|").explode().drop_nulls().unique().sort()
        click.echo(
            f"The lists are degraded: {candidates} lacks columns that the reranker relies on: "
            f"{', '.join(columns)}. Add them, or use --strategy logged_order.",
            err=True,
        )
    request_times = request_table["timestamp"].dt.epoch("us")
    early_count = (request_times <= release.description["last_event"]).sum()
    if early_count:
        click.echo(
            f"{early_count:,} requests are older than the release's last event, "
            "so its models have seen their future."
        )
