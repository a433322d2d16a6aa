from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx

from tests.engine.test_objectives import build_market
from tests.evaluation.test_backtest import TRACK, evaluate
from travel_dagster.core.plugin_files import load_plugins
from travel_dagster.core.registry import PluginError
from travel_dagster.evaluation.leaderboard import BacktestResults, build_leaderboard
from travel_dagster.evaluation.verdicts import compare_strategies

HEADER = "import polars as pl\nfrom travel_dagster.plugins import metric\n"
BUDGET_SHARE = '''
@metric
def budget_share(lists):
    """The share of a list's items that cost less than 100."""
    return lists.group_by("request_id").agg((pl.col("price") < 100).mean())
'''


def build_track(code):
    plugins = load_plugins(Path("project"), {"mine.py": HEADER + code})
    return replace(TRACK, strategies=("test", "best_sellers"), plugins=plugins)


def measure_plugin(code):
    """The strategy "test" lists c and a, and `best_sellers` a and b. Users book a, b and c."""
    later = [(f"u{n}", "abc"[n % 3], 2 + n / 100) for n in range(60)]
    data = build_market({"a": 3, "b": 2, "c": 1}, later, price=[300, 200, 50])
    backtest = evaluate(data, build_track(code), k=2, pinned=("c",))
    return BacktestResults.from_backtests({"p": backtest})


def test_a_plugin_is_a_leaderboard_column_with_paired_intervals():
    backtests = measure_plugin(BUDGET_SHARE)
    row = build_leaderboard({"replayed": backtests}).filter(strategy="test").row(0, named=True)
    assert row["budget_share"] == row["budget_share_gain_low"] == 0.5
    assert backtests.metrics["budget_share"].description.endswith("cost less than 100.")


def test_editing_a_metric_changes_the_settings_of_the_backtest():
    assert (
        build_track(BUDGET_SHARE).settings != build_track(BUDGET_SHARE.replace("<", ">")).settings
    )


def test_a_metric_of_the_lists_matches_the_shipped_one_and_scores_0_without_a_row():
    backtests = measure_plugin("""
@metric
def earned(lists):
    return lists.filter("booked").group_by("request_id").agg(pl.col("price").sum())
""")
    assert backtests.get_metric_values("earned") == approx(backtests.get_metric_values("revenue"))


def test_null_leaves_a_request_out_and_a_cost_is_better_when_lower():
    backtests = measure_plugin("""
@metric(higher_is_better=False)
def missed(lists, labels):
    is_missed = pl.when(pl.col("item_id") != "b").then(pl.col("rank").is_null())
    return labels.select("request_id", is_missed.alias("missed"))
""")
    difference = compare_strategies(backtests, "test", "best_sellers", "missed").overall
    assert (difference.requests, difference.mean_a, difference.mean_b) == (40, 0, 0.5)
    assert difference.verdict == "better"


@pytest.mark.parametrize(
    ("name", "result", "message"),
    [
        ("mine", 'lists["absent"]', r"'mine' \(mine.py, line 5\) raised ColumnNotFoundError"),
        ("mine", "0.5", "returned float"),
        ("mine", "lists", "returned the columns"),
        ("mine", 'lists.select("request_id", "rank")', "occurs twice"),
        ("mine", 'lists.select("request_id", "item_id")', "values of type String"),
        ("mine", 'lists.select("request_id", pl.col("price") / 0)', "infinite"),
        ("revenue", "lists", "has the name of a shipped metric"),
        ("ndcg_low", "lists", "a name that the leaderboard uses"),
    ],
)
def test_a_faulty_metric_is_named(name, result, message):
    with pytest.raises(PluginError, match=message):
        measure_plugin(f"@metric\ndef {name}(lists):\n    return {result}")
