"""What can be bought follows the newest checked catalogue, whichever release answers."""

import shutil
from datetime import datetime

import polars as pl

from tests.assets.helpers import add_broken_file
from tests.projects import cli, configure
from travel_dagster.api import Project
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release
from travel_dagster.project.stored import AssetLoader
from travel_dagster.release.catalogue import build_catalogue, publish_catalogue
from travel_dagster.release.log import ReleaseLog


def edit_items(project, transform):
    path = project / "data/items.csv"
    transform(pl.read_csv(path, infer_schema=False)).write_csv(path)


def list_offered(project, **options):
    return Project(project).export("cities", city="Beijing", **options)["item_id"].to_list()


def test_deleted_off_sale_and_expired_items_leave_every_list_of_a_held_release(project):
    *withdrawn, sold_out, repriced = list_offered(project)[:5]
    deleted, off_sale, expired = withdrawn
    item_id = pl.col("item_id")
    edit_items(
        project,
        lambda items: items.filter(item_id != deleted).with_columns(
            on_sale=item_id != off_sale,
            available_until=pl.when(item_id == expired).then(pl.lit("2026-03-31")),
            price=pl.when(item_id == repriced).then(900).otherwise(50),
        ),
    )
    (project / "data/nights.csv").write_text(f"item_id,date,available\n{sold_out},2026-07-01,no\n")
    tables = {"availability": {"path": "data/nights.csv"}}
    configure(project, promotion={"automatic": False}, tables=tables)
    old_release = Release.current(ProjectFolder(project))
    assert "is held back" in cli("run", project).output
    shutil.rmtree(project / ".store")
    opened = Project(project)
    assert old_release.is_outdated() and opened.release.name == old_release.name

    offered = list_offered(project)
    assert len(offered) == 10 and not set(withdrawn) & set(offered)
    assert set(withdrawn) & set(list_offered(project, at=datetime(2026, 3, 1))) == {expired}
    similar_items = opened.export("similar", city="Beijing")["similar_item_id"]
    assert not set(withdrawn) & set(similar_items)
    assert not set(withdrawn) & set(opened.recommend(city="Beijing", k=50)["item_id"])
    candidates = pl.DataFrame({"item_id": [*withdrawn, offered[0], "unknown"]})
    reranked = opened.recommend(timestamp="2026-04-01", candidates=candidates)
    assert set(reranked["item_id"]) == {offered[0], "unknown"}

    log = ReleaseLog(ProjectFolder(project))
    for change_release in (log.promote, log.roll_back):
        change_release()
        assert not set(withdrawn) & set(list_offered(project))
        bookable = list_offered(project, check_in="2026-07-01", max_price=100)
        assert len(bookable) == 10 and not {sold_out, repriced} & set(bookable)


def test_an_item_goes_off_sale_although_the_events_fail_their_check(project):
    best_item = list_offered(project)[0]
    edit_items(project, lambda items: items.with_columns(on_sale=pl.col("item_id") != best_item))
    add_broken_file(project)
    cli("run", project, succeeds=False)
    assert best_item not in list_offered(project)


def publish_items(project):
    """Do what the `live_catalogue` asset does, and return the share of recent items it lists."""
    opened = ProjectFolder(project)
    opened.update_plan()
    input_files = AssetLoader(opened)("input_files")
    inputs = {"input_files": input_files, "items": {"table": input_files["items"]}}
    catalogue = build_catalogue(opened, inputs)
    publish_catalogue(opened, catalogue)
    return catalogue["coverage"]["places"]


def test_a_truncated_catalogue_empties_no_list_and_restores_no_deleted_item(project):
    deleted = list_offered(project)[0]
    edit_items(project, lambda items: items.filter(pl.col("item_id") != deleted))
    assert publish_items(project) > 0.9
    expected = list_offered(project)
    edit_items(project, lambda items: items.tail(items.height // 10))
    assert publish_items(project) < 0.5
    assert list_offered(project) == expected and deleted not in expected
