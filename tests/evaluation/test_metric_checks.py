import polars as pl

from travel_dagster.evaluation.metric_checks import check_auc, check_coverage


def build_backtest(request_count, **item_counts):
    """Return a backtest in which each strategy shows one of its `item_counts` items a request."""
    requests = pl.DataFrame({"request": range(request_count)})
    lists = [
        requests.with_columns(strategy=pl.lit(name), item_id=pl.col("request") % count)
        for name, count in item_counts.items()
    ]
    return {"requests": requests, "lists": pl.concat(lists)}


def test_auc_passes_only_if_its_interval_is_above_chance():
    row = {"strategy": "default", "track": "replayed", "segment": "all", "requests": 500}
    for low, expected in ((0.51, True), (0.49, False)):
        standings = pl.DataFrame([row | {"auc": 0.55, "auc_low": low, "auc_high": 0.6}])
        assert check_auc(standings, "default").passed == expected


def test_coverage_is_compared_on_equally_many_requests():
    earlier = build_backtest(2000, default=2000, best_sellers=5)

    def check_newest(**item_counts):
        backtests = {"2026-01": earlier, "2026-02": build_backtest(200, **item_counts)}
        return check_coverage(backtests, "default")

    assert check_newest(default=200, best_sellers=5).passed
    collapsed = check_newest(default=20, best_sellers=5)
    assert not collapsed.passed and "200 in the previous period" in collapsed.message
    only_period = {"2026-01": build_backtest(200, default=2, best_sellers=5)}
    assert not check_coverage(only_period, "default").passed
