import numpy as np
import polars as pl
import pytest

from tests.projects import cli
from tests.world import build_dataset
from travel_dagster.dataset.geo import compute_distance_km, to_points
from travel_dagster.engine.intents import Intents
from travel_dagster.engine.scenarios import get_shipped_scenarios
from travel_dagster.simulator import planted

TIMESTAMP_FIELD = {"timestamp": "2026-03-01T10:00:00"}


def compute_item_distance(a, b):
    return compute_distance_km(
        *to_points(np.array([a["lat"], b["lat"]]), np.array([a["lon"], b["lon"]]))
    )


def sort_hotels_by_centre_distance(client, items):
    engine = client.engine
    catalogue = engine.catalogue
    distances = compute_distance_km(catalogue.points, engine.eligibility.centres[catalogue.city])
    pairs = zip(distances, map(items.get, catalogue.ids.values), strict=True)
    return sorted(
        (pair for pair in pairs if pair[1]["kind"] == "hotel" and pair[0] >= 0),
        key=lambda pair: pair[0],
    )


def test_no_scenario_is_the_served_strategy(client):
    release = client.service.state.release
    response = client.recommend(user_id="u1", city="Beijing", **TIMESTAMP_FIELD)
    time = int(np.datetime64("2026-03-01T02:00:00", "us").astype(int))
    answer = release.answer(
        release.resolve_strategy(), 10, {"time": [time], "user_id": ["u1"], "city": ["Beijing"]}
    )
    assert [item["item_id"] for item in response["items"]] == release.places.catalogue.ids.decode(
        answer.lists.items
    ).to_list()
    assert [item["score"] for item in response["items"]] == answer.lists.scores.tolist()


def test_every_scenario_gives_the_same_list_from_a_file(client, items, tmp_path):
    hotel = sort_hotels_by_centre_distance(client, items)[0][1]["item_id"]
    field_values = {
        "item_id": hotel,
        "query": planted.CHAIN_QUERY,
        "tag": "family",
        "user_id": None,
    }
    requests = [
        {
            "request_id": f"{name}-{user}",
            "scenario": name,
            "city": city,
            "home_city": planted.EMPTY_TOWN,
            **TIMESTAMP_FIELD,
        }
        | {field: field_values[field] for field in scenario.needs}
        | {"user_id": user}
        for user, city in (("u2", "Beijing"), ("u7", "Shanghai"))
        for name, scenario in get_shipped_scenarios().items()
    ]
    pl.DataFrame(requests, infer_schema_length=None).write_csv(tmp_path / "requests.csv")
    project = client.project_directory
    cli(
        "recommend",
        project,
        "--requests",
        tmp_path / "requests.csv",
        "--out",
        tmp_path / "out.parquet",
    )
    served = [
        (
            request["request_id"],
            item["item_id"],
            item["rank"],
            item["score"],
            "|".join(item["sources"]),
        )
        for request in requests
        for item in client.recommend(**request)["items"]
    ]
    assert pl.read_parquet(tmp_path / "out.parquet").rows() == served
    assert {row[0].rpartition("-")[0] for row in served} == set(get_shipped_scenarios())


def test_group_tours_are_deals_that_link_several_places(client):
    response = client.recommend(scenario="group_tours", city="Beijing", **TIMESTAMP_FIELD)
    links = client.service.state.release.places.deals["deal_id"].to_list()
    assert response["offers"] == "deals" and response["items"]
    assert all(links.count(item["item_id"]) > 1 for item in response["items"])


def test_a_filter_page_reaches_into_the_next_city(client, items):
    item_ids = client.recommend_ids(
        scenario="filter_page",
        city=planted.NO_SKI_TOWN,
        category=planted.WINTER_CATEGORY,
        **TIMESTAMP_FIELD,
    )
    assert item_ids[0] == planted.NEIGHBOURS_SLOPE
    assert {items[item]["category"] for item in item_ids} == {planted.WINTER_CATEGORY}


def test_a_tag_page_holds_only_tagged_items(client):
    engine = client.engine
    names, masks = engine.knowledge.sources["tags"].tags()
    item_codes = engine.catalogue.ids.encode(
        client.recommend_ids(scenario="tag_page", tag="night", city="Beijing", **TIMESTAMP_FIELD)
    )
    assert (
        len(item_codes)
        and (masks[item_codes] >> np.uint64(names.index("night")) & np.uint64(1)).all()
    )


def test_similar_items_follow_the_item_and_not_the_user(client, items):
    request = {
        "scenario": "similar_items",
        "item_id": planted.NEIGHBOURS_SLOPE,
        "k": 3,
        **TIMESTAMP_FIELD,
    }
    response = client.recommend(**request)["items"]
    assert items[response[0]["item_id"]]["category"] == planted.WINTER_CATEGORY
    assert response[0]["reason"] == f"Goes well with {items[planted.NEIGHBOURS_SLOPE]['name']}"
    client.post_events(
        {
            "user_id": "museum goer",
            "item_id": "beijing-2",
            "event_type": "view",
            "timestamp": "2026-03-01 09:00",
        }
    )
    assert client.recommend_ids(**request, user_id="museum goer") == [
        item["item_id"] for item in response
    ]


def test_one_result_gives_neighbours_and_then_its_category(client, items):
    def get_first_non_neighbour(item):
        response = client.recommend(
            scenario="search_one_result", item_id=item["item_id"], k=100, **TIMESTAMP_FIELD
        )["items"]
        assert item["item_id"] not in [entry["item_id"] for entry in response]
        assert [entry["score"] for entry in response] == sorted(
            (entry["score"] for entry in response), reverse=True
        )
        neighbours = [entry["sources"] == ["item_cf"] for entry in response]
        return neighbours.index(False), items[response[neighbours.index(False)]["item_id"]]

    routes = [item for item in items.values() if item["kind"] == "route"][:8]
    results = [(item, *get_first_non_neighbour(item)) for item in routes]
    assert any(
        neighbours
        and (following["city"], following["category"]) == (item["city"], item["category"])
        for item, neighbours, following in results
    )


@pytest.mark.parametrize("city", planted.CHAIN_ITEMS)
def test_no_result_follows_the_query_in_its_city(client, city):
    assert (
        client.recommend_ids(
            scenario="search_no_result", query=planted.CHAIN_QUERY, city=city, **TIMESTAMP_FIELD
        )[0]
        == planted.CHAIN_ITEMS[city]
    )


@pytest.mark.parametrize("scenario", ["search_no_result", "hotel_search"])
@pytest.mark.parametrize("query", ["hotels near HOT SPRINGS", "带温泉的酒店"])
def test_a_category_word_in_a_new_query(client, items, scenario, query):
    assert (
        items[
            client.recommend_ids(
                scenario=scenario, query=query, city="Shanghai", **TIMESTAMP_FIELD
            )[0]
        ]["category"]
        == "hot spring"
    )


def test_hotel_search_looks_around_a_named_sight_and_is_otherwise_empty(client, items):
    branch = items[planted.CHAIN_ITEMS["Shanghai"]]
    item_ids = client.recommend_ids(
        scenario="hotel_search",
        query=f"{planted.CHAIN_QUERY}附近",
        city="Shanghai",
        k=2,
        **TIMESTAMP_FIELD,
    )
    assert item_ids and all(
        compute_item_distance(items[item], branch) <= 5 and items[item]["kind"] == "poi"
        for item in item_ids
    )
    assert (
        client.recommend_ids(
            scenario="hotel_search",
            query="cheap hotel with parking",
            city="Shanghai",
            **TIMESTAMP_FIELD,
        )
        == []
    )


def test_locals_get_sights_only_near_a_suburban_hotel(start_server, client, items):
    (near, central), *_, (far, suburban) = sort_hotels_by_centre_distance(client, items)
    configured_client = start_server(
        scenarios={
            "near_hotel": {"locals_beyond_km": float(near + far) / 2, "parts": [{"around": "item"}]}
        }
    )

    def recommend_sights(hotel, home):
        return configured_client.recommend_ids(
            scenario="near_hotel", item_id=hotel["item_id"], home_city=home, **TIMESTAMP_FIELD
        )

    assert recommend_sights(central, central["city"]) == []
    assert recommend_sights(suburban, suburban["city"])
    assert {items[item]["kind"] for item in recommend_sights(central, planted.EMPTY_TOWN)} == {
        "poi"
    }


def test_after_a_booking_and_push_start_from_the_latest_events(client, items):
    request = {"user_id": "booker", "city": "Beijing", "k": 3}
    assert (
        client.recommend_ids(scenario="after_booking", **request)
        == client.recommend_ids(scenario="push", **request)
        == []
    )
    client.post_events(
        {"user_id": "booker", "item_id": "shanghai-2", "event_type": "purchase"},
        {"user_id": "booker", "item_id": "suzhou-2", "event_type": "view"},
    )
    booked = client.recommend_ids(scenario="after_booking", **request)
    assert len(booked) == 3 and all(
        compute_item_distance(items[item], items["shanghai-2"]) <= 20 for item in booked
    )
    assert {items[item]["city"] for item in client.recommend_ids(scenario="push", **request)} == {
        "Suzhou"
    }


def test_segments_are_routed_in_order(start_server):
    client = start_server(
        segments={
            "families": {"context": {"companions": ["family"]}},
            "newer": {"user": {"tier": ["gold"]}},
        },
        scenarios={
            "guess_you_like": {
                "segments": {"newer": "als", "families": "hot_sales", "visitor": "baseline"}
            }
        },
    )
    visitor = {"city": "Beijing", "home_city": "Suzhou"}
    assert client.recommend(**visitor, companions="family")["strategy"] == "hot_sales"
    assert client.recommend(**visitor)["strategy"] == "baseline"
    assert (
        client.recommend(city="Beijing")["strategy"]
        == client.service.state.release.resolve_strategy()
    )
    assert client.recommend(**visitor, strategy="item_cf")["strategy"] == "item_cf"


def test_intents_match_whole_words_in_any_spelling():
    names = ["Café Ōji", "Zoo", "故宮博物院", "Grand Hotel"]
    catalogue = build_dataset(
        [("u", "a", 0)],
        {
            "item_id": list("abcd"),
            "name": names,
            "category": ["park", "zoo", "museum", "hotel"],
            "kind": ["poi"] * 3 + ["hotel"],
        },
    ).catalogue
    intents = Intents(catalogue, ["poi"], {"museum": ["博物馆"]})
    queries = [
        "near CAFE OJI!",
        "zoo",
        "故宫博物院附近",
        "grand hotel",
        "parking",
        "two parks",
        "博物館",
        "",
        None,
    ]
    sights = catalogue.ids.decode(intents.find_sights(queries, np.full(len(queries), -1)))
    categories = catalogue.vocabularies["category"].decode(intents.find_categories(queries))
    assert sights.to_list() == ["a", None, "c", *[None] * 6]
    assert categories.to_list() == [None, "zoo", None, None, None, "park", "museum", None, None]
