"""The service's Prometheus metrics."""

import time
from collections import defaultdict, deque
from datetime import datetime
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from travel_dagster.dataset.clock import SECOND
from travel_dagster.engine.engine import Engine
from travel_dagster.rank.reranker import Reranker
from travel_dagster.release.log import Decision
from travel_dagster.release.recommender import Reply
from travel_dagster.service.breakers import CircuitBreaker, RequestTrace
from travel_dagster.service.state import ServingState

SAMPLE_INTERVAL_SECONDS, SAMPLE_COUNT = 0.25, 200
"""The missing-feature rate covers a strategy's latest `SAMPLE_COUNT` lists, this far apart."""
LATENCY_BUCKETS = (0.0005, 0.001, 0.002, 0.004, 0.007, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5)


class Metrics:
    """Every label value comes from travel.toml or the release, so no caller can add a series."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        route_labels = ["scenario", "strategy"]
        self.lists = Counter(
            "travel_lists", "Lists served.", [*route_labels, "outcome"], registry=registry
        )
        self.stage_seconds = Histogram(
            "travel_stage_seconds",
            "Time in each stage.",
            [*route_labels, "stage"],
            registry=registry,
            buckets=LATENCY_BUCKETS,
        )
        self.degraded = Counter(
            "travel_degraded", "Lists served without a component.", ["without"], registry=registry
        )
        self.events = Counter("travel_events", "Events posted.", ["outcome"], registry=registry)
        self.errors = Counter(
            "travel_refused", "Requests that got an error.", ["status"], registry=registry
        )
        self.breakers = Gauge(
            "travel_breaker_open", "1 while a breaker is open.", ["breaker"], registry=registry
        )
        self.release = Gauge(
            "travel_release", "The release being served.", ["release"], registry=registry
        )
        self.release_age = Gauge(
            "travel_release_age_seconds",
            "The time since the release was published, and since the last event that it has.",
            ["since"],
            registry=registry,
        )
        self.missing_feature_rate = Gauge(
            "travel_missing_feature_rate",
            "The share of recent candidates without a value for a feature of the reranker.",
            ["strategy", "feature"],
            registry=registry,
        )
        # Looking up a series by its labels costs more than updating it.
        self._get_list_counter = cache(self.lists.labels)
        self._get_stage_histogram = cache(self.stage_seconds.labels)
        self._missing_rates = WeakKeyDictionary[Reranker, deque[np.ndarray]]()
        """For each reranker, each sampled list's missing rate for each feature."""
        self._next_sample_times: defaultdict[str, float] = defaultdict(float)

    def record_list(self, reply: Reply, trace: RequestTrace) -> None:
        scenario, strategy = reply.route[:2]
        outcome = "degraded" if trace.degraded else "ok" if reply.entries else "empty"
        self._get_list_counter(scenario, strategy, outcome).inc()
        for stage, seconds in trace.stage_seconds.items():
            self._get_stage_histogram(scenario, strategy, stage).observe(seconds)
        for component in trace.degraded:
            self.degraded.labels(component).inc()
        if time.monotonic() >= self._next_sample_times[strategy]:
            self._next_sample_times[strategy] = time.monotonic() + SAMPLE_INTERVAL_SECONDS
            self._sample_features(reply)

    def render(
        self, state: ServingState, decisions: list[Decision], breakers: list[CircuitBreaker]
    ) -> bytes:
        release = state.release
        for gauge in (self.release, self.release_age, self.breakers, self.missing_feature_rate):
            gauge.clear()
        self.release.labels(release.name).set(1)
        last_event_seconds = release.description["last_event"] / SECOND
        self.release_age.labels("last_event").set(time.time() - last_event_seconds)
        publication = next((each for each in decisions if each.release == release.name), None)
        if publication:
            publication_seconds = datetime.fromisoformat(publication.at).timestamp()
            self.release_age.labels("published").set(time.time() - publication_seconds)
        for breaker in breakers:
            self.breakers.labels(breaker.name).set(breaker.is_open)
        for engine, _ in state.engines.values():
            self._set_missing_feature_rates(engine)
        return generate_latest(self.registry)

    def _sample_features(self, reply: Reply) -> None:
        for step in reply.page.steps:
            features, reranker = step.answer.features, step.answer.reranker
            if reranker and features is not None and len(features):
                samples = self._missing_rates.setdefault(reranker, deque(maxlen=SAMPLE_COUNT))
                samples.append(np.isnan(features).mean(axis=0))

    def _set_missing_feature_rates(self, engine: Engine) -> None:
        for strategy, reranker in engine.rerankers.items():
            if reranker in self._missing_rates:
                rates = np.mean(self._missing_rates[reranker], axis=0)
                for feature, rate in zip(reranker.names, rates, strict=True):
                    self.missing_feature_rate.labels(strategy, feature).set(rate)
