import os
import time
from contextlib import closing
from datetime import UTC, datetime

import polars as pl
import pytest

from tests.service.servers import build_event
from travel_dagster.config.project import ProjectConfig
from travel_dagster.ingest.mapping import TablesConfig
from travel_dagster.ingest.readers import read_tables
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.service.journal import Journal
from travel_dagster.service.live_traffic import LiveTraffic
from travel_dagster.service.served_log import ServedLog

NO_DEALS = pl.DataFrame()


@pytest.fixture
def log(tmp_path):
    return ServedLog(ProjectFolder(tmp_path, ProjectConfig(tables={"events": {"path": "e.csv"}})))


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path / "journal.sqlite", use_redis=False)) as journal:
        yield journal


def test_rows_that_no_request_reads_leave_the_journal_once_they_are_logged(journal):
    rows = [{"user_id": name, "event_id": name, "time": 1} for name in ("guest", "u1")]
    journal.add_rows("events", rows)
    journal.delete_expired("events", ttl_seconds=3600)
    assert journal.list_visitor_ids() == ["", "u1"]
    journal.set_flag("events", "logged", journal.read_pending("events", "logged", 10))
    journal.delete_expired("events", ttl_seconds=3600)
    assert journal.list_visitor_ids() == ["u1"]


def test_every_kind_of_list_is_logged_once(start_server):
    client = start_server()
    client.recommend(request_id="anonymous", k=1)
    client.recommend(request_id="future", timestamp="2099-01-01")
    candidates = [{"item_id": "beijing-9", "discount": 0.5}, "beijing-2"]
    client.recommend(request_id="reranked", user_id="u1", candidates=candidates)
    deal_id = client.recommend_ids(request_id="tours", user_id="u1", scenario="group_tours", k=1)[0]
    order = {"user_id": "u1", "deal_id": deal_id, "event_type": "purchase"}
    client.post_events(build_event("u1", "beijing-9"), order)
    client.service.write_log()
    client.recommend(request_id="anonymous", k=3)
    client.service.write_log()
    impressions = client.service.log.read_table("impressions").sort("request_id", "discount")
    assert impressions.select("request_id", "incoming_position", "discount", "clicked").rows() == [
        ("anonymous", None, None, False),
        ("reranked", 2, None, False),
        ("reranked", 1, 0.5, True),
    ]
    deal_impressions = client.service.log.read_table("deal_impressions")
    assert deal_impressions.select("item_id", "purchased").rows() == [(deal_id, True)]


def test_candidates_are_mapped_as_in_training_and_read_back(start_server):
    client = start_server()
    state = client.service.state
    columns = {"discount": {"sql": "percent_off / 100.0"}, "popularity_score": "fame"}
    state.release.description["impressions_mapping"] = {"columns": columns}
    vars(state)["candidate_types"] = state.candidate_types | {"badge": pl.String()}
    candidates = [
        {"item_id": "beijing-9", "percent_off": 50, "fame": 1.5, "badge": "new"},
        {"item_id": "unlisted", "percent_off": 10, "fame": 3, "badge": 7},
    ]
    response = client.recommend(session_id="s1", strategy="logged", candidates=candidates)
    assert response["degraded"] == []
    nested = [{"item_id": "a", "fame": {"x": [1]}}, {"item_id": "b", "fame": 2}]
    assert client.post("/recommend", json={"candidates": nested}).status_code == 422

    client.service.write_log()
    tables = TablesConfig(impressions={"path": "served/impressions/*.parquet", "columns": columns})
    impressions = read_tables(tables, client.project_directory, "UTC")["impressions"]
    rows = impressions.select("incoming_position", "discount", "popularity_score", "badge")
    assert sorted(rows.rows()) == [(1, 0.5, 1.5, "new"), (2, 0.1, 3, "7")]
    assert impressions["session_id"].to_list() == ["s1", "s1"]

    required_columns = client.engine.rerankers["logged"].required_columns
    response = client.recommend(strategy="logged", candidates=["beijing-9", "unlisted"])
    assert required_columns
    assert response["degraded"] == [f"feature:{column}" for column in required_columns]


def test_a_session_is_enough_for_history_attribution_and_ab_results(start_server):
    client = start_server(scenarios={"rerank": {"strategy": {"logged_order": 1, "default": 1}}})
    item_ids = ["beijing-9", "unlisted", "beijing-0", "beijing-2"]
    session_ids = [f"s{index}" for index in range(12)]
    arms, clicked_positions = {}, []
    for session_id in session_ids:
        response = client.recommend(session_id=session_id, candidates=item_ids)
        arms[session_id] = response["strategy"]
        shown_ids = [item["item_id"] for item in response["items"]]
        assert shown_ids == item_ids or response["strategy"] != "logged_order"
        clicked_positions.append((session_id, shown_ids.index("beijing-0") + 1, 3))
        client.post_events(build_event(None, "beijing-0", session_id=session_id))
    assert set(arms.values()) == {"logged_order", "default"}
    for session_id, strategy in arms.items():
        assert client.recommend(session_id=session_id, candidates=item_ids)["strategy"] == strategy
    assert client.list_viewed_ids(session_id="s0") == ["beijing-0"]
    assert client.list_viewed_ids("s0") == []
    client.post_events(build_event("logged in", "beijing-0", "purchase", session_id="s0"))

    client.service.write_log()
    clicks = client.service.log.read_table("impressions").filter("clicked")
    assert clicks.select("session_id", "position", "incoming_position").rows() == clicked_positions
    results = LiveTraffic(client.service.loader.project).summarise_tests().table
    for metric in ("paying_rate", "any_purchase_rate"):
        rows = results.filter(metric=metric).to_dicts()
        assert len(rows) == 2
        for row in rows:
            assert row["users"] == list(arms.values()).count(row["strategy"])
            assert row["value"] == (row["strategy"] == arms["s0"]) / row["users"]


def test_rows_are_flagged_only_after_their_file_is_synced(log, journal, monkeypatch):
    journal.add_rows("events", [build_event("u", "a", event_id="e1", time=time.time_ns() // 1000)])
    pending_counts = []

    def count_pending_rows(_):
        pending_counts.append(len(journal.read_pending("events", "logged", 10)))

    monkeypatch.setattr(os, "fsync", count_pending_rows)
    log.update(journal, NO_DEALS)
    assert len(pending_counts) >= 2 and set(pending_counts) == {1}
    assert journal.read_pending("events", "logged", 10) == []


def read_click_rates(log):
    results = LiveTraffic(log.project).summarise_tests().table
    return results.filter(metric="click_rate")["value"].to_list()


def test_files_without_sessions_are_read_and_extended(log, journal):
    timestamp = datetime(2026, 3, 1, 10, tzinfo=UTC)
    old_list = {
        "request_id": "r1",
        "item_id": "a",
        "timestamp": timestamp,
        "position": 1.0,
        "user_id": "u",
        "clicked": False,
        "purchased": False,
        "strategy": "default",
        "experiment": "home",
        "weights": '{"default": 1, "baseline": 1}',
    }
    old_event = build_event("u", "b", timestamp=timestamp, event_id="e1")
    for table, row in (("impressions", old_list), ("events", old_event)):
        (log.directory / table).mkdir(parents=True)
        pl.DataFrame([row]).write_parquet(log.directory / table / "2026-03-01.parquet")
    assert read_click_rates(log) == [0, None]

    click_time = int(timestamp.timestamp() + 60) * 10**6
    events = [
        build_event("u", "b", event_id="e1", time=click_time),
        build_event("u", "a", event_id="e2", time=click_time, session_id="s"),
    ]
    journal.add_rows("events", events)
    log.update(journal, NO_DEALS)
    assert log.read_table("events", columns=["event_id", "session_id"]).rows() == [
        ("e1", None),
        ("e2", "s"),
    ]
    assert read_click_rates(log) == [1, None]
