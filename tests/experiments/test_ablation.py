import numpy as np
import polars as pl
import pytest

from tests.experiments.building import build_asset, read_cli_table
from tests.projects import cli, configure
from travel_dagster.experiments.backtest import measure_metric
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.stored import AssetLoader


def load_asset(project, asset):
    return AssetLoader(ProjectFolder(project))(asset)


def load_closed_results(project):
    directory = ProjectFolder(project)
    entry = directory.get_entry("evaluation", directory.plan.periods[-2].key)
    return directory.store.load(entry)["results"].filter(strategy="default")


def count_fates(project):
    return dict(build_asset(project, "lost_targets")["table"].select("fate", "requests").rows())


def test_run_backtest_repeats_the_assets_to_the_bit(measured):
    directory = ProjectFolder(measured)
    directory.code_version = "matches no stored entry"
    scores = measure_metric(directory, "default", directory.plan.periods[:-1], 1, {})
    assert np.array_equal(scores["ndcg"], load_closed_results(measured)["ndcg"])


def test_the_estimate_agrees_with_retraining(measured):
    ablation = load_asset(measured, "ablation")
    retrained = read_cli_table("ablate", measured)
    both = ablation["table"].join(retrained, on=["part", "kind"], suffix="_retrained")
    assert (
        set(retrained["part"]) - set(both["part"]) == {"user"}
        and "user" in ablation["figures"].values()
    )
    assert ablation["table"]["part"][0] == retrained["part"][0]
    assert (both["low"] <= both["high_retrained"]).all() and (
        both["low_retrained"] <= both["high"]
    ).all()
    assert ablation["figures"]["NDCG of the reranker"] == pytest.approx(
        load_closed_results(measured)["ndcg"].mean(), abs=1e-4
    )


@pytest.mark.parametrize("ranker", [False, {"trees": 0, "without": ["user_item"]}])
def test_a_needed_source_helps_and_its_twin_hides_it(project, ranker):
    def get_verdicts(*sources):
        configure(project, strategies={"default": {"sources": sources, "ranker": ranker}})
        return dict(build_asset(project, "ablation")["table"].select("part", "verdict").rows())

    configure(project, sources={"twin": {"kind": "viewed"}})
    assert get_verdicts("viewed", "hot_sales")["viewed"] == "helps"
    assert get_verdicts("viewed", "twin", "hot_sales")["viewed"] != "helps"


def test_the_fates_add_up_to_the_backtest(measured):
    results, counts = load_closed_results(measured), count_fates(measured)
    assert sum(counts.values()) == results.height
    directory = ProjectFolder(measured)
    backtest = AssetLoader(directory)("evaluation", directory.plan.periods[-2].key)
    targets = backtest["requests"].select("request", item_id="target")
    hits = backtest["lists"].filter(strategy="default").join(targets, on=["request", "item_id"])
    # A request's hit may also be another target of the same visit.
    assert 0 < counts["shown"] == hits.height <= results["hit_rate"].sum()


def test_each_loss_is_put_down_to_its_step(project):
    """Adds two January orders: of a new item, and of one outside the browsed city."""
    before, events = count_fates(project), project.parent / "data" / "events.csv"
    log = pl.read_csv(events, infer_schema=False)
    best = log.filter(event_type="purchase").drop_nulls("item_id")["item_id"].mode().sort()[0]
    items = pl.read_csv(events.with_name("items.csv"), infer_schema=False)
    city = items.filter(item_id=best)["city"][0]

    def find_last_timestamp(day):
        return log.filter(pl.col("timestamp") < day)["timestamp"].max()

    order = {
        "user_id": "newcomer",
        "event_type": "purchase",
        "timestamp": find_last_timestamp("2026-02"),
    }
    view = order | {"event_type": "view", "item_id": best, "city": city}
    view["timestamp"] = find_last_timestamp("2026-01-30")
    elsewhere = items.filter(pl.col("city") != city)["city"][0]
    added = [
        view,
        order | {"item_id": best, "city": elsewhere},
        order | {"item_id": "brand new", "city": city},
    ]
    pl.concat([log, pl.DataFrame(added)], how="diagonal").write_csv(events)
    after = count_fates(project)
    assert (after["filtered"], after["not yet existing"]) == (
        before["filtered"] + 1,
        before["not yet existing"] + 1,
    )

    configure(
        project,
        evaluation={"k": 1},
        strategies={"default": {"sources": ["hot_sales"], "candidates": 2}},
    )
    narrow = count_fates(project)
    assert narrow["cut by the merge"] > 20 and narrow["ranked low"] > 0
    configure(project, strategies={"default": {"sources": ["item_cf"], "candidates": 200}})
    alone = count_fates(project)
    assert alone["cut by the merge"] == 0 and alone["never recalled"] > after["never recalled"]


def test_an_unknown_part_is_named(measured):
    assert "Did you mean" in cli("ablate", measured, "--only", "viewd", succeeds=False).output


@pytest.mark.slow
def test_events_of_the_newest_period_leave_the_diagnosis_fresh(project):
    def get_fingerprints():
        count_fates(project)
        return [
            ProjectFolder(project).get_entry(asset).fingerprint
            for asset in ("dataset", "lost_targets")
        ]

    before, events = get_fingerprints(), project.parent / "data" / "events.csv"
    log = pl.read_csv(events, infer_schema=False)
    pl.concat(
        [log, log.sort("timestamp").tail(1).with_columns(user_id=pl.lit("newcomer"))]
    ).write_csv(events)
    assert [old == new for old, new in zip(before, get_fingerprints(), strict=True)] == [
        False,
        True,
    ]
