import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from pydantic_core import to_json

from tests.service.servers import Client, build_event, copy_releases, run_server
from travel_dagster.errors import TravelError
from travel_dagster.service.breakers import RequestTrace
from travel_dagster.service.events import build_recent_columns
from travel_dagster.service.history import LATEST_ROW_COUNTS
from travel_dagster.service.journal import Journal

FORMAT_1_SCHEMA = """
CREATE TABLE {0} (
    number INTEGER PRIMARY KEY AUTOINCREMENT, user_id TEXT, event_id TEXT, time INTEGER,
    received REAL, body BLOB, shared INTEGER, logged INTEGER DEFAULT 0
);
CREATE UNIQUE INDEX {0}_once ON {0} (user_id, event_id) WHERE event_id IS NOT NULL;
CREATE INDEX {0}_by_user ON {0} (user_id, time);
CREATE INDEX {0}_not_shared ON {0} (number) WHERE NOT shared;
CREATE INDEX {0}_not_logged ON {0} (number) WHERE NOT logged;
PRAGMA user_version = 1;
"""


def read_events(client, visitor_id):
    return client.service.recent_events.read_history("events", visitor_id, RequestTrace())


def test_an_event_changes_the_next_list(client):
    request = {"user_id": "newcomer", "city": "Beijing"}
    first_list = client.recommend_ids(**request)
    unshown_id = next(
        item_id
        for item_id in client.recommend_ids(**request, k=30)
        if item_id not in first_list and item_id.startswith("beijing")
    )
    client.post("/events", json=build_event("newcomer", unshown_id)).raise_for_status()
    assert unshown_id in client.recommend_ids(**request)
    purchase = build_event("newcomer", first_list[0], "purchase")
    client.post("/events", json={"events": [purchase]}).raise_for_status()
    assert first_list[0] not in client.recommend_ids(**request, k=100)


@pytest.mark.parametrize("event_type", ["purchase", "reject"])
def test_an_item_stays_filtered_after_many_views(client, event_type):
    request = {"user_id": f"{event_type} then views", "city": "Beijing", "k": 100}
    item_id, other_id, *_ = client.recommend_ids(**request)
    client.post_events(build_event(request["user_id"], item_id, event_type))
    client.post_events(*[build_event(request["user_id"], other_id)] * 600)
    assert item_id not in client.recommend_ids(**request)
    assert len(read_events(client, request["user_id"])) == LATEST_ROW_COUNTS["events"] + 1


def test_repeated_purchases_do_not_displace_others_or_change_other_users_lists(client):
    request = {"city": "Beijing", "timestamp": "2026-03-01 10:00", "k": 100}
    anonymous_list = client.recommend_ids(**request)
    purchase = {"event_type": "purchase", "timestamp": "2026-03-01 09:00"}
    client.post_events(build_event("bot", anonymous_list[0], "purchase", timestamp="2026-03-01"))
    copies = [build_event("bot", anonymous_list[-1], **purchase, event_id=n) for n in range(1000)]
    client.post_events(*copies)
    assert client.recommend_ids(**request) == anonymous_list
    assert anonymous_list[0] not in client.recommend_ids(**request, user_id="bot")


def test_a_placeholder_id_is_anonymous(client):
    event = build_event("Guest", "beijing-9", event_id="guest-1")
    assert [client.post_events(event)["accepted"] for _ in range(2)] == [1, 0]
    assert client.list_viewed_ids("Guest") == []
    client.post_events(build_event("guest", "beijing-2", session_id="guest session"))
    assert client.list_viewed_ids("guest", session_id="guest session") == ["beijing-2"]
    assert client.list_viewed_ids("guest", session_id="another session") == []


def test_an_order_of_a_deal_counts_for_its_place_and_for_the_deal(client):
    request = {"session_id": "deal buyer", "city": "Beijing", "k": 100}
    deal_id = client.recommend_ids(**request, strategy="deals")[0]
    item_id = deal_id.rpartition("-")[0]
    assert item_id in client.recommend_ids(**request)
    client.post_events({"session_id": "deal buyer", "deal_id": deal_id, "event_type": "purchase"})
    assert item_id not in client.recommend_ids(**request)
    assert deal_id not in client.recommend_ids(**request, strategy="deals")


def test_a_retry_counts_once_and_a_repeat_twice(client):
    def post_twice(user_id, **fields):
        event = build_event(user_id, "beijing-1", **fields)
        return [client.post_events(event)["accepted"] for _ in range(2)]

    assert post_twice("retrier", event_id="e1") == [1, 0]
    assert post_twice("another", event_id="e1") == [1, 0]
    assert post_twice("retrier", timestamp="2026-03-01 10:00") == [1, 0]
    assert post_twice("retrier") == [1, 1]
    assert len(read_events(client, "retrier")) == 4


def test_a_refund_can_have_a_negative_price(client):
    client.post_events(build_event("refunded", "beijing-1", "refund", price=-80))
    assert [event["price"] for event in read_events(client, "refunded")] == [80]


def test_the_type_is_optional_where_the_log_has_only_one(client, monkeypatch):
    monkeypatch.setitem(vars(client.service.state), "event_types", ["purchase"])
    event = {"user_id": "untyped", "item_id": "beijing-1"}
    client.post_events(event)
    assert [event["event_type"] for event in read_events(client, "untyped")] == ["purchase"]
    assert "Rename the field 'type'" in client.post("/events", json=event | {"type": "view"}).text


def test_one_invalid_event_records_none(client):
    events = [
        build_event("invalid batch", "beijing-1"),
        build_event("invalid batch", "beijing-2", timestamp="2099-01-01"),
    ]
    assert client.post("/events", json=events).status_code == 422
    assert read_events(client, "invalid batch") == []


def test_a_full_disk_is_not_acknowledged(start_server):
    client = start_server()
    connection = client.service.recent_events.journal._writer
    connection.execute("PRAGMA max_page_count = 1")
    event = build_event("u1", "beijing-1", review_text="long " * 10_000)
    response = client.post("/events", json=event)
    assert (response.status_code, "full" in response.text) == (503, True)
    connection.execute("PRAGMA max_page_count = 100000")


def test_items_above_the_lowest_click_are_skipped(client):
    item_ids = client.recommend_ids(user_id="skipper", city="Beijing")
    client.post_events(build_event("skipper", item_ids[3]), build_event("skipper", item_ids[1]))
    release = client.service.state.release
    columns = build_recent_columns(release, read_events(client, "skipper"), "places")
    rows = zip(columns["item_id"], columns["event_type"], strict=True)
    skipped_ids = [item_id for item_id, event_type in rows if event_type == "skip"]
    assert skipped_ids == [item_ids[0], item_ids[2]]


def test_an_acknowledged_event_survives_a_kill(demo, tmp_path):
    project_directory = copy_releases(demo, tmp_path)
    event = build_event("survivor", "beijing-9", event_id="e1")
    command = [sys.executable, "-m", "travel_dagster.cli", "serve", project_directory, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, debug_url = (re.search(r"http://\S+", server.stdout.readline())[0] for _ in "12")
            with Client(base_url=url, timeout=120, trust_env=False) as client:
                assert client.post_events(event)["accepted"] == 1
                assert client.get(f"{debug_url}&user_id=survivor").status_code == 200
        finally:
            server.kill()
    with run_server(project_directory) as client:
        assert client.list_viewed_ids("survivor") == ["beijing-9"]
        assert client.post_events(event)["duplicates"] == 1
    assert client.service.log.read_table("events")["item_id"].to_list() == ["beijing-9"]


def test_a_journal_of_format_1_is_migrated(tmp_path):
    path = tmp_path / "journal.sqlite"
    events = [
        build_event("u", "a", "view" if time else "purchase", event_id=str(time), time=time)
        for time in range(600)
    ]
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(FORMAT_1_SCHEMA.format("events") + FORMAT_1_SCHEMA.format("lists"))
        connection.executemany(
            "INSERT INTO events VALUES (NULL, 'u', ?, ?, 0, ?, 1, 0)",
            [(event["event_id"], event["time"], to_json(event)) for event in events],
        )
    for _ in range(2):
        with closing(Journal(path, use_redis=True)) as journal:
            assert journal.read_history("events", "u") == [*events[:99:-1], events[0]]
            assert journal.add_rows("events", events[:1]) == [False]
            for flag in ("logged", "shared"):
                assert len(journal.read_pending("events", flag, 1000)) == len(events)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(TravelError, match="newer"):
        Journal(path, use_redis=False)
