import shutil
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.projects import cli, configure
from travel_dagster.api import Project
from travel_dagster.dataset.clock import HOUR, to_datetime
from travel_dagster.engine.split import assign_strategy
from travel_dagster.release import export as export_module
from travel_dagster.simulator import planted


@pytest.fixture(scope="module")
def project(demo):
    return Project(demo)


def test_every_user_gets_the_list_that_recommend_gives(project):
    lists = project.export("users", k=3)
    assert set(project.table("events")["user_id"]) <= set(lists["user_id"])
    requests = lists.filter(rank=1).select("user_id", "city").gather_every(100)
    exported = lists.join(requests, on="user_id", how="semi", maintain_order="left")
    assert_frame_equal(
        project.recommend(requests, k=3)["item_id", "rank", "score"],
        exported["item_id", "rank", "score"],
    )
    homes = lists.join(project.table("users"), on="user_id").filter(home_city="Beijing")
    assert set(homes["city"]) == {"Beijing"}


@pytest.mark.parametrize("name", ["lists.csv", "lists.parquet"])
def test_chunks_add_up_to_the_whole(bare, tmp_path, monkeypatch, name):
    expected = Project(bare).export("users", k=2)
    monkeypatch.setattr(export_module, "CHUNK_ROWS", 250)
    assert expected.height > 500
    out = tmp_path / name
    cli("export", bare, "users", "-k", 2, "--out", out)
    assert_frame_equal(
        pl.read_csv(out, schema=expected.schema) if name.endswith("csv") else pl.read_parquet(out),
        expected,
    )


def test_each_city_has_a_list(project, bare):
    lists = project.export("cities", k=4)
    assert set(lists["city"]) == set(project.table("items")["city"])
    assert lists.filter(city="Beijing")["item_id"].equals(
        project.recommend(city="Beijing", k=4)["item_id"]
    )
    assert Project(bare).export("cities", k=4)["rank"].to_list() == [1, 2, 3, 4]


def test_segments_get_their_own_lists(project):
    lists = project.export("segments", city=planted.NO_SKI_TOWN, strategy="hot_sales", k=30)
    assert {"local", "visitor", "returning"} <= set(lists["segment"])
    assert planted.NEIGHBOURS_SLOPE in lists.filter(segment="local")["item_id"]
    assert planted.NEIGHBOURS_SLOPE not in lists.filter(segment="visitor")["item_id"]


def test_similar_items_are_the_scenarios(project):
    similar = project.export("similar", city="Beijing", k=5)
    assert (similar["item_id"] != similar["similar_item_id"]).all()
    item = similar["item_id"][0]
    served = project.recommend(item_id=item, scenario="similar_items", k=5)
    assert similar.filter(item_id=item)["similar_item_id"].equals(served["item_id"])


def test_tags_are_those_with_evidence(project):
    assert set(project.export("tags").rows()) == set(project.table("tags")["item_id", "tag"].rows())


def test_vectors_give_the_assets_cosines(project):
    vectors = {item: np.array(values) for item, *values in project.export("vectors").rows()}
    item, other, cosine = project.table("similar_listings")[
        "item_id", "most_similar", "cosine"
    ].row(0)
    assert vectors[item] @ vectors[other] == pytest.approx(cosine, abs=1e-5)
    assert project.export("vectors", source="topics").drop(
        "item_id"
    ).sum_horizontal().mean() == pytest.approx(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tags"], "has no tags"),
        (["users", "--city", "Atlantis"], "no city 'Atlantis'"),
        (["users", "--strategy", "defualt"], "default"),
        (["users", "--scenario", "nowhere"], "no scenario 'nowhere'"),
        (["users", "--at", "soon"], "--at"),
    ],
)
def test_a_mistake_leaves_the_old_file(bare, tmp_path, arguments, message):
    out = tmp_path / "out.csv"
    out.write_text("old")
    assert message in cli("export", bare, *arguments, "--out", out, succeeds=False).output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_it_refuses_to_overwrite_an_input_or_guess_a_format(bare, tmp_path):
    outputs = {bare.parent / "data/events.csv": "overwrite", tmp_path / "lists.txt": ".parquet"}
    for path, message in outputs.items():
        assert message in cli("export", bare, "users", "--out", path, succeeds=False).output


def test_lists_do_not_depend_on_the_hour_of_the_last_event(demo):
    def export_items(**options):
        return project.export("cities", **options)["item_id"]

    project = Project(demo)
    assert not export_items(at="2026-03-01T09:00").equals(export_items(at="2026-03-01T21:00"))
    expected = export_items()
    release = project.release
    del release.typical_time
    release.description["last_event"] -= 9 * HOUR
    assert export_items().equals(expected)
    assert not export_items(at=to_datetime(release.typical_time, "UTC")).equals(expected)


def test_each_row_names_its_arm_of_an_ab_test(bare, tmp_path):
    copy = shutil.copytree(bare.parent, tmp_path / "copy") / "project"
    weights = {"default": 1, "best_sellers": 1}
    configure(copy, scenarios={"guess_you_like": {"strategy": weights}})
    project = Project(copy)
    lists = project.export("users", k=2)
    assert set(lists["strategy"]) == set(weights) == set(project.export("segments")["strategy"])
    for user_id, arm, experiment in lists.select("user_id", "strategy", "experiment").rows():
        assert arm == assign_strategy(user_id, weights, experiment)
    arm_lists = lists.filter(strategy="best_sellers").drop("strategy", "experiment")
    expected = project.export("users", k=2, strategy="best_sellers")
    assert_frame_equal(
        arm_lists, expected.filter(pl.col("user_id").is_in(arm_lists["user_id"].implode()))
    )


def test_a_database_table_is_replaced_unless_it_is_an_input(bare, tmp_path):
    copy = shutil.copytree(bare.parent, tmp_path / "copy") / "project"
    url = f"sqlite:///{tmp_path}/site.db"
    for k in (3, 2):
        cli("export", copy, "users", "-k", k, "--out", url, "--table", "lists")
    with closing(sqlite3.connect(tmp_path / "site.db")) as connection:
        rows = connection.execute("SELECT user_id, item_id, rank FROM lists").fetchall()
    assert rows == Project(copy).export("users", k=2)["user_id", "item_id", "rank"].rows()

    assert "--table" in cli("export", copy, "users", "--out", url, succeeds=False).output
    configure(copy, tables={"users": {"url": url, "table": "Lists"}})
    result = cli("export", copy, "users", "--out", url, "--table", "lists", succeeds=False)
    assert "would overwrite the input table Lists" in result.output


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_recommend_writes_the_same_file_in_parts(demo, tmp_path, monkeypatch, suffix):
    requests = {"request_id": list("edcba"), "city": ["Shanghai", "Beijing"] * 2 + [None]}
    pl.DataFrame(requests | {"timestamp": "2026-04-01"}).write_csv(tmp_path / "requests.csv")
    output_path, tables = tmp_path / f"lists.{suffix}", []
    for row_limit in (100, 20):
        monkeypatch.setattr("travel_dagster.release.recommend.MAX_PART_ROWS", row_limit)
        cli("recommend", demo, "--requests", tmp_path / "requests.csv", "--out", output_path)
        tables.append(getattr(pl, f"read_{suffix}")(output_path))
    assert tables[0].height == 50
    assert tables[0].equals(tables[1])
