"""A further row of the leaderboard, measured on its requests. No asset changes."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from travel_dagster.core.registry import Plugin, Plugins, list_registrations
from travel_dagster.errors import TravelError
from travel_dagster.evaluation.leaderboard import BacktestResults, compute_standings
from travel_dagster.evaluation.tracks import REPLAYED
from travel_dagster.evaluation.verdicts import Difference, Scores
from travel_dagster.experiments.backtest import run_backtest
from travel_dagster.experiments.pairing import (
    append_strategies,
    have_same_requests,
    load_backtests,
)
from travel_dagster.experiments.results import find_result, get_measured_settings
from travel_dagster.project.stored import AssetLoader
from travel_dagster.recall.base import SOURCES, SourceConfig, SourceKind, get_source_kinds
from travel_dagster.recall.custom import register_function

STALE_MESSAGE = (
    "travel.toml or the data have changed since the last run. "
    "Run the project first, and open it again."
)


@dataclass(frozen=True)
class Trial:
    name: str
    leaderboard: pl.DataFrame
    """The project's, plus the new row. It has no AUC, which needs the others' candidates."""
    differences: list[Difference]
    """From the best simple rule, and last from the strongest rival."""
    new_hits: float
    """The share of requests whose target it lists while that rival does not."""
    pooled: BacktestResults
    notes: list[str] = field(default_factory=list)

    @property
    def sentence(self) -> str:
        rival = self.differences[-1].b
        hits = f"On {self.new_hits:.1%} of requests it lists a target that {rival} misses."
        return "\n".join([*(each.sentence for each in self.differences), hits, *self.notes])


def load_current_backtests(stored: AssetLoader, track: str, new_name: str) -> BacktestResults:
    """Return the results on `track`, if they are up to date and have no row `new_name`."""
    existing, project = load_backtests(stored, track), stored.project
    if find_result(project).facts["settings"] != get_measured_settings(project):
        raise TravelError(STALE_MESSAGE)
    if new_name in existing.strategies or new_name in project.plan.sources:
        raise TravelError(f"The leaderboard already has a row {new_name!r}. Pass another `name`.")
    return existing


def add_row(
    existing: BacktestResults,
    added: BacktestResults | None,
    name: str,
    rival: str | None = None,
    comparisons: int = 1,
) -> Trial:
    """Compare `name` in `added` with the best simple rule and `rival`, by default the leader."""
    if added is None or not have_same_requests(existing, added):
        raise TravelError(STALE_MESSAGE)
    pooled = append_strategies(existing, added)
    leaderboard = (
        compute_standings(pooled).filter(segment="all").select(pl.exclude("segment", "^.*auc.*$"))
    )
    rival = rival or next(other for other in leaderboard["strategy"] if other != name)
    pairs = [(name, other) for other in dict.fromkeys([pooled.baseline, rival])]
    hits = Scores.from_results(pooled, "hit_rate")
    new_hits = float((hits.get_column(name) > hits.get_column(rival)).mean())
    differences = Scores.from_results(pooled).compare_pairs(pairs, comparisons)
    return Trial(name, leaderboard, differences, new_hits, pooled)


def find_source_plugin(source: Any, plugins: Plugins) -> tuple[Plugin[SourceKind], str]:
    """Return the plugin and a row name for a kind's name, a `Source` class or a function."""
    if isinstance(source, str):
        return SOURCES.get(source, plugins), f"my_{source}"
    registered = [each for each in list_registrations(source) if each.kind == SOURCES.kind]
    if registered:
        return registered[-1], source.__name__
    kind_name = "my_" + re.sub(r"\W", "", source.__name__, flags=re.ASCII)
    if isinstance(source, type):
        kinds = get_source_kinds(plugins).values()
        inherited = (config for base, config in kinds if issubclass(source, base))
        kind = SourceKind(source, next(inherited, SourceConfig), {kind_name: {}})
        return SOURCES.add(kind_name, kind), source.__name__
    return register_function(source, kind_name), source.__name__


def try_source(
    stored: AssetLoader,
    name: str,
    plugin: Plugin[SourceKind],
    config: SourceConfig,
    comparisons: int,
) -> Trial:
    """Backtest the source `plugin` on its own, and add it to the leaderboard as the row `name`."""
    if config.offers != "places":
        raise TravelError(
            "Only a source of places can be tried here. List a source of deals under `plugins`."
        )
    project, existing = stored.project, load_current_backtests(stored, REPLAYED.name, name)
    plan, variant = project.plan, project.with_config(project.config)
    plugins = [plugin.renew_digest()] if plugin.digest else []
    strategy = plan.strategies["best_sellers"].model_copy(update={"sources": (name,)})
    variant.plan = replace(
        plan,
        sources=plan.sources | {name: config},
        kinds=plan.kinds | {name: plugin.name},
        strategies=plan.strategies | {name: strategy},
        plugins=plan.plugins.extend(plugins),
    )
    return add_row(existing, run_backtest(variant, strategies=[name]), name, None, comparisons)
