"""What one request was answered from: the visitor's history, and values that the release lacks."""

from difflib import get_close_matches

import numpy as np
import polars as pl

from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.log import find_rows_before
from travel_dagster.dataset.requests import KINDS, get_excluded_ids, get_visitor_ids
from travel_dagster.dataset.schema import LOW_RATING, is_placeholder_id
from travel_dagster.dataset.vocabulary import UNKNOWN
from travel_dagster.release.list_trace import ListTrace

EVENT_NAMES = {code: name for name, code in KINDS.items()} | {LOW_RATING: "low rating"}
EVENT_SCHEMA = {"time": pl.Int64, "event_type": pl.String, "item_id": pl.String, "query": pl.String}
SHORTLIST_SIZE = 50


def read_history(trace: ListTrace) -> pl.DataFrame:
    """Return all of the visitor's events before the request, newest first.

    The column `posted` is true for those that arrived as recent events.
    """
    catalogue, batch = trace.engine.catalogue, trace.batch
    _, log = trace.recommender.engines(trace.offers)
    [start], [stop] = find_rows_before(log.offsets, log.columns["time"], batch.user, batch.time)
    columns = {name: values[start:stop] for name, values in log.columns.items()}
    stored_columns = [
        columns["time"],
        [EVENT_NAMES[kind] for kind in columns["kind"].tolist()],
        catalogue.ids.decode(columns["item"]),
        catalogue.vocabularies["query"].decode(columns["query"]),
    ]
    stored = pl.DataFrame(stored_columns, EVENT_SCHEMA, orient="col").with_columns(posted=False)
    posted = _read_posted_events(trace).with_columns(posted=True)
    # The engine also counts an event once if the release has it already.
    key = ["time", "event_type", "item_id"]
    events = pl.concat([stored.join(posted, on=key, how="anti", nulls_equal=True), posted])
    items = catalogue.items.select("item_id", "name", "category", "city")
    timestamp = pl.col("time").cast(pl.Datetime("us", "UTC"))
    return (
        events.join(items, on="item_id", how="left", maintain_order="left")
        .sort("time", descending=True, maintain_order=True)
        .select(
            timestamp.dt.convert_time_zone(catalogue.timezone).alias("timestamp"),
            pl.exclude("time"),
        )
    )


def list_unknown_values(trace: ListTrace) -> list[str]:
    """Return a message, with a suggestion, for each value of the request that the release lacks."""
    catalogue = trace.engine.catalogue
    request = {name: values[0] for name, values in trace.request.items() if values[0] is not None}
    vocabularies = {
        "city": catalogue.vocabularies["city"],
        "home_city": catalogue.vocabularies["city"],
        "category": catalogue.categories.vocabulary,
        **{name: catalogue.vocabularies.get(f"context.{name}") for name in catalogue.context},
    }
    messages = [
        f"The release has no {name} {request[name]!r}."
        + _suggest_value(request[name], vocabulary.table["value"])
        for name, vocabulary in vocabularies.items()
        if name in request and vocabulary and vocabulary.encode([request[name]])[0] == UNKNOWN
    ]
    user_id = request.get("user_id")
    if is_placeholder_id(user_id):
        messages.append(f"The user_id {user_id!r} is a placeholder, and counts as no user.")
    elif user_id and trace.batch.user[0] == UNKNOWN and _read_posted_events(trace).is_empty():
        suggestion = _suggest_value(user_id, catalogue.vocabularies["user"].table["value"])
        messages.append(
            f"The user {user_id!r} is unknown, and is answered as a new one.{suggestion}"
        )
    if trace.batch.anchor[0] == UNKNOWN:
        messages.append(describe_unknown_item(catalogue, request["item_id"]))
    offered_ids = trace.offered.item_id if trace.offered else ()
    for name, item_ids in (
        ("exclude", get_excluded_ids(trace.request)[0]),
        ("candidates", offered_ids),
    ):
        unknown_ids = [item_id for item_id in item_ids if item_id not in catalogue.ids.codes]
        if unknown_ids:
            messages.append(
                f"The catalogue lacks {len(unknown_ids):,} of the {len(item_ids):,} ids in {name}. "
                + describe_unknown_item(catalogue, unknown_ids[0])
            )
    return messages


def describe_unknown_item(catalogue: Catalogue, item_id: str) -> str:
    """Return a message that suggests the item whose id or name is closest to `item_id`."""
    message = f"The release has no item {item_id!r}."
    items = catalogue.items.select("item_id", "name")
    match = _find_closest(item_id, pl.concat([items["item_id"], items["name"].drop_nulls()]))
    if match is None:
        return message
    matching_id, name = items.filter(pl.any_horizontal(pl.all() == match)).row(0)
    return f"{message} Did you mean {matching_id!r}{f' ({name})' if name else ''}?"


def _read_posted_events(trace: ListTrace) -> pl.DataFrame:
    recent, [visitor_id] = trace.recent(trace.offers), get_visitor_ids(trace.request)
    if not recent or visitor_id is None:
        return pl.DataFrame(schema=EVENT_SCHEMA)
    nulls = [None] * len(recent["time"])
    events = pl.DataFrame({name: recent.get(name, nulls) for name in EVENT_SCHEMA}, EVENT_SCHEMA)
    is_own = np.array([owner == visitor_id for owner in get_visitor_ids(recent)], bool)
    target_name = EVENT_NAMES[trace.engine.catalogue.target]
    events = events.filter(is_own).with_columns(pl.col("event_type").fill_null(target_name))
    return events.filter(pl.col("time") < int(trace.batch.time[0]))


def _suggest_value(text: str, values: pl.Series) -> str:
    match = _find_closest(text, values)
    return "" if match is None else f" Did you mean {match!r}?"


def _find_closest(text: str, values: pl.Series) -> str | None:
    """Return the one of `values` that is most like `text`, or None if none is close.

    Polars makes a shortlist by shared bigrams, because difflib would hold the GIL for seconds.
    """
    text, key = text.lower(), pl.col("key")
    bigrams = sorted({text[index : index + 2] for index in range(len(text))})
    shared_count = pl.sum_horizontal(key.str.contains(each, literal=True) for each in bigrams)
    overlap = shared_count / (key.str.len_chars() + len(text))
    table = pl.DataFrame({"key": values.str.to_lowercase(), "value": values})
    shortlist = dict(table.top_k(SHORTLIST_SIZE, by=[overlap, "value"]).rows())
    matches = get_close_matches(text, shortlist, n=1)
    return shortlist[matches[0]] if matches else None
