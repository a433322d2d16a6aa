"""Every asset in readable form, for `show`, the Dagster UI and the report."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.compact import cast_to_strings
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.schema import INPUT_TABLES
from travel_dagster.errors import TravelError
from travel_dagster.project.folder import INPUT_FILES
from travel_dagster.project.stored import (
    AssetLoader,
    build_source,
    get_asset_name,
    get_reranker_asset,
    get_samples_asset,
)
from travel_dagster.rank.reranker import summarise_reranker
from travel_dagster.rank.sample_frame import build_sample_frame
from travel_dagster.rank.samples import Outcome, Samples
from travel_dagster.rank.statistics import summarise_statistics
from travel_dagster.rank.training_set import compute_labels, select_rows
from travel_dagster.release.publishing import describe_current_state
from travel_dagster.store.artifact import Artifact
from travel_dagster.store.store import Entry


def summarise_entry(stored: AssetLoader, entry: Entry) -> Summary:
    """Return the readable form of `entry`, even if it failed a blocking check."""
    summary = summarise_value(stored, entry, load_unchecked(stored, entry))
    if entry.asset != "release":
        return summary
    release, live = str(summary.figures["release"]), str(summary.figures["live"])
    changes = describe_current_state(stored.project, release, live)
    return replace(summary, figures={**summary.figures, **changes})


def load_unchecked(stored: AssetLoader, entry: Entry) -> Any:
    """Return the value of `entry`, even if it failed a blocking check."""
    return stored.project.store.load_unchecked(entry) if entry.errors else stored.load(entry)


def summarise_value(
    stored: AssetLoader, entry: Entry, value: Any, max_lists: int | None = None
) -> Summary:
    """Return the readable form of `value`, the content of `entry`.

    Of training samples, the table holds only the first `max_lists` lists.
    """
    plan, name = stored.project.plan, entry.asset
    if name in INPUT_TABLES:
        return Summary(cast_to_strings(value["table"]))
    if isinstance(value, Dataset):
        return _summarise_dataset(value)
    if not value:
        note = "Nothing: this period is too early to have models before it."
        return Summary(pl.DataFrame({"note": [note]}))
    if name in plan.sources:
        history = stored(get_asset_name(plan.sources[name].offers, "history"), entry.period)
        return build_source(plan, name, value).summary(history.catalogue)
    if name.endswith("item_statistics"):
        history = stored(name.replace("item_statistics", "history"), entry.period)
        return summarise_statistics(value, history.catalogue)
    if name.startswith("training_samples"):
        offers = next(
            strategy.offers
            for key, strategy in plan.strategies.items()
            if strategy.ranker and get_samples_asset(plan, key) == name
        )
        history = stored(get_asset_name(offers, "history"), entry.period)
        return _summarise_samples(Samples(**value), history, max_lists)
    if name.startswith("reranker"):
        return summarise_reranker(value)
    if name in [track.asset for track in plan.evaluation_tracks.values()]:
        return _summarise_evaluation(value)
    if name == INPUT_FILES:
        return Summary(value["reading"], {"quarantined rows": value["quarantine"].height})
    return Summary.from_artifact(value)


def _summarise_dataset(data: Dataset) -> Summary:
    table = pl.DataFrame({name: len(vocabulary) for name, vocabulary in data.vocabularies.items()})
    days = (
        data.all_orders.group_by(day=pl.col("day").cast(pl.Date)).agg(orders=pl.len()).sort("day")
    )
    weeks = (
        days.group_by_dynamic("day", every="1w").agg(pl.col("orders").sum()).rename({"day": "week"})
    )
    figures = {
        "events": data.events.height,
        "orders": data.all_orders.height,
        "half-life in days": round(data.half_life, 1),
    }
    chart = Chart("lines", "Target events a week", weeks, "week", "orders")
    return Summary(
        table.unpivot(variable_name="vocabulary", value_name="values"), dict(figures), chart
    )


def _summarise_samples(all_samples: Samples, history: Dataset, max_lists: int | None) -> Summary:
    samples = all_samples.slice_lists(0, min(len(all_samples), max_lists or len(all_samples)))
    outcomes = pl.Series([outcome.name for outcome in Outcome])
    row_counts = np.bincount(all_samples.outcome, minlength=len(outcomes))
    balance = pl.DataFrame({"outcome": outcomes, "rows": row_counts}).filter(pl.col("rows") > 0)
    return Summary(
        build_sample_frame(samples, history, samples.names),
        {"lists": len(all_samples), "features": len(samples.groups)},
        Chart("bars", "Rows by label", balance, "outcome", "rows"),
        row_count=len(all_samples.outcome),
    )


def _summarise_evaluation(backtest: Artifact) -> Summary:
    means = (
        backtest["results"]
        .group_by("strategy", maintain_order=True)
        .agg(pl.col(list(backtest["metrics"])).cast(pl.Float64).mean())
    )
    table = means.join(backtest["pooled"], on="strategy").sort(
        "ndcg", "strategy", descending=[True, False]
    )
    figures = {
        "requests": backtest["requests"].height,
        "requests before the cap": backtest["available"],
    }
    return Summary(
        table, figures, Chart("bars", "NDCG in this period", table.head(15), "strategy", "ndcg")
    )


def format_libsvm_lines(stored: AssetLoader, entry: Entry) -> Iterator[str]:
    """Yield a reranker's selected training rows in LIBSVM format, without missing values."""
    plan, config = stored.project.plan, stored.project.config
    rankers = {
        name: strategy.ranker for name, strategy in plan.strategies.items() if strategy.ranker
    }
    strategies = [
        name
        for name in rankers
        if entry.asset in (get_reranker_asset(name), get_samples_asset(plan, name))
    ]
    if not strategies:
        raise TravelError(
            f"Only training samples and rerankers can be printed as libsvm, not {entry.asset}."
        )
    ranker = rankers[strategies[0]]
    keys = entry.inputs if entry.asset.startswith("reranker") else [entry.key]
    artifacts = [stored(*key.split("/")) for key in keys if key.startswith("training_samples")]
    parts = [Samples(**artifact) for artifact in artifacts if artifact]
    if not parts:
        return
    samples = select_rows(ranker, Samples.concatenate(parts, ranker.without), config.seed)
    for label, request, row in zip(
        compute_labels(ranker, samples), samples.request, samples.features, strict=True
    ):
        values = " ".join(
            f"{column}:{value:.7g}" for column, value in enumerate(row.tolist()) if value == value
        )
        yield f"{label:g} qid:{request} {values}\n"
