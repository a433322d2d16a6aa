from datetime import datetime

import polars as pl

from tests.service.servers import build_event, wait_until
from travel_dagster.release.recommend import recommend
from travel_dagster.service.recent_events import connect_redis

REQUEST = {"request_id": "r", "city": "Beijing", "timestamp": datetime(2026, 3, 1, 10)}


def test_all_hosts_count_posted_orders_as_a_file_of_recent_events_does(redis_server, start_server):
    settings = {"redis": redis_server.url, "redis_prefix": "shop"}
    east, west = start_server("east", service=settings), start_server("west", service=settings)
    request = REQUEST | {"timestamp": REQUEST["timestamp"].isoformat()}

    def get_scores(host):
        return {item["item_id"]: item["score"] for item in host.recommend(**request)["items"]}

    old_scores = get_scores(east)
    item_id = list(old_scores)[-1]
    orders = [build_event(f"buyer {user}", item_id, "purchase") for user in range(40)]
    east.post_events(*(order | {"timestamp": "2026-03-01 09:00"} for order in orders))
    scores = get_scores(east)
    assert scores[item_id] > old_scores[item_id]
    wait_until(lambda: get_scores(west) == scores)

    state = east.service.state
    requests, recent = (
        table.with_columns(pl.col("timestamp").dt.replace_time_zone(state.config.timezone))
        for table in (
            pl.DataFrame([REQUEST]),
            pl.DataFrame(orders).with_columns(timestamp=datetime(2026, 3, 1, 9)),
        )
    )
    table = recommend(state.release, requests, recent, config=state.config)
    assert dict(table.select("item_id", "score").rows()) == scores

    store = connect_redis(east.service.loader.project, timeout_seconds=60)
    store.erase_visitors([order["user_id"] for order in orders[1:]])
    assert [row["user_id"] for row in store.read_new_orders(0)[1]] == ["buyer 0"]
