"""Interleaving and exploration, which only the service applies, because only it logs its lists."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, compress
from random import Random
from typing import Any

import numpy as np
from pydantic_core import to_json

from travel_dagster.dataset.clock import DAY
from travel_dagster.dataset.log import Log
from travel_dagster.dataset.requests import CallerCandidates, Columns, get_visitor_ids
from travel_dagster.dataset.schema import SKIP
from travel_dagster.engine.interleaving import draft_teams
from travel_dagster.engine.page import Entry
from travel_dagster.engine.post_rank import PINNED
from travel_dagster.engine.scenarios import Exploration
from travel_dagster.engine.trace import record_stage
from travel_dagster.lists import take
from travel_dagster.rank.features import FittedModels
from travel_dagster.release.recommender import RecentEventLoader, Recommender, Reply

EXPLORATION_SOURCE = "exploration"
MAX_CHECKED_ITEMS = 1000
"""The size of the random sample of new listings that one request runs through the filters."""
Ranker = Callable[[str, CallerCandidates | None, int], list[Entry]]
"""Returns the current request's list for a strategy, candidates and k, from its first position."""


@dataclass(frozen=True)
class ExperimentReply(Reply):
    """A reply whose list differs from that of its `page`."""

    edited_entries: list[Entry]
    item_fields: dict[str, dict[str, Any]]
    """What the served log adds to the row of each item id."""
    list_fields: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def entries(self) -> list[Entry]:
        # Scores of different origins are not comparable, so each is capped at the one before it.
        scores = accumulate((entry.score for entry in self.edited_entries), min)
        return [
            entry._replace(score=score)
            for entry, score in zip(self.edited_entries, scores, strict=True)
        ]


def answer_with_experiments(
    recommender: Recommender,
    request: Columns,
    recent: RecentEventLoader,
    offered: CallerCandidates | None,
    strategy: str | None,
    k: int,
) -> list[Reply]:
    """Return `recommender.answer` for one `request`, interleaved or with an exploration slot."""
    [reply] = recommender.answer(request, recent, offered, strategy, k)
    exploration = recommender.scenarios[reply.route.scenario].exploration
    if strategy or not (exploration or reply.route.interleaving):
        return [reply]

    def rank_items(name: str, candidates: CallerCandidates | None, length: int) -> list[Entry]:
        first_page = {**request, "scenario": [reply.route.scenario], "offset": [0]}
        return recommender.answer(first_page, recent, candidates, name, length)[0].entries

    if reply.route.interleaving:
        return [_interleave(reply, request, rank_items, offered, k)]
    assert exploration is not None
    random = Random(request["request_id"][0])
    has_slot = not reply.page.offset and len(reply.entries) >= exploration.position
    if not has_slot or random.random() >= exploration.share:
        return [reply]
    pool = _build_pool(reply, recommender, rank_items, offered, exploration, random)
    return [_fill_slot(reply, pool, exploration.position, k, random) if pool else reply]


def annotate_served_list(row: dict[str, Any], reply: Reply) -> dict[str, Any]:
    """Return the journal's `row` of `reply` with its teams or its propensities."""
    if not isinstance(reply, ExperimentReply):
        return row
    items = [item | reply.item_fields.get(item["item_id"], {}) for item in row["items"]]
    return row | reply.list_fields | {"items": items}


def _interleave(
    reply: Reply, request: Columns, rank_items: Ranker, offered: CallerCandidates | None, k: int
) -> Reply:
    route, offset = reply.route, reply.page.offset
    control, challenger = strategies = list(route.weights or ())
    lists = (
        rank_items(control, offered, offset + k) if offset else reply.entries,
        rank_items(challenger, offered, offset + k),
    )
    entries = [{entry.item_id: entry for entry in each} for each in lists]
    # The pages of one search must share their coins, or they would repeat and omit items.
    visitor_id = get_visitor_ids(request)[0] or request["request_id"][0]
    top_ids = sorted(entry.item_id for each in lists for entry in each[:1])
    random = Random(f"{route.interleaving} {visitor_id} {request['time'][0] // DAY} {top_ids}")
    teams = draft_teams((list(entries[0]), list(entries[1])), offset + k, random)
    merged = [entries[team or 0].get(item) or entries[1][item] for item, team in teams.items()]
    item_fields = {
        item: {"interleaving_team": strategies[team]}
        for item, team in teams.items()
        if team is not None
    }
    _record_change("interleaving", lists[0], merged)
    route = route._replace(experiment=route.interleaving)
    return ExperimentReply(
        route, reply.page, reply.row, reply.missing_features, merged[offset:], item_fields
    )


@dataclass(frozen=True)
class _NewItemsFactory:
    """Compares equal for equal settings, so that the log is counted once for each release."""

    log: Log = field(compare=False)
    min_events: int

    def __call__(self, knowledge: FittedModels) -> np.ndarray:
        """Return whether each item of the catalogue has fewer than `min_events` events."""
        items, kinds = self.log.columns["item"], self.log.columns["kind"]
        counts = np.bincount(items[(items >= 0) & (kinds < SKIP)], None, knowledge.catalogue.size)
        return counts < self.min_events


def _build_pool(
    reply: Reply,
    recommender: Recommender,
    rank_items: Ranker,
    offered: CallerCandidates | None,
    exploration: Exploration,
    random: Random,
) -> list[Entry]:
    """Return the items that the slot may show, as the request's strategy ranks them."""
    strategy, slot = reply.route.strategy, exploration.position - 1
    length = len(offered.item_id) if offered else slot + exploration.ranked_items
    entries = reply.entries
    if length > len(entries):
        entries = rank_items(strategy, offered, length)
    new_ids = []
    if exploration.new_items:
        new_ids = _sample_new_items(recommender, entries, exploration, random)
    ranked_ids = [entry.item_id for entry in entries[slot:][: exploration.ranked_items]]
    pool_ids = new_ids + ranked_ids
    candidates = _select_candidates(offered, dict.fromkeys(pool_ids))
    pool = rank_items(strategy, candidates, len(pool_ids)) if pool_ids else []
    return [
        entry._replace(sources=[EXPLORATION_SOURCE]) if entry.item_id in new_ids else entry
        for entry in pool
    ]


def _sample_new_items(
    recommender: Recommender, entries: list[Entry], exploration: Exploration, random: Random
) -> list[str]:
    """Return random new listings that pass the filters of `entries` and are not above the slot."""
    slot = exploration.position - 1
    step = entries[slot].step
    engine, log = recommender.engines(step.strategy.offers)
    batch, catalogue = step.answer.candidates.pairs.batch, engine.catalogue
    is_new = engine.knowledge.get_or_build(_NewItemsFactory(log, exploration.min_events))
    listed_ids = [entry.item_id for entry in entries]
    listed_items = catalogue.ids.encode(listed_ids)
    if batch.offered is not None:
        new_ids = list(compress(listed_ids, take(is_new, listed_items, True)))
        random.shuffle(new_ids)
    else:
        is_nearby = np.isin(catalogue.city, catalogue.city[listed_items])
        items = np.flatnonzero(is_new & is_nearby).tolist()
        sample = random.sample(items, min(len(items), MAX_CHECKED_ITEMS))
        # The engine keeps the pins that pass every filter of this part of the scenario.
        pinned_ids = tuple(catalogue.ids.values[item] for item in sample)
        strategy = step.strategy.model_copy(update={"pinned": pinned_ids})
        answer = engine.answer_with(batch, strategy, None, slot + exploration.new_items)
        allowed_items = answer.lists.items[answer.origins == PINNED]
        new_ids = [catalogue.ids.values[item] for item in allowed_items]
    new_ids = [item_id for item_id in new_ids if item_id not in listed_ids[:slot]]
    return new_ids[: exploration.new_items]


def _select_candidates(
    offered: CallerCandidates | None, item_ids: Collection[str]
) -> CallerCandidates:
    """Return `item_ids` as candidates, with the order and the logged features of any `offered`."""
    offered = offered or CallerCandidates([], list(item_ids))
    indices = [index for index, item_id in enumerate(offered.item_id) if item_id in item_ids]
    return CallerCandidates(
        [0] * len(indices),
        [offered.item_id[index] for index in indices],
        {name: [values[index] for index in indices] for name, values in offered.logged.items()},
    )


def _fill_slot(reply: Reply, pool: list[Entry], position: int, k: int, random: Random) -> Reply:
    """Return `reply` with a random entry of `pool` at `position`, and the later ones moved down."""
    # Half of the probability follows the rank. The uniform half bounds the importance weights.
    rank_weights = 1 / np.arange(1, len(pool) + 1)
    propensities = ((1 / len(pool) + rank_weights / rank_weights.sum()) / 2).tolist()
    [index] = random.choices(range(len(pool)), propensities)
    drawn = pool[index]._replace(score=reply.entries[position - 1].score)
    entries = [entry for entry in reply.entries if entry.item_id != drawn.item_id]
    entries.insert(position - 1, drawn)
    _record_change("exploration", reply.entries, entries[:k])
    pool_json = to_json(dict(zip((entry.item_id for entry in pool), propensities, strict=True)))
    return ExperimentReply(
        reply.route,
        reply.page,
        reply.row,
        reply.missing_features,
        entries[:k],
        {drawn.item_id: {"exploration_propensity": propensities[index]}},
        {"exploration_pool": pool_json.decode()},
    )


def _record_change(stage: str, before: Sequence[Entry], after: Sequence[Entry]) -> None:
    if after:
        ids = after[0].step.answer.candidates.pairs.batch.catalogue.ids
        codes = (ids.encode([entry.item_id for entry in each]) for each in (before, after))
        record_stage(stage, *codes)
