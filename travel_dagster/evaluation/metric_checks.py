"""Checks on a strategy's AUC and catalogue coverage. They only warn."""

from collections.abc import Mapping

import polars as pl

from travel_dagster.core.checks import Check
from travel_dagster.store.artifact import Artifact

AUC_CHECK, COVERAGE_CHECK = "above_chance", "no_collapse"
MIN_REQUESTS = 100
MIN_COVERAGE_RATIO = 0.5


def check_auc(standings: pl.DataFrame, strategy: str) -> Check:
    """Fail unless the 95% interval of the AUC of `strategy` on replayed requests is above 0.5."""
    rows = standings.filter(strategy=strategy, track="replayed", segment="all").to_dicts()
    if not rows or rows[0]["requests"] < MIN_REQUESTS or rows[0]["auc_low"] is None:
        return Check(AUC_CHECK, True, f"It needs {MIN_REQUESTS} evaluated requests.")
    auc, low, high = (rows[0][name] for name in ("auc", "auc_low", "auc_high"))
    message = (
        f"The AUC of {strategy} is {auc:.3f} (95% interval {low:.3f} to {high:.3f}), where a "
        "random order has 0.5."
    )
    return Check(AUC_CHECK, low > 0.5, message)


def check_coverage(backtests: Mapping[str, Artifact], strategy: str) -> Check:
    """Fail if `strategy` shows far fewer distinct items than before, or than best sellers do.

    `backtests` are by period. Counts grow with the number of requests, so the last two periods are
    compared on equally many.
    """
    periods = [
        backtest
        for _, backtest in sorted(backtests.items())
        if backtest and backtest["requests"].height >= MIN_REQUESTS
    ][-2:]
    if not periods:
        return Check(COVERAGE_CHECK, True, f"It needs a period with {MIN_REQUESTS} requests.")
    request_count = min(backtest["requests"].height for backtest in periods)

    def count_items(backtest: Artifact, name: str) -> int:
        requests = backtest["requests"]["request"].sample(request_count, seed=0)
        lists = backtest["lists"].filter(pl.col("request").is_in(requests.implode()), strategy=name)
        return lists["item_id"].n_unique()

    item_count = count_items(periods[-1], strategy)
    references = {"for best_sellers": count_items(periods[-1], "best_sellers")}
    if len(periods) == 2:
        references["in the previous period"] = count_items(periods[0], strategy)
    comparisons = " and ".join(f"{count:,} {label}" for label, count in references.items())
    message = (
        f"{strategy} shows {item_count:,} distinct items to {request_count:,} requests, against "
        f"{comparisons}."
    )
    passed = item_count >= MIN_COVERAGE_RATIO * max(references.values())
    return Check(COVERAGE_CHECK, passed, message)
