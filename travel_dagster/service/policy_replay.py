"""Off-policy estimates from the served log: each logged exploration pool is ranked again."""

from collections.abc import Callable
from typing import Any

import polars as pl
from pydantic_core import from_json

from travel_dagster.core.summary import Summary
from travel_dagster.dataset.deals import attribute_orders, select_deal_events
from travel_dagster.dataset.schema import with_visitor_ids
from travel_dagster.engine.strategy import Rules, Strategy
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.evaluation.online.off_policy import estimate_policy_value
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.live_calendar import LiveCalendar
from travel_dagster.project.live_catalogue import LiveCatalogue
from travel_dagster.project.release import Release
from travel_dagster.release.log import ReleaseLog
from travel_dagster.release.recommend import recommend
from travel_dagster.service.attribution import IMPRESSION_KEY, attribute_revenue
from travel_dagster.service.live_traffic import LiveTraffic
from travel_dagster.service.served_log import IMPRESSION_TABLES, VISITOR_COLUMNS

Policy = str | Callable[[pl.DataFrame], Any]
"""A strategy's name, or a function that returns a score for each row of a frame of pool items."""
POLICY_COLUMNS = ["request_id", "user_id", "timestamp", "item_id"]
_SELECTION_FIELDS = ("scenario", "offset", "exclude", "min_price", "max_price")
"""The fields of a request that selected its pool, and must not filter it again."""


def estimate_off_policy(
    project: ProjectFolder, policy: Policy, scenario: str | None = None
) -> Summary:
    """Return what the exploration slot of `scenario`, or of all, would have earned under `policy`.

    Raises:
        TravelError: The log cannot support an estimate.
    """
    traffic = LiveTraffic(project)
    slots = _read_slots(traffic)
    slots = slots.filter(scenario=scenario) if scenario else slots
    if slots.is_empty():
        raise TravelError(
            "The served log has no list with an exploration slot, so no propensity is known. Add "
            f"[scenarios.{scenario or 'NAME'}.exploration] to travel.toml, and serve lists first."
        )
    if isinstance(policy, str):
        name, pools = policy, _replay_strategy(traffic, slots, policy)
    else:
        name, pools = getattr(policy, "__name__", "the policy"), _expand_pools(slots)
        pools = pools.with_columns(score=_call_policy(policy, pools.select(POLICY_COLUMNS)))
    table = estimate_policy_value(pools)
    diagnostics = table.row(0, named=True)
    verdict = (
        f"What the exploration slot would have earned per list if {name} had filled it, from "
        f"{diagnostics['lists']:,} of {slots.height:,} logged lists. The effective sample size is "
        f"{diagnostics['effective_sample_size']:,}."
    )
    if diagnostics["tied_share"] > 0.5:
        verdict += f" In {diagnostics['tied_share']:.0%} of the lists its choice was a random tie."
    return Summary(table, {"verdict": verdict})


def _call_policy(policy: Callable[[pl.DataFrame], Any], rows: pl.DataFrame) -> pl.Series:
    result = policy(rows)
    try:
        scores = result if isinstance(result, pl.Expr) else pl.Series(result)
        return rows.with_columns(score=scores)["score"].cast(pl.Float64)
    except (pl.exceptions.PolarsError, TypeError) as error:
        raise TravelError(
            f"The policy must return a number for each of the {rows.height:,} rows: {error}"
        ) from None


def _read_slots(traffic: LiveTraffic) -> pl.DataFrame:
    """Return the impression of each exploration slot, with its request, pool and net revenue."""
    log, events = traffic.log, traffic.read_events(["request_id"])
    deals = traffic.read_input_table("deals", ["deal_id", "item_id"])
    columns = [*IMPRESSION_KEY, *VISITOR_COLUMNS, "timestamp", "scenario", "release"]
    columns += ["clicked", "purchased", "exploration_propensity"]
    parts = []
    for offers, table in IMPRESSION_TABLES.items():
        impressions = with_visitor_ids(log.read_table(table, columns=columns))
        slots = impressions.drop_nulls("exploration_propensity").with_columns(offers=pl.lit(offers))
        if "revenue" in events:
            item_events = (
                select_deal_events(events) if offers == "deals" else attribute_orders(events, deals)
            )
            revenues = attribute_revenue(impressions, item_events, log.window)
            slots = slots.join(revenues, on=IMPRESSION_KEY, how="left", maintain_order="left")
            slots = slots.with_columns(pl.col("revenue").fill_null(0))
        parts.append(slots)
    requests = log.read_table("requests", columns=["request_id", "request", "exploration_pool"])
    requests = requests.drop_nulls("exploration_pool")
    # A reused request_id does not say which list an event belongs to.
    slots, requests = (
        table.filter(pl.col("request_id").is_unique()) for table in (pl.concat(parts), requests)
    )
    return slots.join(requests, on="request_id", maintain_order="left")


def _expand_pools(slots: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each item of the pools of `slots`."""
    pools = [from_json(text) for text in slots["exploration_pool"]]
    rows = slots.drop("request", "exploration_pool").with_columns(
        shown_item_id="item_id",
        item_id=pl.Series([list(pool) for pool in pools]),
        propensity=pl.Series([list(pool.values()) for pool in pools], dtype=pl.List(pl.Float64)),
    )
    rows = rows.explode("item_id", "propensity")
    return rows.with_columns(shown=pl.col("item_id") == pl.col("shown_item_id"))


def _replay_strategy(traffic: LiveTraffic, slots: pl.DataFrame, strategy: str) -> pl.DataFrame:
    """Return the pools of `slots` that a kept release can rank without knowing the outcome."""
    project, parts = traffic.project, []
    known_strategies: dict[str, Strategy] = {}
    events = traffic.log.read_table("events")
    for name in ReleaseLog(project).list_retained():
        release = _load_release(project, name)
        known_strategies |= release.strategies
        if strategy not in release.strategies:
            continue
        is_later = pl.col("timestamp").dt.epoch("us") > release.description["last_event"]
        is_usable = (is_later | (pl.col("release") == name)) & (
            pl.col("offers") == release.strategies[strategy].offers
        )
        usable_slots, slots = slots.filter(is_usable), slots.filter(~is_usable)
        if usable_slots.height:
            parts.append(_rank_pools(release, strategy, usable_slots, events))
        if slots.is_empty():
            break
    if strategy not in known_strategies:
        hint = format_suggestion(strategy, list(known_strategies))
        raise TravelError(f"No kept release has a strategy {strategy!r}. {hint}")
    if not parts:
        raise TravelError(
            f"Every kept release with {strategy} was trained on events from after the logged "
            "lists, or offers another kind of item. Wait for newer lists."
        )
    return pl.concat(parts)


def _load_release(project: ProjectFolder, name: str) -> Release:
    """Load the release `name` without today's blacklist, catalogue and calendar.

    Each item of a pool was bookable then, and may have sold out because the slot showed it.
    """
    release = Release(project.releases / name, Rules())
    release.live_catalogue = LiveCatalogue()
    release.calendar = LiveCalendar(release.directory, release.calendar.ids)
    return release


def _rank_pools(
    release: Release, strategy: str, slots: pl.DataFrame, events: pl.DataFrame
) -> pl.DataFrame:
    """Return the pools of `slots`, with a `score` of 1 for the top items of `strategy`, else 0."""
    requests, candidates = [], []
    for request_json, pool_json in slots.select("request", "exploration_pool").iter_rows():
        request, pool = from_json(request_json), from_json(pool_json)
        requests.append(request["fields"])
        features_by_item = request["candidates"] or {item_id: {} for item_id in pool}
        candidates += [
            features | {"request_id": request["fields"]["request_id"], "item_id": item_id}
            for item_id, features in features_by_item.items()
            if item_id in pool
        ]
    request_table = pl.DataFrame(requests, infer_schema_length=None)
    request_table = request_table.drop("time", *_SELECTION_FIELDS, strict=False)
    lists = recommend(
        release,
        request_table.with_columns(slots["timestamp"]),
        events,
        pl.DataFrame(candidates, infer_schema_length=None),
        strategy,
        k=len(candidates),
    )
    is_top = pl.col("score") == pl.col("score").first().over("request_id")
    scores = lists.select(*IMPRESSION_KEY, score=is_top.cast(pl.Float64))
    return _expand_pools(slots).join(scores, on=IMPRESSION_KEY, how="left", maintain_order="left")
