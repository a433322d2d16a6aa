"""The events posted since the release was built, and the served lists that led to them."""

import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from pydantic_core import from_json

from travel_dagster.config.service import REDIS_VARIABLE, ServiceConfig
from travel_dagster.dataset.clock import DAY, SECOND
from travel_dagster.dataset.encoding import MAX_CLICK_DELAY
from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.service.breakers import CircuitBreaker, RequestTrace
from travel_dagster.service.events import annotate_click
from travel_dagster.service.history import Row, Table, get_row_visitor_id, select_history
from travel_dagster.service.journal import Journal

if TYPE_CHECKING:
    from travel_dagster.service.redis_store import RedisStore

MAX_BUFFERED_LISTS = 100_000
"""The limit on the served lists that wait in memory while the journal cannot be written."""
REDIS_BATCH_SIZE = 500


def get_redis_url(config: ServiceConfig) -> str | None:
    return os.environ.get(REDIS_VARIABLE) or config.redis


def get_ttl_seconds(config: ServiceConfig) -> dict[Table, float]:
    return {"events": config.recent_days * DAY / SECOND, "lists": MAX_CLICK_DELAY / SECOND}


def connect_redis(project: ProjectFolder, timeout_seconds: float) -> "RedisStore | None":
    """Return the project's Redis store, or None if it has none configured."""
    config = project.config.service
    url = get_redis_url(config)
    if not url:
        return None
    from travel_dagster.service.redis_store import RedisStore

    prefix = config.redis_prefix or f"travel-{project.project_id}"
    return RedisStore(url, prefix, timeout_seconds, get_ttl_seconds(config), project.config.target)


class RecentEventStore:
    """Writes every row to the journal, and to Redis at once or when Redis is available again."""

    def __init__(self, project: ProjectFolder) -> None:
        config = project.config.service
        self.redis = connect_redis(project, config.slow_ms / 1000)
        self.redis_breaker = CircuitBreaker("redis", config)
        self.journal = Journal(project.path / config.journal, use_redis=bool(self.redis))
        self._ttl_seconds = get_ttl_seconds(config)
        self._buffered_lists = deque[Row](maxlen=MAX_BUFFERED_LISTS)
        self._flush_lock = threading.Lock()

    def buffer_list(self, served_list: Row) -> None:
        """Keep `served_list` until `flush_lists`, so that no request waits for the disk."""
        self._buffered_lists.append(served_list)

    def flush_lists(self) -> None:
        with self._flush_lock:
            lists = [self._buffered_lists.popleft() for _ in range(len(self._buffered_lists))]
            try:
                self.journal.add_rows("lists", lists)
            except Exception:
                self._buffered_lists.extend(lists)
                raise

    def add_events(self, events: Sequence[Row], trace: RequestTrace) -> int:
        """Store `events`, and return how many of them were new."""
        self.flush_lists()
        viewer_ids = {get_row_visitor_id(row) for row in events if row["event_type"] == "view"}
        lists = {
            viewer_id: self.read_history("lists", viewer_id, trace) for viewer_id in viewer_ids
        }
        events = [annotate_click(row, lists.get(get_row_visitor_id(row), ())) for row in events]
        # Redis comes first: if the journal then fails, the caller's retry still reaches it.
        is_new_in_redis = None
        if self.redis:
            rows = [row | {"received": time.time()} for row in events]
            add_rows = partial(self.redis.add_rows, "events", rows)
            is_new_in_redis = self.redis_breaker.call(add_rows, trace)
        is_new = self.journal.add_rows("events", events)
        return sum(map(all, zip(is_new, is_new_in_redis or is_new, strict=True)))

    def read_history(self, table: Table, visitor_id: str | None, trace: RequestTrace) -> list[Row]:
        """Return the rows of `visitor_id` that a request reads, from the journal and Redis."""
        if visitor_id is None:
            return []
        rows = self.journal.read_history(table, visitor_id)
        if not self.redis:
            return rows
        read_shared_rows = partial(self.redis.read_history, table, visitor_id)
        shared_rows = self.redis_breaker.call(read_shared_rows, trace) or []
        return select_history(table, [*rows, *shared_rows])

    def copy_to_redis(self) -> None:
        """Copy what Redis may lack: lists, and the events posted while it was unavailable."""
        if not self.redis:
            return
        for table in self._ttl_seconds:
            for pending_rows in iter(
                partial(self.journal.read_pending, table, "shared", REDIS_BATCH_SIZE), []
            ):
                rows = [
                    from_json(row.body) | {"received": row.received_time} for row in pending_rows
                ]
                for row in rows:
                    # Other hosts need only a list's items, and the request can be large.
                    row.pop("request", None)
                add_rows = partial(self.redis.add_rows, table, rows)
                if self.redis_breaker.call(add_rows, RequestTrace()) is None:
                    return
                self.journal.set_flag(table, "shared", pending_rows)

    def delete_expired(self) -> None:
        for table, ttl_seconds in self._ttl_seconds.items():
            self.journal.delete_expired(table, ttl_seconds)

    def erase_users(self, erased_users: ErasedUsers) -> None:
        """Delete this host's rows of `erased_users`, and what it may have copied to Redis."""
        if not erased_users:
            return
        self.flush_lists()
        visitor_ids = list(filter(erased_users.__contains__, self.journal.list_visitor_ids()))
        if visitor_ids:
            if self.redis:
                erase_visitors = partial(self.redis.erase_visitors, visitor_ids)
                self.redis_breaker.call(erase_visitors, RequestTrace())
            self.journal.erase_visitors(visitor_ids)
