"""A backtest of plugins or changed settings from a notebook, paired with the project as it is."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl

from travel_dagster.config.plan import DEFAULT
from travel_dagster.core.registry import Plugin, list_registrations
from travel_dagster.core.summary import Chart
from travel_dagster.errors import TravelError
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.metrics.base import get_comparable_metric
from travel_dagster.evaluation.verdicts import Comparison, Verdict, compare_strategies
from travel_dagster.experiments.backtest import BacktestCache, run_backtest
from travel_dagster.experiments.pairing import (
    NOTHING_MEASURED,
    append_strategies,
    have_same_requests,
    select_strategy,
)
from travel_dagster.experiments.recipes import apply_overrides, get_strategy, hash_recipe
from travel_dagster.experiments.results import Result, count_experiments, save_experiment
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.rank.features.custom import feature

Change = Callable[..., Any] | Mapping[str, Any] | str
"""A plugin, a plain function as a feature, settings by dotted key, or TOML text."""
TRAINING_NOISE = 0.01
"""A reranker's score can change by this share when it is retrained with an irrelevant change."""


@dataclass(frozen=True)
class Experiment:
    comparison: Comparison
    backtests: BacktestResults
    """The requests, and both sides' lists and metrics."""
    result: Result
    plot: Any = None
    """The gains with their intervals, as `Project.plot` gives it."""

    @property
    def verdict(self) -> Verdict:
        return self.comparison.overall.verdict

    @property
    def sentence(self) -> str:
        overall, sentence = self.comparison.overall, self.comparison.sentence
        is_small = abs(overall.gain) < TRAINING_NOISE * abs(overall.mean_b)
        if is_small and self.verdict in ("better", "worse"):
            sentence += " Retraining a reranker can by itself cause a difference this small."
        return sentence

    @property
    def segments(self) -> pl.DataFrame:
        """A row for all requests, each period and each segment, with its gain and verdict."""
        return self.comparison.table

    def build_chart(self) -> Chart:
        overall = self.comparison.overall
        title = f"Gain of {overall.a} over {overall.b} in {overall.label}, with 95% intervals"
        return Chart("bars", title, self.segments, "part", "gain", "by", ("low", "high"))

    def __repr__(self) -> str:
        return f"{self.sentence} Saved as result {self.result.number}."


def run_experiment(
    project: ProjectFolder,
    changes: Sequence[Change],
    cache: BacktestCache,
    *,
    name: str | None = None,
    note: str = "",
    strategy: str = DEFAULT,
    metric: str = "ndcg",
    comparisons: int | None = None,
) -> Experiment:
    """Backtest `strategy` with `changes` against itself without them, and store the result.

    A `strategy` that `changes` define is compared with the default one. `cache` keeps the
    unchanged side for the next call. `Project.backtest` describes the other parameters.
    """
    definitions = [change for change in changes if callable(change)]
    plugins = [plugin for definition in definitions for plugin in _get_plugins(definition)]
    # A metric changes no list, so both sides have it.
    project = _add_plugins(project, [plugin for plugin in plugins if plugin.kind == "metric"])
    variant = _add_plugins(project, plugins)
    for overrides in (change for change in changes if not callable(change)):
        variant = apply_overrides(variant, overrides)
    for plugin in plugins:
        variant = _enable_plugin(variant, strategy, plugin)
    rival = strategy if strategy in project.plan.strategies else DEFAULT
    _validate_changes(project, variant, strategy, rival)
    get_comparable_metric(metric, project.plugins)

    name = name or "_".join(each.name for each in plugins if each.kind != "metric") or "changed"
    if name == rival or "@" in name:
        raise TravelError(f"`name` must differ from {rival!r} and contain no @, but is {name!r}.")
    track = variant.plan.get_training_track(strategy).name
    before = run_backtest(project, track, [rival], cache=cache)
    after = run_backtest(variant, track, [strategy], cache=cache)
    if before is None or after is None:
        raise TravelError(NOTHING_MEASURED)
    is_same_k = variant.config.evaluation.k == project.config.evaluation.k
    if not (is_same_k and have_same_requests(before, after)):
        raise TravelError(
            "The changes alter the requests or evaluation.k, so the two sides cannot be paired. "
            "Put them in travel.toml and run the project."
        )
    paired = append_strategies(
        select_strategy(before, rival, rival), select_strategy(after, strategy, name)
    )
    result = save_experiment(variant, track, paired, note, code=_read_source_code(definitions))
    comparisons = comparisons or count_experiments(project, result)
    comparison = compare_strategies(paired, name, rival, metric, comparisons)
    return Experiment(comparison, paired, result)


def _get_plugins(definition: Callable[..., Any]) -> list[Plugin[Any]]:
    if not list_registrations(definition) and inspect.isfunction(definition):
        feature(definition, name=definition.__name__.strip("<>"))  # A lambda is <lambda>.
    if not list_registrations(definition):
        raise TravelError(
            f"{definition!r} is no plugin. Use a decorator from travel_dagster.plugins on it."
        )
    return [plugin.renew_digest() for plugin in list_registrations(definition)]


def _add_plugins(project: ProjectFolder, plugins: list[Plugin[Any]]) -> ProjectFolder:
    if not plugins:
        return project
    return project.with_config(project.config, project.plugins.extend(plugins))


def _enable_plugin(project: ProjectFolder, name: str, plugin: Plugin[Any]) -> ProjectFolder:
    """Return `project` with the strategy `name` set to use `plugin`, if it must be named there."""
    strategy = get_strategy(project, name)
    if plugin.kind == "source" and plugin.name not in (strategy.sources or ()):
        sources = [*(strategy.sources or ()), plugin.name]
        return apply_overrides(project, {f"strategies.{name}.sources": sources})
    if plugin.kind == "learner":
        return apply_overrides(project, {f"strategies.{name}.ranker.learner": plugin.name})
    return project


def _validate_changes(
    project: ProjectFolder, variant: ProjectFolder, strategy: str, rival: str
) -> None:
    """Raise TravelError if `variant` changes nothing that `strategy` uses."""
    new_names = [name for name in variant.plan.strategies if name not in project.plan.strategies]
    if _describe_backtest(variant, strategy) == _describe_backtest(project, rival):
        hint = f" To measure the new one, pass strategy={new_names[0]!r}." if new_names else ""
        raise TravelError(f"Nothing that the strategy {strategy} uses has changed.{hint}")


def _describe_backtest(project: ProjectFolder, strategy: str) -> list[Any]:
    """Return everything that determines the backtest of `strategy`."""
    config, recipe = project.config, hash_recipe(project, strategy)
    data = project.input_entry.digest, config.target, config.categories
    return [recipe, data, project.plan.periods, config.evaluation]


def _read_source_code(definitions: Sequence[Any]) -> dict[str, str]:
    code = {}
    for definition in definitions:
        with suppress(OSError, TypeError):  # Python keeps no source of a notebook's classes.
            code[definition.__name__] = inspect.getsource(definition)
    return code
