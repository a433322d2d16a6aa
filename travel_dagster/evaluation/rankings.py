"""The engine's lists with their ties made explicit, so that metrics can average over them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from travel_dagster.dataset.batch import Batch
from travel_dagster.engine.answer import Answer
from travel_dagster.engine.composer import Composer
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.past_requests import PastRequests
from travel_dagster.engine.post_rank import BACK_FILLED, PINNED, build_back_fill_lists
from travel_dagster.engine.scenarios import Scenario
from travel_dagster.evaluation.metrics.formulas import Ranks, compute_ranks
from travel_dagster.lists import (
    Lists,
    compute_indices_in_rows,
    compute_row_indices,
    concatenate_ranges,
    take,
)
from travel_dagster.rank.features import FittedModels

DEPTH_FACTOR, DEPTH_GROWTH = 2, 8
"""Lists start `DEPTH_FACTOR` × k long, and grow by `DEPTH_GROWTH` until a tie at rank k ends."""


@dataclass(frozen=True)
class Ranking:
    lists: Lists
    """The final lists, best first. Entries have equal scores only if their order is arbitrary."""
    candidates: Lists
    """All items that the strategy scored. For a scenario, its list without back-fill."""


@dataclass(frozen=True)
class Ranker:
    """Answers requests with `strategy`, through `scenario` if there is one."""

    engine: Engine
    strategy: str
    scenario: Scenario | None = None
    is_baseline: bool = False
    """On a caller's list a baseline is the rule "these first, the rest in their incoming order".
    That order is part of the rule, so it has no ties."""

    def rank(self, batch: Batch, depth: int) -> Ranking:
        if self.is_baseline and batch.offered is not None:
            longest = int(np.diff(batch.offered.offsets).max(initial=1))
            lists = self.engine.answer(batch, self.strategy, longest).lists
            lists = lists.with_scores(-compute_indices_in_rows(lists.offsets))
            return Ranking(lists, lists)
        if self.scenario is None:
            answer = self.engine.answer(batch, self.strategy, depth)
            entries = np.arange(len(answer.lists.items))
            pairs = answer.candidates.pairs
            return Ranking(
                self._mark_ties([answer], answer.lists.offsets, entries),
                Lists(pairs.offsets, pairs.item, answer.scores.astype(np.float32, copy=False)),
            )
        queries = [None] * len(batch)
        page = Composer(self.scenario, self.engine).compose_page(
            self.strategy, batch, queries, depth
        )
        if not page.steps:
            return Ranking(page.lists, page.lists)
        answers = [step.answer for step in page.steps]
        lists = self._mark_ties(answers, page.lists.offsets, page.lists.items)
        origins = np.concatenate([answer.origins for answer in answers])[page.lists.items]
        return Ranking(lists, lists.filter_entries(origins != BACK_FILLED))

    def locate_labels(
        self, requests: PastRequests, rows: np.ndarray, lists: Lists, k: int, depth: int
    ) -> Ranks:
        """Return the ranks of the labels of `rows` in their `lists`, which were cut at `depth`.

        A request whose tie at rank `k` reaches `depth` is answered again with a longer list.
        """
        labels = requests.labels.select_rows(rows)
        ranks = compute_ranks(lists, labels)
        full_rows = np.flatnonzero(np.diff(lists.offsets) == depth)
        starts = lists.offsets[full_rows]
        open_rows = full_rows[lists.scores[starts + k - 1] == lists.scores[starts + depth - 1]]
        if len(open_rows):
            depth *= DEPTH_GROWTH
            longer_lists = self.rank(requests.build_batch(rows[open_rows]), depth).lists
            exact = self.locate_labels(requests, rows[open_rows], longer_lists, k, depth)
            _, indices = concatenate_ranges(
                labels.offsets[open_rows], labels.offsets[open_rows + 1]
            )
            ranks.above[indices], ranks.tied[indices] = exact.above, exact.tied
        return ranks

    def _mark_ties(
        self, answers: Sequence[Answer], offsets: np.ndarray, entries: np.ndarray
    ) -> Lists:
        """Return lists of the answers' concatenated `entries`, scored by where their tie starts."""
        keys = [self._compute_sort_keys(answer, step) for step, answer in enumerate(answers)]
        rows = compute_row_indices(offsets)
        is_tie_start = np.diff(rows, prepend=-1) != 0
        for key in np.hstack(keys)[:, entries]:
            is_tie_start[1:] |= key[1:] != key[:-1]
        tie_starts = np.maximum.accumulate(np.where(is_tie_start, np.arange(len(rows)), 0))
        items = np.concatenate([answer.lists.items for answer in answers])[entries]
        return Lists(offsets, items, (offsets[rows] - tie_starts).astype(np.float32))

    def _compute_sort_keys(self, answer: Answer, step: int) -> np.ndarray:
        """Return a row for each key that orders the entries of `answer`, except the item id."""
        lists, origins = answer.lists, answer.origins
        is_back_filled, is_pinned = origins == BACK_FILLED, origins == PINNED
        scores = np.where(is_pinned, lists.items, lists.scores)
        # Back-fill takes the best sellers of the browsed city, then those of anywhere.
        in_city = np.zeros(len(scores), bool)
        if is_back_filled.any():
            items, batch = lists.items[is_back_filled], answer.candidates.pairs.batch
            sales = self.engine.knowledge.get_or_build(_index_back_fill_scores)
            scores[is_back_filled] = sales[items]
            cities = take(self.engine.catalogue.city, items, -1)
            in_city[is_back_filled] = cities == batch.city[lists.rows[is_back_filled]]
        return np.array([np.full(len(scores), step), np.minimum(origins, 0), in_city, scores])


def _index_back_fill_scores(knowledge: FittedModels) -> np.ndarray:
    """Return the score by which back-fill orders each item."""
    back_fill = knowledge.get_or_build(build_back_fill_lists)
    scores = np.zeros(knowledge.catalogue.size, np.float32)
    scores[back_fill.items] = back_fill.scores
    return scores
