"""What the logged lists say about items and columns by the end of a period."""

import numpy as np
import polars as pl
import polars.selectors as cs

from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.store.artifact import Artifact

PRIOR_CLICKS = 2
"""An item starts with this many clicks, all of them expected."""
MAX_LEVELS = 16
"""The most frequent values of a text column that get an indicator feature."""
MIN_LEVEL_LISTS = 10


def compute_click_lifts(impressions: pl.DataFrame, item_count: int) -> np.ndarray:
    """Return the log of each item's clicks over the clicks that its positions predict."""
    expected = impressions.select(pl.col("clicked").mean().over("position"))
    items = get_column_array(impressions, "item")
    clicks = np.bincount(items, get_column_array(impressions, "clicked"), item_count)
    expected_clicks = np.bincount(items, get_column_array(expected, "clicked"), item_count)
    return np.log((clicks + PRIOR_CLICKS) / (expected_clicks + PRIOR_CLICKS))


def fit_list_statistics(impressions: pl.DataFrame, item_count: int) -> Artifact:
    """Return the `levels` of each logged text column, and each item's mean `log_prices`."""
    text_columns = impressions.select(cs.starts_with("logged.") - cs.numeric()).columns
    levels = {
        column.removeprefix("logged."): _find_frequent_levels(impressions, column)
        for column in text_columns
    }
    log_prices = np.zeros(0)
    if impressions.schema.get("logged.price") == pl.Float32:
        priced = impressions.select("item", price="logged.price").filter(pl.col("price") >= 0)
        items = get_column_array(priced, "item")
        totals = np.bincount(items, np.log1p(get_column_array(priced, "price")), item_count)
        counts = np.bincount(items, minlength=item_count)
        log_prices = totals / np.where(counts > 0, counts, np.nan)
    return {"levels": levels, "log_prices": log_prices}


def _find_frequent_levels(impressions: pl.DataFrame, column: str) -> list[str]:
    list_counts = impressions.group_by(level=column).agg(lists=pl.col("request_id").n_unique())
    frequent = list_counts.drop_nulls().filter(pl.col("lists") >= MIN_LEVEL_LISTS)
    ranked = frequent.cast({"level": pl.String}).sort("lists", "level", descending=[True, False])
    return ranked["level"].head(MAX_LEVELS).to_list()
