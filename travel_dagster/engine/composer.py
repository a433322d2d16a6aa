"""A scenario's lists, composed of the engine's answer to each of its parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.geo import compute_distance_km
from travel_dagster.dataset.vocabulary import MISSING
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.intents import Intents
from travel_dagster.engine.objectives import index_attributes
from travel_dagster.engine.page import Page, Step
from travel_dagster.engine.post_rank import BACK_FILLED
from travel_dagster.engine.scenarios import Part, Scenario
from travel_dagster.engine.strategy import Strategy
from travel_dagster.lists import Lists, take
from travel_dagster.rank.features import FittedModels


@dataclass(frozen=True)
class _IntentsFactory:
    """Compares equal for equal settings, so that the index is built once for each release."""

    kinds: tuple[str, ...]
    words: tuple[tuple[str, tuple[str, ...]], ...]

    def __call__(self, knowledge: FittedModels) -> Intents:
        return Intents(knowledge.catalogue, self.kinds, dict(self.words))


class Composer:
    """Answers requests for `scenario` with `engine`."""

    def __init__(self, scenario: Scenario, engine: Engine) -> None:
        self.scenario, self.engine, self.catalogue = scenario, engine, engine.catalogue

    @property
    def intents(self) -> Intents:
        factory = _IntentsFactory(self.scenario.kinds, tuple(self.scenario.words.items()))
        return self.engine.knowledge.get_or_build(factory)

    def compose_page(self, name: str, batch: Batch, queries: Sequence[str | None], k: int) -> Page:
        """Return up to `k` items for each request of `batch`, with the strategy `name`."""
        engine, page = self.engine, Page((), Lists.empty(len(batch)))
        is_pending = self._flag_eligible_requests(batch)
        for part in self.scenario.parts:
            if not is_pending.any():
                break
            sources = tuple(source for source in part.sources if source in engine.knowledge.sources)
            part_batch, applies = self._restrict_batch(part, batch, queries)
            is_active = applies & is_pending
            is_last = part is self.scenario.parts[-1]
            if (part.sources and not sources and not is_last) or not is_active.any():
                continue
            strategy = self._override_strategy(engine.strategies[name], part, sources)
            reranker = None if sources else engine.rerankers.get(name)
            answer = engine.answer_with(part_batch, strategy, reranker, k)
            is_kept = is_active[answer.lists.rows]
            if not part.back_fill:
                is_kept &= answer.origins != BACK_FILLED
            if part.comparable and not is_last:
                attributes = engine.knowledge.get_or_build(index_attributes)
                anchors = part_batch.anchor[answer.lists.rows]
                is_kept &= attributes.compute_mismatches(anchors, answer.lists.items) <= 1
            page = page.append_step(Step(part, strategy, answer), is_kept, k)
            is_pending &= page.lists.offsets[1:] - page.lists.offsets[:-1] < k
        return page

    def _flag_eligible_requests(self, batch: Batch) -> np.ndarray:
        """Exclude locals whose anchor item is within `locals_beyond_km` of the city centre."""
        if self.scenario.locals_beyond_km is None:
            return np.ones(len(batch), bool)
        city = take(self.catalogue.city, batch.anchor, MISSING)
        centres = take(self.engine.eligibility.centres, city)
        km = compute_distance_km(take(self.catalogue.points, batch.anchor), centres)
        return ~(replace(batch, city=city).local & (km < self.scenario.locals_beyond_km))

    def _restrict_batch(
        self, part: Part, batch: Batch, queries: Sequence[str | None]
    ) -> tuple[Batch, np.ndarray]:
        """Return `batch` with the anchor and category of `part`, and the requests it applies to."""
        applies = np.ones(len(batch), bool)
        if part.around:
            anchor = self._select_anchors(part, batch, queries)
            city = take(self.catalogue.city, anchor, MISSING)
            batch = replace(batch, anchor=anchor, city=np.where(city >= 0, city, batch.city))
            applies = anchor >= 0
        if part.category:
            if part.category == "of_item":
                category = take(self.catalogue.category, batch.anchor, MISSING)
            else:
                category = self.intents.find_categories(queries)
            applies &= category >= 0
            # A category in the request still holds.
            has_category = batch.category != MISSING
            if has_category.any():
                overlaps = self.catalogue.categories.flag_overlaps(batch.category, category)
                applies &= overlaps | ~has_category
            batch = replace(batch, category=np.where(has_category, batch.category, category))
        return batch, applies

    def _select_anchors(
        self, part: Part, batch: Batch, queries: Sequence[str | None]
    ) -> np.ndarray:
        if part.around == "sight_in_query":
            return self.intents.find_sights(queries, batch.city)
        if part.around == "item":
            return batch.anchor
        history, latest_items = batch.history, np.full(len(batch), MISSING, np.int32)
        is_match = history.item >= 0
        if part.around == "last_booking":
            is_match &= history.kind == self.catalogue.target
        requests, newest_rows = np.unique(history.request[is_match], return_index=True)
        latest_items[requests] = history.item[is_match][newest_rows]
        return np.where(batch.anchor >= 0, batch.anchor, latest_items)

    def _override_strategy(
        self, strategy: Strategy, part: Part, sources: tuple[str, ...]
    ) -> Strategy:
        overrides = {
            "kinds": self.scenario.kinds or None,
            "within_km": part.within_km,
            "filters": part.filters,
            "comparable": part.comparable or None,
            **({"sources": sources, "slots": ()} if sources else {}),
        }
        overrides = {key: value for key, value in overrides.items() if value is not None}
        return strategy.model_copy(update=overrides) if overrides else strategy
