import shutil
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.projects import cli, configure
from travel_dagster import Project
from travel_dagster.errors import TravelError
from travel_dagster.recall.best_sellers import BestSellers


@pytest.fixture(scope="module")
def project(demo):
    return Project(demo)


def test_importing_the_package_stays_light():
    code = (
        "import sys, travel_dagster as t; print('polars' in sys.modules); "
        "t.Project; print('dagster' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "False",
        "False",
    ]


def test_every_asset_loads_in_both_libraries(project):
    for asset in project.assets:
        assert project.pandas(asset).shape == project.table(asset).shape
    assert not project.table("best_sellers", project.directory.plan.periods[0].key).equals(
        project.table("best_sellers")
    )


def test_plots_of_simulated_data_say_so(project, bare, tmp_path):
    project.plot("leaderboard").save(tmp_path / "plot.svg")
    assert "Simulated: NDCG@10" in (tmp_path / "plot.svg").read_text(encoding="utf-8")
    assert "Simulated" not in Project(bare).plot("leaderboard")._repr_svg_()


def test_recommend_agrees_with_the_command(project, demo, tmp_path):
    users = project.table("events")["user_id"].unique(maintain_order=True).head(5)
    requests = pl.DataFrame(
        {
            "request_id": range(5),
            "user_id": users,
            "timestamp": "2026-03-02 09:00",
            "city": "Suzhou",
        }
    )
    requests.write_csv(tmp_path / "requests.csv")
    cli(
        "recommend",
        demo,
        "--requests",
        tmp_path / "requests.csv",
        "--out",
        tmp_path / "lists.parquet",
    )
    expected = pl.read_parquet(tmp_path / "lists.parquet")
    for given in (requests, requests.to_pandas(), requests.to_dicts(), tmp_path / "requests.csv"):
        assert_frame_equal(project.recommend(given).select(expected.columns), expected)
    one = project.recommend(user_id=users[0], city="Suzhou", timestamp="2026-03-02 09:00")
    assert one["item_id"].equals(expected["item_id"].head(10))


def test_recent_events_and_own_candidates(project):
    ask = {"user_id": "newcomer", "city": "Suzhou", "timestamp": "2026-03-02 09:00"}
    first, second, third = project.recommend(**ask, k=3)["item_id"]
    bought = [
        {
            "user_id": "newcomer",
            "item_id": first,
            "timestamp": "2026-03-02 08:00",
            "event_type": "purchase",
        }
    ]
    assert first not in project.recommend(**ask, recent=bought)["item_id"]
    assert (
        project.explain(**ask, recent=bought).item_id
        == project.recommend(**ask, recent=bought)["item_id"][0]
    )
    assert set(project.recommend(**ask, candidates={"item_id": [second, third]})["item_id"]) == {
        second,
        third,
    }


def test_lists_of_deals_have_their_titles(project):
    listed = project.recommend(strategy="deals", city="Suzhou")
    assert set(listed["item_id", "name"].rows()) <= set(
        project.table("deals")["deal_id", "title"].rows()
    )


def test_an_explanation_adds_up_to_the_served_score(project):
    ask = {"user_id": project.table("events")["user_id"][-1], "city": "Beijing"}
    entry = project.recommend(**ask).row(2, named=True)
    why = project.explain(entry["item_id"], **ask)
    assert why.features["contribution"].sum() == pytest.approx(entry["score"], abs=1e-3)
    assert "|".join(why.sources["source"]) == entry["sources"]
    assert why.features.filter(meaning="").is_empty()
    assert project.explain(strategy="best_sellers", **ask).features.is_empty()


@pytest.mark.parametrize("source", ["best_sellers", type("Mine", (BestSellers,), {})])
def test_a_copy_of_a_source_ties_with_it_on_every_request(bare, source):
    project = Project(bare)
    before = project.directory.compute_state()
    assert project.try_source(source).differences[0].verdict == "identical"
    assert project.directory.compute_state() == before


def test_a_function_sees_only_earlier_periods(bare):
    project, ends = Project(bare), []

    def counts(events):
        ends.append(str(events["timestamp"].max().date()))
        return events.group_by("item_id").agg(score=pl.len()).to_pandas()

    trial = project.try_source(counts)
    periods = project.backtests().requests["period"].unique(maintain_order=True)
    assert all(end < start for end, start in zip(ends, periods, strict=True))
    assert trial.leaderboard.filter(strategy="counts")["user_coverage"].item() == 1


def test_a_function_that_peeks_at_the_answers_wins(bare):
    project = Project(bare)
    answers = project.backtests().requests.select("user_id", item_id="target", score=1)
    trial = project.try_source(lambda _: answers, "oracle")
    assert trial.differences[0].verdict == "better"
    assert trial.new_hits > 0


def test_no_trial_against_a_leaderboard_of_other_settings(bare, tmp_path):
    copy = shutil.copytree(bare, tmp_path / "project", ignore=shutil.ignore_patterns(".dagster"))
    configure(copy, evaluation={"k": 20})
    with pytest.raises(TravelError, match="Run the project first"):
        Project(copy).try_source("item_cf")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda project: project.table("leaderbord"), "leaderboard"),
        (lambda project: project.recommend(user="7"), "user_id"),
        (lambda project: project.recommend(timestamp="soon"), "^requests.*soon"),
        (
            lambda project: project.draw("bars", "", [{"name": "a", "size": 1}], "name", "sise"),
            "size",
        ),
        (lambda project: project.try_source(lambda events: None), "returned nothing"),
        (lambda project: project.explain("no such item"), "has no item"),
        (lambda project: project.try_source("best_sellers", half_life=3), "half_life_days"),
        (lambda project: project.try_source("best_sellers", "default"), "already has"),
        (lambda project: project.try_source(lambda events: events), "returns item_id, score"),
        (
            lambda project: project.try_source(lambda events: events.select("item_id", score=-1)),
            "negative",
        ),
    ],
)
def test_mistakes_name_their_fix(bare, mistake, message):
    with pytest.raises(TravelError, match=message):
        mistake(Project(bare))
