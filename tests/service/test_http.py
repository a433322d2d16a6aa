import socket
import sys
import time

import polars as pl
import pytest

from tests.projects import cli, configure
from tests.service.servers import DEBUG_TOKEN, copy_releases
from travel_dagster import Project
from travel_dagster.dataset.clock import SECOND
from travel_dagster.service.metrics import Metrics

TOKEN = "a-secret-for-this-test"


def test_an_anonymous_visitor_gets_a_list(client):
    for body in (None, {}):
        response = client.post("/recommend", json=body).json()
        assert [item["rank"] for item in response["items"]] == list(range(1, 11))
        assert all(item["reason"] and item["sources"] for item in response["items"])
        assert response["request_id"] and response["degraded"] == []
    assert client.get("/health").json() == {
        "status": "ok",
        "release": response["release"],
        "problems": [],
    }
    assert {"/recommend", "/events", "/health"} <= client.get("/openapi.json").json()[
        "paths"
    ].keys()


def test_coordinates_give_the_city(client, items):
    item = items["suzhou-2"]
    assert (
        items[client.recommend_ids(lat=item["lat"], lon=item["lon"], strategy="best_sellers")[0]][
            "city"
        ]
        == "Suzhou"
    )


def test_a_number_names_the_same_user_as_its_text(client):
    client.post_events({"user_id": 1024, "item_id": "beijing-9", "event_type": "view"})
    for user, is_same_user in (("1024", True), (1024.0, True), ("01024", False)):
        assert (
            client.recommend_ids(user_id=user, city="Beijing", strategy="viewed")[0] == "beijing-9"
        ) == is_same_user


def test_candidates_are_reranked_as_from_a_file(client, tmp_path):
    ids = ["beijing-9", "unlisted", "beijing-0", "beijing-2"]
    candidates = [
        {"item_id": item, "discount": index / 10, "popularity_score": 4 - index}
        for index, item in enumerate(ids)
    ]
    request = {
        "request_id": "r1",
        "timestamp": "2026-03-01 10:00",
        "user_id": "u3",
        "city": "Beijing",
    }
    response = client.recommend(**request, candidates=candidates)
    pl.DataFrame([request]).write_csv(tmp_path / "requests.csv")
    pl.DataFrame(candidates).with_columns(request_id=pl.lit("r1")).write_csv(
        tmp_path / "candidates.csv"
    )
    files = ["--requests", tmp_path / "requests.csv", "--candidates", tmp_path / "candidates.csv"]
    cli("recommend", client.project_directory, *files, "--out", tmp_path / "out.parquet")
    expected = pl.read_parquet(tmp_path / "out.parquet").select("item_id", "score").rows()
    assert [(item["item_id"], item["score"]) for item in response["items"]] == expected
    assert sorted(client.recommend_ids(candidates=[*ids, ids[0]])) == sorted(ids)
    assert client.recommend(candidates=[])["items"] == []
    assert response["degraded"] == []


def test_position_gives_the_incoming_order(client):
    candidates = [{"item_id": "c", "position": 20}, "a", {"item_id": "b", "position": 3}, "c"]
    assert client.recommend_ids(candidates=candidates, strategy="logged_order") == list("bca")
    assert client.recommend_ids(candidates=list("cab"), strategy="logged_order") == list("cab")


def test_unknown_fields_are_named(client):
    assert client.recommend(usr_id="u1", companions="family")["ignored"] == ["usr_id"]


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/recommend", '{"k": 101}', "at most 100"),
        ("/recommend", '{"k": 0}', "k: Input should be greater"),
        ("/recommend", '{"lat": 91, "lon": 0}', "lat: "),
        ("/recommend", '{"lat": NaN, "lon": 0}', "lat: "),
        ("/recommend", '{"lat": 30}', "both lat and lon"),
        ("/recommend", '{"timestamp": "0001-01-01"}', "year"),
        ("/recommend", '{"user_id": ["u1"]}', "user_id: "),
        ("/recommend", '{"query": "\\ud800"}', "query: "),
        ("/recommend", '{"companions": {}}', "companions must be text"),
        ("/recommend", '{"scenario": "similar_item"}', "Did you mean 'similar_items'?"),
        ("/recommend", '{"scenario": "similar_items"}', "needs item_id"),
        ("/recommend", '{"strategy": "defualt"}', "Did you mean 'default'?"),
        ("/recommend", '{"tag": "famly"}', "Did you mean 'family'?"),
        (
            "/recommend",
            '{"candidates": [{"item_id": "a", "discount": "much"}]}',
            "discount must be a number",
        ),
        ("/recommend", '{"k": ', "not valid JSON"),
        ("/events", '{"item_id": "a"}', "give a user_id or a session_id"),
        ("/events", '{"user_id": "a", "item_id": "b"}', "event_type is required"),
        ("/events", '{"user_id": "a", "item_id": "b", "type": "view"}', "field 'type'"),
        ("/events", '{"user_id": "a", "item_id": "b", "event_type": "cart", "price": -1}', "price"),
        ("/recommend", '{"candidates": [{"item_id": "a", "position": "top"}]}', "0.position: "),
        ("/events", '{"user_id": "a", "event_type": "view"}', "give an item_id"),
        ("/events", '{"user_id": "a", "item_id": "b", "event_type": "click"}', "'view'"),
        ("/events", '{"user_id": "a", "item_id": "b", "timestamp": "2099-01-01"}', "in the future"),
    ],
)
def test_a_caller_error_is_named(client, path, body, message):
    response = client.post(path, content=body, headers={"content-type": "application/json"})
    assert response.status_code == 422
    assert message in response.json()["detail"]


def test_a_reason_names_the_home_city_only_if_it_is_known(client):
    for home_city in (None, "Suzhou"):
        response = client.recommend(city="Beijing", strategy="home_favourites", home_city=home_city)
        assert ("home city" in response["items"][0]["reason"]) == bool(home_city)


def test_the_fast_path_answers_like_the_route(client):
    body = {"user_id": 1, "city": "Beijing", "timestamp": "2026-03-01 10:00", "request_id": "twice"}
    headers = {"content-type": "application/json; charset=utf-8"}
    assert client.post("/recommend", json=body, headers=headers).json() == client.recommend(**body)


def test_large_and_untyped_bodies_are_refused(client):
    chunks = (b" " * 100_000 for _ in range(11))
    response = client.post("/events", content=chunks, headers={"content-type": "application/json"})
    assert (response.status_code, "max_body_bytes" in response.text) == (413, True)
    assert client.post("/recommend", content='{"k": 1}').status_code == 415
    assert client.post("/events", data={"user_id": "a", "item_id": "b"}).status_code == 415


def test_without_a_token_only_local_names_are_served(client):
    assert client.get("/debug", headers={"host": "localhost:8000"}).status_code == 200
    assert client.get("/debug", headers={"host": "shop.example"}).status_code == 403


@pytest.mark.parametrize("header", ["Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"])
def test_without_a_token_proxied_requests_are_refused(client, header):
    headers = {header: "192.0.2.1"}
    for method, path in (("POST", "/recommend"), ("POST", "/events"), ("GET", "/debug")):
        response = client.request(method, path, headers=headers)
        assert response.status_code == 403 and "TRAVEL_DAGSTER_TOKEN" in response.text
    assert client.get("/health", headers=headers).status_code == 200


def test_without_a_token_the_default_request_of_nginx_is_refused(client):
    host, port = client.base_url.host, client.base_url.port
    with socket.create_connection((host, port)) as connection, connection.makefile() as response:
        request = f"GET /debug HTTP/1.0\r\nHost: {host}:{port}\r\nConnection: close\r\n\r\n"
        connection.sendall(request.encode())
        assert "403" in response.readline()


@pytest.mark.parametrize("field", ["user_id", "session_id"])
def test_the_debug_page_shows_a_users_data_only_with_the_token(client, field):
    for token, status_code in (("", 403), ("wrong", 403), (DEBUG_TOKEN, 200)):
        response = client.get("/debug", params={field: "u1", "city": "Beijing", "token": token})
        assert response.status_code == status_code
        assert ("data-item" in response.text) == (status_code == 200)
    assert "data-item" in client.get("/debug", params={"city": "Beijing"}).text
    assert client.get("/debug", params={"request_id": "r"}).status_code == 403


def test_a_token_guards_all_but_health(start_server):
    client = start_server(token=TOKEN)
    assert client.get("/health").status_code == 200
    for method, path in (
        ("POST", "/recommend"),
        ("POST", "/events"),
        ("GET", "/debug"),
        ("GET", "/metrics"),
    ):
        for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Basic ?a"}):
            assert client.request(method, path, json={}, headers=headers).status_code == 401
    assert (
        client.post("/recommend", headers={"authorization": f"Bearer {TOKEN}"}).status_code == 200
    )
    proxy_headers = {"x-forwarded-for": "192.0.2.1", "host": "shop.example"}
    response = client.get("/debug?user_id=u1", auth=("anyone", TOKEN), headers=proxy_headers)
    assert response.status_code == 200


def test_serve_names_what_it_lacks(demo, tmp_path, monkeypatch):
    def get_error(*options):
        return cli("serve", tmp_path, "--port", 0, *options, succeeds=False).output

    monkeypatch.delenv("TRAVEL_DAGSTER_TOKEN", raising=False)
    # The directory is no project yet, so nothing could listen even if this guard failed.
    assert "Set TRAVEL_DAGSTER_TOKEN" in get_error("--host", "0.0.0.0")
    copy_releases(demo, tmp_path, scenarios={"push": {"strategy": {"default": 1, "basline": 1}}})
    assert "Did you mean 'baseline'?" in get_error()
    configure(tmp_path, service={"log": "data/served"})
    assert "into your data" in get_error()
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[serve]"' in get_error()


def test_metrics_by_scenario_strategy_and_stage(client):
    client.recommend(scenario="filter_page", strategy="low_price", user_id="u1")
    text = client.get("/metrics").text
    assert (
        'travel_lists_total{outcome="ok",scenario="filter_page",strategy="low_price"} 1.0' in text
    )
    for stage in ("recent", "recall", "rank", "total"):
        labels = f'scenario="filter_page",stage="{stage}",strategy="low_price"'
        assert f"travel_stage_seconds_count{{{labels}}} 1.0" in text


def test_offset_and_exclude_page_through_a_list(client):
    request = {"city": "Beijing", "timestamp": "2026-03-01 10:00"}
    item_ids = client.recommend_ids(**request, k=8)
    page = client.recommend(**request, k=4, offset=4)["items"]
    assert [(item["rank"], item["item_id"]) for item in page] == list(enumerate(item_ids, 1))[4:]
    remaining_ids = client.recommend_ids(**request, k=8, exclude=item_ids[:4])
    assert len(remaining_ids) == 8 and set(remaining_ids).isdisjoint(item_ids[:4])
    lists = Project(client.project_directory).recommend(**request, k=4, offset=4)
    assert lists["rank", "item_id"].rows() == list(enumerate(item_ids, 1))[4:]
    lists = Project(client.project_directory).recommend(**request, k=8, exclude=item_ids[:4])
    assert lists["item_id"].to_list() == remaining_ids


def test_metrics_have_the_release_age_and_the_missing_feature_rate(client, monkeypatch):
    monkeypatch.setattr(client.service, "metrics", Metrics())
    client.recommend(city="Beijing", strategy="default", companions="family")
    lines = (line.rpartition(" ") for line in client.get("/metrics").text.splitlines())
    values = {name: value for name, _, value in lines}
    rate = 'travel_missing_feature_rate{{feature="context_{}",strategy="default"}}'
    assert [values[rate.format(name)] for name in ("companions", "channel")] == ["0.0", "1.0"]
    last_event = client.service.state.release.description["last_event"] / SECOND
    age = float(values['travel_release_age_seconds{since="last_event"}'])
    assert age == pytest.approx(time.time() - last_event, abs=600)
    assert float(values['travel_release_age_seconds{since="published"}']) > 0
