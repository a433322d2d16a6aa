"""Rules and requests find their cities and categories."""

import unicodedata
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.world import build_batch, build_dataset, build_engine, recommend_ids
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.engine.composer import Composer
from travel_dagster.engine.scenarios import Scenario
from travel_dagster.engine.segments import Segment

DECOMPOSED = unicodedata.normalize("NFD", "ZÜRICH")
ITEMS = {
    "item_id": list("abcdef"),
    "city": ["Zürich", "zürich", DECOMPOSED, "İzmir", "İzmir", "İzmir"],
    "category": ["casino|show", "Casino", "show", "Museum | history", "museum", None],
}
SALES = [
    (f"{item}{n}", item, index / 10)
    for index, item in enumerate("abcdef")
    for n in range(6 - index)
]


@pytest.fixture(scope="module")
def data():
    users = {"user_id": ["me"], "home_city": ["ZÜRICH"]}
    dataset = build_dataset([*SALES, ("me", "f", 0.9, "view", {"city": "izmir"})], ITEMS, users)
    return Dataset.from_artifact(dataset.to_artifact())


def test_spellings_of_a_city_are_one_city_with_its_first_spelling(data):
    assert data.vocabularies["city"].values == ["Zürich", "İzmir"]
    assert data.items["city"].unique(maintain_order=True).to_list() == ["Zürich", "İzmir"]
    assert data.events["city"][-1] == 1
    assert build_batch(data, {"user_id": "me", "city": "zürich"}).local.all()


@pytest.mark.parametrize(
    ("city", "expected"), [("zürich", "abc"), (DECOMPOSED, "abc"), ("IZMIR", "def")]
)
def test_a_requests_city_matches_in_any_spelling(data, city, expected):
    assert recommend_ids(build_engine(data), data, city=city) == list(expected)


def test_a_segments_city_matches_in_any_spelling(data):
    batch = build_batch(data, {"city": "Zürich"}, {"city": "İzmir"})
    assert Segment(city=(DECOMPOSED,)).match_requests(batch).tolist() == [True, False]


@pytest.mark.parametrize(
    ("category", "expected"),
    [("casino", "ab"), ("SHOW", "ac"), ("museum", "de"), ("History", "d"), ("zoo", "")],
)
def test_requests_and_the_blacklist_match_each_category_of_an_item(data, category, expected):
    assert recommend_ids(build_engine(data), data, category=category) == list(expected)
    engine = build_engine(data, rules={"blacklist_where": {"category": [category]}})
    assert recommend_ids(engine, data) == [item for item in "abcdef" if item not in expected]


def test_the_blacklist_matches_a_city_in_any_spelling(data):
    engine = build_engine(data, rules={"blacklist_where": {"city": ["ZÜRICH"]}})
    assert recommend_ids(engine, data) == list("def")


def test_an_item_counts_towards_the_cap_of_each_of_its_categories(data):
    assert recommend_ids(build_engine(data, per_category=1), data) == list("adf")


@pytest.mark.parametrize(
    ("part", "fields", "query", "expected"),
    [
        ({"around": "item", "category": "of_item"}, {"item_id": "a"}, None, "bc"),
        (
            {"around": "item", "category": "of_item"},
            {"item_id": "a", "category": "show"},
            None,
            "c",
        ),
        ({"around": "item", "category": "of_item"}, {"item_id": "b", "category": "show"}, None, ""),
        ({"category": "in_query"}, {}, "shows tonight", "ac"),
        ({"category": "in_query"}, {}, "the past", "d"),
    ],
)
def test_scenarios_match_each_category_of_an_item(data, part, fields, query, expected):
    composer = Composer(Scenario(parts=[part], words={"HISTORY": ["past"]}), build_engine(data))
    page = composer.compose_page("test", build_batch(data, fields), [query], 10)
    assert "".join(entry.item_id for entry in page.list_entries(0)) == expected


def test_a_stored_vocabulary_with_two_spellings_of_a_category_matches_both(data):
    artifact = replace(data, items=data.items.head(2)).to_artifact()
    artifact["vocabularies"]["category"] = pl.DataFrame({"value": ["Spa", "spa"], "since": [0, 0]})
    categories = Dataset.from_artifact(artifact).catalogue.categories
    assert categories.match_items(["SPA"]).tolist() == [True, True]


def test_a_request_at_zero_zero_has_no_position(data):
    batch = build_batch(data, {"lat": 0, "lon": 0}, {"lat": 0, "lon": 9}, {"lat": 51, "lon": 0})
    assert np.isnan(batch.position).all(axis=1).tolist() == [True, False, False]
