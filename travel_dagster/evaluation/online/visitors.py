"""Each visitor's outcomes in a test, and their behaviour before it.

In every table, `user_id` holds visitor ids.
"""

from datetime import timedelta

import polars as pl

CANCELLATIONS = ("refund", "reject")
"""The event types that take back the revenue of a purchase."""
RECENT_WINDOW = timedelta(days=28)
_IS_PURCHASE = pl.col("event_type") == "purchase"
_SPEND = pl.col("price").filter(_IS_PURCHASE).sum()
COVARIATES = {
    "earlier_events": pl.len().log1p(),
    "active_days": pl.col("timestamp").dt.date().n_unique().log1p(),
    "recent_events": (pl.col("timestamp") >= pl.col("first_time") - RECENT_WINDOW).sum().log1p(),
    "earlier_purchases": _IS_PURCHASE.sum().log1p(),
    "has_purchased": _IS_PURCHASE.any().cast(pl.Float64),
    "earlier_spend": _SPEND,
    "root_earlier_spend": _SPEND.sqrt(),
}
"""Aggregates of a visitor's events from before their first list, which no arm can have affected."""


def add_net_revenue(events: pl.DataFrame) -> pl.DataFrame:
    """Return `events` with `revenue`: for a purchase, its `price` less what was cancelled later.

    A cancellation applies to the visitor's latest earlier purchase of its deal or item, in full if
    it has no `price`. Any excess applies to the purchase before that.
    """
    events = events.with_row_index("event")
    key = ["user_id", "product"]
    is_cancellation = pl.col("event_type").is_in(CANCELLATIONS)
    rows = events.filter(_IS_PURCHASE | is_cancellation).sort("timestamp", "event")
    rows = rows.with_columns(product=_get_product())
    purchases = rows.filter(_IS_PURCHASE).select(*key, "timestamp", "event", paid="price")
    refunds = (
        rows.filter(is_cancellation)
        .drop("event")
        .join_asof(purchases, on="timestamp", by=key, check_sortedness=False)
        .group_by("event")
        .agg(refunded=pl.coalesce("price", "paid").sum())
    )
    balance = (pl.col("paid").fill_null(0) - pl.col("refunded").fill_null(0)).cum_sum()
    kept_total = balance.cum_max().clip(lower_bound=0)
    revenues = (
        purchases.join(refunds, on="event", how="left", maintain_order="left")
        .reverse()
        .select("event", revenue=(kept_total - kept_total.shift(fill_value=0)).over(key))
    )
    return events.join(revenues, on="event", how="left", maintain_order="left").drop("event")


def _get_product() -> pl.Expr:
    """Return each event's item, else the item of an earlier event on its deal, else the deal."""
    deal_item = pl.col("item_id").forward_fill().over("user_id", "deal_id")
    return pl.coalesce(
        "item_id", pl.when(pl.col("deal_id").is_not_null()).then(deal_item), "deal_id"
    )


def build_visitors(
    impressions: pl.DataFrame, events: pl.DataFrame, history: pl.DataFrame, window: timedelta
) -> pl.DataFrame:
    """Return a row for each visitor of `impressions`, with their outcomes and `COVARIATES`.

    Args:
        impressions: The lists of one test.
        events: The source of outcomes. With the column `revenue`, the result has it too.
        history: The source of the covariates.
        window: How long after their last list a visitor's purchases count.
    """
    visitors = (
        impressions.group_by("user_id", "strategy")
        .agg(
            impression_count=pl.len().cast(pl.Int64),
            click_count=pl.col("clicked").sum(),
            bought_shown_item=pl.col("purchased").any(),
            first_time=pl.col("timestamp").min(),
            last_time=pl.col("timestamp").max(),
        )
        .sort("user_id", "strategy")
        .with_row_index("visitor")
    )
    spans = visitors.select("visitor", "user_id", "first_time", "last_time")
    counts_as_purchase = _IS_PURCHASE & (pl.col("timestamp") <= pl.col("last_time") + window)
    outcomes = {"bought_any_item": counts_as_purchase.any()}
    if "revenue" in events:
        outcomes["revenue"] = pl.col("revenue").filter(counts_as_purchase).sum()
    if "consume" in events["event_type"]:
        # A ticket is used days or weeks after its purchase, so no window applies.
        outcomes["redeemed"] = (pl.col("event_type") == "consume").any()
    is_earlier = pl.col("timestamp") < pl.col("first_time")
    for table, condition, aggregates in (
        (events, ~is_earlier, outcomes),
        (history, is_earlier, COVARIATES),
    ):
        rows = table.join(spans, on="user_id", maintain_order="left").filter(condition)
        totals = rows.group_by("visitor").agg(**aggregates)
        visitors = visitors.join(totals, on="visitor", how="left", maintain_order="left")
    return visitors.drop("visitor").fill_null(strategy="zero")
