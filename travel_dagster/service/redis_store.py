"""Each visitor's latest events and lists in Redis, where every host can read them."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import redis
from pydantic_core import from_json, to_json
from redis.backoff import NoBackoff
from redis.retry import Retry

from travel_dagster.errors import TravelError
from travel_dagster.service.history import (
    LATEST_ROW_COUNTS,
    MAX_POSTED_ORDERS,
    Row,
    Table,
    get_row_id,
    get_row_visitor_id,
    select_history,
)

ORDER_BATCH_SIZE = 2000
# A script is atomic, so a reader never sees a sequence number before a lower one.
_APPEND_ORDER = """
redis.call("ZADD", KEYS[1], "NX", redis.call("INCR", KEYS[2]), ARGV[1])
redis.call("ZREMRANGEBYRANK", KEYS[1], 0, -1 - ARGV[2])
redis.call("EXPIRE", KEYS[1], ARGV[3])
redis.call("EXPIRE", KEYS[2], ARGV[3])
"""


class RedisStore:
    """A hash for each table and visitor, whose fields are row ids, so that adding is idempotent.

    Each row carries `received`, in seconds since the epoch, and expires `ttl_seconds` after it.
    The events of the type `target` are also in one sorted set, scored by a sequence number.
    """

    def __init__(
        self,
        url: str,
        prefix: str,
        timeout_seconds: float,
        ttl_seconds: dict[Table, float],
        target: str,
    ) -> None:
        self._prefix = prefix
        self._ttl_seconds = ttl_seconds
        self._target = target
        self._order_keys = f"{prefix}:orders", f"{prefix}:order-count"
        try:
            # The circuit breaker decides when to retry.
            self.client = redis.Redis.from_url(
                url,
                socket_timeout=timeout_seconds,
                socket_connect_timeout=timeout_seconds,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError as error:
            raise TravelError(f"The URL of Redis is not valid: {error}") from None

    def add_rows(self, table: Table, rows: Sequence[Row]) -> list[bool]:
        """Return whether each of `rows` was new. Rows without a visitor are not stored."""
        rows_by_key = defaultdict(list)
        for index, row in enumerate(rows):
            visitor_id = get_row_visitor_id(row)
            if visitor_id:
                rows_by_key[self._get_key(table, visitor_id)].append((index, row))
        pipeline = self.client.pipeline(transaction=False)
        for key, indexed_rows in rows_by_key.items():
            pipeline.pttl(key)
            for _, row in indexed_rows:
                pipeline.hsetnx(key, get_row_id(table, row), to_json(row))
            # Replaced below. Until then, it keeps a failure from leaving a key that never expires.
            pipeline.expire(key, math.ceil(self._ttl_seconds[table]))
            pipeline.hlen(key)
        results = iter(pipeline.execute())

        is_new = [True] * len(rows)
        for key, indexed_rows in rows_by_key.items():
            remaining_seconds = next(results) / 1000
            for index, row in indexed_rows:
                is_new[index] = bool(next(results))
                if is_new[index]:
                    row_seconds = self._get_remaining_seconds(table, row)
                    remaining_seconds = max(remaining_seconds, row_seconds)
                    if row.get("event_type") == self._target:
                        order = to_json(row), MAX_POSTED_ORDERS, math.ceil(self._ttl_seconds[table])
                        pipeline.eval(_APPEND_ORDER, 2, *self._order_keys, *order)
            _, row_count = next(results), next(results)
            pipeline.pexpire(key, math.ceil(1000 * remaining_seconds))
            if row_count > 2 * LATEST_ROW_COUNTS[table]:
                self._read_and_prune(table, key)
        pipeline.execute()
        return is_new

    def read_history(self, table: Table, visitor_id: str) -> list[Row]:
        """Return the `select_history` of the unexpired rows of `visitor_id`."""
        return self._read_and_prune(table, self._get_key(table, visitor_id))

    def read_new_orders(self, cursor: float) -> tuple[float, list[Row]]:
        """Return the next cursor, and a batch of the target events added after `cursor`."""
        orders_key, count_key = self._order_keys
        if cursor > int(self.client.get(count_key) or 0):
            # The keys expired or Redis lost them, so the sequence started again.
            cursor = 0
        members: Any = self.client.zrangebyscore(
            orders_key, f"({cursor}", "+inf", 0, ORDER_BATCH_SIZE, withscores=True
        )
        return members[-1][1] if members else cursor, [from_json(body) for body, _ in members]

    def erase_visitors(self, visitor_ids: Collection[str]) -> int:
        """Delete the keys of `visitor_ids`, and return the number of rows that they held."""
        orders_key, erased_ids = self._order_keys[0], set(visitor_ids)
        for body, _ in self.client.zscan_iter(orders_key, count=ORDER_BATCH_SIZE):
            if get_row_visitor_id(from_json(body)) in erased_ids:
                self.client.zrem(orders_key, body)
        pipeline = self.client.pipeline()
        for table in LATEST_ROW_COUNTS:
            for visitor_id in visitor_ids:
                key = self._get_key(table, visitor_id)
                pipeline.hlen(key)
                pipeline.delete(key)
        return sum(pipeline.execute()[::2])

    def _read_and_prune(self, table: Table, key: str) -> list[Row]:
        rows = [from_json(body) for body in self.client.hgetall(key).values()]
        unexpired_rows = (row for row in rows if self._get_remaining_seconds(table, row) > 0)
        history = select_history(table, unexpired_rows)
        if len(history) < len(rows):
            row_ids = {get_row_id(table, row) for row in rows}
            self.client.hdel(key, *row_ids - {get_row_id(table, row) for row in history})
        return history

    def _get_remaining_seconds(self, table: Table, row: Row) -> float:
        # Rows that an earlier version stored under an explicit prefix have only the event time.
        received_time = row.get("received", row["time"] / 1e6)
        return received_time + self._ttl_seconds[table] - time.time()

    def _get_key(self, table: Table, visitor_id: str) -> str:
        return f"{self._prefix}:{table}:{visitor_id}"
