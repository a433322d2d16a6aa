"""`travel-dagster ab-test`."""

from pathlib import Path

import click

from travel_dagster.cli import FORMAT, PROJECT


@click.command("ab-test")
@PROJECT
@click.option(
    "--effect",
    type=float,
    help="The relative change to detect, for the users and days needed. By default 0.1, or 10%.",
)
@click.option("--plan", is_flag=True, help="Estimate the users and days before a test starts.")
@click.option("--scenario", help="With --plan, the scenario to test. By default guess_you_like.")
@FORMAT
def ab_test(
    project: Path, effect: float | None, plan: bool, scenario: str | None, form: str
) -> None:
    """Print the results of A/B tests from the served log. Nothing is trained or published."""
    from travel_dagster.cli._terminal import print_csv, print_table
    from travel_dagster.evaluation.online.ab_test import DEFAULT_EFFECT
    from travel_dagster.evaluation.online.summary import format_table, format_test_tables
    from travel_dagster.project.folder import ProjectFolder
    from travel_dagster.service.live_traffic import LiveTraffic

    if scenario and not plan:
        raise click.UsageError("--scenario applies only with --plan.")
    traffic = LiveTraffic(ProjectFolder(project))
    effect = DEFAULT_EFFECT if effect is None else effect
    summary = traffic.plan_test(effect, scenario) if plan else traffic.summarise_tests(effect)
    if form == "csv":
        print_csv(summary.table)
        return
    click.echo(click.wrap_text(str(summary.figures["verdict"]), 100))
    tables = {"Plan": format_table(summary.table)} if plan else format_test_tables(summary.table)
    for title, table in tables.items():
        click.echo(f"\n{title}")
        print_table(table)
