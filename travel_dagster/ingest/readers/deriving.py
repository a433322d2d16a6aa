"""Derive the tables and columns that the user did not supply from those that they did."""

import polars as pl
import polars.selectors as cs

from travel_dagster.dataset.compact import to_categorical
from travel_dagster.dataset.schema import NUMBER, STAY_COLUMNS, with_visitor_ids
from travel_dagster.ingest.file_config import FileConfig
from travel_dagster.ingest.mapping import TableConfig
from travel_dagster.ingest.readers.duplicates import get_data_columns, sort_rows

_MIN_OUTCOME_ROWS = 20


def build_derived_config(derived: TableConfig, log: TableConfig, key: str) -> TableConfig:
    """Return the settings that read `log` again for the attributes of its users or items."""
    inherited_settings = {*FileConfig.model_fields, "where", "join", "explode", "list_separator"}
    inherited_settings -= {"duplicates", "max_quarantined"}
    shared_columns = (key, "timestamp")
    columns = {name: log.columns[name] for name in shared_columns if name in log.columns}
    values = {name: log.values[name] for name in shared_columns if name in log.values}
    return derived.model_copy(
        update={name: getattr(log, name) for name in inherited_settings}
        | {"columns": columns | derived.columns, "values": values | derived.values}
    )


def derive_users(rows: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each change of a user's attributes. A null is no change."""
    attributes = [
        name
        for name in get_data_columns(rows)
        if name not in ("user_id", "timestamp", "valid_from")
    ]
    rows = sort_rows(rows.select("user_id", *attributes, valid_from="timestamp"))
    rows = rows.with_columns(pl.col(attributes).forward_fill().over("user_id"))
    rows = rows.unique(["user_id", "valid_from"], keep="last", maintain_order=True)
    return rows.filter(
        pl.any_horizontal(
            pl.col(name).ne_missing(pl.col(name).shift()) for name in ("user_id", *attributes)
        )
    )


def derive_items(rows: pl.DataFrame, impressions: pl.DataFrame | None) -> pl.DataFrame:
    """Return each item's first row: a later one must not change what an earlier request saw.

    An item that first appears in `impressions` has only the `city` of that row. Attributes from
    its first event would tell the ranker that it is going to be clicked.
    """
    rows = sort_rows(rows).unique("item_id", keep="first", maintain_order=True)
    if impressions is not None:
        shared_columns = {"item_id", "timestamp", "city"}.intersection(rows.columns)
        first_impressions = impressions.select(cs.by_name(shared_columns, require_all=False))
        first_impressions = first_impressions.unique("item_id", keep="first", maintain_order=True)
        rows = pl.concat([first_impressions, rows], how="diagonal").select(rows.columns)
        rows = rows.sort("timestamp", maintain_order=True)
    return rows.unique("item_id", keep="first", maintain_order=True).drop("timestamp")


def derive_events(impressions: pl.DataFrame) -> pl.DataFrame:
    """Return a view for each click and a purchase for each booking.

    A request with neither `user_id` nor `session_id` is a user of its own.
    """
    fallback_user = pl.col("request_id").cast(pl.String)
    user = pl.lit(None, pl.String)
    if "user_id" in impressions and impressions["user_id"].is_not_null().any():
        fallback_user, user = "request " + fallback_user, pl.col("user_id").cast(pl.String)
    if "session_id" in impressions:
        fallback_user = pl.when(pl.col("session_id").is_null()).then(fallback_user)
    copied_columns = [name for name in ("session_id", "city", *STAY_COLUMNS) if name in impressions]
    copied_columns += ["price"] * (impressions.schema.get("price") == NUMBER)
    events = pl.concat(
        impressions.filter(pl.col(flag) if flag in impressions else pl.lit(False)).select(
            pl.coalesce(user, fallback_user).alias("user_id"),
            "item_id",
            "timestamp",
            pl.lit(event_type).alias("event_type"),
            *copied_columns,
        )
        for flag, event_type in (("clicked", "view"), ("purchased", "purchase"))
    )
    return to_categorical(events)


def resolve_anonymous_ids(events: pl.DataFrame) -> pl.DataFrame:
    """Replace `anonymous_id` in the time-ordered `events` by the user who last logged in with it.

    Only earlier logins count, so that a later row never changes an earlier one. Until the first
    login, the anonymous id is the row's `session_id`.
    """
    if "anonymous_id" not in events:
        return events
    events = events.with_columns(with_visitor_ids(events.select("user_id")))  # `guest` is no login
    user, anonymous_id = pl.col("user_id"), pl.col("anonymous_id")
    last_login = pl.when(anonymous_id.is_not_null()).then(user.forward_fill().over(anonymous_id))
    session = pl.col("session_id") if "session_id" in events else pl.lit(None, pl.Categorical)
    return (
        events.with_columns(user_id=pl.coalesce(user, last_login))
        .with_columns(session_id=pl.coalesce(pl.when(user.is_null()).then(anonymous_id), session))
        .drop("anonymous_id")
    )


def find_outcome_columns(impressions: pl.DataFrame, names: list[str]) -> list[str]:
    """Return those of `names` that have a value only on clicked or purchased rows."""
    flags = [name for name in ("clicked", "purchased") if name in impressions]
    if not flags or not names:
        return []
    is_positive = impressions.select(pl.any_horizontal(flags).fill_null(False)).to_series()
    if is_positive.sum() > len(is_positive) / 2:
        return []
    has_value = {name: impressions[name].is_not_null() for name in names}
    return [
        name
        for name, mask in has_value.items()
        if mask.sum() >= _MIN_OUTCOME_ROWS and is_positive.filter(mask).all()
    ]
