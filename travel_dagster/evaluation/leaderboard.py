"""The backtests of all periods, pooled and compared with the best simple rule."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.core.intervals import compute_intervals
from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.catalogue import get_column_array, get_prefixed_columns
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.evaluation.metrics.base import MetricInfo, describe_metrics
from travel_dagster.store.artifact import Artifact

LEADING_COLUMNS = (
    *("strategy", "track", "segment", "requests"),
    *("ndcg", "ndcg_gain", "ndcg_gain_low", "ndcg_gain_high", "baseline"),
)
TEXT_COLUMNS = ("strategy", "track", "segment", "baseline")


@dataclass(frozen=True)
class BacktestResults:
    """One track's backtests over its evaluated periods. Every table has a `period` column."""

    requests: pl.DataFrame
    results: pl.DataFrame
    lists: pl.DataFrame
    pooled: pl.DataFrame
    catalogue: int
    baselines: tuple[str, ...] = ()
    """The strategies that are simple rules."""
    position_bias: float | None = None
    """The exponent by which the newest period was position-debiased, if it was."""
    metrics: Mapping[str, MetricInfo] = field(default_factory=describe_metrics)
    """Each is a column of `results`, which is null where the metric is undefined."""

    @classmethod
    def from_backtests(cls, backtests: Mapping[str, Artifact]) -> "BacktestResults | None":
        """Pool `backtests`, which are keyed by period. Return None if none has a request."""
        periods = {
            period: backtest
            for period, backtest in backtests.items()
            if backtest and backtest["requests"].height
        }
        if not periods:
            return None
        tables = {
            name: pl.concat(
                backtest[name].with_columns(period=pl.lit(period))
                for period, backtest in periods.items()
            )
            for name in ("requests", "results", "lists", "pooled")
        }
        newest = periods[max(periods)]
        return cls(
            **tables,
            catalogue=max(backtest["catalogue"] for backtest in periods.values()),
            baselines=tuple(newest["baselines"]),
            position_bias=newest["position_bias"],
            metrics={name: MetricInfo(**info) for name, info in newest["metrics"].items()},
        )

    @property
    def strategies(self) -> list[str]:
        return self.pooled["strategy"].unique(maintain_order=True).to_list()

    @property
    def interval_metrics(self) -> list[str]:
        """The metrics on which strategies can be compared."""
        return [name for name, info in self.metrics.items() if info.has_interval]

    @cached_property
    def baseline(self) -> str:
        """The simple rule with the highest NDCG over all requests."""
        means = dict(zip(self.strategies, self.get_metric_values("ndcg").mean(axis=0), strict=True))
        return max(self.baselines, key=means.__getitem__)

    @property
    def segments(self) -> dict[str, np.ndarray]:
        """Masks over `requests`: all of them, and each segment that holds some but not all."""
        masks = get_prefixed_columns(self.requests, "segment.")
        proper = {name: mask for name, mask in masks.items() if mask.any() and not mask.all()}
        return {"all": np.ones(self.requests.height, bool)} | proper

    def get_metric_values(self, metric: str) -> np.ndarray:
        """Return `metric` with a row for each of `requests` and a column for each strategy."""
        measured = [name for name in self.metrics if name in self.results]
        if metric not in measured:
            hint = format_suggestion(metric, measured)
            raise TravelError(f"No metric {metric!r} was measured on these requests. {hint}")
        values = self._sorted_results[metric].to_numpy().astype(float)
        return values.reshape(self.requests.height, -1)

    @cached_property
    def _sorted_results(self) -> pl.DataFrame:
        strategy_order = pl.col("strategy").cast(pl.Enum(self.strategies))
        return self.results.sort("period", "request", strategy_order)


def compute_standings(backtests: BacktestResults) -> pl.DataFrame:
    """Return a row for each segment and strategy, with 95% intervals.

    A `*_gain` is the paired difference from the best simple rule, which `baseline` names.
    """
    values = {metric: backtests.get_metric_values(metric) for metric in backtests.metrics}
    strategies = backtests.strategies
    baseline_column = [strategies.index(backtests.baseline)]
    coverages = _compute_coverages(backtests)
    tables = []
    for segment, mask in backtests.segments.items():
        users = backtests.requests["traveller"].filter(mask)
        columns: dict[str, Any] = {
            metric: np.ma.masked_invalid(values[metric][mask]).mean(axis=0).filled(np.nan)
            for metric in backtests.metrics
        }
        for metric in backtests.interval_metrics:
            selected = values[metric][mask]
            gains = selected - selected[:, baseline_column]
            for name, matrix in ((metric, selected), (f"{metric}_gain", gains)):
                means, lows, highs, _ = zip(*compute_intervals(matrix, users), strict=True)
                columns |= {name: means, f"{name}_low": lows, f"{name}_high": highs}
        table = pl.DataFrame(
            {
                "strategy": strategies,
                "segment": segment,
                "requests": len(users),
                "baseline": backtests.baseline,
                **columns,
                "catalogue_coverage": coverages[segment],
            }
        )
        tables.append(table.fill_nan(None).sort("ndcg", "strategy", descending=[True, False]))
    return pl.concat(tables).join(
        _average_pooled_auc(backtests),
        on=["strategy", "segment"],
        how="left",
        maintain_order="left",
    )


def build_leaderboard(tracks: Mapping[str, BacktestResults | None]) -> pl.DataFrame:
    """Return the standings of all `tracks`, whose keys become the column `track`."""
    tables = [
        compute_standings(backtests).with_columns(track=pl.lit(track))
        for track, backtests in tracks.items()
        if backtests
    ]
    metrics = next((each.metrics for each in tracks.values() if each), describe_metrics())
    leading = list(dict.fromkeys([*LEADING_COLUMNS, *metrics, "pooled_auc", "catalogue_coverage"]))
    if not tables:
        dtypes = {name: pl.String if name in TEXT_COLUMNS else pl.Float64 for name in leading}
        return pl.DataFrame(schema=dtypes)
    return pl.concat(tables).select(*leading, pl.exclude(leading))


def summarise_leaderboard(standings: pl.DataFrame, k: int) -> Summary:
    """Summarise the rows of `build_leaderboard` that cover all requests."""
    table = _select_overall(standings)
    replayed = table.filter(track="replayed")
    leaders = replayed.select("strategy", "ndcg").head(3).rows()
    title, bounds = f"NDCG@{k}, with 95% intervals", ("ndcg_low", "ndcg_high")
    chart = Chart("bars", title, replayed, "strategy", "ndcg", interval=bounds)
    return Summary(table, {f"NDCG of {name}": ndcg for name, ndcg in leaders}, chart)


def summarise_auc(standings: pl.DataFrame) -> Summary:
    item_set = (
        pl.when(track="logged")
        .then(pl.lit("the logged list"))
        .otherwise(pl.lit("every item that the request could be offered"))
    )
    table = _select_overall(standings).select(
        "strategy",
        "track",
        item_set.alias("candidate_set"),
        "^auc.*$",
        "pooled_auc",
        "candidate_auc",
    )
    leaders = table.filter(track="replayed").sort("auc", descending=True).head(15)
    return Summary(table, {}, Chart("bars", "AUC within a request", leaders, "strategy", "auc"))


def summarise_coverage(standings: pl.DataFrame) -> Summary:
    columns = ("catalogue_coverage", "user_coverage", "candidate_recall", "novelty", "ndcg")
    table = _select_overall(standings).select("strategy", "track", *columns)
    leaders, title = table.filter(track="replayed").head(12), "Accuracy against coverage"
    return Summary(table, {}, Chart("points", title, leaders, columns[0], "ndcg", label="strategy"))


def _select_overall(standings: pl.DataFrame) -> pl.DataFrame:
    return standings.filter(segment="all").drop("segment")


def _compute_coverages(backtests: BacktestResults) -> dict[str, np.ndarray]:
    """Return for each segment the share of the catalogue that each strategy showed."""
    numbered = backtests.requests.select("period", "request", row=pl.int_range(pl.len()))
    entries = backtests.lists.join(numbered, on=["period", "request"]).select(
        "row",
        strategy=pl.col("strategy").cast(pl.Enum(backtests.strategies)).to_physical(),
        item=pl.col("item_id").cast(pl.Categorical(pl.Categories.random())).to_physical(),
    )
    rows, strategies, items = (get_column_array(entries, name) for name in entries.columns)
    coverages = {}
    for segment, mask in backtests.segments.items():
        is_shown = np.zeros((len(backtests.strategies), int(items.max(initial=0)) + 1), bool)
        in_segment = mask[rows]
        is_shown[strategies[in_segment], items[in_segment]] = True
        coverages[segment] = is_shown.sum(axis=1) / backtests.catalogue
    return coverages


def _average_pooled_auc(backtests: BacktestResults) -> pl.DataFrame:
    """Average over periods, whose scores come from different models and cannot be pooled."""
    request_counts = backtests.requests.group_by("period").len()
    periods = backtests.pooled.join(request_counts, on="period").sort("period")
    # Unlike `sum`, `cum_sum` adds in a fixed order, so the result is reproducible to the bit.
    mean = (pl.col("pooled_auc") * pl.col("len")).cum_sum().last() / pl.col("len").sum()
    return periods.group_by("strategy").agg(pooled_auc=mean).with_columns(segment=pl.lit("all"))
