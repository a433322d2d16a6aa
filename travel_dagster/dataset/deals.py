"""Deals: attributing their orders to items, and using them as a catalogue of their own."""

from dataclasses import replace

import polars as pl

from travel_dagster.dataset.feature_tables import select_user_features
from travel_dagster.dataset.schema import Tables

ATTRIBUTION_WINDOW = "1d"
INHERITED_COLUMNS = ("city", "lat", "lon", "category", "star", "capacity")


def attribute_orders(events: pl.DataFrame, deals: pl.DataFrame) -> pl.DataFrame:
    """Attribute each of `events` that has only a `deal_id` to items of that deal.

    The item is the one that the user last viewed within a day, or else every linked item.
    """
    if "deal_id" not in events.columns or deals.is_empty():
        return events
    if events["deal_id"].null_count() == events.height:
        return events
    deals = deals.select(pl.col(name).cast(events.schema[name]) for name in ("deal_id", "item_id"))
    has_deal = pl.col("deal_id").is_in(deals["deal_id"].implode()).fill_null(False)
    lacks_item = pl.col("item_id").is_null() & has_deal
    orders = events.filter(lacks_item).drop("item_id").with_row_index("order")
    linked = orders.join(deals.unique(), on="deal_id").sort("timestamp")
    views = events.select("user_id", "item_id", viewed="timestamp")
    views = views.filter(events["event_type"] == "view")
    views = views.join(linked, on=["user_id", "item_id"], how="semi").sort("viewed")
    attributed = linked.join_asof(
        views,
        left_on="timestamp",
        right_on="viewed",
        by=["user_id", "item_id"],
        tolerance=ATTRIBUTION_WINDOW,
        check_sortedness=False,
    )
    credited = attributed.filter(pl.col("viewed").eq_missing(pl.col("viewed").max().over("order")))
    return pl.concat([events.filter(~lacks_item), credited.select(events.columns)])


def select_deal_events(events: pl.DataFrame) -> pl.DataFrame:
    """Return the `events` that name a deal, with the deal as their item."""
    if "deal_id" not in events.columns:
        return events.clear()
    return events.drop_nulls("deal_id").with_columns(item_id="deal_id").drop("deal_id")


def convert_deals_to_items(tables: Tables) -> Tables:
    """Return `tables` with deals as items.

    A deal inherits the `INHERITED_COLUMNS` of its first item. `places` counts its items.
    """
    assert tables.deals is not None
    inherited = [
        name for name in INHERITED_COLUMNS if name in tables.items and name not in tables.deals
    ]
    links = tables.deals.join(tables.items.select("item_id", *inherited), on="item_id", how="left")
    items = (
        links.sort("deal_id", "item_id")
        .group_by("deal_id", maintain_order=True)
        .agg(
            pl.exclude("item_id").first(),
            places=pl.len().cast(pl.Float64),
            linked=pl.col("item_id").str.join("\n"),
        )
        .rename({"deal_id": "item_id", "title": "name"}, strict=False)
        .with_columns(
            kind=pl.when(pl.col("places") > 1).then(pl.lit("route")).otherwise(pl.lit("poi"))
        )
    )
    events = select_deal_events(tables.events)
    events = events.filter(pl.col("item_id").cast(pl.String).is_in(items["item_id"].implode()))
    features = select_user_features(tables.features)
    return replace(
        tables, events=events, items=items, deals=None, impressions=None, features=features
    )
