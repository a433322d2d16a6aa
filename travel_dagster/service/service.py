"""The service without its HTTP layer: lists, events, health and background tasks."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import Any

from pydantic_core import to_json

from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.dataset.schema import STAY_COLUMNS
from travel_dagster.errors import DamagedFileError
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.release.live_experiments import annotate_served_list
from travel_dagster.release.log import ReleaseLog
from travel_dagster.release.recommender import Reply
from travel_dagster.service.answering import answer_request, read_recent_events
from travel_dagster.service.breakers import CircuitBreaker, RequestTrace
from travel_dagster.service.events import (
    MAX_CLOCK_SKEW,
    drop_null_fields,
    parse_event,
)
from travel_dagster.service.history import Row, get_row_visitor_id
from travel_dagster.service.logged_request import format_request
from travel_dagster.service.messages import (
    EventsResponse,
    HealthResponse,
    PostedEvent,
    RecommendRequest,
)
from travel_dagster.service.metrics import Metrics
from travel_dagster.service.posted_orders import PostedOrders
from travel_dagster.service.recent_events import RecentEventStore
from travel_dagster.service.request import ParsedRequest, get_current_time, parse_request
from travel_dagster.service.served_log import ServedLog
from travel_dagster.service.state import ServingState, StateLoader

POLL_SECONDS = 0.25
MAX_CONCURRENT_REQUESTS = 2
"""The engine holds the GIL, so more would only interleave, and trip the breakers by waiting."""
THREAD_COUNT = 64
"""Larger than `MAX_CONCURRENT_REQUESTS`, because a call that misses its deadline keeps a thread."""
logger = logging.getLogger(__name__)


class Service:
    def __init__(self, project: ProjectFolder) -> None:
        self.config = project.config.service
        self.log = ServedLog(project)
        self.log.validate_output_paths()
        self.loader = StateLoader(project)
        self.metrics = Metrics()
        self.recent_events = RecentEventStore(project)
        self.posted_orders = PostedOrders(self.recent_events)
        self._executor = ThreadPoolExecutor(THREAD_COUNT, "request")
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)
        self._applied_erasures = ErasedUsers()
        self._erasure_lock = threading.Lock()

    @property
    def state(self) -> ServingState:
        return self.loader.get_state()

    async def recommend(self, body: RecommendRequest) -> dict[str, Any]:
        """Return a `RecommendResponse` as plain values."""
        start_time = perf_counter()
        loop = asyncio.get_running_loop()
        request = parse_request(body, self.state, self.config.max_k)

        def start_answer(trace: RequestTrace) -> Awaitable[tuple[Reply, Row]]:
            return loop.run_in_executor(self._executor, self._answer, request, trace)

        trace = RequestTrace()
        try:
            # The timeout comes first, so that it includes the time in the queue.
            async with asyncio.timeout(self.config.deadline_ms / 1000), self._semaphore:
                reply, response = await start_answer(trace)
        except Exception as error:
            fallback = "best sellers" if request.candidates is None else "the incoming order"
            logger.warning("Falling back on %s after %r", fallback, error)
            trace.open_blocking_breaker()
            trace = RequestTrace(is_fallback=True, degraded=[f"everything but {fallback}"])
            reply, response = await start_answer(trace)
        trace.stage_seconds["total"] = perf_counter() - start_time
        # This runs after the response is sent, and before the loop starts any later request.
        loop.call_soon(self._record_list, request, reply, trace)
        return response

    def _answer(self, request: ParsedRequest, trace: RequestTrace) -> tuple[Reply, Row]:
        """Return the reply and its response, which is built while the reply is in the CPU cache."""
        recent = read_recent_events(self.recent_events, request, trace)
        reply = answer_request(request, recent, trace)
        items = [
            {
                "item_id": entry.item_id,
                "rank": rank,
                "score": entry.score,
                "sources": entry.sources,
                "reason": request.get_reason(entry),
            }
            for rank, entry in enumerate(reply.entries, reply.page.offset + 1)
        ]
        return reply, _build_list_header(request, reply) | {
            "items": items,
            "degraded": trace.degraded,
            "ignored": sorted(request.ignored_fields),
        }

    def record_events(self, events: Sequence[PostedEvent]) -> EventsResponse:
        """Store all of `events` or none. Those of erased users are discarded."""
        state = self.state
        trace = RequestTrace()
        ignored_fields: set[str] = set()
        # Simultaneous events have no order, so those without a timestamp are a microsecond apart.
        first_arrival_time = get_current_time() - len(events)
        rows = [
            parse_event(event, state, first_arrival_time + index, ignored_fields)
            for index, event in enumerate(events)
        ]
        rows = [row for row in rows if get_row_visitor_id(row) not in state.erased_users]
        accepted_count = self.recent_events.add_events(rows, trace)
        if any(row["event_type"] == state.config.target for row in rows):
            self.posted_orders.update_feeds(self.state)
        duplicate_count = len(rows) - accepted_count
        self.metrics.events.labels("accepted").inc(accepted_count)
        self.metrics.events.labels("duplicate").inc(duplicate_count)
        self.metrics.events.labels("erased").inc(len(events) - len(rows))
        return EventsResponse(
            accepted=accepted_count,
            duplicates=duplicate_count,
            degraded=trace.degraded,
            ignored=sorted(ignored_fields),
        )

    def list_breakers(self) -> list[CircuitBreaker]:
        engines = self.state.engines.values()
        breakers = [breaker for engine, _ in engines for breaker in engine.breakers]
        if self.recent_events.redis:
            breakers.append(self.recent_events.redis_breaker)
        return breakers

    def render_metrics(self) -> bytes:
        decisions = []
        with suppress(DamagedFileError):
            decisions = ReleaseLog(self.loader.project).read_decisions()
        return self.metrics.render(self.state, decisions, self.list_breakers())

    def get_health(self) -> HealthResponse:
        open_breakers = [breaker for breaker in self.list_breakers() if breaker.is_open]
        problems = [f"The breaker of {breaker.name} is open." for breaker in open_breakers]
        release = self.state.release
        problems += [*release.problems, *self.loader.problems.values()]
        return HealthResponse(
            status="degraded" if problems else "ok",
            release=release.name,
            problems=problems,
        )

    def write_log(self) -> None:
        self.recent_events.flush_lists()
        self._apply_erasures()
        self.log.update(self.recent_events.journal, self.state.release.places.deals)
        self.recent_events.delete_expired()

    @contextmanager
    def run_background_tasks(self) -> Iterator[None]:
        tasks = [
            ("Loading the new release", self.loader.reload_release, POLL_SECONDS),
            ("Saving served lists", self.recent_events.flush_lists, POLL_SECONDS),
            ("Updating recent events", self._update_recent_events, POLL_SECONDS),
            ("Writing the log", self.write_log, self.config.log_minutes * 60),
        ]
        self.posted_orders.update_feeds(self.state)
        stop_event = threading.Event()
        threads = [
            threading.Thread(target=self._run_periodically, args=(*task, stop_event), daemon=True)
            for task in tasks
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop_event.set()
            for thread in threads:
                thread.join()
            self._executor.shutdown(wait=False)
            self.write_log()
            self.recent_events.journal.close()

    def _run_periodically(
        self,
        name: str,
        task: Callable[[], None],
        interval_seconds: float,
        stop_event: threading.Event,
    ) -> None:
        problems = self.loader.problems
        while True:
            try:
                task()
                problems.pop(name, None)
            except Exception as error:
                problem = f"{name} failed: {error}"
                if problems.get(name) != problem:
                    logger.warning("%r", problem)
                problems[name] = problem
            if stop_event.wait(self.config.retry_seconds if name in problems else interval_seconds):
                return

    def _apply_erasures(self) -> None:
        """Erase from this host's journal, which `erase` cannot reach if it ran on another host."""
        with self._erasure_lock:
            erased_users = self.state.erased_users
            if erased_users is not self._applied_erasures:
                self.recent_events.erase_users(erased_users)
                self._applied_erasures = erased_users

    def _update_recent_events(self) -> None:
        self._apply_erasures()
        self.recent_events.copy_to_redis()
        self.posted_orders.update_feeds(self.state)

    def _record_list(self, request: ParsedRequest, reply: Reply, trace: RequestTrace) -> None:
        # A list for a future time was not shown then, and would stretch the next run's timeline.
        is_future = request.fields["time"] > get_current_time() + MAX_CLOCK_SKEW
        is_erased = request.is_erased_user or request.visitor_id in self.state.erased_users
        if not is_future and not is_erased:
            self.recent_events.buffer_list(_build_served_list(request, reply, trace))
        self.metrics.record_list(reply, trace)


def _build_list_header(request: ParsedRequest, reply: Reply) -> Row:
    release = request.state.release
    return {
        "request_id": request.fields["request_id"],
        "scenario": reply.route.scenario,
        "strategy": reply.route.label,
        "release": release.name,
        "offers": release.strategies[reply.route.strategy].offers,
    }


def _build_served_list(request: ParsedRequest, reply: Reply, trace: RequestTrace) -> Row:
    """Return the row that the journal and the served log keep of `reply`."""
    candidate_fields = {
        item_id: features | {"incoming_position": position}
        for position, (item_id, features) in enumerate((request.candidates or {}).items(), 1)
    }
    items = [
        candidate_fields.get(entry.item_id, {}) | {"item_id": entry.item_id, "position": position}
        for position, entry in enumerate(reply.entries, reply.page.offset + 1)
    ]
    city = request.fields["city"]
    if not city and reply.entries:
        batch = reply.page.steps[0].answer.candidates.pairs.batch
        if batch.city[0] >= 0:
            city = batch.catalogue.vocabularies["city"].values[batch.city[0]]
    route = reply.route
    row = _build_list_header(request, reply) | {
        **{name: request.fields[name] for name in ("user_id", "session_id", "time", *STAY_COLUMNS)},
        "city": city,
        "experiment": route.experiment,
        "weights": route.weights and to_json(route.weights).decode(),
        "degraded": "|".join(trace.degraded) or None,
        "items": items,
        "request": format_request(request, reply),
    }
    return drop_null_fields(annotate_served_list(row, reply))
