"""Interleaving, exploration and A/B results through the service and its log."""

import json
from datetime import datetime, timedelta
from statistics import mode

import polars as pl
import pytest

from tests.projects import cli, configure
from tests.service.servers import build_event
from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.errors import TravelError
from travel_dagster.evaluation.online import off_policy
from travel_dagster.service.live_traffic import LiveTraffic
from travel_dagster.service.policy_replay import estimate_off_policy

TWO_STRATEGIES = {"logged_order": 1, "best_sellers": 1}
STAY = {"check_in": "2030-05-01", "check_out": "2030-05-02"}
START = datetime(2026, 3, 2)


def read_log(client, table):
    # A list is recorded after its response, and before any later request.
    client.get("/health")
    client.service.write_log()
    return client.service.log.read_table(table)


def test_interleaved_lists_are_logged_with_their_teams_and_give_a_verdict(start_server):
    client = start_server(scenarios={"rerank": {"strategy": TWO_STRATEGIES, "interleave": True}})
    best_first = client.recommend_ids(city="Beijing", strategy="best_sellers", k=8)
    request = {"city": "Beijing", "candidates": best_first[::-1]}
    for user_id in map(str, range(40)):
        response = client.recommend(user_id=user_id, k=4, **request)
        client.post_events(build_event(user_id, best_first[0]))
    assert response["strategy"] == "logged_order+best_sellers"
    pages = [client.recommend_ids(user_id="pages", k=3, offset=n, **request) for n in (0, 3, 6)]
    assert sorted(item_id for page in pages for item_id in page) == sorted(best_first)

    first_rows = read_log(client, "impressions").filter(position=1).drop_nulls("experiment")
    assert set(first_rows.select("item_id", "interleaving_team").rows()) == {
        (best_first[0], "best_sellers"),
        (best_first[-1], "logged_order"),
    }
    output = " ".join(cli("ab-test", client.project_directory).output.split())
    assert "In rerank (interleaved), best_sellers is better in click_preference" in output


def test_interleaving_needs_two_equal_strategies(start_server):
    with pytest.raises(TravelError, match="two strategies of equal weight"):
        start_server(scenarios={"rerank": {"strategy": {"a": 9, "b": 1}, "interleave": True}})


def test_revenue_counts_once_and_net_of_refunds(start_server):
    client = start_server(scenarios={"rerank": {"strategy": TWO_STRATEGIES}})
    arms = {
        session_id: client.recommend(session_id=session_id, candidates=["beijing-0"])["strategy"]
        for session_id in "abcdefgh"
    }
    client.post_events(
        build_event(None, "beijing-0", "purchase", session_id="a", price=100),
        build_event("member", "beijing-0", "purchase", session_id="b", price=50),
        build_event("member", "beijing-0", "refund", price=-20),
        build_event(None, "beijing-0", "purchase", session_id="c", price=900),
        build_event(None, "beijing-0", "reject", session_id="c"),
    )
    client.service.write_log()
    traffic = LiveTraffic(client.service.loader.project)
    rows = traffic.summarise_tests().table.filter(metric="revenue_per_user")
    for strategy, user_count, value in rows.select("strategy", "users", "value").rows():
        expected = 100 * (arms["a"] == strategy) + 30 * (arms["b"] == strategy)
        assert value * user_count == pytest.approx(expected)
    plan = traffic.plan_test(0.1, "rerank").table
    assert "revenue_per_user" in plan["metric"] and (plan["users_needed"] > 1000).all()
    assert "0.05" in cli("ab-test", client.project_directory, "--effect", 5, succeeds=False).output


def test_the_slot_shows_only_new_listings_that_pass_the_filters(start_server, items):
    exploration = {"position": 2, "share": 1, "new_items": 50, "min_events": 100}
    client = start_server(scenarios={"guess_you_like": {"exploration": exploration}})
    request = {"city": "Beijing", "user_id": "explorer", "k": 3}

    def read_pool(**fields):
        response = client.recommend(**request, **fields)
        assert response["items"][1]["sources"] == ["exploration"]
        row = read_log(client, "requests").filter(request_id=response["request_id"])
        return set(json.loads(row["exploration_pool"].item()))

    rejected, blacklisted, excluded, *others = sorted(read_pool())
    assert {items[item_id]["city"] for item_id in others} == {"Beijing"}
    client.post_events(build_event("explorer", rejected, "reject"))
    configure(client.project_directory, rules={"blacklist": [blacklisted]})
    assert read_pool(exclude=[excluded]).isdisjoint([rejected, blacklisted, excluded])
    sold_out = {"item_id": others[0], "date": "2030-05-02", "available": False}
    assert client.post("/availability", json=[sold_out]).status_code == 200
    assert others[0] in read_pool(check_in="2030-05-01", check_out="2030-05-02")
    assert others[0] not in read_pool(check_in="2030-05-01", check_out="2030-05-03")
    category = mode(items[item_id]["category"] for item_id in others)
    assert {items[item_id]["category"] for item_id in read_pool(category=category)} == {category}
    named = client.recommend(**request, strategy="default")
    assert all(item["sources"] != ["exploration"] for item in named["items"])

    assert read_log(client, "requests").height
    client.service.log.erase_users(ErasedUsers().add_users(["explorer"]))
    assert client.service.log.read_table("requests").is_empty()


def test_the_slot_moves_up_a_callers_new_candidate(start_server):
    exploration = {"position": 2, "share": 1}
    client = start_server(
        scenarios={"rerank": {"strategy": "logged_order", "exploration": exploration}}
    )
    candidates = ["beijing-0", "beijing-1", "beijing-2", "unlisted"]
    assert client.recommend_ids(candidates=candidates, k=3) == [
        "beijing-0",
        "unlisted",
        "beijing-1",
    ]
    assert client.recommend_ids(candidates=candidates[:3]) == candidates[:3]


def test_another_strategy_is_estimated_from_the_logged_propensities(start_server, monkeypatch):
    exploration = {"position": 1, "share": 1, "new_items": 0, "ranked_items": 2}
    client = start_server(
        scenarios={"rerank": {"strategy": "logged_order", "exploration": exploration}}
    )
    project = client.service.loader.project
    with pytest.raises(TravelError, match="no list with an exploration slot"):
        estimate_off_policy(project, "best_sellers")
    best, other = client.recommend_ids(city="Beijing", strategy="best_sellers", k=2)
    for index in range(80):
        fields = {"user_id": f"visitor{index}", "timestamp": START.isoformat(), **STAY}
        [shown] = client.recommend_ids(
            **fields, request_id=index, city="Beijing", candidates=[other, best], k=1
        )
        if shown == best:
            fields |= {"item_id": best, "timestamp": (START + timedelta(minutes=1)).isoformat()}
            client.post_events(fields | {"event_type": "purchase", "price": 60})
    propensities = read_log(client, "impressions").drop_nulls("exploration_propensity")
    assert dict(propensities.select("item_id", "exploration_propensity").rows()) == pytest.approx(
        {other: 7 / 12, best: 5 / 12}
    )
    output = cli("off-policy", project.path, "best_sellers", succeeds=False).output
    assert "effective sample size" in output

    sold_out = {"item_id": best, "date": STAY["check_in"], "available": False}
    assert client.post("/availability", json=[sold_out]).status_code == 200
    monkeypatch.setattr(off_policy, "MIN_EFFECTIVE_SIZE", 20)
    for policy in ("best_sellers", lambda rows: pl.col("item_id") == best):
        revenue = estimate_off_policy(project, policy).table.filter(metric="revenue")
        assert revenue["value"].to_list() == pytest.approx([60, 60], rel=0.1)
        assert revenue["logged_value"][0] < 40


def test_a_release_that_was_trained_after_the_lists_is_not_replayed(start_server):
    exploration = {"position": 1, "share": 1, "ranked_items": 3}
    client = start_server(scenarios={"group_tours": {"exploration": exploration}})
    response = client.recommend(scenario="group_tours", user_id="u1", timestamp="2026-01-15")
    project, strategy = client.service.loader.project, response["strategy"]
    deal_impressions = read_log(client, "deal_impressions")
    with pytest.raises(TravelError, match="The 1 logged lists"):
        estimate_off_policy(project, strategy)
    [path] = client.service.log.list_files("deal_impressions")
    deal_impressions.with_columns(release=pl.lit("a pruned release")).write_parquet(path)
    with pytest.raises(TravelError, match="trained on events from after"):
        estimate_off_policy(project, strategy)
