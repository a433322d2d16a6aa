"""What ranking by revenue, or diversifying, gains and what it costs in NDCG."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from travel_dagster.core.registry import NO_PLUGINS
from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.batch import Batch
from travel_dagster.engine.answer import Answer
from travel_dagster.engine.custom_filters import finish_filtered_lists
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.objectives import apply_objectives, index_attributes
from travel_dagster.engine.past_requests import PastRequests
from travel_dagster.engine.strategy import Strategy
from travel_dagster.evaluation.backtest import evaluate_track
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.tracks import Track
from travel_dagster.evaluation.verdicts import Scores, build_note

TRADE_OFF_NEEDS = "items.price|items.category|items.lat|items.star|impressions.price"
"""Without any of these columns there is neither revenue nor diversity."""
RELEVANCE_ONLY = {"rank_by": "relevance", "diversify": 0}
REFERENCE = "relevance only"
CURVES: dict[str, tuple[str, tuple[float, ...]]] = {
    "revenue": ("value_weight", (0.25, 0.5, 1, 2)),
    "diversity": ("diversify", (0.15, 0.3, 0.5, 0.7)),
}
"""For each metric, the setting that raises it, and the values that are measured."""


class _VariantEngine(Engine):
    """An engine whose strategies differ only in objectives, so a batch is scored just once."""

    def answer(self, batch: Batch, name: str, k: int) -> Answer:
        reranker, strategy = self.rerankers.get(REFERENCE), self.strategies[name]
        compute = partial(self.answer_with, batch, self.strategies[REFERENCE], reranker, k)
        reference = batch.get_or_compute((REFERENCE, self), compute)
        candidates = reference.candidates
        scores = apply_objectives(
            self.knowledge, candidates, reference.scores, strategy, reranker, k
        )
        post_rank = partial(self._post_rank, candidates, scores, strategy)
        lists, origins = finish_filtered_lists(self.knowledge, batch, post_rank, k)
        return replace(reference, lists=lists, origins=origins, scores=scores)


def measure_trade_offs(engine: Engine, track: Track, requests: PastRequests, k: int) -> Summary:
    """Measure the first strategy of `track` on `requests` at each point of the `CURVES`."""
    name, catalogue = track.strategies[0], engine.catalogue
    strategy = engine.strategies[name].model_copy(update=RELEVANCE_ONLY)
    has_prices = catalogue.has_prices or (
        requests.impressions is not None and "logged.price" in requests.impressions
    )
    is_measurable = {
        "revenue": has_prices and strategy.ranker is not None,
        "diversity": not engine.knowledge.get_or_build(index_attributes).is_empty,
    }
    points = {metric: _list_points(metric) for metric in CURVES if is_measurable[metric]}
    if not points or not len(requests):
        return build_note("There is no request, or no item with a price, category or position.")
    variants: dict[str, Strategy] = {REFERENCE: strategy} | {
        label: strategy.model_copy(update=settings)
        for curve in points.values()
        for label, settings in curve.items()
    }
    rerankers = {REFERENCE: engine.rerankers[name]} if name in engine.rerankers else {}
    variant_engine = _VariantEngine(engine.knowledge, engine.rules, variants, rerankers)
    variant_track = replace(track, strategies=tuple(variants), plugins=NO_PLUGINS)
    backtest = evaluate_track(variant_track, variant_engine, requests, k, {})
    backtests = BacktestResults.from_backtests({"": backtest})
    assert backtests is not None
    table = pl.concat(_tabulate_curve(backtests, metric, list(points[metric])) for metric in points)
    verdicts = [_describe_curve(table.filter(metric=metric)) for metric in points]
    figures: dict[str, float | str] = {"verdict": " ".join(verdicts), "strategy": name}
    return Summary(table, figures | {"requests": len(requests)}, build_trade_off_charts(table)[0])


def build_trade_off_charts(table: pl.DataFrame) -> list[Chart]:
    """Return a chart for each metric of the `table` of `measure_trade_offs`."""
    short_label = pl.col("setting").str.extract(r"([^,]*)$").str.strip_chars()
    return [
        Chart(
            "lines",
            f"NDCG against {metric}",
            rows.with_columns(pl.col("value").alias(str(metric)), label=short_label),
            str(metric),
            "ndcg",
            label="label",
        )
        for (metric,), rows in table.partition_by("metric", as_dict=True).items()
    ]


def _list_points(metric: str) -> dict[str, Mapping[str, Any]]:
    """Return the settings of each point of the curve of `metric`, by their text in TOML."""
    key, values = CURVES[metric]
    fixed = {"rank_by": metric} if key == "value_weight" else {}
    prefix = "".join(f'{name} = "{value}", ' for name, value in fixed.items())
    return {f"{prefix}{key} = {value}": {**fixed, key: value} for value in values}


def _tabulate_curve(backtests: BacktestResults, metric: str, labels: list[str]) -> pl.DataFrame:
    """Return a row for `REFERENCE` and each of `labels`, with paired changes from the former."""
    pairs = [(label, REFERENCE) for label in (REFERENCE, *labels)]
    columns: dict[str, Any] = {"metric": metric, "setting": [REFERENCE, *labels]}
    for column, measured in (("value", metric), ("ndcg", "ndcg")):
        differences = Scores.from_results(backtests, measured).compare_pairs(pairs, len(labels))
        columns[column] = [each.mean_a for each in differences]
        for suffix, field in (("change", "gain"), ("low", "low"), ("high", "high")):
            columns[f"{column}_{suffix}"] = [getattr(each, field) for each in differences]
        columns[f"{column}_verdict"] = [each.verdict for each in differences]
    return pl.DataFrame(columns)


def _describe_curve(curve: pl.DataFrame) -> str:
    """Name the best point with a clear gain, preferring those without a clear loss of NDCG."""
    metric, reference = curve["metric"][0], curve.row(0, named=True)
    gains = curve.filter(value_verdict="better")
    if gains.is_empty():
        return f"No setting clearly raises {metric}."
    free_gains = gains.filter(pl.col("ndcg_high") >= 0)
    point = (free_gains.top_k(1, by="value") if free_gains.height else gains).row(0, named=True)
    value_change, ndcg_change = (
        point[f"{column}_change"] / max(reference[column], 1e-9) for column in ("value", "ndcg")
    )
    noise = ", which is within the noise" if free_gains.height else ""
    return (
        f"With {point['setting']}, {metric} rises by {value_change:.1%} and NDCG changes by "
        f"{ndcg_change:+.1%}{noise}."
    )
