"""A release's engine with a circuit breaker around each source and reranker."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from travel_dagster.config.plan import BASELINE_SOURCES
from travel_dagster.config.service import ServiceConfig
from travel_dagster.dataset.batch import Batch, Pairs
from travel_dagster.engine.answer import Answer
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.strategy import Rules, Strategy
from travel_dagster.lists import Lists
from travel_dagster.rank.reranker import Reranker
from travel_dagster.recall.base import Source
from travel_dagster.service.breakers import CURRENT_TRACE, CircuitBreaker


class GuardedSource:
    """A source that recalls nothing when it fails or its breaker is open."""

    def __init__(self, name: str, source: Source[Any], config: ServiceConfig) -> None:
        self.source = source
        self.config = source.config
        self.serves_fallback = name in BASELINE_SOURCES
        self.breaker = CircuitBreaker(f"source:{name}", config)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    def recall(self, batch: Batch) -> Lists:
        trace = CURRENT_TRACE.get()
        if trace is None:
            return self.source.recall(batch)
        if trace.is_fallback and not (self.serves_fallback and batch.offered is None):
            return Lists.empty(len(batch))
        lists = self.breaker.call(partial(self.source.recall, batch), trace)
        return Lists.empty(len(batch)) if lists is None else lists

    def features(self, pairs: Pairs) -> dict[str, np.ndarray]:
        trace = CURRENT_TRACE.get()
        return {} if trace and self.breaker.name in trace.degraded else self.source.features(pairs)


class GuardedEngine(Engine):
    """Answers without the reranker when it, or one of its features, fails.

    Recalled items are then ordered by their sources' merged scores, and a caller's candidates stay
    in their incoming order.
    """

    def __init__(self, engine: Engine, config: ServiceConfig) -> None:
        sources = {
            name: GuardedSource(name, source, config)
            for name, source in engine.knowledge.sources.items()
        }
        knowledge = replace(engine.knowledge, sources=cast(dict[str, Source[Any]], sources))
        super().__init__(knowledge, engine.rules, engine.strategies, engine.rerankers)
        self._reranker_breakers = {
            reranker: CircuitBreaker(f"reranker:{name}", config)
            for name, reranker in engine.rerankers.items()
        }
        source_breakers = [source.breaker for source in sources.values()]
        self.breakers = [*source_breakers, *self._reranker_breakers.values()]

    def with_rules(self, rules: Rules) -> "GuardedEngine":
        """Return an engine with the same models and breakers that applies `rules`."""
        engine = copy(self)
        Engine.__init__(engine, self.knowledge, rules, self.strategies, self.rerankers)
        return engine

    def answer_with(
        self, batch: Batch, strategy: Strategy, reranker: Reranker | None, k: int
    ) -> Answer:
        compute_answer = partial(super().answer_with, batch, strategy, k=k)
        trace = CURRENT_TRACE.get()
        if trace is None:
            return compute_answer(reranker)

        reranker = None if trace.is_fallback else reranker

        def rank_candidates() -> Answer:
            if reranker is None:
                return compute_answer(None)
            breaker = self._reranker_breakers[reranker]
            return breaker.call(partial(compute_answer, reranker), trace) or compute_answer(None)

        # The batch caches its candidates, so the ranking stage does not recall them again.
        trace.time_stage("recall", partial(self.get_candidates, batch, strategy, reranker))
        return trace.time_stage("rank", rank_candidates)
