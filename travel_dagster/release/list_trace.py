"""What became of each item in one request's list, read from the engine's own stages."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.requests import (
    CallerCandidates,
    Columns,
    get_excluded_ids,
    make_batch,
)
from travel_dagster.dataset.vocabulary import MISSING
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.filters import BLOCKED, FilterResult
from travel_dagster.engine.page import Entry, Step
from travel_dagster.engine.post_rank import BACK_FILLED, PINNED
from travel_dagster.engine.scenarios import Part
from travel_dagster.engine.trace import Stage, pop_stages, sort_items, trace_stages
from travel_dagster.release.recommender import RecentEventLoader, Recommender, Reply

FILTER_NOTES = {
    "blacklisted": "rules.blacklist or rules.blacklist_where in travel.toml names it",
    "not_on_sale": "the catalogue has it off sale, or no longer lists it",
    "not_available": "the time of the request is outside its dates or its valid days",
    "purchased": "the user has had the target event on it",
    "other_city": "it is not in the city being browsed",
    "too_far": "it is beyond rules.too_far_km or within_km, or has no coordinates",
    "not_asked_for": "it is of another kind, category or tag, or is the request's own item",
    "rejected": "the user rejected it or rated it low",
    "sold_out": "it is not available on a night of the stay",
    "too_small": "its capacity is below the number of guests",
    "outside_budget": "its nightly price is outside min_price and max_price, or unknown",
    "excluded": "the request lists it in exclude",
}
"""Details for the filters whose name does not say enough. Any other is reported by its name."""
PART_REQUIREMENTS = {
    "item": "an item_id that the catalogue has",
    "sight_in_query": "a query that names a sight",
    "last_booking": "an item_id or an earlier target event of the user",
    "last_visit": "an item_id or an earlier event of the user",
    "of_item": "an item that has a category",
    "in_query": "a query that names a category",
}


class Outcome(NamedTuple):
    stage: str
    """Either "shown" or where the item was lost: "scenario", "recall", "filter", "merge", "rank",
    or the name of a stage after ranking, such as "per_category"."""
    sentence: str
    step: Step | None = None
    pair: int = BACK_FILLED
    """The item's index among the candidates of `step`, or a negative number if it is none."""


class SourceHit(NamedTuple):
    source: str
    rank: int
    """Among the source's items that passed its filters, from 1."""
    verdict: int


@dataclass(eq=False)
class ListTrace:
    """The reply to one request, with what is needed to explain it."""

    recommender: Recommender
    request: Columns
    recent: RecentEventLoader
    offered: CallerCandidates | None
    k: int
    answer_request: Callable[[], Reply]
    warnings: list[str] = field(default_factory=list)
    """Reasons why the list may not be the one that the caller expects."""

    def __post_init__(self) -> None:
        with trace_stages():
            self.reply = self.answer_request()
            self._page_stages = pop_stages()
        self.release = self.recommender.release
        self.offers = self.release.strategies[self.reply.route.strategy].offers
        self.scenario = self.recommender.scenarios[self.reply.route.scenario]
        self.engine: Engine = self.recommender.engines(self.offers)[0]
        self.steps = self.reply.page.steps
        self._length = self.reply.page.offset + self.k
        self._source_hits = {id(step): self._list_source_hits(step) for step in self.steps}

    @cached_property
    def batch(self) -> Batch:
        """The request as it arrived, with all of the caller's candidates."""
        _, log = self.recommender.engines(self.offers)
        recent = self.recent(self.offers)
        return make_batch(self.engine.catalogue, log, self.request, recent, self.offered)

    @cached_property
    def ranks(self) -> dict[str, int]:
        """The rank of each shown item by its id."""
        entries = enumerate(self.reply.entries, self.reply.page.offset + 1)
        return {entry.item_id: rank for rank, entry in entries}

    def get_item_code(self, item_id: str) -> int | None:
        """Return the code of `item_id`, or None if neither catalogue nor candidates have it."""
        return self._offered_codes.get(item_id, self.engine.catalogue.ids.codes.get(item_id))

    def find_outcome(self, item_id: str) -> Outcome:
        """Return the rank of `item_id`, which must have a code, or the stage that lost it."""
        item = self.get_item_code(item_id)
        assert item is not None
        if item_id in self.ranks:
            entry = self.reply.entries[list(self.ranks).index(item_id)]
            sentence = f"It is shown at rank {self.ranks[item_id]}."
            return Outcome("shown", sentence, entry.step, entry.origin)
        if item_id in self._excluded_ids:
            return Outcome("filter", _format_filter("excluded"))
        outcomes = [self._follow_item(item, step) for step in self.steps]
        # The part in which the item came furthest speaks for the stage.
        furthest = max(
            outcomes,
            key=lambda each: (each.pair >= 0, each.stage != "recall"),
            default=Outcome("scenario", ""),
        )
        return furthest._replace(sentence=self._join_parts([each.sentence for each in outcomes]))

    def describe_empty_list(self) -> str:
        """Return why the list has no entry."""
        for stage in self._page_stages:
            if len(stage.before) and not len(stage.after):
                return f"`{stage.name}` removed all {len(stage.before):,} items."
        return self._join_parts([self._describe_empty_step(step) for step in self.steps])

    def list_removed_items(self) -> dict[str, dict[str, list[str]]]:
        """Return the ids that each filter removed, with the sources that had recalled them.

        An item that is shown, or that stayed a candidate through another source, is not listed.
        """
        removed: dict[int, tuple[str, list[str]]] = {}
        remaining_items = {self.get_item_code(item_id) for item_id in self.ranks}
        for step in self.steps:
            hits_by_item, names = self._source_hits[id(step)], self._name_removals(step)
            remaining_items |= set(step.answer.candidates.pairs.item.tolist()) - names.keys()
            for item, name in names.items():
                removed.setdefault(item, (name, [hit.source for hit in hits_by_item.get(item, ())]))
        sources_by_filter: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for item, (name, sources) in removed.items():
            if item not in remaining_items:
                sources_by_filter[name][self._get_item_id(item)] = sources
        return dict(sources_by_filter)

    def list_marks(self, entry: Entry) -> list[str]:
        """Return short labels for what placed `entry`, other than its relevance score."""
        marks = {PINNED: ["pinned"], BACK_FILLED: ["back-fill"]}.get(entry.origin, [])
        item = self.get_item_code(entry.item_id)
        if entry.origin >= 0 and entry.item_id in entry.step.strategy.promoted:
            marks.append("promoted")
        for stage in (*entry.step.stages, *self._page_stages):
            before, after = _find_rank(stage.before, item), _find_rank(stage.after, item)
            if after and not before:
                marks.append(stage.name)
            elif after < before and len(stage.before) == len(stage.after):
                marks.append(f"moved up from {before} by {stage.name}")
        return marks

    def get_part_name(self, part: Part) -> str:
        """Return the number of `part` in the scenario, with its settings."""
        number = next(n for n, each in enumerate(self.scenario.parts, 1) if each is part)
        settings = part.model_dump(exclude_defaults=True).items()
        texts = [f"{name} = {_format_setting(value)}" for name, value in settings]
        return f"part {number} ({', '.join(texts) or 'the usual list'})"

    @cached_property
    def _excluded_ids(self) -> set[str]:
        return set(get_excluded_ids(self.request)[0])

    @cached_property
    def _offered_codes(self) -> dict[str, int]:
        if self.offered is None or self.batch.offered is None:
            return {}
        return dict(zip(self.offered.item_id, self.batch.offered.items.tolist(), strict=True))

    @cached_property
    def _offered_ids(self) -> dict[int, str]:
        return {item: item_id for item_id, item in self._offered_codes.items()}

    def _list_source_hits(self, step: Step) -> dict[int, list[SourceHit]]:
        """Return the sources that recalled each item. A caller's candidates need none."""
        candidates = step.answer.candidates
        if candidates.offered_indices is not None:
            return {}
        strategy = step.strategy.model_copy(update={"sources": candidates.sources})
        offsets, items, scores, verdicts = self.engine.trace_filters(
            candidates.pairs.batch, strategy
        )
        hits = defaultdict(list)
        for source, (start, stop) in zip(candidates.sources, offsets, strict=True):
            tiebreak = self.engine.catalogue.tiebreak[items[start:stop]]
            order = start + np.lexsort([tiebreak, -scores[start:stop]])
            order = order[scores[order] > 0]
            ranks = np.cumsum(verdicts[order] == FilterResult.allowed)
            for item, *hit in np.column_stack([items[order], ranks, verdicts[order]]).tolist():
                hits[item].append(SourceHit(source, *hit))
        return dict(hits)

    def _name_removals(self, step: Step) -> dict[int, str]:
        """Return the filter or stage that removed each recalled or offered item from `step`."""
        names = {
            item: self._get_filter_name(item, hits[0].verdict)
            for item, hits in self._source_hits[id(step)].items()
            if all(hit.verdict for hit in hits)
        }
        for item in self._offered_ids.keys() - set(step.answer.candidates.pairs.item.tolist()):
            # An item that is not blocked was removed earlier, by the live catalogue.
            verdict = self.engine.eligibility.item_table[item, BLOCKED] if item >= 0 else 0
            names[item] = self._get_filter_name(item, verdict or FilterResult.not_available)
        for stage in step.stages:
            names |= dict.fromkeys(np.setdiff1d(stage.before, stage.after).tolist(), stage.name)
        return names

    def _follow_item(self, item: int, step: Step) -> Outcome:
        """Return where `step` lost `item`, which is not shown."""
        answer = step.answer
        pair = _find_rank(answer.candidates.pairs.item, item) - 1
        index = _find_rank(answer.lists.items, item) - 1
        if index >= 0 and (step.is_eligible is None or step.is_eligible[index]):
            stage = _find_dropping_stage(self._page_stages, item)
            if stage:
                rank = _find_rank(stage.before, item)
                sentence = f"It was at rank {rank}, and `{stage.name}` left it out."
                return Outcome(stage.name, sentence, step, pair)
            sentence = f"It is at rank {index + 1} here, but other items filled the list first."
            return Outcome("scenario", sentence, step, pair)
        if index >= 0 and pair >= 0:
            return Outcome("scenario", "It does not meet the part's settings.", step, pair)
        stage = _find_dropping_stage(step.stages, item)
        if stage:
            return Outcome("filter", _format_filter(stage.name), step, pair)
        if pair >= 0:
            return Outcome(*self._follow_candidate(item, step), step, pair)
        if self.offered is None:
            return Outcome(*self._follow_recall(item, step))
        if item in self._offered_ids:
            return Outcome("filter", _format_filter(self._name_removals(step)[item]))
        return Outcome("recall", "It is not among the request's candidates.")

    def _follow_recall(self, item: int, step: Step) -> tuple[str, str]:
        """Return the stage and the reason for an `item` that is no candidate of `step`."""
        candidates = step.answer.candidates
        [verdict] = self.engine.check_items(candidates.pairs.batch, step.strategy, np.array([item]))
        if verdict:
            return "filter", _format_filter(self._get_filter_name(item, verdict))
        hits = self._source_hits[id(step)].get(item, [])
        if not hits:
            sources = ", ".join(candidates.sources)
            return "recall", f"It passes the filters, but no source recalled it ({sources})."
        if all(hit.verdict for hit in hits):
            sources = ", ".join(hit.source for hit in hits)
            reason = _format_filter(self._get_filter_name(item, hits[0].verdict))
            return "filter", f"Only {sources} recalled it, with its own `filters`. {reason}"
        ranks = ", ".join(f"{hit.source} at rank {hit.rank}" for hit in hits if not hit.verdict)
        return "merge", (
            f"It was recalled by {ranks}, too low for the {len(candidates.pairs):,} candidates "
            "that the merge kept. The strategy's `candidates` and a source's `size` set that cut."
        )

    def _follow_candidate(self, item: int, step: Step) -> tuple[str, str]:
        """Return the stage and the reason for a candidate that is not in the list of `step`."""
        answer = step.answer
        order, cause, moves = sort_items(answer.candidates.pairs, answer.scores), "rank", []
        for stage in step.stages:
            before, after = _find_rank(stage.before, item), _find_rank(stage.after, item)
            if before != after and len(stage.before) == len(stage.after):
                moves.append(f" `{stage.name}` moved it from {before} to {after}.")
                cause = stage.name if before <= self._length < after else cause
            # A stage that starts from the order of the final scores comes after them.
            if len(stage.after) == len(order) and np.array_equal(stage.before, order):
                order = stage.after
        rank = _find_rank(order, item)
        sentence = f"It ranks {rank:,} of {len(order):,} candidates"
        listed_items = answer.lists.items[answer.origins != PINNED]
        is_full = len(answer.lists.items) == self._length
        if not (is_full and np.isin(listed_items, order[:rank]).all()):
            cap = step.strategy.per_category
            if not cap:
                return "post-rank", f"{sentence}, and a rule after ranking skipped it."
            return "per_category", (
                f"{sentence}, and was skipped because the list has {cap} of its category already, "
                "which is the strategy's `per_category`."
            )
        sentence += f", and the list ends at {self._length}."
        if rank <= self._length:
            pin_count = self._length - len(listed_items)
            return "pinned", f"{sentence} The strategy's `pinned` takes {pin_count} of its ranks."
        return cause, sentence + "".join(moves)

    def _get_item_id(self, item: int) -> str:
        return self._offered_ids.get(item) or self.engine.catalogue.ids.values[item]

    def _get_filter_name(self, item: int, verdict: int) -> str:
        is_excluded = self._get_item_id(item) in self._excluded_ids
        return "excluded" if is_excluded else FilterResult(verdict).name

    def _describe_empty_step(self, step: Step) -> str:
        if self.offered is not None:
            count = len(self.offered.item_id)
            return f"All {count:,} candidates were removed." if count else "`candidates` is empty."
        batch, items = step.answer.candidates.pairs.batch, np.arange(self.engine.catalogue.size)
        verdicts = self.engine.check_items(batch, step.strategy, items)
        if verdicts.all():
            counts = Counter(map(self._get_filter_name, items.tolist(), verdicts.tolist()))
            texts = [f"{count:,} as `{name}`" for name, count in counts.most_common()]
            return f"The filters removed every item of the catalogue: {', '.join(texts)}."
        for stage in step.stages:
            if len(stage.before) and not len(stage.after):
                return f"`{stage.name}` removed all {len(stage.before):,} items."
        sources = ", ".join(step.answer.candidates.sources)
        if len(step.answer.scores):
            return "No candidate meets the part's settings."
        return f"The filters allow {np.sum(verdicts == 0):,} items, but {sources} recalled none."

    def _join_parts(self, step_sentences: list[str]) -> str:
        """Return a line for each step, and for each skipped part that could have added items."""
        if self.offered is not None or (self.steps and len(self.scenario.parts) == 1):
            return step_sentences[0]
        distance_km = self.scenario.locals_beyond_km
        if distance_km and not self.steps and self.batch.anchor[0] >= 0:
            return f"Locals get no list for an item within {distance_km:g} km of the centre."
        sentences = dict(zip((id(step.part) for step in self.steps), step_sentences, strict=True))
        lines = []
        for part in self.scenario.parts:
            if not sentences and len(self.reply.entries) == self.k:
                lines.append("The list was full before the later parts.")
                break
            sentence = sentences.pop(id(part), None) or self._describe_skip(part)
            lines.append(f"In {self.get_part_name(part)}: {sentence}")
        return "\n".join(lines)

    def _describe_skip(self, part: Part) -> str:
        if part.sources and self.engine.knowledge.sources.keys().isdisjoint(part.sources):
            return "The part was skipped, because the release has none of its sources."
        needs = [PART_REQUIREMENTS[key] for key in (part.around, part.category) if key]
        if part.category and self.batch.category[0] != MISSING:
            needs.append("that category to be the request's")
        return f"The part was skipped, because it needs {' and '.join(needs)}."


def _format_setting(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(value)}]"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def _find_rank(items: np.ndarray, item: int | None) -> int:
    """Return the position of `item` in `items`, from 1, or 0 if it is absent."""
    (indices,) = np.nonzero(items == item)
    return int(indices[0]) + 1 if len(indices) else 0


def _find_dropping_stage(stages: tuple[Stage, ...], item: int) -> Stage | None:
    return next((each for each in stages if item in each.before and item not in each.after), None)


def _format_filter(name: str) -> str:
    note = f": {FILTER_NOTES[name]}" if name in FILTER_NOTES else ""
    return f"It was removed by `{name}`{note}."
