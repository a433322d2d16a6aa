"""`travel-dagster history`."""

from pathlib import Path

import click

from travel_dagster.cli import FORMAT, PROJECT


@click.command()
@PROJECT
@click.argument("result", type=int, required=False)
@click.option("--strategy", default="default", show_default=True, help="Whose NDCG to list.")
@click.option("--name", help="Give RESULT, by default the latest run's, this name.")
@click.option("--note", help="Store this note with RESULT.")
@click.option("--mlflow", is_flag=True, help="Log RESULT to MLflow.")
@FORMAT
def history(
    project: Path, result: int | None, strategy: str, mlflow: bool, form: str, **labels: str | None
) -> None:
    """List past results with what changed, or print one RESULT with its settings."""
    import polars as pl
    import tomlkit

    from travel_dagster.cli._terminal import print_csv, print_table
    from travel_dagster.experiments.history import build_history, build_standings
    from travel_dagster.experiments.results import find_result
    from travel_dagster.experiments.tracking import log_to_mlflow
    from travel_dagster.project.folder import ProjectFolder

    directory = ProjectFolder(project)
    selected = find_result(directory, result)
    new_labels = {key: text for key, text in labels.items() if text is not None}
    if new_labels:
        selected = selected.annotate(**new_labels)
    if mlflow:
        run_id = log_to_mlflow(selected, directory.path.name)
        click.echo(f"Logged result {selected.number} as the MLflow run {run_id}.", err=True)
    facts = selected.facts
    table = build_history(directory, strategy) if result is None else build_standings(facts)
    if form == "csv":
        print_csv(table)
        return
    if directory.config.simulated:
        click.echo("Measured on simulated data.\n")
    if result is not None:
        print_table(table)
        click.echo(
            "\n# {time}, data {data} up to {last_day}, code {code}, seed {seed}".format(**facts)
        )
        for key in ("name", "note", "commit"):
            if facts.get(key):
                click.echo(f"# {key}: {' '.join(facts[key].split())}")
        click.echo(tomlkit.dumps(facts["settings"]), nl=False)
        return
    print_table(
        table.with_columns(
            result=pl.format(
                "{}{}",
                "result",
                pl.when("current").then(pl.lit(" (current)")).otherwise(pl.lit("")),
            ),
            time=pl.col("time").str.slice(0, 16).str.replace("T", " "),
            commit=pl.col("commit").cast(pl.String).str.replace(r"^(.{8})\w*", "$1"),
        )
        .drop("current", "changed", *(each.name for each in table if each.dtype == pl.Null))
        .rename({"time": "time (UTC)", "ndcg": f"NDCG of {strategy}", "leader_ndcg": "its NDCG"})
    )
    for number, changed in table.filter(pl.col("changed") != "").select("result", "changed").rows():
        click.echo(f"{number}: {changed}")
