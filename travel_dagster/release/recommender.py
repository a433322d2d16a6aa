"""The one path from requests to pages, for files, notebooks and the service."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TypeVar

from travel_dagster.config.project import ProjectConfig
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.log import Log
from travel_dagster.dataset.order_feed import OrderFeed
from travel_dagster.dataset.requests import (
    CallerCandidates,
    Columns,
    get_excluded_ids,
    get_visitor_ids,
    make_batch,
)
from travel_dagster.engine.composer import Composer
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.page import Entry, Page, Step, parse_offset
from travel_dagster.engine.scenarios import Part
from travel_dagster.project.release import Release
from travel_dagster.release.router import Route, Router

Key = TypeVar("Key", bound=Hashable)
Rows = tuple[int, ...]
RecentEventLoader = Callable[[str], Columns | None]
"""Returns the events newer than the release, as the models of "places" or "deals" read them."""


@dataclass(frozen=True)
class Reply:
    route: Route
    page: Page
    """Shared with the other requests of its batch."""
    row: int
    missing_features: list[str]
    """The candidate columns that the reranker relies on and the request lacks."""

    @cached_property
    def entries(self) -> list[Entry]:
        return self.page.list_entries(self.row)


class Recommender(Router):
    """Answers requests from `release`. `engines` replaces the release's own."""

    def __init__(
        self,
        release: Release,
        config: ProjectConfig | None = None,
        engines: Callable[[str], tuple[Engine, Log]] | None = None,
    ) -> None:
        super().__init__(release, config)
        self.engines = engines or release.engine
        self.order_feeds: dict[str, OrderFeed] = {}
        """All users' orders since the release, for "places" and "deals"."""

    def answer(
        self,
        requests: Columns,
        recent: RecentEventLoader,
        offered: CallerCandidates | None,
        strategy: str | None,
        k: int,
    ) -> list[Reply]:
        """Return a reply for each request. A `strategy` overrides all routing."""
        routes, pages = self.build_pages(requests, recent, offered, strategy, k)
        replies = {}
        for rows, page in pages.items():
            missing_features = self.find_missing_features(routes[rows[0]].strategy, offered)
            for index, row in enumerate(rows):
                replies[row] = Reply(routes[row], page, index, missing_features)
        return [replies[row] for row in range(len(replies))]

    def find_missing_features(self, strategy: str, offered: CallerCandidates | None) -> list[str]:
        """Return the columns that the reranker of `strategy` relies on and `offered` lacks."""
        engine, _ = self.engines(self.release.strategies[strategy].offers)
        if offered is None or not offered.item_id or strategy not in engine.rerankers:
            return []
        required_columns = engine.rerankers[strategy].required_columns
        return [column for column in required_columns if column not in offered.logged]

    def build_pages(
        self,
        requests: Columns,
        recent: RecentEventLoader,
        offered: CallerCandidates | None,
        strategy: str | None,
        k: int,
    ) -> tuple[dict[int, Route], dict[Rows, Page]]:
        """Return the route of each row, and a page for the rows of each scenario and strategy."""

        @cache
        def build_batch(offers: str, rows: Rows) -> tuple[Batch, CallerCandidates | None]:
            engine, log = self.engines(offers)
            selected = _select_rows(requests, rows)
            candidates = offered and self._select_candidates(offered, rows, selected, offers)
            batch = make_batch(engine.catalogue, log, selected, recent(offers), candidates)
            return replace(batch, order_feed=self.order_feeds.get(offers)), candidates

        routes = self._route_requests(
            requests, offered is not None, strategy, lambda rows: build_batch("places", rows)[0]
        )
        pages = {}
        offsets = list(map(parse_offset, requests.get("offset", [0] * len(routes))))
        groups = _group_rows((routes[row][:2], offset) for row, offset in enumerate(offsets))
        for ((scenario, chosen_strategy), offset), rows in groups.items():
            offers = self.release.strategies[chosen_strategy].offers
            engine, _ = self.engines(offers)
            batch, candidates = build_batch(offers, rows)
            if candidates is None:
                queries = _select_rows(requests, rows).get("query", [None] * len(rows))
                composer = Composer(self.scenarios[scenario], engine)
                page = composer.compose_page(chosen_strategy, batch, queries, offset + k)
            else:
                page = _rerank_candidates(engine, chosen_strategy, batch, candidates, offset + k)
            pages[rows] = page.skip_entries(offset)
        return routes, pages

    def _route_requests(
        self,
        requests: Columns,
        reranking: bool,
        strategy: str | None,
        build_batch: Callable[[Rows], Batch],
    ) -> dict[int, Route]:
        routes: dict[int, Route] = {}
        for name, rows in _group_rows(self.get_scenarios(requests, reranking)).items():
            scenario = self.scenarios[name]
            if strategy:
                routes |= dict.fromkeys(rows, Route(name, self.release.resolve_strategy(strategy)))
            elif not scenario.segments and len(scenario.strategy) < 2:
                routes |= dict.fromkeys(rows, self.choose_route(name, None, "", reranking))
            else:
                visitor_ids = get_visitor_ids(requests)
                masks = {
                    segment: self.segments[segment].match_requests(build_batch(rows))
                    for segment in scenario.segments
                }
                for index, row in enumerate(rows):
                    segment = next((key for key, mask in masks.items() if mask[index]), None)
                    unit_id = visitor_ids[row] or requests["request_id"][row]
                    routes[row] = self.choose_route(name, segment, unit_id, reranking)
        return routes

    def _select_candidates(
        self, offered: CallerCandidates, rows: Rows, requests: Columns, offers: str
    ) -> CallerCandidates:
        """Return the available candidates of `requests`, which are the `rows` of `offered`."""
        times, excluded_ids = requests["time"], list(map(set, get_excluded_ids(requests)))
        new_rows = {row: index for index, row in enumerate(rows)}
        indices = [
            index
            for index, (row, item_id) in enumerate(
                zip(offered.request, offered.item_id, strict=True)
            )
            if row in new_rows
            and item_id not in excluded_ids[new_rows[row]]
            and self.release.is_available(item_id, times[new_rows[row]], offers)
        ]
        return CallerCandidates(
            [new_rows[offered.request[index]] for index in indices],
            [offered.item_id[index] for index in indices],
            _select_rows(offered.logged, indices),
        )


def _rerank_candidates(
    engine: Engine, strategy: str, batch: Batch, offered: CallerCandidates, k: int
) -> Page:
    answer = engine.answer(batch, strategy, k)
    assert answer.candidates.offered_indices is not None
    indices = answer.candidates.offered_indices[answer.origins].tolist()
    item_ids = [offered.item_id[index] for index in indices]
    return Page.from_step(Step(Part(), engine.strategies[strategy], answer, item_ids))


def _group_rows(keys: Iterable[Key]) -> dict[Key, Rows]:
    groups = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    return {key: tuple(rows) for key, rows in groups.items()}


def _select_rows(table: Columns, rows: Sequence[int]) -> Columns:
    return {
        name: values if len(values) == len(rows) else [values[row] for row in rows]
        for name, values in table.items()
    }
