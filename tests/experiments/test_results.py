import json
import shutil
import tomllib

import numpy as np
import polars as pl
import pytest

from tests.experiments.building import build_asset, read_cli_table
from tests.projects import cli, configure, shrink_project
from travel_dagster.project.starter import init_project

NARROW = {"sources": ["hot_sales"]}


@pytest.fixture(scope="module")
def changed(measured, tmp_path_factory):
    """Result 2 adds the strategy `narrow`, and reduces `baseline` to the same source."""
    project = (
        shutil.copytree(measured.parent, tmp_path_factory.mktemp("changed") / "copy")
        / measured.name
    )
    configure(project, strategies={"narrow": NARROW, "baseline": NARROW | {"slots": []}})
    build_asset(project)
    return project


def test_compare_agrees_with_the_leaderboard(measured):
    leaderboard = read_cli_table("show", measured, "leaderboard").filter(track="replayed")
    gains = dict(leaderboard.select("strategy", "ndcg_gain").rows())
    comparison = read_cli_table("compare", measured, "default", leaderboard["baseline"][0])
    assert comparison["gain"][0] == pytest.approx(gains["default"])
    assert comparison.filter(by="period")["requests"].sum() == comparison["requests"][0]
    assert "families" in comparison["part"]
    output = cli("compare", measured, "best_sellers", "default").stdout
    assert "best_sellers is worse than default" in output and "simulated" in output
    assert f"allowing for {len(gains) - 1} comparisons" in output


def test_each_segment_has_a_verdict(measured):
    verdicts = read_cli_table("show", measured, "verdicts").filter(track="replayed")
    assert verdicts.filter(segment="families")["ship"].to_list() == ["default"]
    assert "no request, or every one: nobody" in cli("show", measured, "verdicts").stdout


def test_history_tells_what_changed(changed):
    history = read_cli_table("history", changed, "--strategy", "baseline")
    assert history.select("result", "current").rows() == [(1, False), (2, True)]
    assert history["ndcg"][0] > history["ndcg"][1] and history["data"].n_unique() == 1
    assert 'strategies.narrow.sources = ["hot_sales"]' in history["changed"][1]
    assert "2 (current)" in cli("history", changed).stdout
    output = cli("history", changed, 2).stdout
    assert tomllib.loads(output[output.index("\n#") :])["strategies"]["narrow"] == NARROW


def test_a_past_result_is_paired_with_the_present(changed):
    assert read_cli_table("compare", changed, "baseline", "baseline@1")["verdict"][0] == "worse"
    assert read_cli_table("compare", changed, "default", "default@1")["verdict"][0] == "identical"
    # Six recipes at first, and one more under two names.
    assert "allowing for 6 comparisons" in cli("compare", changed, "narrow", "default").stdout


def test_going_back_finds_the_old_result(measured, changed, tmp_path):
    project = shutil.copytree(changed.parent, tmp_path / "copy") / changed.name
    shutil.copy(measured / "travel.toml", project)
    assert "travel.toml has changed" in cli("compare", project, "narrow", "default").stdout
    configure(project, automation={"webhook": "http://127.0.0.1:9/secret"})
    build_asset(project)
    assert read_cli_table("history", project)["current"].to_list() == [True, False]
    assert "narrow@2" in cli("compare", project, "narrow", "default", succeeds=False).output
    assert not any("secret" in path.read_text() for path in project.glob("results/*/result.json"))
    shutil.rmtree(project / ".store")
    assert read_cli_table("compare", project, "narrow@2", "default@1")["verdict"][0] == "worse"


def test_only_periods_with_the_same_requests_are_paired(project):
    events = project.parent / "data" / "events.csv"
    log = pl.read_csv(events, infer_schema=False)
    log.filter(pl.col("timestamp") < "2026-02-20").write_csv(events)
    build_asset(project)
    assert read_cli_table("compare", project, "default", "default@1")["part"].to_list()[:3] == [
        "all",
        "2026-01-01",
        "local",
    ]
    output = cli("compare", project, "default", "default@1").stdout
    assert "Only 1 of 2 periods" in output and "differ in their data" in output
    configure(project, evaluation={"k": 5})
    build_asset(project)
    assert (
        "cannot be paired" in cli("compare", project, "default", "default@2", succeeds=False).output
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("compare", "defualt", "viewed"), "Did you mean"),
        (("compare", "default", "default"), "default@NUMBER"),
        (("compare", "default", "default@9"), "no result 9"),
        (("compare", "default", "default@last"), "number of a result"),
        (("compare", "default", "logged"), "for want of impressions"),
        (("compare", "default", "viewed", "--track", "deals"), "cannot be compared on deals"),
        (("history", "--strategy", "viewd"), "Did you mean"),
    ],
)
def test_mistakes_are_explained(measured, arguments, message):
    assert message in cli(arguments[0], measured, *arguments[1:], succeeds=False).output


def test_a_newer_format_is_refused(project):
    (path,) = project.glob("results/*/result.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "Upgrade" in cli("history", project, succeeds=False).output


def test_a_log_without_signal_has_no_winner(tmp_path):
    random, size = np.random.default_rng(0), 6000
    days = np.datetime64("2025-01-01T00:00") + random.integers(180 * 24 * 60, size=size)
    events = {
        "user_id": random.integers(1500, size=size),
        "item_id": random.integers(80, size=size),
    }
    (tmp_path / "data").mkdir()
    pl.DataFrame(events | {"timestamp": days.astype(str)}).write_csv(
        tmp_path / "data" / "events.csv"
    )
    init_project(tmp_path / "project", tmp_path / "data")
    project = shrink_project(
        tmp_path / "project", ("best_sellers", "hot_sales", "item_cf", "deal_best_sellers")
    )
    assert "Nothing has been measured yet" in cli("history", project, succeeds=False).output
    verdicts = build_asset(project, "verdicts")["table"]
    assert verdicts["requests"][0] > 1000 and not verdicts["clear_winner"].any()
    assert verdicts["verdict"][0].startswith("No strategy clearly beats best_sellers")
    assert "helps" not in build_asset(project, "ablation")["table"]["verdict"]
