"""The input tables, as they are after reading."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import polars as pl
import polars.selectors as cs

from travel_dagster.dataset.compact import map_distinct

TEXT, NUMBER, FLAG, TIME = pl.String(), pl.Float64(), pl.Boolean(), pl.Datetime("us")
DATE = pl.Date()


class Event(IntEnum):
    """Event types. Tables hold the names; the engine holds the codes."""

    view = 0
    favorite = 1
    cart = 2
    inquiry = 3
    purchase = 4
    reject = 5
    refund = 6
    consume = 7
    review = 8
    search = 9


SKIP = len(Event)
"""The kind of a `Log` row for an unclicked item above the last click of a list."""
LOW_RATING = SKIP + 1
"""The kind of the `Log` row that follows an event with a low rating."""
NEGATIVE_KINDS = (Event.reject.value, Event.refund.value, LOW_RATING)

ITEM_KINDS = ("poi", "hotel", "route")


@dataclass(frozen=True)
class TableSchema:
    """The definition of a table. Its settings, reading, checks and asset follow from it."""

    description: str
    columns: dict[str, pl.DataType]
    required: tuple[str, ...]
    key: tuple[str, ...] = ()
    """The columns that identify a row, as far as the table has them."""
    is_input: bool = True
    """Whether the table is a section of `[tables]`, as opposed to an argument of a command."""
    is_long: bool = False
    """Whether it can have many millions of rows, and so holds its text as categoricals."""
    has_further_columns: bool = True
    """Whether the columns that `columns` lacks are kept without being declared."""
    adds_items: bool = True
    """Whether an item that only this table names is added to `items`."""
    has_named_parts: bool = False
    """Whether it combines any number of sections `[tables.TABLE.NAME]`, with their own columns."""


_STAY_COLUMNS: dict[str, pl.DataType] = {"check_in": DATE, "check_out": DATE, "guests": NUMBER}
STAY_COLUMNS = tuple(_STAY_COLUMNS)

SCHEMAS = {
    "events": TableSchema(
        "A row is one thing that a user did: a view, a purchase, a search and so on.",
        {
            "user_id": TEXT,
            "item_id": TEXT,
            "timestamp": TIME,
            "event_type": TEXT,
            "city": TEXT,
            "lat": NUMBER,
            "lon": NUMBER,
            "dwell_seconds": NUMBER,
            "deal_id": TEXT,
            "price": NUMBER,
            "rating": NUMBER,
            "query": TEXT,
            "review_text": TEXT,
            "session_id": TEXT,
            **_STAY_COLUMNS,
        },
        required=("user_id", "item_id", "timestamp"),
        is_long=True,
        has_further_columns=False,
    ),
    "items": TableSchema(
        "A row is a place, hotel or route that can be recommended.",
        {
            "item_id": TEXT,
            "name": TEXT,
            "category": TEXT,
            "city": TEXT,
            "lat": NUMBER,
            "lon": NUMBER,
            "price": NUMBER,
            "star": NUMBER,
            "description": TEXT,
            "kind": TEXT,
            "on_sale": FLAG,
            "available_from": TIME,
            "available_until": TIME,
        },
        required=("item_id",),
        key=("item_id",),
    ),
    "users": TableSchema(
        "A row is a traveller, or their profile from some date on.",
        {"user_id": TEXT, "home_city": TEXT, "age": NUMBER, "valid_from": TIME},
        required=("user_id",),
        key=("user_id", "valid_from"),
    ),
    "deals": TableSchema(
        "A row links a deal, such as a ticket or a package, to one of its items.",
        {
            "deal_id": TEXT,
            "item_id": TEXT,
            "title": TEXT,
            "ticket_type": TEXT,
            "price": NUMBER,
            "on_sale": FLAG,
            "valid_days": TEXT,
        },
        required=("deal_id", "item_id"),
        key=("deal_id", "item_id"),
    ),
    "impressions": TableSchema(
        "A row is an item shown at one position of one logged list.",
        {
            "request_id": TEXT,
            "item_id": TEXT,
            "timestamp": TIME,
            "position": NUMBER,
            "user_id": TEXT,
            "city": TEXT,
            "clicked": FLAG,
            "purchased": FLAG,
            "strategy": TEXT,
            "randomized": FLAG,
            "session_id": TEXT,
            "incoming_position": NUMBER,
            **_STAY_COLUMNS,
        },
        required=("request_id", "item_id", "timestamp", "position"),
        key=("request_id", "item_id"),
        is_long=True,
    ),
    "weather": TableSchema(
        "A row is the weather of a city on a day.",
        {"city": TEXT, "date": TIME},
        required=("city", "date"),
        key=("city", "date"),
    ),
    "availability": TableSchema(
        "A row says whether an item can be booked for a date, and at what price.",
        {"item_id": TEXT, "date": DATE, "available": NUMBER, "price": NUMBER, "valid_from": TIME},
        required=("item_id", "date"),
        key=("item_id", "date", "valid_from"),
        is_long=True,
        has_further_columns=False,
        adds_items=False,
    ),
    "features": TableSchema(
        "A row holds precomputed features of a user, an item or a pair, from some time on.",
        {"user_id": TEXT, "item_id": TEXT, "valid_from": TIME},
        required=("valid_from",),
        key=("user_id", "item_id", "valid_from"),
        is_long=True,
        adds_items=False,
        has_named_parts=True,
    ),
    "requests": TableSchema(
        "A row is a request for a list.",
        {
            "request_id": TEXT,
            "timestamp": TIME,
            "user_id": TEXT,
            "home_city": TEXT,
            "city": TEXT,
            "lat": NUMBER,
            "lon": NUMBER,
            "query": TEXT,
            "item_id": TEXT,
            "scenario": TEXT,
            "tag": TEXT,
            "session_id": TEXT,
            **_STAY_COLUMNS,
            "min_price": NUMBER,
            "max_price": NUMBER,
            "offset": NUMBER,
            "exclude": TEXT,
        },
        required=("request_id", "timestamp"),
        is_input=False,
    ),
    "candidates": TableSchema(
        "A row is an item that the caller of a request wants ranked.",
        {"request_id": TEXT, "item_id": TEXT, "position": NUMBER},
        required=("request_id", "item_id"),
        is_input=False,
    ),
}
"""The registry of tables."""

COLUMNS = {name: schema.columns for name, schema in SCHEMAS.items()}
REQUIRED = {name: schema.required for name, schema in SCHEMAS.items()}
INPUT_TABLES = tuple(name for name, schema in SCHEMAS.items() if schema.is_input)
LOGS = ("events", "impressions")
PART = "part"

RANGES: dict[str, tuple[int, int]] = {
    "lat": (-90, 90),
    "lon": (-180, 180),
    **dict.fromkeys(("price", "min_price", "max_price"), (0, 10**12)),
    "dwell_seconds": (0, 10**9),
    "rating": (0, 100),
    "star": (0, 10),
    "age": (0, 130),
    "position": (0, 10**6),
    "incoming_position": (0, 10**6),
    "guests": (0, 10**4),
}

YEARS = (1971, 2100)  # A zero timestamp would be read as 1970.
MAX_STAY_NIGHTS = 365

_NIGHTS = (pl.col("check_out") - pl.col("check_in")).dt.total_days()
ROW_RULES = (
    ("check_out", _NIGHTS < 0, "is before check_in"),
    ("check_out", _NIGHTS > MAX_STAY_NIGHTS, f"is more than {MAX_STAY_NIGHTS} days after check_in"),
    ("max_price", pl.col("max_price") < pl.col("min_price"), "is below min_price"),
)
"""The column to report, the condition under which a row is invalid, and the reason."""

SERVING_COLUMNS = (
    *("scenario", "experiment", "weights", "release", "degraded"),
    *("interleaving_team", "exploration_propensity"),
)
"""Columns that the service adds to the lists that it logs. They are never features."""
SESSION_VISITOR_PREFIX = "session "
PLACEHOLDER_ID = re.compile(
    r"(?i)^(?:[(<\[]?(?:guest|anon|anonymous|unknown|undefined|unidentified|null|none|nan|n/?a"
    r"|not[ _-]?(?:set|logged[ _-]?in))(?:[ _-]?user)?[)>\]]?|-1|-+|0{32}|0{8}(?:-0{4}){3}-0{12})$"
)
"""Ids that stand for many anonymous people. `0` is not one, because it is often a real id."""


def is_placeholder_id(text: str | None) -> bool:
    """Return whether `text` is a user or session id such as `guest`, which identifies nobody."""
    return text is not None and PLACEHOLDER_ID.match(text) is not None


def get_visitor_id(user_id: str | None, session_id: str | None) -> str | None:
    """Return the id under which history is kept: `user_id`, or else one made from `session_id`.

    A placeholder counts as no id.
    """
    if user_id is not None and not is_placeholder_id(user_id):
        return user_id
    if session_id is not None and not is_placeholder_id(session_id):
        return SESSION_VISITOR_PREFIX + session_id
    return None


def with_visitor_ids(table: pl.DataFrame) -> pl.DataFrame:
    """Apply `get_visitor_id` to the `user_id` column of `table`."""
    id_columns = table.select(cs.by_name("user_id", "session_id", require_all=False))
    table = table.with_columns(map_distinct(ids, _clear_placeholders) for ids in id_columns)
    if "session_id" not in table or table["session_id"].null_count() == table.height:
        return table
    visitor_id = SESSION_VISITOR_PREFIX + pl.col("session_id").cast(TEXT)
    if "user_id" in table:
        visitor_id = pl.coalesce(pl.col("user_id").cast(TEXT), visitor_id)
    return table.with_columns(user_id=visitor_id)


def _clear_placeholders(ids: pl.Series) -> pl.Series:
    ids = ids.cast(TEXT)
    return ids.set(ids.str.contains(PLACEHOLDER_ID.pattern).fill_null(False), None)


def get_schema(section: str) -> TableSchema:
    """Return the schema of the table or, for `features.NAME`, the part that `section` names."""
    return SCHEMAS[section.partition(".")[0]]


def combine_named_tables(parts: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Return the rows of all `parts`, with their `PART` and with their columns as `PART.column`."""
    return pl.concat(
        (
            rows.select(pl.lit(name, pl.Categorical).alias(PART), pl.all().name.prefix(f"{name}."))
            for name, rows in parts.items()
        ),
        how="diagonal",
    )


def split_named_tables(table: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Undo `combine_named_tables`."""
    names = dict.fromkeys(column.partition(".")[0] for column in table.drop(PART).columns)
    return {
        name: table.select(cs.starts_with(f"{name}."))
        .filter(table[PART] == name)
        .rename(lambda column: column.partition(".")[2])
        for name in names
    }


def get_extra_columns(name: str, table: pl.DataFrame) -> list[str]:
    """Return the columns of `table` that the schema `name` lacks.

    These are context (events), attributes (items, users), logged features (impressions) or readings
    (weather).
    """
    return [column for column in table.columns if column not in get_schema(name).columns]


@dataclass(frozen=True)
class Tables:
    """A project's input, in an order that does not depend on the order of rows in the files.

    A table holds only the columns that have a value somewhere, and its times carry the project's
    zone. `events`, `items` and `users` always exist: what the user did not supply is derived from
    the other tables. `events` always has `event_type`. Every item that a log or a deal names is in
    `items`. A user has several rows only with `valid_from`. `valid_days` is ISO weekday digits
    ("567" is Friday to Sunday). Further columns are text or numbers. The `LOGS` and
    `availability` hold their text as categoricals. `available` is a number of units; a flag is 1
    or 0.
    """

    events: pl.DataFrame
    items: pl.DataFrame
    users: pl.DataFrame
    deals: pl.DataFrame | None = None
    impressions: pl.DataFrame | None = None
    weather: pl.DataFrame | None = None
    availability: pl.DataFrame | None = None
    features: pl.DataFrame | None = None
    """The result of `combine_named_tables`."""
