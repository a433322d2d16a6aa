"""The exact ablation: the strategy retrained without each of its parts."""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from travel_dagster.config.plan import get_closed_periods, get_evaluated_periods
from travel_dagster.engine.strategy import Strategy
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.evaluation.ablation import SOURCE, Ablation, Part, list_parts
from travel_dagster.experiments.backtest import BacktestCache, BacktestStages, measure_metric
from travel_dagster.experiments.recipes import apply_overrides, get_strategy
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.rank.samples import Samples


def run_ablation(
    project: ProjectFolder,
    name: str,
    only: Sequence[str] = (),
    period_count: int = 1,
    progress: Callable[[str, float], None] = lambda *_: None,
) -> pl.DataFrame:
    """Return the NDCG that each part of the strategy `name` adds on the newest closed periods.

    `only` restricts it to these sources and feature groups.
    """
    strategy, periods = get_strategy(project, name), get_closed_periods(project.plan.periods)
    evaluated_count = min(period_count, len(get_evaluated_periods(periods)))
    if not evaluated_count:
        raise TravelError(
            "Nothing can be measured: that takes target events in at least two periods."
        )
    cache: BacktestCache = {}
    baseline = measure_metric(project, name, periods, evaluated_count, cache)
    if baseline.is_empty():
        raise TravelError(
            f"There is no request from {periods[-evaluated_count].key} on. Raise --periods."
        )
    feature_groups = {}
    if strategy.ranker:
        stages = BacktestStages(project, strategy.offers, periods, cache)
        samples = stages.get_samples(name, max(1, len(periods) - evaluated_count - 1))
        feature_groups = Samples(**samples.load()).groups
    parts = _select_parts(name, list_parts(feature_groups, strategy.sources or ()), only)

    progress("with everything", baseline["ndcg"].to_numpy().mean())
    ndcg_without = {}
    for part in parts:
        variant = apply_overrides(project, _get_overrides(name, strategy, part))
        scores = measure_metric(variant, name, periods, evaluated_count, cache)
        ndcg_without[part] = scores["ndcg"].to_numpy()
        progress(f"without the {part[0]} {part[1]}", ndcg_without[part].mean())
    ablation = Ablation(baseline["ndcg"].to_numpy(), ndcg_without, baseline["traveller"])
    return ablation.to_table()


def _select_parts(name: str, parts: Sequence[Part], only: Sequence[str]) -> list[Part]:
    part_names = {part_name for _, part_name in parts}
    for unknown in sorted(set(only) - part_names):
        hint = format_suggestion(unknown, sorted(part_names))
        raise TravelError(f"{name} has no source or feature group {unknown!r}. {hint}")
    if not parts:
        raise TravelError(
            f"{name} has one source and no reranker, so there is no part to leave out."
        )
    return [part for part in parts if not only or part[1] in only]


def _get_overrides(name: str, strategy: Strategy, part: Part) -> dict[str, Any]:
    """Return the settings that remove `part` from the strategy `name`."""
    kind, part_name = part
    if kind == SOURCE:
        sources = [source for source in strategy.sources or () if source != part_name]
        return {f"strategies.{name}.sources": sources}
    assert strategy.ranker
    return {f"strategies.{name}.ranker.without": [*strategy.ranker.without, part_name]}
