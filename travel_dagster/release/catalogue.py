"""Building and publishing the live catalogue, which every release follows."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import polars as pl

from travel_dagster.config.plan import Plan
from travel_dagster.core.summary import Summary
from travel_dagster.dataset.deals import convert_deals_to_items
from travel_dagster.dataset.encoding import encode
from travel_dagster.dataset.schema import Tables
from travel_dagster.errors import DamagedFileError
from travel_dagster.project.folder import INPUT_FILES, ProjectFolder
from travel_dagster.project.live_calendar import publish_calendar, serialize_table
from travel_dagster.project.live_catalogue import SCHEMA, LiveCatalogue
from travel_dagster.release.data_checks import MIN_COVERAGE, is_coverage_lost
from travel_dagster.release.log import ReleaseLog
from travel_dagster.store.artifact import Artifact, compute_digest

LIVE_CATALOGUE = "live_catalogue"
RECENT_WINDOW, MIN_RECENT_EVENTS = timedelta(days=7), 1000


def list_catalogue_inputs(plan: Plan) -> list[str]:
    """Return the assets that `build_catalogue` reads.

    `events` is not one of them, so that a failed check on events does not keep an item on sale.
    """
    return [INPUT_FILES, *(name for name in ("items", "deals", "availability") if plan.has(name))]


def build_catalogue(project: ProjectFolder, inputs: Mapping[str, Any]) -> Artifact:
    """Return the listed items and deals, their coverage of recent events, and the calendar.

    `inputs` holds the value of each asset of `list_catalogue_inputs`.
    """
    config, input_files = project.config, inputs[INPUT_FILES]
    events = input_files["events"].lazy()
    checked = {name: inputs[name]["table"] for name in list_catalogue_inputs(project.plan)[1:]}
    empty = {name: input_files[name].lazy().clear().collect() for name in ("events", "users")}
    calendar = serialize_table(checked.pop("availability", None))
    tables = Tables(**empty, **checked)

    listed: dict[str, pl.DataFrame] = {}
    coverage: dict[str, float] = {}
    if config.tables.items and not config.tables.items.derive_from:
        unlisted_ids = input_files["unlisted_items"].lazy().collect()["item_id"]
        places = encode(tables, config.timezone, config.target).items
        listed["places"] = places.filter(~_is_among(unlisted_ids))
        coverage["places"] = _compute_coverage(events, "item_id", listed["places"]["item_id"])
    if "deals" in project.plan.offers:
        deals = encode(convert_deals_to_items(tables), config.timezone, config.target).items
        coverage["deals"] = _compute_coverage(events, "deal_id", deals["item_id"])
        if coverage.get("places", 0) >= MIN_COVERAGE:
            deals = deals.with_columns(pl.col("on_sale") & _links_to(listed["places"]["item_id"]))
        listed["deals"] = deals

    rows = [items.with_columns(offers=pl.lit(offers)) for offers, items in listed.items()]
    table = pl.concat([pl.DataFrame(schema=SCHEMA), *rows], how="diagonal_relaxed").select(*SCHEMA)
    figures = {f"recent {offers} listed": share for offers, share in coverage.items()}
    summary = Summary(table.cast(SCHEMA, strict=False), dict(figures))
    return summary.to_artifact() | {"coverage": coverage, "calendar": calendar}


def publish_catalogue(project: ProjectFolder, catalogue: Artifact) -> None:
    """Make every release follow `catalogue`, the result of `build_catalogue`.

    A row that has disappeared since the last catalogue is kept as not on sale. If the table lost
    most of the recent events' ids it is presumed truncated, and its missing rows stay as they were.
    """
    previous, is_damaged = LiveCatalogue(), False
    try:
        previous = LiveCatalogue.read(project.releases)
    except DamagedFileError:
        is_damaged = True
    live_description = ReleaseLog(project).read_live_description()
    parts, exhaustive = [catalogue["table"]], []
    for offers, coverage in catalogue["coverage"].items():
        missing_rows = previous.rows.filter(offers=offers).join(
            catalogue["table"], on=["offers", "item_id"], how="anti", maintain_order="left"
        )
        if is_coverage_lost(offers, coverage, live_description):
            parts.append(missing_rows)
            is_exhaustive = offers in previous.exhaustive
        else:
            parts.append(missing_rows.with_columns(on_sale=False))
            # A table that has never covered the log says nothing about the ids that it omits.
            is_exhaustive = coverage >= MIN_COVERAGE
        if is_exhaustive:
            exhaustive.append(offers)
    rows = pl.concat(parts).sort("offers", "item_id")
    calendar = catalogue["calendar"]
    publish_calendar(project.releases, calendar)
    metadata = tuple(exhaustive), compute_digest(calendar) if calendar else ""
    is_changed = metadata != (previous.exhaustive, previous.calendar_digest)
    if is_damaged or is_changed or not rows.equals(previous.rows):
        LiveCatalogue(rows, *metadata).write(project.releases)


def _is_among(item_ids: pl.Series) -> pl.Expr:
    return pl.col("item_id").is_in(item_ids.cast(pl.String).implode())


def _links_to(place_ids: pl.Series) -> pl.Expr:
    is_listed = pl.element().is_in(place_ids.cast(pl.String).implode())
    return pl.col("linked").str.split("\n").list.eval(is_listed).list.any()


def _compute_coverage(events: pl.LazyFrame, id_column: str, listed_ids: pl.Series) -> float:
    """Return the share of the recent events' distinct `id_column` values that are `listed_ids`."""
    timestamp = pl.col("timestamp")
    window_start = pl.min_horizontal(
        timestamp.max() - RECENT_WINDOW, timestamp.top_k(MIN_RECENT_EVENTS).min()
    )
    recent = events.select("timestamp", item_id=id_column).drop_nulls()
    recent_ids = recent.filter(timestamp >= window_start).select("item_id").unique()
    is_listed = recent_ids.cast(pl.String).select(_is_among(listed_ids))
    return is_listed.select(pl.first().mean().fill_null(1.0)).collect().item()
