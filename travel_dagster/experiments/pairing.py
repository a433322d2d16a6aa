"""Joins the results of separate backtests on the same requests."""

from dataclasses import replace
from typing import Any

import polars as pl
import polars.selectors as cs

from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.tracks import Track
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.stored import AssetLoader

STRATEGY_TABLES = ("results", "lists", "pooled")
"""The tables of `BacktestResults` that have a `strategy` column."""
NOTHING_MEASURED = "Nothing was measured: that takes target events in two periods."


def get_track(project: ProjectFolder, name: str) -> Track:
    tracks = project.plan.evaluation_tracks
    if name not in tracks:
        raise TravelError(f"There is no track {name!r}. {format_suggestion(name, list(tracks))}")
    return tracks[name]


def load_backtests(stored: AssetLoader, track: str) -> BacktestResults:
    """Return the results on `track` that the last run stored."""
    project = stored.project
    entries = project.store.list_entries(project.get_entry(get_track(project, track).asset).asset)
    results = BacktestResults.from_backtests({each.period: stored.load(each) for each in entries})
    if results is None:
        raise TravelError(NOTHING_MEASURED)
    return results


def have_same_requests(first: BacktestResults, second: BacktestResults) -> bool:
    keys = cs.by_name("period", "traveller", "timestamp", "target", "request_id", require_all=False)
    return first.requests.select(keys).equals(second.requests.select(keys))


def select_strategy(results: BacktestResults, name: str, label: str) -> BacktestResults:
    """Return the `results` of the strategy `name` alone, renamed to `label`."""
    tables: dict[str, Any] = {
        part: getattr(results, part).filter(strategy=name).with_columns(strategy=pl.lit(label))
        for part in STRATEGY_TABLES
    }
    return replace(results, **tables, baselines=(label,))


def append_strategies(results: BacktestResults, added: BacktestResults) -> BacktestResults:
    """Return `results` with the strategies of `added`, which has the same requests."""
    tables: dict[str, Any] = {
        part: pl.concat([getattr(results, part), getattr(added, part)], how="diagonal")
        for part in STRATEGY_TABLES
    }
    return replace(results, **tables)
