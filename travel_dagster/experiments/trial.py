"""The project's backtests with and without changes to its settings."""

from typing import Any

import numpy as np
import polars as pl

from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.verdicts import Scores
from travel_dagster.experiments.backtest import run_backtest
from travel_dagster.experiments.pairing import have_same_requests
from travel_dagster.experiments.recipes import apply_overrides
from travel_dagster.project.folder import ProjectFolder

SCHEMA = {
    "strategy": pl.String,
    "track": pl.String,
    **dict.fromkeys(("ndcg_now", "ndcg_tried", "gain", "gain_low", "gain_high"), pl.Float64),
    "verdict": pl.String,
}


def run_trial(project: ProjectFolder, overrides: str) -> pl.DataFrame:
    """Backtest `project` with and without the TOML `overrides`, and store the models for reuse.

    Returns:
        A row for each strategy. Those that changed come first, with a paired interval if the
        requests are the same.
    """
    project.update_plan()
    variant = apply_overrides(project, overrides)
    is_same_k = variant.config.evaluation.k == project.config.evaluation.k
    rows = []
    for track in variant.plan.evaluation_tracks:
        before = (
            run_backtest(project, track, persist=True)
            if track in project.plan.evaluation_tracks
            else None
        )
        after = run_backtest(variant, track, persist=True)
        if after is not None:
            rows += _compare_track(track, before, after, is_same_k)
    order = pl.col("verdict").is_null(), "track", -pl.col("ndcg_tried"), "strategy"
    return pl.DataFrame(rows, SCHEMA).sort(*order)


def _compare_track(
    track: str, before: BacktestResults | None, after: BacktestResults, is_same_k: bool
) -> list[dict[str, Any]]:
    scores = Scores.from_results(after)
    old_ndcg = (
        dict(zip(before.strategies, before.get_metric_values("ndcg").T, strict=True))
        if before
        else {}
    )
    is_paired = is_same_k and before and have_same_requests(before, after)
    changed = [
        name
        for name in scores.names
        if name in old_ndcg and not np.array_equal(old_ndcg[name], scores.get_column(name))
    ]
    rows = []
    for name in scores.names:
        ndcg = scores.get_column(name)
        row = {"strategy": name, "track": track, "ndcg_tried": ndcg.mean()}
        if name in old_ndcg:
            row["ndcg_now"] = old_ndcg[name].mean()
        else:
            row["verdict"] = f"{name} is new, with NDCG {ndcg.mean():.4f}."
        if name in changed and is_paired:
            labels = f"{name} as tried", f"{name} as it is"
            pair = Scores(list(labels), np.column_stack([ndcg, old_ndcg[name]]), scores.users)
            (difference,) = pair.compare_pairs([labels], len(changed))
            row["gain"], row["verdict"] = difference.gain, difference.sentence
            row["gain_low"], row["gain_high"] = difference.low, difference.high
        elif name in changed:
            row["verdict"] = (
                f"{name} has NDCG {ndcg.mean():.4f}, but on other requests or with another k."
            )
        rows.append(row)
    return rows
