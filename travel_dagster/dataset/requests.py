"""Requests and recent events from outside, turned into a `Batch`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.categories import split_label
from travel_dagster.dataset.geo import to_points
from travel_dagster.dataset.log import BOOKING_FIELDS, FIELDS, Log, hash_ids
from travel_dagster.dataset.ratings import flag_low_ratings
from travel_dagster.dataset.schema import LOW_RATING, SKIP, Event, get_visitor_id
from travel_dagster.dataset.stays import Stays, parse_stays
from travel_dagster.dataset.vocabulary import MISSING, UNKNOWN, Vocabulary, fold_query
from travel_dagster.lists import Lists, compute_indices_in_rows, compute_offsets, take

Columns = Mapping[str, Sequence[Any]]
"""A table as plain lists under the schema's names, with `time` (microseconds) for `timestamp`.

A data frame would cost a live request too much time.
"""

KINDS = {**{kind.name: kind.value for kind in Event}, "skip": SKIP}


def with_time(table: pl.DataFrame) -> pl.DataFrame:
    if "timestamp" not in table.columns:
        return table
    return table.with_columns(time=pl.col("timestamp").dt.epoch("us")).drop("timestamp")


def to_columns(table: pl.DataFrame) -> Columns:
    return with_time(table).to_dict(as_series=False)


@dataclass(frozen=True)
class CallerCandidates:
    """The caller's own candidates, by request and then in their incoming order."""

    request: Sequence[int]
    item_id: Sequence[str]
    logged: Columns = field(default_factory=dict)


def make_batch(
    catalogue: Catalogue,
    log: Log,
    requests: Columns,
    recent: Columns | None = None,
    offered: CallerCandidates | None = None,
) -> Batch:
    """Encode `requests`, with `recent` events merged into `log` and `offered` candidates."""
    time = np.array(requests["time"], np.int64)
    vocabularies, nulls = catalogue.vocabularies, [None] * len(time)
    missing_codes, nans = np.full(len(time), MISSING, np.int32), np.full(len(time), np.nan)

    def get_codes(vocabulary: Vocabulary, column: str) -> np.ndarray:
        return vocabulary.encode(requests[column]) if column in requests else missing_codes

    def get_numbers(column: str) -> np.ndarray:
        return np.array(requests[column], float) if column in requests else nans

    visitor_ids = get_visitor_ids(requests)
    user = vocabularies["user"].encode(visitor_ids)
    anchor = get_codes(catalogue.ids, "item_id")
    profile_home, profile_age = catalogue.get_home_and_age(user, time)
    home, age = get_codes(vocabularies["city"], "home_city"), get_numbers("age")
    lat, lon = get_numbers("lat"), get_numbers("lon")
    # Clients send (0, 0) when they have no position.
    position = to_points(np.where((lat == 0) & (lon == 0), np.nan, lat), lon)
    city = get_codes(vocabularies["city"], "city")
    if MISSING in city:
        city = np.where(city == MISSING, take(catalogue.city, anchor, MISSING), city)
        city = np.where(city == MISSING, catalogue.locate_cities(position, time), city)
    slot = user
    if recent and len(recent["time"]):
        slot, log = _merge_recent_events(catalogue, log, visitor_ids, recent)
    context = {
        name: vocabularies[f"context.{name}"].encode(_get_texts(requests.get(name, nulls)))
        if f"context.{name}" in vocabularies
        else get_numbers(name)
        for name in catalogue.context
    }
    lists, logged = None, {}
    if offered is not None:
        offsets = compute_offsets(
            np.bincount(np.array(offered.request, np.int64), minlength=len(time))
        )
        positions = (compute_indices_in_rows(offsets) + 1).astype(np.float32)
        lists = Lists(offsets, _encode_items(catalogue, offered.item_id), positions)
        logged = {name: _to_array(values) for name, values in offered.logged.items()}
    return Batch(
        catalogue,
        log,
        log_index=slot,
        time=time,
        user=user,
        home=np.where(home == MISSING, profile_home, home),
        age=np.where(np.isnan(age), profile_age, age).astype(np.float32),
        city=city,
        position=position,
        query=_encode_queries(catalogue, requests["query"])
        if "query" in requests
        else missing_codes,
        anchor=anchor,
        category=get_codes(catalogue.categories.vocabulary, "category"),
        tag=list(requests.get("tag", nulls)),
        context=context,
        session=hash_ids(requests.get("session_id", nulls)),
        offered=lists,
        logged=logged,
        external_ids={
            "request_id": requests.get("request_id", nulls),
            "user_id": visitor_ids,
            "item_id": offered.item_id if offered else (),
        },
        stays=parse_stays(requests),
        excluded=_encode_excluded(catalogue, requests)
        if any(requests.get("exclude", ()))
        else None,
    )


def get_visitor_ids(table: Columns) -> list[str | None]:
    """Return the `schema.get_visitor_id` of each row of requests or events."""
    nulls = [None] * len(table["time"])
    return list(map(get_visitor_id, table.get("user_id", nulls), table.get("session_id", nulls)))


def get_excluded_ids(requests: Columns) -> list[Sequence[str]]:
    """Return the ids in each request's `exclude`: a list, or in a table ids joined by "|"."""
    cells = requests.get("exclude", [None] * len(requests["time"]))
    return [split_label(cell) if isinstance(cell, str) else cell or () for cell in cells]


def _encode_excluded(catalogue: Catalogue, requests: Columns) -> Lists:
    id_lists = get_excluded_ids(requests)
    offsets = compute_offsets(np.array([len(item_ids) for item_ids in id_lists]))
    items = catalogue.ids.encode(item_id for item_ids in id_lists for item_id in item_ids)
    return Lists(offsets, items, np.ones(len(items), np.float32)).filter_entries(items >= 0)


def _encode_items(catalogue: Catalogue, item_ids: Sequence[str | None]) -> np.ndarray:
    """Give each id that the catalogue lacks its own negative code, so that histories match it."""
    items = catalogue.ids.encode(item_ids)
    (unknown,) = (items == UNKNOWN).nonzero()
    if len(unknown):
        items[unknown] -= hash_ids(item_ids[index] for index in unknown.tolist())
    return items


def _get_texts(values: Sequence[Any]) -> list[str | None]:
    """Return `values` as text. An older release can have a field of the stay as text context."""
    return [
        value if value is None or isinstance(value, str) else str(value).removesuffix(".0")
        for value in values
    ]


def _encode_queries(catalogue: Catalogue, queries: Sequence[str | None]) -> np.ndarray:
    return catalogue.vocabularies["query"].encode(map(fold_query, queries))


def _to_array(values: Sequence[Any]) -> np.ndarray:
    is_text = any(isinstance(value, str) for value in values)
    return np.array(values, object if is_text else np.float32)


def _merge_recent_events(
    catalogue: Catalogue, log: Log, user_ids: Sequence[str | None], recent: Columns
) -> tuple[np.ndarray, Log]:
    """Return each request's slot in a log of these users that includes their `recent` events."""
    slots = {user_id: slot for slot, user_id in enumerate(dict.fromkeys(user_ids))}
    nulls = [None] * len(recent["time"])
    # An anonymous event belongs to nobody, not to every anonymous request.
    slots_by_owner = slots | {None: -1}
    owners = np.array(
        [slots_by_owner.get(owner, -1) for owner in get_visitor_ids(recent)], np.int64
    )
    values = {
        "time": recent["time"],
        "item": _encode_items(catalogue, recent.get("item_id", nulls)),
        "kind": [
            catalogue.target if name is None else KINDS[name]
            for name in recent.get("event_type", nulls)
        ],
        "session": hash_ids(recent.get("session_id", nulls)),
        "dwell": recent.get("dwell_seconds", nulls),
        "query": _encode_queries(catalogue, recent.get("query", nulls)),
    }
    events = {name: np.array(values[name], dtype) for name, dtype in FIELDS.items()}
    if log.has_stays:
        stays = parse_stays(recent) or Stays.create_unknown(len(nulls))
        nightly_prices = np.array(recent.get("price", nulls), float) / stays.nights
        booking_values = np.array([nightly_prices, stays.guests], np.float32)
        events |= dict(zip(BOOKING_FIELDS, booking_values, strict=True))
    (rows,) = (owners >= 0).nonzero()
    event_count = len(rows)
    if "rating" in recent:
        ratings = np.array(recent["rating"], float)[rows]
        is_low = flag_low_ratings(ratings, events["time"][rows], catalogue.rating_scales)
        rows = np.append(rows, rows[is_low])
    events = {name: column[rows] for name, column in events.items()}
    events["kind"][event_count:], events["query"][event_count:] = LOW_RATING, MISSING
    merged = log.with_recent(catalogue.vocabularies["user"].encode(slots), owners[rows], events)
    return np.array([slots[user_id] for user_id in user_ids], np.int32), merged
