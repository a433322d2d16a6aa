"""From training to serving and back, on a project that lacks most sources and tables."""

import io
import shutil
from dataclasses import replace

import polars as pl
import pytest

from tests.projects import cli, configure, create_small_project
from tests.service.servers import LONG_TIMEOUTS, run_server
from travel_dagster.dataset.compact import cast_to_strings
from travel_dagster.engine.scenarios import get_shipped_scenarios
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import write_pointer, write_release
from travel_dagster.project.release_files import CATALOGUE
from travel_dagster.project.stored import AssetLoader, list_model_assets

FORMULA = '=HYPERLINK("x")<b>'


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("loop")
    cli(
        "run",
        create_small_project(
            directory, service=LONG_TIMEOUTS, promotion={"tolerance": 1, "min_requests": 0}
        ),
    )
    return directory


@pytest.fixture
def project(trained_directory, tmp_path):
    shutil.copytree(trained_directory, tmp_path, dirs_exist_ok=True)
    paths = {name: {"path": f"../data/{name}.csv"} for name in ("events", "items", "users")}
    configure(tmp_path / "project", tables=paths)
    return tmp_path / "project"


def show_asset(project, asset):
    return pl.read_csv(
        io.StringIO(cli("show", project, asset, "--format", "csv").stdout), infer_schema_length=None
    )


def test_the_service_recommend_and_evaluation_give_the_same_lists(project, tmp_path):
    """Release the models that backtested the newest period, and post its events to the service."""
    loaded_project = ProjectFolder(project)
    stored, (*_, before, newest) = AssetLoader(loaded_project), loaded_project.plan.periods
    models = {
        name: stored(name, before.key)
        for name in [
            *list_model_assets(loaded_project.plan, loaded_project.plan.strategies),
            *loaded_project.plan.sources,
        ]
    }
    history = stored("history")
    earlier_history = replace(history, events=history.events.filter(pl.col("time") < newest.start))
    write_release(
        loaded_project,
        "backtested",
        {**models, "dataset": earlier_history},
        {"serves": "default", "reranks": "default"},
    )
    write_pointer(loaded_project.releases, "backtested")
    # Today's catalogue would offer items that did not exist yet in the backtest.
    (loaded_project.releases / CATALOGUE).unlink()

    evaluation = stored("evaluation")
    recent = cast_to_strings(stored("events")["table"]).filter(
        pl.col("timestamp").dt.epoch("us") >= newest.start
    )
    orders = (
        recent.filter(event_type="purchase")
        .drop_nulls("item_id")
        .unique(["user_id", "timestamp"], keep="none")
    )
    requests = evaluation["requests"].select(
        "user_id", "timestamp", "city", request_id=pl.col("request").cast(pl.String)
    )
    requests = requests.join(
        orders.select("user_id", "timestamp", "lat", "lon", "companions", "channel"),
        on=["user_id", "timestamp"],
    )
    backtest_lists = (
        evaluation["lists"]
        .filter(strategy="default")
        .with_columns(request_id=pl.col("request").cast(pl.String))
    )
    backtest_lists = requests.select("request_id").join(
        backtest_lists, on="request_id", maintain_order="left_right"
    )
    expected = backtest_lists.select("request_id", "item_id").rows()
    assert requests.height >= 20 and len(expected) == 10 * requests.height

    requests.write_parquet(tmp_path / "requests.parquet")
    recent.write_parquet(tmp_path / "recent.parquet")
    files = ["--requests", tmp_path / "requests.parquet", "--recent", tmp_path / "recent.parquet"]
    cli("recommend", project, *files, "--out", tmp_path / "out.parquet")
    from_file = pl.read_parquet(tmp_path / "out.parquet").select("request_id", "item_id", "score")
    assert from_file.drop("score").rows() == expected

    def to_json_rows(table):
        return table.with_columns(pl.col("timestamp").dt.to_string("iso:strict")).to_dicts()

    with run_server(project) as client:
        client.post_events(*to_json_rows(recent))
        served = [
            (request["request_id"], item["item_id"], item["score"])
            for request in to_json_rows(requests)
            for item in client.recommend(**request)["items"]
        ]
    assert served == from_file.rows()


def test_scenarios_do_without_absent_sources(project):
    with run_server(project) as client:
        client.post_events({"user_id": "u1", "item_id": "beijing-2", "event_type": "purchase"})
        fields = {
            "user_id": "u1",
            "item_id": "beijing-2",
            "query": "a museum",
            "city": "Beijing",
            "home_city": "Suzhou",
        }
        for name in get_shipped_scenarios().keys() - {"tag_page"}:
            response = client.recommend(scenario=name, **fields)
            assert response["items"] and not response["degraded"], name
        assert (
            "There are none"
            in client.post("/recommend", json={"scenario": "tag_page", "tag": "night"}).text
        )


def test_what_is_served_reaches_the_next_run_and_the_ab_test(project):
    data = {path: path.read_bytes() for path in (project.parent / "data").iterdir()}
    configure(
        project, scenarios={"guess_you_like": {"strategy": {"default": 1, "best_sellers": 1}}}
    )
    users, arms = [f"live{index}" for index in range(80)], {}
    with run_server(project) as client:
        for index, user in enumerate(users):
            response = client.recommend(
                user_id=user, city="Beijing", timestamp="2026-02-27 23:50", k=5
            )
            arms[user], item = response["strategy"], response["items"][1]["item_id"]
            event = {"user_id": user, "item_id": item, "companions": "family"}
            client.post_events(event | {"event_type": "view", "timestamp": "2026-02-27 23:51"})
            if index == 40:
                client.service.write_log()
            if arms[user] == "best_sellers":
                client.post_events(
                    event | {"event_type": "purchase", "timestamp": "2026-02-28 08:00"}
                )
        client.post_events({"user_id": "live0", "query": FORMULA, "timestamp": "2026-02-28 09:00"})
        assert {
            user: client.recommend(user_id=user, scenario=None, timestamp="2026-02-28 10:00", k=1)[
                "strategy"
            ]
            for user in users[:10]
        }.items() <= arms.items()
    buyer_count = sum(arm == "best_sellers" for arm in arms.values())

    tables = {
        "events": {"path": ["../data/events.csv", "served/events/*.parquet"]},
        "impressions": {"path": "served/impressions/*.parquet"},
    }
    configure(project, tables=tables)
    cli("run", project)
    events, lists = (
        show_asset(project, "events").filter(pl.col("user_id").is_in(users)),
        show_asset(project, "impressions"),
    )
    assert dict(events["event_type"].value_counts().rows()) == {
        "view": 80,
        "purchase": buyer_count,
        "search": 1,
    }
    assert events["query"].drop_nulls().to_list() == [f"'{FORMULA}"]
    assert set(events["companions"].drop_nulls()) == {"family"}
    assert lists.filter("clicked")["position"].to_list() == [2] * 80
    assert lists.filter("purchased")["strategy"].to_list() == ["best_sellers"] * buyer_count
    assert show_asset(project, "quarantine").is_empty()
    paying = (
        show_asset(project, "ab_test")
        .filter(metric="paying_rate")
        .select("strategy", "users", "value", "verdict")
    )
    assert paying.rows() == [
        ("default", 80 - buyer_count, 0, "control"),
        ("best_sellers", buyer_count, 1, "better"),
    ]
    assert data == {path: path.read_bytes() for path in (project.parent / "data").iterdir()}
