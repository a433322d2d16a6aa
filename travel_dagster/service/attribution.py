"""Attribution of clicks and purchases to served lists."""

from datetime import timedelta

import polars as pl

from travel_dagster.dataset.encoding import MAX_CLICK_DELAY
from travel_dagster.dataset.schema import SESSION_VISITOR_PREFIX

IMPRESSION_KEY = ["request_id", "item_id"]
SESSION_VISITOR_ID = SESSION_VISITOR_PREFIX + pl.col("session_id")
"""The visitor that an event's session was before it logged in."""


def attribute_events(
    impressions: pl.DataFrame, events: pl.DataFrame, purchase_window: timedelta
) -> pl.DataFrame:
    """Return request_id, item_id, clicked and purchased, for impressions that led to either.

    An event counts for at most one list: the one that its `request_id` names, else (for a purchase)
    the visitor's latest in which they clicked the item, else their latest that showed it. The lists
    that a session got before logging in count too. In both tables, `user_id` is the visitor id.
    """
    impressions = _select_impressions(impressions, events)
    click_window = timedelta(microseconds=MAX_CLICK_DELAY)
    clicks = _match_events(events.filter(event_type="view"), [impressions], click_window)
    clicks = clicks.select(IMPRESSION_KEY).unique()
    clicked = impressions.join(clicks, on=IMPRESSION_KEY, how="semi", maintain_order="left")
    purchases = _match_events(
        events.filter(event_type="purchase"), [clicked, impressions], purchase_window
    )
    purchases = purchases.select(IMPRESSION_KEY).unique()
    outcomes = clicks.with_columns(clicked=True).join(
        purchases.with_columns(purchased=True), on=IMPRESSION_KEY, how="full", coalesce=True
    )
    return outcomes.with_columns(pl.col("clicked", "purchased").fill_null(False))


def attribute_revenue(
    impressions: pl.DataFrame, events: pl.DataFrame, purchase_window: timedelta
) -> pl.DataFrame:
    """Return request_id, item_id and the summed `revenue` of the purchases that count for them.

    `impressions` has the column `clicked` that `attribute_events` gave it.
    """
    purchases = events.filter(event_type="purchase")
    impressions = _select_impressions(impressions, purchases)
    tiers = [impressions.filter("clicked"), impressions]
    matches = _match_events(purchases, tiers, purchase_window)
    matches = matches.with_columns(purchases["revenue"].gather(matches["event"]))
    return matches.group_by(IMPRESSION_KEY).agg(pl.col("revenue").sum())


def _select_impressions(impressions: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Return the `impressions` of the items of `events`, in the order of their `shown_time`."""
    return (
        impressions.join(events, on="item_id", how="semi")
        .rename({"timestamp": "shown_time"})
        .sort("shown_time", "request_id")
    )


def _match_events(
    events: pl.DataFrame, impression_tiers: list[pl.DataFrame], window: timedelta
) -> pl.DataFrame:
    """Return the impression that each row `event` counts for, preferring earlier tiers."""
    events = events.select(
        *IMPRESSION_KEY, "timestamp", visitor="user_id", session_visitor=SESSION_VISITOR_ID
    ).with_row_index("event")
    in_window = (pl.col("timestamp") - pl.col("shown_time")).is_between(timedelta(0), window)
    matches = [events.join(impression_tiers[-1], on=IMPRESSION_KEY).filter(in_window)]
    for impressions in impression_tiers:
        for visitor_column in ("visitor", "session_visitor"):
            events = events.join(matches[-1], on="event", how="anti").sort("timestamp")
            latest = events.drop("request_id").join_asof(
                impressions.drop_nulls("user_id").rename({"user_id": visitor_column}),
                left_on="timestamp",
                right_on="shown_time",
                by=[visitor_column, "item_id"],
                check_sortedness=False,
            )
            matches.append(latest.filter(in_window))
    return pl.concat(table.select("event", *IMPRESSION_KEY) for table in matches)
