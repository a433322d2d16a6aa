"""A table of requests in, a table of recommendations out."""

from collections.abc import Iterator
from functools import cache
from itertools import chain

import numpy as np
import polars as pl
import polars.selectors as cs

from travel_dagster.config.project import ProjectConfig
from travel_dagster.dataset.deals import attribute_orders, select_deal_events
from travel_dagster.dataset.order_feed import OrderFeed, encode_orders
from travel_dagster.dataset.requests import CallerCandidates, Columns, to_columns, with_time
from travel_dagster.dataset.schema import with_visitor_ids
from travel_dagster.engine.chunks import CHUNK_SIZE, map_chunks
from travel_dagster.errors import TravelError
from travel_dagster.project.release import Release
from travel_dagster.release.list_trace import ListTrace
from travel_dagster.release.recommender import Recommender, Reply
from travel_dagster.release.router import Route

MAX_PART_ROWS = 2_000_000
NO_ENTRIES = pl.DataFrame(
    schema={
        "item_id": pl.String,
        "rank": pl.Int64,
        "score": pl.Float32,
        "sources": pl.String,
        "row": pl.Int64,
    }
)


def recommend(
    release: Release,
    requests: pl.DataFrame,
    recent: pl.DataFrame | None = None,
    candidates: pl.DataFrame | None = None,
    strategy: str | None = None,
    k: int = 10,
    config: ProjectConfig | None = None,
    with_routes: bool = False,
) -> pl.DataFrame:
    """Return request_id, item_id, rank, score and sources, in the order of `requests`.

    `config` has the project's scenarios and segments, and a `strategy` overrides their routing.
    `with_routes` adds the columns `strategy` and `experiment`. If `candidates` lacks columns that
    a reranker relies on, the column `degraded` names them.
    """
    recommender = _build_recommender(release, config, recent)
    if strategy:
        release.resolve_strategy(strategy)
    else:
        recommender.check_settings()
    # Requests from one city and time share their filter results and cache lines.
    locality = [name for name in ("scenario", "city", "timestamp") if name in requests]
    order = requests.select(pl.arg_sort_by(locality, maintain_order=True)).to_series()
    request_ids = requests["request_id"]
    original_rows = order.to_numpy().astype(np.int64)
    requests = with_visitor_ids(with_time(requests[order]))
    if candidates is not None:
        candidates = _sort_candidates(candidates, requests)

    @cache
    def load_recent_events(offers: str) -> pl.DataFrame | None:
        if recent is None or "user_id" not in requests:
            return None
        return convert_recent_events(release, with_visitor_ids(recent), offers)

    def answer_chunk(span: slice) -> list[pl.DataFrame]:
        chunk = requests[span]

        def get_recent_events(offers: str) -> Columns | None:
            events = load_recent_events(offers)
            if events is None:
                return None
            return to_columns(events.filter(pl.col("user_id").is_in(chunk["user_id"].implode())))

        offered = None if candidates is None else _slice_candidates(candidates, span)
        routes, pages = recommender.build_pages(
            to_columns(chunk), get_recent_events, offered, strategy, k
        )
        for route in routes.values():
            if route.absent:
                raise TravelError(
                    f"The scenario {route.scenario} asks for the strategy {route.absent}, which "
                    f"release {release.name} lacks. Publish one with it: `travel-dagster run`."
                )
        tables = []
        for rows, page in pages.items():
            table = page.to_frame(original_rows[span][list(rows)])
            if with_routes:
                page_routes = [routes[row] for row in rows]
                table = table.hstack(_describe_routes(page_routes)[page.lists.rows])
            missing = recommender.find_missing_features(routes[rows[0]].strategy, offered)
            if missing:
                table = table.with_columns(degraded=pl.lit("|".join(missing)))
            tables.append(table)
        return tables

    # One strategy takes less memory than a backtest of all of them, so a chunk can be larger.
    chunks = map_chunks(requests.height, answer_chunk, size=2 * CHUNK_SIZE)
    empty = NO_ENTRIES.hstack(_describe_routes([])) if with_routes else NO_ENTRIES
    table = pl.concat([empty, *chain.from_iterable(chunks)], how="diagonal")
    table = table.sort("row", maintain_order=True)
    return table.drop("row").insert_column(0, request_ids.gather(table["row"]))


def generate_recommendations(
    release: Release,
    requests: pl.DataFrame,
    recent: pl.DataFrame | None,
    strategy: str | None,
    k: int,
    config: ProjectConfig | None,
) -> Iterator[pl.DataFrame]:
    """Yield the result of `recommend` in order, in at least one part of about `MAX_PART_ROWS`."""
    list_length = max(1, min(k, release.places.items.height))
    part_size = max(1, MAX_PART_ROWS // list_length)
    for start in range(0, max(requests.height, 1), part_size):
        yield recommend(
            release, requests.slice(start, part_size), recent, None, strategy, k, config
        )


def trace_request(
    release: Release,
    request: pl.DataFrame,
    recent: pl.DataFrame | None,
    candidates: pl.DataFrame | None,
    strategy: str | None,
    k: int,
    config: ProjectConfig | None,
) -> ListTrace:
    """Answer the one row of `request` for an explanation, with the arguments of `recommend`."""

    def get_recent_events(offers: str) -> Columns | None:
        if recent is None:
            return None
        return to_columns(convert_recent_events(release, with_visitor_ids(recent), offers))

    offered = None
    if candidates is not None:
        offered = _slice_candidates(_sort_candidates(candidates, request), slice(0, 1))
    recommender, columns = _build_recommender(release, config, recent), to_columns(request)

    def answer_request() -> Reply:
        return recommender.answer(columns, get_recent_events, offered, strategy, k)[0]

    return ListTrace(recommender, columns, get_recent_events, offered, k, answer_request)


def _build_recommender(
    release: Release, config: ProjectConfig | None, recent: pl.DataFrame | None
) -> Recommender:
    """Return a recommender whose order feeds hold the orders among `recent`."""
    recommender = Recommender(release, config)
    if recent is None:
        return recommender
    for offers in {strategy.offers for strategy in release.strategies.values()}:
        catalogue = release.engine(offers)[0].catalogue
        events = with_time(convert_recent_events(release, with_visitor_ids(recent), offers))
        recommender.order_feeds[offers] = OrderFeed(catalogue, encode_orders(catalogue, events))
    return recommender


def _describe_routes(routes: list[Route]) -> pl.DataFrame:
    rows = [(route.strategy, route.experiment) for route in routes]
    return pl.DataFrame(rows, {"strategy": pl.String, "experiment": pl.String}, orient="row")


def convert_recent_events(release: Release, recent: pl.DataFrame, offers: str) -> pl.DataFrame:
    """Return `recent` events as models read the log: on deals, or with deals credited to places."""
    if offers == "deals":
        return select_deal_events(recent)
    absent_columns = (
        pl.lit(None, pl.String).alias(name)
        for name in ("item_id", "event_type")
        if name not in recent.columns
    )
    return attribute_orders(recent.with_columns(absent_columns), release.places.deals)


def _sort_candidates(candidates: pl.DataFrame, requests: pl.DataFrame) -> pl.DataFrame:
    """Return distinct candidates by `request` (a row of `requests`) and in their incoming order."""
    request_rows = requests.select("request_id", request=pl.int_range(pl.len()))
    unmatched = candidates.join(request_rows, on="request_id", how="anti")
    if unmatched.height:
        raise TravelError(
            f"The candidates name the request {unmatched['request_id'][0]!r}, "
            "which is not among the requests."
        )
    candidates = candidates.drop("request", strict=False)
    candidates = candidates.join(request_rows, on="request_id", maintain_order="left")
    sort_keys = [name for name in ("request", "position") if name in candidates]
    candidates = candidates.sort(sort_keys, nulls_last=True, maintain_order=True)
    candidates = candidates.unique(["request", "item_id"], keep="first", maintain_order=True)
    return candidates.drop("request_id", "position", strict=False)


def _slice_candidates(candidates: pl.DataFrame, span: slice) -> CallerCandidates:
    start, stop = candidates["request"].search_sorted(pl.Series([span.start, span.stop]), "left")
    rows = candidates[start:stop]
    logged = rows.drop("request", "item_id").select(cs.numeric() | cs.string())
    return CallerCandidates(
        (rows["request"] - span.start).to_list(),
        rows["item_id"].to_list(),
        logged.to_dict(as_series=False),
    )
