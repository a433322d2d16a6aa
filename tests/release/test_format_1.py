"""A release of format 1 still answers.

format_1.tar.xz holds a project that commit 0cc0870 ran on 3,068 simulated events, with every
source. It has travel.toml, releases/, requests.csv, and that commit's lists in answers.csv.
"""

import shutil
from pathlib import Path

import polars as pl
import pytest

from tests.projects import cli
from travel_dagster.api import Project
from travel_dagster.dataset.clock import ALWAYS, NEVER
from travel_dagster.project.live_catalogue import SCHEMA, LiveCatalogue
from travel_dagster.project.release_files import rewrite_release


@pytest.fixture
def project(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.tar.xz"), tmp_path)
    return Project(tmp_path)


def recommend_items(project, **options):
    lists = project.recommend(project.directory.path / "requests.csv", k=5, **options)
    return lists.select("request_id", "item_id")


def test_every_strategy_gives_the_lists_that_it_gave(project):
    answers = pl.read_csv(project.directory.path / "answers.csv")
    assert project.release.description["format"] == 1 and answers["strategy"].n_unique() > 30
    overlaps = {}
    for (strategy,), expected in answers.partition_by("strategy", as_dict=True).items():
        actual = recommend_items(project, strategy=strategy)
        overlaps[strategy] = actual.join(expected, on=actual.columns).height / expected.height
    # One of the eight users has a refund, which that commit took for a positive signal.
    assert {strategy: share for strategy, share in overlaps.items() if share < 7 / 8} == {}


def test_it_reranks_candidates_and_is_listed(project):
    item_ids = recommend_items(project)["item_id"].head(5).reverse()
    for strategy in (None, "logged_order"):
        lists = project.recommend(candidates=item_ids.to_frame(), strategy=strategy)
        assert set(lists["item_id"]) == set(item_ids)
    assert lists["item_id"].equals(item_ids)
    assert f"{project.release.name}  live" in cli("releases", project.directory.path).output


def test_it_follows_the_live_catalogue_and_survives_a_rewrite(project):
    deleted_id = recommend_items(project)["item_id"][0]
    other_ids = project.release.places.items["item_id"].to_list()
    other_ids.remove(deleted_id)
    rows = [("places", item_id, True, ALWAYS, NEVER, None, None, None) for item_id in other_ids]
    catalogue = LiveCatalogue(pl.DataFrame(rows, SCHEMA, orient="row"), exhaustive=("places",))
    catalogue.write(project.directory.releases)
    rewrite_release(project.release.directory, lambda content: content)
    item_ids = recommend_items(Project(project.directory.path))["item_id"]
    assert len(item_ids) == 40 and deleted_id not in item_ids
