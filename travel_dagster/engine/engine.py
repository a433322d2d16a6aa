"""The one path from a request to a list, for training, evaluation and serving alike."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from travel_dagster.dataset.batch import Batch, Pairs
from travel_dagster.engine.answer import Answer
from travel_dagster.engine.custom_filters import filter_candidates, finish_filtered_lists
from travel_dagster.engine.filters import (
    Eligibility,
    FilterArguments,
    apply_filters,
    encode_filters,
)
from travel_dagster.engine.merge import MergeRule, merge_lists
from travel_dagster.engine.objectives import apply_objectives
from travel_dagster.engine.post_rank import build_back_fill_lists, finish_lists
from travel_dagster.engine.shortlists import Recalled
from travel_dagster.engine.strategy import Rules, Strategy
from travel_dagster.engine.trace import record_stage
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.kernels import FLOAT32, INT32, INT64, pad_array_tuple
from travel_dagster.lists import Lists, compute_indices_in_rows, select_top_entries
from travel_dagster.rank.candidates import Candidates
from travel_dagster.rank.features import FittedModels, compute_features
from travel_dagster.rank.first_stage import FirstStage
from travel_dagster.rank.reranker import Reranker
from travel_dagster.recall.base import Source

MIN_CANDIDATES, MAX_CANDIDATES = 200, 400
TRAINING_POOL_FACTOR = 3
"""Training draws from this many times more candidates, so that more requests have their target."""
NO_WEIGHTS = np.zeros((0, 0), np.float32)


class _SourceSet(NamedTuple):
    """A strategy's sources and filters as the kernels take them."""

    sources: list[Source[Any]]
    bits: np.ndarray
    """The filters of each source."""
    shared_bits: int
    """The filters that apply to all of them."""
    sizes: np.ndarray
    slots: np.ndarray


class _Merged(NamedTuple):
    """`Candidates` without the batch that caches them. A cycle would keep every model in memory."""

    offsets: np.ndarray
    items: np.ndarray
    reciprocal_ranks: np.ndarray
    shares: np.ndarray
    offered_at: np.ndarray | None


class Engine:
    def __init__(
        self,
        knowledge: FittedModels,
        rules: Rules,
        strategies: Mapping[str, Strategy],
        rerankers: Mapping[str, Reranker] | None = None,
    ) -> None:
        self.knowledge, self.rules, self.strategies = knowledge, rules, strategies
        self.rerankers = rerankers or {}
        self.catalogue = knowledge.catalogue
        self.eligibility = Eligibility(knowledge, rules)
        self._source_sets: dict[Hashable, _SourceSet] = {}

    def answer(self, batch: Batch, name: str, k: int) -> Answer:
        """Return the top `k` items of the strategy `name` for each request of `batch`."""
        if name not in self.strategies:
            hint = format_suggestion(name, list(self.strategies))
            raise TravelError(f"There is no strategy {name!r}. {hint}")
        return self.answer_with(batch, self.strategies[name], self.rerankers.get(name), k)

    def answer_with(
        self, batch: Batch, strategy: Strategy, reranker: Reranker | None, k: int
    ) -> Answer:
        candidates = self.get_candidates(batch, strategy, reranker)
        keeps_order = bool(strategy.slots) if batch.offered is None else strategy.needs_model
        build_matrix = None
        if reranker and reranker.trained:
            features = compute_features(self.knowledge, candidates, groups=reranker.groups)
            build_matrix = partial(features.build_matrix, reranker.names)
            scores = reranker.score(build_matrix(reuse_buffer=True))
        elif keeps_order:
            scores = (1 / (1 + compute_indices_in_rows(candidates.pairs.offsets))).astype(
                np.float32
            )
        else:
            scores = candidates.shares.sum(axis=1)
        scores = apply_objectives(self.knowledge, candidates, scores, strategy, reranker, k)
        post_rank = partial(self._post_rank, candidates, scores, strategy)
        lists, origins = finish_filtered_lists(self.knowledge, batch, post_rank, k)
        return Answer(lists, origins, candidates, scores, build_matrix, reranker)

    def trace_filters(
        self, batch: Batch, strategy: Strategy
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the sources' concatenated lists: offsets by source, items, scores, verdicts."""
        source_set = self._get_source_set(strategy)
        lists = _recall(replace(batch, traced=True), source_set)
        offsets = np.array([each.offsets for each in lists])
        offsets[1:] += offsets[:-1, -1:].cumsum(axis=0)
        items = np.concatenate([each.items for each in lists], dtype=np.int32)
        scores = np.concatenate([each.scores for each in lists], dtype=np.float32)
        filters = self._get_filter_arguments(batch, strategy)
        return offsets, items, scores, apply_filters(offsets, items, source_set.bits, filters)

    def check_items(self, batch: Batch, strategy: Strategy, items: np.ndarray) -> np.ndarray:
        """Return the verdicts on `items` of the filters that all sources share, for one request."""
        bits = np.array([self._get_source_set(strategy).shared_bits])
        filters = self._get_filter_arguments(batch, strategy)
        return apply_filters(np.array([[0, len(items)]]), items.astype(np.int32), bits, filters)

    def get_candidates(
        self, batch: Batch, strategy: Strategy, reranker: Reranker | None = None
    ) -> Candidates:
        """Return the candidates of `strategy`, selected by the first stage of its `reranker`.

        Without a first stage, or with `slots`, the sources take turns.
        """
        first_stage = reranker.first_stage if reranker and not strategy.slots else None
        if first_stage is None:
            return self._get_or_merge(batch, strategy, None, self._get_limit(strategy))
        strategy = strategy.model_copy(
            update={"sources": first_stage.select(strategy.sources or ())}
        )
        return self._get_or_merge(batch, strategy, first_stage, self._get_limit(strategy))

    def build_training_candidates(self, batch: Batch, strategy: Strategy) -> Candidates:
        """Return the wide pool that a reranker learns from, with all sources weighted equally."""
        if strategy.slots:
            return self.get_candidates(batch, strategy)
        limit = TRAINING_POOL_FACTOR * self._get_limit(strategy)
        return self._get_or_merge(batch, strategy, FirstStage(), limit)

    def _get_limit(self, strategy: Strategy) -> int:
        return strategy.candidates or self.knowledge.get_or_build(_choose_candidate_count)

    def _get_or_merge(
        self, batch: Batch, strategy: Strategy, first_stage: FirstStage | None, limit: int
    ) -> Candidates:
        filters = (strategy.filters, strategy.kinds, strategy.within_km)
        key = ("candidates", self, strategy.sources, strategy.slots, filters, first_stage, limit)
        merged = batch.get_or_compute(
            key, partial(self._merge, batch, strategy, first_stage, limit)
        )
        pairs = Pairs(batch, merged.offsets, merged.items)
        candidates = Candidates(pairs, strategy.sources or (), *merged[2:])
        return filter_candidates(self.knowledge, candidates, key)

    def _merge(
        self, batch: Batch, strategy: Strategy, first_stage: FirstStage | None, limit: int
    ) -> _Merged:
        names, source_set = strategy.sources or (), self._get_source_set(strategy)
        offered, offered_indices = Lists.empty(len(batch)), None
        if batch.offered is None:
            weights = first_stage.get_weights(names, batch.idle_days) if first_stage else NO_WEIGHTS
            rule = MergeRule(limit, weights, source_set.slots)
        else:
            # The caller chose these, so only what must never be shown is dropped.
            is_allowed = self.eligibility.flag_allowed_candidates(batch)
            offered, offered_indices = (
                batch.offered.filter_entries(is_allowed),
                np.flatnonzero(is_allowed),
            )
            rule = MergeRule(0, NO_WEIGHTS, source_set.slots)
        spans = (lists.spans for lists in _recall(batch, source_set))
        starts, stops, items, scores = zip(*spans, strict=True)
        recalled = Recalled(
            np.array(starts, INT64),
            np.array(stops, INT64),
            pad_array_tuple(items, INT32),
            pad_array_tuple(scores, FLOAT32),
            source_set.bits,
            source_set.sizes,
        )
        filters, tiebreak = self._get_filter_arguments(batch, strategy), self.catalogue.tiebreak
        try:
            merged = merge_lists(recalled, filters, tiebreak, rule, offered.offsets, offered.items)
        except IndexError as error:
            name = names[error.args[0]]
            raise TravelError(f"The source {name} gave an item code out of range.") from None
        return _Merged(*merged, offered_indices)

    def _post_rank(
        self, candidates: Candidates, scores: np.ndarray, strategy: Strategy, k: int
    ) -> tuple[Lists, np.ndarray]:
        pairs, batch, ids = candidates.pairs, candidates.pairs.batch, self.catalogue.ids
        is_offered = batch.offered is not None
        indices = np.arange(len(pairs), dtype=np.int32)
        # Offered items may be unknown to the catalogue, so their incoming order breaks ties.
        keys, tiebreak = (indices, indices) if is_offered else (pairs.item, self.catalogue.tiebreak)
        needs_all = strategy.promoted or strategy.per_category or strategy.pinned
        length = len(pairs) if needs_all else k
        offsets, order = select_top_entries(pairs.offsets, keys, scores, length, tiebreak)
        if strategy.promoted:
            shifts = np.zeros(len(order))
            promoted_items = ids.encode(strategy.promoted)
            for item, steps in zip(promoted_items, strategy.promoted.values(), strict=True):
                shifts[(pairs.item[order] == item) & (item >= 0)] = steps + 0.5
            promoted_order = order[np.lexsort([indices - shifts, pairs.request])]
            record_stage("promoted", pairs.item[order], pairs.item[promoted_order])
            order = promoted_order
        pinned = ids.encode(() if is_offered else strategy.pinned)
        back_fill = (
            Lists.empty(0) if is_offered else self.knowledge.get_or_build(build_back_fill_lists)
        )
        offsets, items, final_scores, origins = finish_lists(
            k,
            offsets,
            order,
            pairs.item,
            scores,
            pinned[pinned >= 0],
            strategy.per_category or 0,
            back_fill.offsets,
            back_fill.items,
            self._get_source_set(strategy).shared_bits,
            self._get_filter_arguments(batch, strategy),
        )
        return Lists(offsets, items, final_scores), origins

    def _get_source_set(self, strategy: Strategy) -> _SourceSet:
        key = (
            strategy.sources,
            strategy.slots,
            strategy.filters,
            strategy.candidates,
            not strategy.ranker,
        )
        if key not in self._source_sets:
            self._source_sets[key] = self._build_source_set(strategy)
        return self._source_sets[key]

    def _build_source_set(self, strategy: Strategy) -> _SourceSet:
        names = strategy.sources or ()
        sources = [self.knowledge.sources[name] for name in names]
        filters = (*(strategy.filters or ()), *(() if self.rules.repeats else ["purchased"]))
        bits = np.array([encode_filters(*filters, *source.config.filters) for source in sources])
        # A single source may fill the whole list.
        min_size = self._get_limit(strategy) if len(names) == 1 and not strategy.ranker else 0
        sizes = np.array([max(source.config.size, min_size) for source in sources])
        slots = [names.index(name) if name in names else -1 for name in strategy.slots]
        shared_bits = int(np.bitwise_and.reduce(bits))
        return _SourceSet(sources, bits, shared_bits, sizes, np.array(slots, np.int64))

    def _get_filter_arguments(self, batch: Batch, strategy: Strategy) -> FilterArguments:
        key = ("filters", self, strategy.kinds, strategy.within_km)
        return batch.get_or_compute(key, partial(self.eligibility.build_arguments, batch, strategy))


def _recall(batch: Batch, source_set: _SourceSet) -> list[Lists]:
    return [
        batch.get_or_compute(("recall", source), partial(source.recall, batch))
        for source in source_set.sources
    ]


def _choose_candidate_count(knowledge: FittedModels) -> int:
    """Return a list length that grows with the square root of the largest city's item count."""
    modelled_cities = knowledge.catalogue.city[: knowledge.statistics["counts"].height]
    largest_size = np.bincount(modelled_cities + 1, minlength=1).max()
    return int(np.clip(3 * largest_size**0.5, MIN_CANDIDATES, MAX_CANDIDATES))
