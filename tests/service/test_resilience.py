import asyncio
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from tests.projects import cli, configure
from tests.service.servers import wait_until
from travel_dagster.config.service import ServiceConfig
from travel_dagster.dataset.clock import ALWAYS, NEVER
from travel_dagster.project.live_catalogue import SCHEMA, LiveCatalogue
from travel_dagster.project.release import write_pointer
from travel_dagster.project.release_files import rewrite_release
from travel_dagster.service import breakers
from travel_dagster.service.breakers import CircuitBreaker, RequestTrace

REQUEST = {
    "user_id": "u1",
    "city": "Beijing",
    "timestamp": "2026-03-01 10:00",
    "strategy": "default",
}


def raise_error(*_):
    raise RuntimeError("simulated failure")


def test_a_new_release_and_a_rollback_under_load_fail_no_request(start_server):
    client, stop, served_releases = start_server(), threading.Event(), []
    releases, old_name = client.project_directory / "releases", client.recommend()["release"]
    shutil.copytree(releases / old_name, releases / "new")

    def send_requests():
        while len(served_releases) < 3000 and not stop.wait(0.02):
            response = client.recommend(**REQUEST)
            assert len(response["items"]) == 10 and not response["degraded"]
            served_releases.append(response["release"])

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(send_requests) for _ in range(3)]
        try:
            for name in ("new", old_name):
                write_pointer(releases, name)
                wait_until(lambda name=name: served_releases[-1:] == [name])
        finally:
            stop.set()
    assert [future.result() for future in futures] == [None] * 3


def test_a_damaged_release_is_named_and_the_last_good_one_answers(start_server):
    client = start_server(service={"retry_seconds": 0.05})
    releases, old_name = client.project_directory / "releases", client.recommend()["release"]
    shutil.copytree(releases / old_name, releases / "new")
    rewrite_release(releases / "new", lambda content: content)
    path = max((releases / "new").rglob("*.npy"), key=lambda path: path.stat().st_size)
    content = path.read_bytes()
    path.write_bytes(content[:-8] + b"damaged!")
    write_pointer(releases, "new")
    wait_until(lambda: f"{path} is damaged" in client.get("/health").text)
    assert client.recommend()["release"] == old_name

    path.write_bytes(content)
    wait_until(lambda: client.get("/health").json()["status"] == "ok")
    assert client.recommend()["release"] == "new"


def test_a_new_catalogue_applies_to_the_release_being_served(start_server):
    client = start_server()
    item_id = client.recommend_ids(**REQUEST)[0]
    row = ("places", item_id, False, ALWAYS, NEVER, None, None, None)
    catalogue = LiveCatalogue(pl.DataFrame([row], SCHEMA, orient="row"))
    catalogue.write(client.project_directory / "releases")
    wait_until(lambda: item_id not in client.recommend_ids(**REQUEST, k=100))
    assert client.recommend_ids(candidates=[item_id, "unlisted"]) == ["unlisted"]


def test_settings_apply_at_once_and_an_error_in_them_stops_nothing(start_server):
    client = start_server()
    project, (first, second, *_) = client.project_directory, client.recommend_ids(**REQUEST)
    configure(project, rules={"blacklist": [first]})
    assert first not in client.recommend_ids(**REQUEST, k=100)
    assert client.recommend_ids(candidates=[first, second]) == [second]

    valid_toml = (project / "travel.toml").read_text("utf-8")
    (project / "travel.toml").write_text("[rules", "utf-8")
    assert first not in client.recommend_ids(**REQUEST, k=100)
    assert "not valid TOML" in client.get("/health").text

    (project / "travel.toml").write_text(valid_toml, "utf-8")
    configure(
        project,
        strategies={"untrained": {}},
        scenarios={"guess_you_like": {"strategy": "untrained"}},
    )
    (project / "requests.csv").write_text("request_id,timestamp\nr,2026-03-01")
    files = ["--requests", project / "requests.csv", "--out", project / "out.csv"]
    assert (
        "the strategy untrained, which release"
        in cli("recommend", project, *files, succeeds=False).output
    )
    response = client.recommend()
    assert response["degraded"] == ["strategy:untrained"] and len(response["items"]) == 10
    configure(
        project,
        rules={"blacklist": [second]},
        scenarios={"push": {"segments": {"nobody": "default"}}},
    )
    assert second not in client.recommend_ids(**REQUEST, k=100)
    (project / "travel.toml").write_text(valid_toml, "utf-8")
    assert client.get("/health").json()["status"] == "ok"


def test_failing_components_are_left_out_and_named(start_server, monkeypatch):
    client = start_server(service={"failures": 2, "retry_seconds": 3600})
    engine, healthy_response = client.engine, client.recommend(**REQUEST)
    assert any("hot_sales" in item["sources"] for item in healthy_response["items"])
    monkeypatch.setattr(engine.knowledge.sources["hot_sales"].source, "recall", raise_error)
    response = client.recommend(**REQUEST)
    assert response["degraded"] == ["source:hot_sales"] and len(response["items"]) == 10
    assert not any("hot_sales" in item["sources"] for item in response["items"])

    monkeypatch.undo()
    monkeypatch.setattr(engine.rerankers["default"], "score", raise_error)
    responses = [client.recommend(**REQUEST) for _ in range(2)]
    monkeypatch.undo()
    responses.append(client.recommend(**REQUEST))
    assert [response["degraded"] for response in responses] == [["reranker:default"]] * 3
    assert 'travel_breaker_open{breaker="reranker:default"} 1.0' in client.get("/metrics").text
    monkeypatch.delitem(engine.rerankers, "default")
    assert client.recommend(**REQUEST)["items"] == responses[-1]["items"]


def test_a_stuck_source_costs_one_request_its_deadline(start_server, monkeypatch):
    client, unblocked = (
        start_server(service={"slow_ms": 500, "deadline_ms": 1500, "retry_seconds": 3600}),
        threading.Event(),
    )
    source = client.engine.knowledge.sources["item_cf"].source
    monkeypatch.setattr(source, "recall", lambda batch: raise_error(unblocked.wait(120)))
    try:
        first, second = client.recommend(**REQUEST), client.recommend(**REQUEST)
    finally:
        unblocked.set()
    assert first["degraded"] == ["everything but best sellers"]
    assert [item["item_id"] for item in first["items"]] == client.recommend_ids(
        **REQUEST | {"strategy": "best_sellers"}
    )
    assert second["degraded"] == ["source:item_cf"]


@pytest.mark.parametrize("fault", ["failing", "stuck"])
def test_candidates_keep_their_incoming_order_without_the_reranker(
    start_server, monkeypatch, fault
):
    client = start_server()
    item_ids = ["beijing-9", "unlisted", "beijing-0", "beijing-30", "beijing-2"]
    request = REQUEST | {"candidates": item_ids}
    assert client.recommend_ids(**request) != item_ids
    unblocked = threading.Event()
    if fault == "stuck":
        client.service.config = client.service.config.model_copy(update={"deadline_ms": 200})
    else:
        unblocked.set()
    reranker = client.engine.rerankers["default"]
    monkeypatch.setattr(reranker, "score", lambda *_, **__: raise_error(unblocked.wait(120)))
    try:
        response = client.recommend(**request)
    finally:
        unblocked.set()
    assert [item["item_id"] for item in response["items"]] == item_ids
    expected = "everything but the incoming order" if fault == "stuck" else "reranker:default"
    assert response["degraded"] == [expected]


def test_the_deadline_includes_the_time_in_the_queue(client, monkeypatch):
    service = client.service
    monkeypatch.setattr(service, "config", service.config.model_copy(update={"deadline_ms": 50}))
    monkeypatch.setattr(service, "_semaphore", asyncio.Semaphore(0))
    assert client.recommend(**REQUEST)["degraded"] == ["everything but best sellers"]
    assert client.get("/health").json()["status"] == "ok"


@pytest.mark.parametrize("fault", ["slow", "failing"])
def test_a_breaker_opens_waits_and_closes(fault, monkeypatch):
    clock, calls = [0.0], []
    monkeypatch.setattr(breakers, "perf_counter", lambda: clock[0])
    breaker = CircuitBreaker("component", ServiceConfig(failures=2, slow_ms=100, retry_seconds=10))

    def is_called(healthy):
        def call_component():
            calls.append(healthy)
            clock[0] += not healthy
            return raise_error() if fault == "failing" and not healthy else "result"

        call_count = len(calls)
        breaker.call(call_component, RequestTrace())
        return len(calls) > call_count

    assert [is_called(healthy) for healthy in (False, True, False, False, True)] == [True] * 4 + [
        False
    ]
    clock[0] += 11
    assert [is_called(False), is_called(True)] == [True, False]
    clock[0] += 11
    assert [is_called(True), is_called(False), is_called(True)] == [True] * 3
