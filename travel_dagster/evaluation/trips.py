"""Summaries of a log's trips and stages, as TLDA defines them."""

import numpy as np
import polars as pl

from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.text.interests import Journeys
from travel_dagster.text.tlda import AGE_BANDS, TldaSettings, get_age_band


def number_trips(orders: pl.DataFrame, gap_days: float) -> pl.DataFrame:
    """Return `orders` with each one's `trip` (from 1) and its user's count of `trips`."""
    orders = orders.sort("user", "time", "item")
    orders = orders.with_columns(trip=Journeys.from_orders(orders).flag_trip_starts(gap_days))
    return orders.with_columns(pl.col("trip").cum_sum().over("user")).with_columns(
        trips=pl.col("trip").max().over("user")
    )


def summarise_trip_stages(data: Dataset, settings: TldaSettings) -> Summary:
    """Return a summary with each order's trip, stage and stage weight."""
    orders = number_trips(data.orders, settings.trip_gap_days)
    journeys = Journeys.from_orders(orders)
    window = settings.resolve_window_days(journeys)
    stages = journeys.assign_stages(settings.trip_gap_days, window)
    table = orders.select(
        user_id=data.vocabularies["user"].decode(orders["user"]),
        date=pl.col("day").cast(pl.Date),
        item_id=data.catalogue.ids.decode(orders["item"]),
        trip="trip",
        stage=stages,
        stage_weight=journeys.compute_stage_weights(stages),
    )
    figures: dict[str, float | int | str] = {
        "window in days": round(window, 1),
        "travellers with several stages": int(table.filter(stage=2)["user_id"].n_unique()),
    }
    return Summary(table, figures)


def summarise_travel_profile(data: Dataset, settings: TldaSettings) -> Summary:
    """Return the paper's data profile: trips per traveller, and trips by month, age and price."""
    trips = number_trips(data.orders, settings.trip_gap_days).unique(["user", "trip"], keep="first")
    travellers = trips.group_by("user").agg(
        pl.col("trips").first(), months=pl.col("month").n_unique()
    )
    ages, prices = (
        get_column_array(trips, "age"),
        data.catalogue.price[get_column_array(trips, "item")],
    )
    bands = sorted(settings.price_bands)
    trip_labels = [str(count) for count in range(1, 10)] + ["10 or more"]
    month_labels = [str(month) for month in range(1, 13)]
    groups = {
        "travellers by trips": (
            np.minimum(get_column_array(travellers, "trips"), len(trip_labels)) - 1,
            trip_labels,
        ),
        "travellers by distinct months": (get_column_array(travellers, "months") - 1, month_labels),
        "trips by month": (get_column_array(trips, "month"), month_labels),
        "trips by age": (get_age_band(ages[~np.isnan(ages)]), _format_bands(list(AGE_BANDS))),
        "trips by price": (np.searchsorted(bands, prices[~np.isnan(prices)]), _format_bands(bands)),
    }
    rows = [
        (measure, name, count, count / len(codes))
        for measure, (codes, names) in groups.items()
        if len(codes)
        for name, count in zip(
            names, np.bincount(codes, minlength=len(names)).tolist(), strict=True
        )
    ]
    schema = pl.Schema(
        {"measure": pl.String, "group": pl.String, "count": pl.Int64, "share": pl.Float64}
    )
    table = pl.DataFrame(rows, schema, orient="row")
    chart = Chart(
        "bars",
        "Travellers by number of trips",
        table.filter(measure="travellers by trips"),
        "group",
        "share",
    )
    return Summary(table, {"travellers": len(travellers), "trips": len(trips)}, chart)


def _format_bands(upper_bounds: list[float]) -> list[str]:
    return [
        *(f"up to {bound:g}" for bound in upper_bounds),
        f"over {upper_bounds[-1]:g}" if upper_bounds else "any",
    ]
