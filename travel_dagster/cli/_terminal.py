"""Tables, progress and results in the terminal."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table

from travel_dagster.core import progress
from travel_dagster.evaluation.metrics.base import describe_metrics
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.store.files import format_csv

METRIC_HEADINGS = {
    "on seen": "ndcg_seen",
    "on new": "ndcg_new",
    "hit rate": "hit_rate",
    "MRR": "mrr",
    "AUC": "auc",
    "recall": "candidate_recall",
    "coverage": "catalogue_coverage",
    "revenue": "revenue",
    "diversity": "diversity",
}


def print_table(table: pl.DataFrame) -> None:
    view = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name, data_type in table.schema.items():
        justify: Any = "right" if data_type.is_numeric() else "left"
        view.add_column(_format_cell(name), justify=justify, no_wrap=True, max_width=60)
    for row in table.iter_rows():
        view.add_row(*map(_format_cell, row))
    # A wide table overflows the terminal instead of being truncated.
    Console(markup=False, emoji=False, highlight=False, width=100_000, file=sys.stdout).print(view)


def print_csv(table: pl.DataFrame) -> None:
    click.echo(format_csv(table).encode(), nl=False)


def print_progress(asset: str, computed_count: int, period_count: int, seconds: float) -> None:
    if computed_count:
        periods = f", {computed_count} of {period_count} periods" if period_count > 1 else ""
        click.echo(f"{seconds:7.1f} s  {asset}{periods}", err=True)


@contextmanager
def print_long_steps() -> Iterator[None]:
    """Within the block, print the messages of `log_progress` to stderr."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("      …    %(message)s"))
    progress.logger.setLevel(logging.INFO)
    progress.logger.addHandler(handler)
    try:
        yield
    finally:
        progress.logger.removeHandler(handler)


def print_results(project: ProjectFolder) -> None:
    """Print the leaderboards, the warnings and the gate's decision of the last run."""
    plan = project.plan
    _print_leaderboards(project)
    click.echo()
    if plan.lacks_browsing_city:
        click.echo(
            "The log has no browsing city, so a replayed request browses the city of its target."
        )
    for requirement, names in plan.left_out_by_need.items():
        click.echo(f"Left out for want of {requirement}: {', '.join(names)}.")
    for asset, check in project.list_warnings():
        click.echo(f"Warning, {asset} ({check.name}): {check.message}")
    release = project.store.load(project.get_entry("release"))["figures"]
    click.echo(f"{release['decision']}\nRelease: {release['live']}\nReport: {project.report}")


def _print_leaderboards(project: ProjectFolder) -> None:
    leaderboard = project.store.load(project.get_entry("leaderboard"))["table"]
    if leaderboard.is_empty():
        click.echo("\nNothing could be measured: that takes target events in at least two periods.")
    simulated = " of simulated data" if project.config.simulated else ""
    ndcg = pl.col("ndcg").alias(f"NDCG@{project.config.evaluation.k}")
    plugin_metrics = describe_metrics(project.plugins).keys() - describe_metrics().keys()
    headings = METRIC_HEADINGS | {name: name for name in sorted(plugin_metrics)}
    scenario_rows = []
    for (name,), rows in leaderboard.partition_by("track", as_dict=True).items():
        track = project.plan.evaluation_tracks[name]
        if track.scenario:
            scenario_rows.append(rows.filter(pl.col("strategy") != pl.col("baseline")))
            continue
        click.echo(f"\nLeaderboard on {rows['requests'][0]:,} {track.request_label}{simulated}")
        omitted = set() if track.learns_from == "impressions" else {"mrr"}
        omitted |= {column.name for column in rows if column.count() == 0}
        if "ndcg_seen" in omitted:
            omitted.add("ndcg_new")
        metrics = {key: column for key, column in headings.items() if column not in omitted}
        print_table(rows.select("strategy", ndcg, _format_gains(rows), **metrics))
    if scenario_rows:
        rows = pl.concat(scenario_rows)
        click.echo(f"\nItem-based scenarios, on replayed requests{simulated}")
        scenario = pl.col("track").alias("scenario")
        print_table(rows.select(scenario, "strategy", "requests", ndcg, _format_gains(rows)))


def _format_gains(rows: pl.DataFrame) -> pl.Series:
    intervals = rows.select("ndcg_gain", "ndcg_gain_low", "ndcg_gain_high").rows()
    cells = [f"{gain:+.4f} [{low:+.4f}, {high:+.4f}]" for gain, low, high in intervals]
    return pl.Series(f"over {rows['baseline'][0]} (95%)", cells)


def _format_cell(value: Any) -> str:
    text = "" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
    # Control characters in users' text must not reach the terminal.
    return "".join(character if character.isprintable() else " " for character in text)
