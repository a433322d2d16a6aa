"""Breakdowns of a backtest: by period, by overlap of sources, and down to single lists."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from travel_dagster.core.summary import Chart
from travel_dagster.dataset.clock import to_time
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.report.routing import Routing

MAX_MAP_ITEMS = 300
SAMPLED_SEGMENTS = ("returning", "new", "visitor")


def build_period_chart(backtests: BacktestResults, strategies: Sequence[str], k: int) -> Chart:
    strategy = pl.col("strategy").cast(pl.Enum(list(dict.fromkeys(strategies))), strict=False)
    means = (
        backtests.results.select("period", strategy, pl.col("ndcg").cast(pl.Float64))
        .drop_nulls()
        .group_by("strategy", "period")
        .agg(pl.col("ndcg").mean(), requests=pl.len())
        .sort("strategy", "period")
    )
    return Chart("lines", f"NDCG@{k} by period", means, "period", "ndcg", "strategy")


def build_importance_chart(features: pl.DataFrame) -> Chart:
    groups = features.group_by("group", maintain_order=True).agg(pl.col("importance").sum())
    largest = groups.sort("importance", descending=True, maintain_order=True).head(15)
    return Chart("bars", "By group of features", largest, "group", "importance")


def compute_source_overlap(backtests: BacktestResults, sources: Sequence[str]) -> pl.DataFrame:
    """Return a row for each of `sources`.

    Its columns are `hit_rate`, the share of requests that it `alone` of `sources` hits, and for
    each source the share of the row's listed items that this source lists too.
    """
    columns = [backtests.strategies.index(source) for source in sources]
    hit_rates = backtests.get_metric_values("hit_rate")[:, columns]
    lists = backtests.lists.filter(pl.col("strategy").is_in(sources)).with_columns(
        entry=pl.struct("period", "request", "item_id").rank("dense") - 1,
        source=pl.col("strategy").cast(pl.Enum(sources)).to_physical(),
    )
    is_listed = np.zeros((lists["entry"].n_unique(), len(sources)), np.float32)
    is_listed[lists["entry"].to_numpy(), lists["source"].to_numpy()] = 1
    shared_counts = (is_listed.T @ is_listed).astype(float)
    shares = shared_counts / np.maximum(shared_counts.diagonal(), 1)[:, None]
    has_one_hit = np.count_nonzero(hit_rates, axis=1, keepdims=True) == 1
    return pl.DataFrame(
        {
            "source": list(sources),
            "hit_rate": hit_rates.mean(axis=0),
            "alone": (hit_rates * has_one_hit).mean(axis=0),
            **{f"shared.{source}": shares[:, index] for index, source in enumerate(sources)},
        }
    )


@dataclass(frozen=True)
class SampleList:
    segment: str
    strategy: str
    request: dict[str, object]
    earlier: pl.DataFrame
    """The user's last few items, newest first."""
    listed: pl.DataFrame
    target: pl.DataFrame
    map: Chart | None


def sample_lists(
    backtests: BacktestResults, routing: Routing, data: Dataset, seed: int, count: int = 3
) -> list[SampleList]:
    """Return `count` lists of the newest period, from different segments where possible.

    They are drawn at random, regardless of their outcome.
    """
    samples: list[SampleList] = []
    random, masks = np.random.default_rng(seed), backtests.segments
    periods, strategies = (
        backtests.requests["period"],
        routing.choose_strategies(backtests.requests),
    )
    is_eligible = (periods == periods[-1]).to_numpy(writable=True)
    for segment in [name for name in SAMPLED_SEGMENTS if name in masks] + ["all"] * count:
        rows = np.flatnonzero(masks[segment] & is_eligible)
        if len(samples) < count and len(rows):
            row = int(random.choice(rows))
            is_eligible[row] = False
            request = backtests.requests.row(row, named=True)
            strategy = strategies[row]
            samples.append(_build_sample(segment, request, backtests.lists, strategy, data))
    return samples


def _build_sample(
    segment: str, request: dict, lists: pl.DataFrame, strategy: str, data: Dataset
) -> SampleList:
    items = data.items.select(
        "item_id", "category", "city", "lat", "lon", name=pl.coalesce("name", "item_id")
    )
    ranks = lists.filter(strategy=strategy, period=request["period"], request=request["request"])
    listed = ranks.select("rank", "item_id").join(items, on="item_id").sort("rank")
    (user,) = data.vocabularies["user"].encode([request["user_id"]])
    time = to_time(request["timestamp"], data.timezone)
    history = data.events.select("user", "time", "item").filter(
        pl.col("user") == user, pl.col("time") < time, pl.col("item") >= 0
    )
    earlier = items[history["item"].reverse().unique(maintain_order=True).head(4)]
    target = items.filter(item_id=request["target"])
    chart = build_list_map(items, listed, earlier, target)
    return SampleList(segment, strategy, request, earlier, listed, target, chart)


def build_list_map(
    items: pl.DataFrame,
    listed: pl.DataFrame,
    earlier: pl.DataFrame | None = None,
    target: pl.DataFrame | None = None,
) -> Chart | None:
    """Return a map of the `listed` items among the `items` near them; None without coordinates."""
    roles = {"listed": listed, "chosen": target, "earlier": earlier}
    tables = [
        table.with_columns(role=pl.lit(role)) for role, table in roles.items() if table is not None
    ]
    marked = pl.concat(tables, how="diagonal").drop_nans(["lat", "lon"]).drop_nulls(["lat", "lon"])
    # An earlier trip to a far city would shrink the list to a dot.
    is_current = pl.col("role") != "earlier"
    current = marked.filter(is_current)
    if current.is_empty():
        return None
    is_near = _match_padded_range(current["lat"]) & _match_padded_range(current["lon"])
    marked = marked.filter(is_near).filter(is_current | pl.col("item_id").is_first_distinct())
    others = items.filter(is_near).join(marked, on="item_id", how="anti", maintain_order="left")
    others = others.gather_every(others.height // MAX_MAP_ITEMS + 1)
    points = pl.concat([marked, others], how="diagonal").select("lon", "lat", "role", "rank")
    return Chart("points", "The list on the map", points, "lon", "lat", "role", label="rank")


def _match_padded_range(degrees: pl.Series) -> pl.Expr:
    low, high = degrees.sort().gather([0, -1])
    padding = 0.3 * (high - low) + 0.01
    return pl.col(degrees.name).is_between(low - padding, high + padding)
