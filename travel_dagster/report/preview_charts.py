"""Charts for the assets whose summary has none of its own."""

import numpy as np
import polars as pl
import polars.selectors as cs

from travel_dagster.core.summary import Chart

MAX_BARS, HISTOGRAM_BINS = 15, 20
HISTOGRAM_TITLES = {
    "cosine": "Cosine between each vector and its nearest neighbour",
    "vector_length": "Lengths of the item vectors",
    "interest_in_it": "Each user's interest in their leading topic",
    "users": "Stored users of each item",
    "share_of_time": "Share of a walk's time at each item's main destination",
}


def build_table_chart(asset: str, table: pl.DataFrame) -> Chart | None:
    """Return a chart of `table`, the readable form of `asset`, if it has a natural one."""
    if table.is_empty():
        return None
    match asset:
        case "events":
            return _chart_weekly_rows(table, "event_type")
        case "impressions":
            return _chart_weekly_rows(table)
        case "items" | "users" | "deals" | "weather" | "availability":
            shares = table.count().unpivot(variable_name="column", value_name="share")
            shares = shares.with_columns(pl.col("share") / table.height).head(2 * MAX_BARS)
            return Chart("bars", "Share of rows with a value", shares, "column", "share")
        case "categories":
            return _chart_counts(table, "category", "Items in the largest categories")
        case "quarantine":
            return _chart_counts(table, "reason", "Rejected rows by reason")
        case "segments":
            gains = table.filter(strategy="default", track="replayed").head(MAX_BARS)
            title = "Gain of default over the best simple rule"
            interval = ("ndcg_gain_low", "ndcg_gain_high")
            return Chart("bars", title, gains, "segment", "ndcg_gain", interval=interval)
    return None


def build_model_chart(table: pl.DataFrame) -> Chart | None:
    """Return the distribution of the last numeric column of a source's summary `table`."""
    numbers = table.select(cs.numeric())
    if numbers.is_empty():
        return None
    name = numbers.columns[-1]
    label = name.replace("_", " ")
    # `erase` cannot remove a user's id from an image.
    if table.height <= MAX_BARS and table.columns[0] != "user_id":
        return Chart("bars", label.capitalize(), table, table.columns[0], name)
    values = numbers[name].cast(pl.Float64).to_numpy()
    counts, edges = np.histogram(values[np.isfinite(values)], HISTOGRAM_BINS)
    bins = pl.DataFrame({label: (edges[:-1] + edges[1:]) / 2, "row count": counts})
    title = HISTOGRAM_TITLES.get(name, f"Distribution of {label}")
    return Chart("lines", title, bins, label, "row count")


def _chart_weekly_rows(log: pl.DataFrame, series: str | None = None) -> Chart:
    keys = [series] if series else []
    days = log.lazy().group_by(*keys, week=pl.col("timestamp").dt.date()).agg(rows=pl.len())
    weeks = days.group_by(*keys, pl.col("week").dt.truncate("1w")).agg(pl.col("rows").sum())
    data = weeks.sort("week", *keys).collect()
    # A week without rows is the gap that a reader looks for.
    data = data.upsample("week", every="1w", group_by=keys or None, maintain_order=True)
    data = data.with_columns(pl.col("rows").fill_null(0), pl.col(keys).forward_fill())
    return Chart("lines", "Rows a week", data, "week", "rows", series=series)


def _chart_counts(table: pl.DataFrame, column: str, title: str) -> Chart:
    counts = table.group_by(pl.col(column).cast(pl.String).fill_null("(none)")).len("rows")
    largest = counts.sort("rows", column, descending=[True, False]).head(MAX_BARS)
    return Chart("bars", title, largest, column, "rows")
