"""The statistics of each item at the end of a period."""

import numpy as np
import polars as pl

from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.batch import is_local
from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.clock import DAY
from travel_dagster.dataset.dataset import HAS_ITEM, Dataset, slice_since
from travel_dagster.dataset.schema import Event
from travel_dagster.rank.lifts import fit_lifts
from travel_dagster.rank.list_statistics import compute_click_lifts, fit_list_statistics
from travel_dagster.rank.stay_statistics import fit_stay_statistics
from travel_dagster.recall.tables import compute_recency_weights
from travel_dagster.store.artifact import Artifact

HALF_LIVES = {
    "trend_fast": 1 / 12,
    "trend_slow": 1 / 3,
    "popularity_medium": 1,
    "popularity_long": 4,
}
"""As multiples of the log's own half-life."""
WINDOWS = (7, 30, 180)
RATE_PRIOR = 20
"""A rate is smoothed towards the overall rate with the weight of this many trials."""


def fit_statistics(data: Dataset) -> Artifact:
    """Return the statistics of each item in `data`.

    `counts` become shares of their city at request time, so that periods are comparable.
    """
    item_count, orders, visits = data.items.height, data.orders, data.visits
    ordered_items = get_column_array(orders, "item")
    counts = {
        name: np.bincount(
            ordered_items,
            compute_recency_weights(data, orders, factor * data.half_life),
            item_count,
        )
        for name, factor in HALF_LIVES.items()
    }
    counts["popularity_ever"] = np.bincount(ordered_items, minlength=item_count)
    if visits.height > orders.height:
        for name, factor in (("short", 1 / 3), ("long", 4)):
            weights = compute_recency_weights(data, visits, factor * data.half_life)
            counts[f"attention_{name}"] = np.bincount(
                get_column_array(visits, "item"), weights, item_count
            )
    values = _compute_lifetime_values(data, orders)
    if data.impressions.height:
        values["click_lift"] = compute_click_lifts(data.counted_impressions, item_count)
    horizons = {name: factor * data.half_life for name, factor in HALF_LIVES.items() if factor < 1}
    windowed_logs = (
        visits,
        data.of_kind(Event.refund, "time", "item"),
        _select_ratings(data),
        data.counted_impressions,
    )
    for days in WINDOWS:
        start = data.now - days * DAY + 1
        window_counts, rates = _compute_window(
            data, *(slice_since(log, start) for log in windowed_logs)
        )
        counts |= {f"{name}_{days}d": column for name, column in window_counts.items()}
        values |= {f"{name}_{days}d": column for name, column in rates.items()}
        horizons |= {f"{name}_{days}d": days for name in window_counts if name.endswith("sales")}
    return {
        "now": data.now,
        "horizons": horizons,
        "counts": pl.DataFrame(counts).cast(pl.Float32),
        "values": pl.DataFrame(values).cast(pl.Float32),
        "centres": _compute_city_centres(data, visits),
        "lifts": fit_lifts(data),
        "lists": fit_list_statistics(data.impressions, item_count),
        "stays": fit_stay_statistics(data),
    }


def _compute_lifetime_values(data: Dataset, orders: pl.DataFrame) -> dict[str, np.ndarray]:
    item_count, ordered_items = data.items.height, get_column_array(orders, "item")
    order_ages = (data.now - get_column_array(orders, "time")) / DAY
    listed_days = np.maximum(data.now - data.catalogue.exists_from.astype(float), 0) / DAY
    unsold_days = listed_days.copy()
    np.minimum.at(unsold_days, ordered_items, order_ages)
    # Dividing recent orders by the time on sale lets a new item rank high at once.
    exposure = 1 - 0.5 ** ((listed_days + data.half_life / 6) / data.half_life)
    recent_orders = np.bincount(ordered_items, 0.5 ** (order_ages / data.half_life), item_count)
    pace = (recent_orders + 0.2) / exposure
    return {
        "listed_for": np.log(0.02 + listed_days / data.half_life),
        "unsold_for": np.log(0.02 + unsold_days / data.half_life),
        "pace": np.log(pace / pace.mean()) if item_count else pace,
    }


def _select_ratings(data: Dataset) -> pl.DataFrame:
    """Return the counted ratings, low ones included, clipped to the maximum of the scale."""
    is_rated = HAS_ITEM & pl.col("rating").is_finite()
    ratings = data.select_counted_events(is_rated, "time", "item", "rating", low_ratings=True)
    return ratings.with_columns(
        pl.col("rating").clip(upper_bound=data.rating_scales["maximum"][-1])
    )


def _compute_window(
    data: Dataset,
    visits: pl.DataFrame,
    refunds: pl.DataFrame,
    ratings: pl.DataFrame,
    impressions: pl.DataFrame,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the counts and the rates of each item in the logs of one time window."""
    item, kind, home = (get_column_array(visits, name) for name in ("item", "kind", "home"))

    def sum_by_item(log: pl.DataFrame, column: str | None = None) -> np.ndarray:
        weights = get_column_array(log, column) if column else None
        return np.bincount(get_column_array(log, "item"), weights, data.items.height)

    def count_visits(is_match: np.ndarray) -> np.ndarray:
        return np.bincount(item[is_match], minlength=data.items.height)

    is_order = kind == data.target
    sales = count_visits(is_order)
    counts = {"sales": sales}
    if (home >= 0).any():
        local = is_local(home, data.catalogue.city[item])
        counts["local_sales"] = count_visits(is_order & local)
        counts["visitor_sales"] = count_visits(is_order & ~local)
    views, redemptions, reviews = (
        count_visits(kind == event) for event in (Event.view, Event.consume, Event.review)
    )
    if reviews.any():
        counts["reviews"] = reviews

    rates = {}
    if views.any() and data.target != Event.view:
        rates["conversion"] = _smooth_rate(sales, views)
    if refunds.height:
        refund_counts = sum_by_item(refunds)
        rates["refunds"] = _smooth_rate(refund_counts, sales + refund_counts)
    if redemptions.any() and data.target != Event.consume:
        rates["redemptions"] = _smooth_rate(redemptions, sales)
    if ratings.height:
        rates["rating"] = _smooth_rate(sum_by_item(ratings, "rating"), sum_by_item(ratings), 3)
    if impressions.height:
        clicks = sum_by_item(impressions, "clicked")
        rates["click_rate"] = _smooth_rate(clicks, sum_by_item(impressions))
    return counts, rates


def _smooth_rate(hits: np.ndarray, trials: np.ndarray, prior: float = RATE_PRIOR) -> np.ndarray:
    return (hits + prior * hits.sum() / max(trials.sum(), 1)) / (trials + prior)


def _compute_city_centres(data: Dataset, visits: pl.DataFrame) -> np.ndarray:
    """Return the median position of each city's items, or else of the items visited from it."""
    points = pl.DataFrame(data.catalogue.points, ["x", "y", "z"], orient="row").fill_nan(None)
    centres = np.full((len(data.vocabularies["city"]), 3), np.nan)
    item_cities = data.items["code.city"]
    outside_visits = visits.filter(~pl.col("city").is_in(item_cities.unique().implode()))
    for cities, city_points in (
        (outside_visits["city"], points[outside_visits["item"]]),
        (item_cities, points),
    ):
        located = city_points.with_columns(city=cities).filter(pl.col("city") >= 0)
        medians = located.group_by("city").median().drop_nulls()
        centres[get_column_array(medians, "city")] = medians.drop("city").to_numpy()
    return centres


def summarise_statistics(statistics: Artifact, catalogue: Catalogue) -> Summary:
    counts = statistics["counts"]
    table = (
        catalogue.describe_items(np.arange(counts.height))
        .hstack(counts)
        .hstack(statistics["values"])
    )
    orders = counts["popularity_ever"].sort(descending=True)
    curve = pl.DataFrame({"share of orders": orders.cum_sum() / orders.sum()}).with_row_index(
        "best-selling items", 1
    )
    sampled_curve = curve.gather_every(1 + curve.height // 300)
    chart = Chart(
        "lines",
        "How far orders concentrate",
        sampled_curve,
        "best-selling items",
        "share of orders",
    )
    return Summary(table, {"lifts": ", ".join(statistics["lifts"].get("groupings", ()))}, chart)
