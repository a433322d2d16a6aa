"""`travel-dagster off-policy`."""

from pathlib import Path

import click

from travel_dagster.cli import FORMAT, PROJECT


@click.command("off-policy")
@PROJECT
@click.argument("strategy")
@click.option("--scenario", help="Use only the lists of this scenario.")
@FORMAT
def off_policy(project: Path, strategy: str, scenario: str | None, form: str) -> None:
    """Estimate what the exploration slot would have earned if STRATEGY had filled it."""
    from travel_dagster.cli._terminal import print_csv, print_table
    from travel_dagster.project.folder import ProjectFolder
    from travel_dagster.service.policy_replay import estimate_off_policy

    summary = estimate_off_policy(ProjectFolder(project), strategy, scenario)
    if form == "csv":
        print_csv(summary.table)
        return
    click.echo(click.wrap_text(str(summary.figures["verdict"]), 100) + "\n")
    estimates = summary.table.drop_nulls("estimator")
    if estimates.height:
        print_table(estimates.drop("lists", "effective_sample_size", "tied_share", "refusal"))
    for metric, refusal in summary.table.drop_nulls("refusal").select("metric", "refusal").rows():
        click.echo(f"No estimate of {metric}. {refusal}")
