"""`travel-dagster import-scores`."""

from pathlib import Path

import click

from travel_dagster.cli import FORMAT, INPUT_FILE, PROJECT


@click.command()
@PROJECT
@click.argument("scores", type=INPUT_FILE)
@click.option("--name", default="imported", show_default=True, help="The name of the new row.")
@click.option("--note", default="", help="A note to store with the result.")
@click.option(
    "--strategy",
    default="default",
    show_default=True,
    help="The strategy whose requests were exported. The scores are compared with it.",
)
@FORMAT
def import_scores(
    project: Path, scores: Path, name: str, note: str, strategy: str, form: str
) -> None:
    """Measure SCORES, a file of request_id, item_id and score, as a row of the leaderboard."""
    from travel_dagster.cli._terminal import print_csv, print_table
    from travel_dagster.experiments import imported_scores
    from travel_dagster.project.folder import ProjectFolder
    from travel_dagster.project.stored import AssetLoader

    stored = AssetLoader(ProjectFolder(project))
    trial = imported_scores.import_scores(stored, scores, name, note, strategy)
    if form == "csv":
        print_csv(trial.leaderboard)
    else:
        columns = ("strategy", "ndcg", "^ndcg_gain.*$", "baseline", "hit_rate", "leakage")
        print_table(trial.leaderboard.select(columns))
    click.echo(f"\n{trial.sentence}", err=form == "csv")
