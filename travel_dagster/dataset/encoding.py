"""Encoding the checked input tables as a `Dataset`."""

import numpy as np
import polars as pl
import polars.selectors as cs

from travel_dagster.dataset.availability import encode_availability
from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.clock import ALWAYS, HOUR, NEVER, to_wall_clock
from travel_dagster.dataset.compact import map_distinct, sort_table, to_categorical
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.deals import attribute_orders
from travel_dagster.dataset.feature_tables import encode_feature_tables
from travel_dagster.dataset.log import hash_ids
from travel_dagster.dataset.ratings import infer_rating_scales
from travel_dagster.dataset.schema import (
    COLUMNS,
    SERVING_COLUMNS,
    SESSION_VISITOR_PREFIX,
    TIME,
    Event,
    Tables,
    get_extra_columns,
    with_visitor_ids,
)
from travel_dagster.dataset.stays import encode_stay_columns
from travel_dagster.dataset.vocabulary import MISSING, NameVocabulary, Vocabulary, fold_query
from travel_dagster.lists import take

INTERNAL_ITEM_COLUMNS = (
    "since",
    "exists_from",
    "exists_until",
    "valid_days",
    "linked",
    "category_confidence",
)
MAX_CLICK_DELAY = HOUR


def encode(tables: Tables, timezone: str, target: str) -> Dataset:
    """Return `tables` with dense codes. `target` is the name of the target event type."""
    events, items, users, deals, impressions, weather = (
        _add_missing_columns(name, getattr(tables, name), timezone)
        for name in ("events", "items", "users", "deals", "impressions", "weather")
    )
    # A snapshot was not known at any earlier time, and shows what was booked since as sold out.
    has_history = tables.availability is not None and "valid_from" in tables.availability
    availability = encode_availability(tables.availability if has_history else None)
    features = tables.features
    del tables  # so that each log is freed as soon as it is encoded, unless the caller keeps it
    events = to_categorical(_identify_anonymous_events(with_visitor_ids(events)))
    impressions = to_categorical(with_visitor_ids(impressions))
    users = with_visitor_ids(users).drop_nulls("user_id")
    context = get_extra_columns("events", events)
    events = _fold_queries(attribute_orders(events, deals)).with_columns(time=_to_time("timestamp"))
    impressions = impressions.with_columns(time=_to_time("timestamp"))
    users = users.with_columns(valid_from=_to_time("valid_from").fill_null(ALWAYS))
    items = _add_lifetimes(items, deals, events, impressions)

    vocabularies = _build_vocabularies(events, items, users, impressions, context)
    items = _encode_items(items, vocabularies)
    profiles = _encode_profiles(users, vocabularies)
    weather = _encode_weather(weather, vocabularies["city"])
    catalogue = Catalogue(
        timezone, int(Event[target]), vocabularies, items, profiles, weather, context
    )
    events = _encode_events(events, catalogue)
    impressions = _encode_impressions(impressions, vocabularies)
    deals = deals.with_columns(item=catalogue.ids.encode_column("item_id"))
    return Dataset(
        timezone,
        catalogue.target,
        vocabularies,
        events,
        _find_skips(impressions, events),
        items,
        profiles,
        deals.filter(pl.col("item") >= 0).sort("item", "deal_id"),
        impressions,
        weather,
        infer_rating_scales(events),
        availability,
        feature_tables=encode_feature_tables(features, vocabularies),
    )


def _build_vocabularies(
    events: pl.DataFrame,
    items: pl.DataFrame,
    users: pl.DataFrame,
    impressions: pl.DataFrame,
    context: list[str],
) -> dict[str, Vocabulary]:
    user = Vocabulary.from_occurrences(
        events.select("user_id", "time"),
        impressions.select("user_id", "time"),
        users.select("user_id", pl.lit(None, pl.Int64)),
    )
    user_since = pl.lit(user.table["since"]).gather(user.encode_column("user_id"))
    attributes = get_extra_columns("items", items.select(cs.string()))
    return {
        "user": user,
        "item": Vocabulary(items.select(value="item_id", since="since")),
        "city": NameVocabulary.from_occurrences(
            items.select("city", "since"),
            users.select("home_city", pl.max_horizontal("valid_from", user_since)),
            events.select("city", "time"),
            impressions.select("city", "time"),
        ),
        "category": NameVocabulary.from_occurrences(items.select("category", "since")),
        "query": Vocabulary.from_occurrences(events.select("query", "time")),
        **{
            f"attribute.{name}": Vocabulary.from_occurrences(items.select(name, "since"))
            for name in attributes
            if name not in INTERNAL_ITEM_COLUMNS
        },
        **{
            f"context.{name}": Vocabulary.from_occurrences(events.select(name, "time"))
            for name in context
            if not events.schema[name].is_numeric()
        },
    }


def _encode_items(items: pl.DataFrame, vocabularies: dict[str, Vocabulary]) -> pl.DataFrame:
    """Add the `code.<column>` columns, and give each city and category one spelling."""
    columns = {"city": "city", "category": "category"} | {
        key: key.removeprefix("attribute.") for key in vocabularies if key.startswith("attribute.")
    }
    items = items.drop("since").with_columns(
        vocabularies[key].encode_column(name).alias(f"code.{name}") for key, name in columns.items()
    )
    return items.with_columns(
        city=vocabularies["city"].decode(items["code.city"]),
        category=vocabularies["category"].decode(items["code.category"]),
    )


def _encode_profiles(users: pl.DataFrame, vocabularies: dict[str, Vocabulary]) -> pl.DataFrame:
    profiles = users.with_columns(
        user=vocabularies["user"].encode_column("user_id"),
        home=vocabularies["city"].encode_column("home_city"),
    )
    profiles = profiles.with_columns(home_city=vocabularies["city"].decode(profiles["home"]))
    return profiles.drop("user_id").sort("user", "valid_from")


def _encode_impressions(
    impressions: pl.DataFrame, vocabularies: dict[str, Vocabulary]
) -> pl.DataFrame:
    logged = cs.exclude(*COLUMNS["impressions"], *SERVING_COLUMNS, "time")
    impressions = impressions.select(
        # A list is one request, even if its rows were logged at slightly different times.
        pl.col("time").max().over("request_id"),
        "request_id",
        vocabularies["user"].encode_column("user_id").alias("user"),
        vocabularies["item"].encode_column("item_id").alias("item"),
        vocabularies["city"].encode_column("city"),
        "position",
        (pl.col("clicked").fill_null(False) | pl.col("purchased").fill_null(False)),
        pl.col("purchased", "randomized").fill_null(False),
        "strategy",
        _encode_sessions(impressions),
        _get_incoming_position(impressions),
        *encode_stay_columns(impressions),
        (cs.numeric() & logged).cast(pl.Float32).name.prefix("logged."),
        (cs.categorical() & logged).name.prefix("logged."),
    )
    return sort_table(impressions, ["time", "request_id", "position", "item"])


def _identify_anonymous_events(events: pl.DataFrame) -> pl.DataFrame:
    """Give each event without a `user_id` a visitor of its own."""
    if not events["user_id"].null_count():
        return events
    is_anonymous = pl.col("user_id").is_null()
    number = is_anonymous.cum_sum().over("timestamp")
    visitor_id = pl.format(SESSION_VISITOR_PREFIX + "{}/{}", _to_time("timestamp"), number)
    return events.with_columns(pl.coalesce(pl.col("user_id").cast(pl.String), visitor_id))


def _add_missing_columns(name: str, table: pl.DataFrame | None, timezone: str) -> pl.DataFrame:
    """Return `table` with every column of the schema `name`, null where it was absent."""
    schema = {
        column: pl.Datetime("us", timezone) if dtype == TIME else dtype
        for column, dtype in COLUMNS[name].items()
    }
    if table is None:
        return pl.DataFrame(schema=schema)
    null_columns = (
        pl.lit(None, dtype).alias(column)
        for column, dtype in schema.items()
        if column not in table.columns
    )
    return table.with_columns(null_columns)


def _to_time(column: str) -> pl.Expr:
    return pl.col(column).dt.epoch("us")


def _fold_queries(events: pl.DataFrame) -> pl.DataFrame:
    def fold_queries(queries: pl.Series) -> pl.Series:
        return pl.Series("query", map(fold_query, queries), pl.String)

    return events.with_columns(map_distinct(events["query"], fold_queries))


def _encode_sessions(log: pl.DataFrame) -> pl.Series:
    return map_distinct(log["session_id"], lambda ids: pl.Series(hash_ids(ids))).alias("session")


def _get_incoming_position(impressions: pl.DataFrame) -> pl.Expr:
    """Return the position that the site's own ranker gave each item, or null.

    The order of a randomized list, or of one that a release ranked, must not be learned from.
    """
    is_site_order = ~pl.col("randomized").fill_null(False)
    if "release" in impressions:
        is_site_order &= pl.col("release").is_null()
    shown_position = pl.col("position").rank("min").over("request_id")
    incoming = pl.coalesce("incoming_position", pl.when(is_site_order).then(shown_position))
    return incoming.cast(pl.Float32)


def _add_lifetimes(items: pl.DataFrame, deals: pl.DataFrame, *logs: pl.DataFrame) -> pl.DataFrame:
    """Return `items` in code order, with `since`, `exists_from`, `exists_until` and `on_sale`."""
    first_events = Vocabulary.from_occurrences(
        *(log.select("item_id", "time") for log in logs)
    ).table
    sold_out = (
        deals.group_by("item_id")
        .agg(pl.col("on_sale").fill_null(True).any())
        .filter(~pl.col("on_sale"))
    )
    return (
        items.join(first_events.rename({"value": "item_id"}), on="item_id", how="left")
        .with_columns(
            exists_from=pl.coalesce(_to_time("available_from"), pl.col("since") + 1, ALWAYS),
            exists_until=_to_time("available_until").fill_null(NEVER),
            since=pl.min_horizontal("since", _to_time("available_from")).fill_null(NEVER),
            on_sale=pl.col("on_sale").fill_null(True)
            & ~pl.col("item_id").is_in(sold_out["item_id"].implode()),
        )
        .sort("since", "item_id")
    )


def _encode_events(events: pl.DataFrame, catalogue: Catalogue) -> pl.DataFrame:
    vocabularies = catalogue.vocabularies
    events = events.select(
        "time",
        vocabularies["user"].encode_column("user_id").alias("user"),
        vocabularies["item"].encode_column("item_id").alias("item"),
        pl.col("event_type")
        .replace_strict({kind.name: kind.value for kind in Event}, return_dtype=pl.Int8)
        .alias("kind"),
        vocabularies["city"].encode_column("city"),
        vocabularies["query"].encode_column("query"),
        pl.col("dwell_seconds").cast(pl.Float32).alias("dwell"),
        pl.col("price", "rating").cast(pl.Float32),
        "lat",
        "lon",
        "deal_id",
        _encode_sessions(events),
        *encode_stay_columns(events),
        pl.col("review_text").cast(pl.String),
        *(_encode_context(name, vocabularies) for name in catalogue.context),
    )
    events = sort_table(events, ["time", "user", "item", "kind"])
    times, browsed = get_column_array(events, "time"), get_column_array(events, "city")
    home, age = catalogue.get_home_and_age(get_column_array(events, "user"), times)
    clock = to_wall_clock(times, catalogue.timezone)
    item_city = take(catalogue.city, get_column_array(events, "item"), MISSING)
    return events.with_columns(
        city=np.where(browsed >= 0, browsed, item_city),
        home=home,
        age=age.astype(np.float32),
        day=clock.day,
        **{name: getattr(clock, name).astype(np.int8) for name in ("hour", "weekday", "month")},
    )


def _encode_context(column: str, vocabularies: dict[str, Vocabulary]) -> pl.Expr:
    key = f"context.{column}"
    if key in vocabularies:
        return vocabularies[key].encode_column(column).alias(key)
    return pl.col(column).cast(pl.Float64).alias(key)


def _encode_weather(weather: pl.DataFrame, city: Vocabulary) -> pl.DataFrame:
    readings = weather.select(
        city.encode_column("city"),
        pl.col("date").dt.date().cast(pl.Int32).alias("day"),
        _to_time("date").alias("time"),
        cs.numeric().cast(pl.Float64).name.prefix("weather."),
    ).filter(pl.col("city") >= 0)
    return readings.sort("city", "day", "time").unique(
        ["city", "day"], keep="first", maintain_order=True
    )


def _find_skips(impressions: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Return the unclicked items above the last click of each list, dated at that click."""
    lists = impressions.select("time", "request_id", "user", "item", "position", "clicked")
    lists = lists.filter(pl.col("user") >= 0)
    last_clicks = lists.filter("clicked").unique("request_id", keep="last", maintain_order=True)
    views = events.select("user", "item", clicked_at="time")
    views = views.filter(events["kind"] == Event.view.value)
    click_times = last_clicks.join_asof(
        views.join(last_clicks, on=["user", "item"], how="semi", maintain_order="left"),
        left_on="time",
        right_on="clicked_at",
        by=["user", "item"],
        strategy="forward",
        tolerance=MAX_CLICK_DELAY,
        check_sortedness=False,
    ).select(
        "request_id",
        click_position="position",
        skipped_at=pl.coalesce("clicked_at", pl.col("time") + MAX_CLICK_DELAY),
    )
    skips = lists.lazy().filter(~pl.col("clicked")).join(click_times.lazy(), on="request_id")
    skips = skips.filter(pl.col("position") < pl.col("click_position"))
    return (
        skips.select(pl.col("skipped_at").alias("time"), "user", "item")
        .sort("time", "user", "item")
        .collect()
    )
