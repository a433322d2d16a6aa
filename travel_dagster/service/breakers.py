"""Circuit breakers, and the trace of one request's timings and degradations."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter
from typing import TypeVar

from travel_dagster.config.service import ServiceConfig

T = TypeVar("T")
logger = logging.getLogger(__name__)


@dataclass
class RequestTrace:
    is_fallback: bool = False
    """Use no reranker, and no source but best sellers."""
    is_debug: bool = False
    """Obey the breakers, but never change their state."""
    debug_errors: list[str] = field(default_factory=list)
    """With `is_debug`, a message for each guarded call that failed."""
    degraded: list[str] = field(default_factory=list)
    """The components that the request had to do without."""
    stage_seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    active_call: "tuple[CircuitBreaker, float] | None" = None
    """The breaker and the start time of the guarded call in progress."""

    def mark_degraded(self, component: str) -> None:
        if component not in self.degraded:
            self.degraded.append(component)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this the `CURRENT_TRACE` within the block."""
        context_token = CURRENT_TRACE.set(self)
        try:
            yield
        finally:
            CURRENT_TRACE.reset(context_token)

    def time_stage(self, stage: str, function: Callable[[], T]) -> T:
        start_time = perf_counter()
        try:
            return function()
        finally:
            self.stage_seconds[stage] += perf_counter() - start_time

    def open_blocking_breaker(self) -> None:
        """After a missed deadline, open the breaker of the call in progress if it is slow."""
        active_call = self.active_call
        if active_call:
            breaker, start_time = active_call
            if perf_counter() - start_time > breaker.slow_seconds:
                breaker.record_result(False, "is stuck", is_stuck=True)


CURRENT_TRACE: ContextVar[RequestTrace | None] = ContextVar("trace", default=None)
"""The trace of this thread's request. Without one, as during warm-up, no call is guarded."""


class CircuitBreaker:
    def __init__(self, name: str, config: ServiceConfig) -> None:
        self.name = name
        self.config = config
        self.slow_seconds = config.slow_ms / 1000
        self._failure_count = 0
        self._retry_time = 0.0
        self._is_probing = False
        self._lock = threading.Lock()

    @property
    def is_open(self) -> bool:
        return self._failure_count >= self.config.failures

    def call(self, function: Callable[[], T], trace: RequestTrace) -> T | None:
        """Return the result of `function`, even a slow one, or None if it failed or was skipped."""
        if self.is_open and (trace.is_debug or not self._acquire_probe()):
            trace.mark_degraded(self.name)
            return None
        start_time = perf_counter()
        trace.active_call = self, start_time
        try:
            result = function()
        except Exception as error:
            if trace.is_debug:
                trace.debug_errors.append(f"{self.name} failed with {error!r}.")
            else:
                self.record_result(False, f"failed with {error!r}")
            trace.mark_degraded(self.name)
            return None
        finally:
            trace.active_call = None
        if trace.is_debug:
            return result
        if perf_counter() - start_time > self.slow_seconds:
            self.record_result(False, f"took over {self.config.slow_ms:g} ms")
        elif self._failure_count:
            self.record_result(True, "works again")
        return result

    def record_result(self, succeeded: bool, message: str, is_stuck: bool = False) -> None:
        with self._lock:
            was_open = self.is_open
            if succeeded:
                self._failure_count = 0
            else:
                self._failure_count += self.config.failures if is_stuck else 1
            self._retry_time = perf_counter() + self.config.retry_seconds
            # A stuck probe holds a thread, so no other starts until it returns.
            self._is_probing &= is_stuck
        if was_open or not succeeded:
            logger.warning("%s %s%s", self.name, message, "; its breaker is open" * self.is_open)

    def _acquire_probe(self) -> bool:
        with self._lock:
            if self._is_probing or perf_counter() < self._retry_time:
                return False
            self._is_probing = True
            return True
