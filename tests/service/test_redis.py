import time

import pytest

from tests.service.servers import build_event, wait_until
from travel_dagster.config.project import ProjectConfig
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.service.history import LATEST_ROW_COUNTS
from travel_dagster.service.recent_events import connect_redis

DAY_SECONDS = 86_400


def build_row(event_id, age_days=0):
    received_time = time.time() - age_days * DAY_SECONDS
    return build_event("u", "a", event_id=event_id, time=0, received=received_time)


@pytest.fixture
def connect(redis_server, tmp_path):
    def connect_project(name="project", **settings):
        (tmp_path / name).mkdir(exist_ok=True)
        config = ProjectConfig(
            tables={"events": {"path": "events.csv"}},
            service={"redis": redis_server.url, **settings},
        )
        return connect_redis(ProjectFolder(tmp_path / name, config), timeout_seconds=60)

    return connect_project


def test_projects_share_users_only_through_an_explicit_prefix(connect):
    connect("hotels").add_rows("events", [build_row("e1")])
    assert len(connect("hotels").read_history("events", "u")) == 1
    assert connect("tours").read_history("events", "u") == []
    connect("hotels", redis_prefix="shop").add_rows("events", [build_row("e1")])
    store = connect("tours", redis_prefix="shop")
    assert len(store.read_history("events", "u")) == store.client.hlen("shop:events:u") == 1


def test_each_event_expires_on_its_own(connect):
    store = connect(redis_prefix="shop", recent_days=30)

    def get_ttl_days():
        return round(store.client.ttl("shop:events:u") / DAY_SECONDS)

    store.add_rows("events", [build_row("old", age_days=20), build_row("expired", age_days=31)])
    assert get_ttl_days() == 10
    assert store.add_rows("events", [build_row("old")]) == [False]
    assert get_ttl_days() == 10
    store.add_rows("events", [build_row("new")])
    store.add_rows("events", [build_row("backlog", age_days=29)])
    assert get_ttl_days() == 30
    event_ids = {row["event_id"] for row in store.read_history("events", "u")}
    assert event_ids == {"old", "new", "backlog"}
    assert store.client.hlen("shop:events:u") == 3


def test_hosts_share_events_and_survive_an_outage(redis_server, start_server, tmp_path):
    settings = {
        "redis": redis_server.url,
        "redis_prefix": "shop",
        "failures": 1,
        "retry_seconds": 0.05,
        "log": str(tmp_path / "log"),
    }
    east, west = start_server("east", service=settings), start_server("west", service=settings)
    event = build_event("roamer", "beijing-9", event_id="e1")
    assert [host.post_events(event)["accepted"] for host in (east, west)] == [1, 0]
    east.post_events(build_event("roamer", "beijing-2"))
    assert west.list_viewed_ids("roamer") == ["beijing-2", "beijing-9"]

    request = {"user_id": "crawler", "city": "Beijing", "k": 100}
    item_id = west.recommend_ids(**request)[0]
    row_limit = LATEST_ROW_COUNTS["events"]
    east.post_events(build_event("crawler", item_id, "purchase"))
    east.post_events(*[build_event("crawler", "beijing-1")] * (2 * row_limit + 1))
    redis_client = east.service.recent_events.redis.client
    wait_until(lambda: redis_client.hlen("shop:events:crawler") <= 2 * row_limit)
    assert item_id not in west.recommend_ids(**request)

    redis_server.stop()
    response = east.post_events(build_event("roamer", "beijing-1"))
    assert response == {"accepted": 1, "duplicates": 0, "degraded": ["redis"], "ignored": []}
    assert east.list_viewed_ids("roamer")[0] == "beijing-1"
    assert west.recommend(user_id="roamer")["degraded"] == ["redis"]
    assert west.get("/health").json()["problems"] == ["The breaker of redis is open."]

    redis_server.start()
    wait_until(lambda: west.list_viewed_ids("roamer")[0] == "beijing-1")
    for host in (east, west):
        host.service.write_log()
    assert east.service.log.read_table("events").filter(user_id="roamer").height == 3
