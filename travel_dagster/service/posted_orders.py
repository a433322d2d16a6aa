"""Keeps the recommender's feed of all users' posted orders up to date."""

import threading
from functools import partial

import polars as pl

from travel_dagster.dataset.order_feed import OrderFeed, encode_orders
from travel_dagster.service.breakers import RequestTrace
from travel_dagster.service.events import convert_posted_events
from travel_dagster.service.history import MAX_POSTED_ORDERS, Row, get_row_visitor_id
from travel_dagster.service.recent_events import RecentEventStore
from travel_dagster.service.state import ServingState


class PostedOrders:
    def __init__(self, store: RecentEventStore) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._state: ServingState | None = None
        self._journal_cursor, self._redis_cursor = 0, 0.0

    def update_feeds(self, state: ServingState) -> None:
        """Add the orders that were posted since the last call to the feeds of `state`."""
        with self._lock:
            if state is not self._state:
                self._state, self._journal_cursor, self._redis_cursor = state, 0, 0.0
            rows = self._read_new_orders(state)
            if not rows:
                return
            feeds = state.recommender.order_feeds
            for offers, (engine, _) in state.engines.items():
                events = convert_posted_events(state.release, rows, offers)
                orders = encode_orders(engine.catalogue, events)
                if orders.is_empty():
                    continue
                if offers in feeds:
                    orders = pl.concat([feeds[offers].orders, orders], rechunk=True)
                feed = OrderFeed(engine.catalogue, orders.tail(MAX_POSTED_ORDERS))
                # Selected here, so that no request waits for it.
                feed.select_after(engine.knowledge.statistics["now"])
                feeds[offers] = feed

    def _read_new_orders(self, state: ServingState) -> list[Row]:
        store, event_type = self._store, state.config.target
        self._journal_cursor, rows = store.journal.read_new_events(
            event_type, self._journal_cursor, MAX_POSTED_ORDERS
        )
        if store.redis:
            read_orders = partial(store.redis.read_new_orders, self._redis_cursor)
            result = store.redis_breaker.call(read_orders, RequestTrace())
            self._redis_cursor, shared_rows = result or (self._redis_cursor, [])
            rows += shared_rows
        rows = [row for row in rows if get_row_visitor_id(row) not in state.erased_users]
        # An order of a deal is attributed to the item that its user viewed before.
        deal_buyers = {get_row_visitor_id(row) for row in rows if "item_id" not in row}
        for visitor_id in deal_buyers:
            rows += store.read_history("events", visitor_id, RequestTrace())
        return rows
