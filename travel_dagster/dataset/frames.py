"""Candidates and events as the Polars frames, with external ids, that plugins receive."""

import numpy as np
import polars as pl
import polars.selectors as cs

from travel_dagster.dataset.batch import Batch, Pairs
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.log import find_rows_before
from travel_dagster.dataset.schema import SKIP, Event
from travel_dagster.dataset.stays import Stays
from travel_dagster.dataset.vocabulary import UNKNOWN
from travel_dagster.lists import compute_row_indices, concatenate_ranges

MAX_EARLIER_EVENTS = 1000
"""For each request, so that one crawler does not fill the memory."""
EVENT_TYPES = pl.Series([kind.name for kind in Event])
INTERNAL_COLUMNS = cs.matches(r"^(code\..*|exists_from|exists_until|category_confidence)$")


def build_item_frame(catalogue: Catalogue) -> pl.DataFrame:
    """Return the columns of items, the user's own included. Row i is item i."""
    return catalogue.items.drop(INTERNAL_COLUMNS)


def build_request_frame(batch: Batch) -> pl.DataFrame:
    """Return a row for each request of `batch`. A request without an id gets its index."""
    vocabularies, ids = batch.catalogue.vocabularies, batch.external_ids
    request_ids = pl.Series(ids.get("request_id", [None] * len(batch)), dtype=pl.String)
    user_ids = ids["user_id"] if "user_id" in ids else vocabularies["user"].decode(batch.user)
    context = {
        name: vocabularies[f"context.{name}"].decode(values)
        if f"context.{name}" in vocabularies
        else pl.Series(values, nan_to_null=True)
        for name, values in batch.context.items()
    }
    stays = batch.stays or Stays.create_unknown(len(batch))
    columns = {
        "request_id": request_ids.fill_null(pl.int_range(len(batch), eager=True).cast(pl.String)),
        "user_id": pl.Series(user_ids, dtype=pl.String),
        "timestamp": to_timestamps(batch.time, batch.catalogue.timezone),
        "request_city": vocabularies["city"].decode(batch.city),
        "home_city": vocabularies["city"].decode(batch.home),
        "age": pl.Series(batch.age, nan_to_null=True),
        "check_in": _to_dates(stays.check_in),
        "check_out": _to_dates(stays.check_in + stays.nights),
        "guests": pl.Series(stays.guests, nan_to_null=True),
    }
    return _append_columns(pl.DataFrame(columns), pl.DataFrame(context))


def build_candidate_frame(pairs: Pairs) -> pl.DataFrame:
    """Return a row for each of `pairs`: the ids and timestamp, then item and request columns."""
    requests = _get_request_frame(pairs.batch)[pairs.request]
    items = _describe_items(pairs.batch, pairs.item)
    keys = [requests["request_id"], requests["user_id"], items["item_id"], requests["timestamp"]]
    return _append_columns(pl.DataFrame(keys), items, requests)


def build_earlier_event_frame(batch: Batch, requests: np.ndarray) -> pl.DataFrame:
    """Return the events of the user of each of `requests` from strictly before it, oldest first."""
    log, catalogue = batch.log, batch.catalogue
    ends = np.minimum(batch.time[requests], log.end)
    starts, stops = find_rows_before(
        log.offsets, log.columns["time"], batch.log_index[requests], ends
    )
    offsets, rows = concatenate_ranges(np.maximum(starts, stops - MAX_EARLIER_EVENTS), stops)
    is_event = log.columns["kind"][rows] < SKIP
    owners = requests[compute_row_indices(offsets)[is_event]]
    columns = {name: values[rows[is_event]] for name, values in log.columns.items()}
    items = _describe_items(batch, columns["item"])
    events = _get_request_frame(batch)["request_id", "user_id"][owners].with_columns(
        items["item_id"],
        timestamp=to_timestamps(columns["time"], catalogue.timezone),
        event_type=EVENT_TYPES.gather(columns["kind"]),
        is_target=columns["kind"] == catalogue.target,
        dwell_seconds=pl.Series(columns["dwell"], nan_to_null=True),
        query=catalogue.vocabularies["query"].decode(columns["query"]),
    )
    return _append_columns(events, items)


def build_event_frame(data: Dataset) -> pl.DataFrame:
    """Return the counted events with an item, oldest first.

    `city` is the browsed one, else the item's.
    """
    visits, vocabularies = data.visits, data.vocabularies
    return visits.select(
        user_id=vocabularies["user"].decode(visits["user"]),
        item_id=vocabularies["item"].decode(visits["item"]),
        timestamp=to_timestamps(visits["time"], data.timezone),
        event_type=EVENT_TYPES.gather(visits["kind"]),
        is_target=pl.col("kind") == data.target,
        city=vocabularies["city"].decode(visits["city"]),
        home_city=vocabularies["city"].decode(visits["home"]),
    )


def to_timestamps(times: np.ndarray | pl.Series, timezone: str) -> pl.Series:
    """Return `times`, microseconds since the epoch, as datetimes in `timezone`."""
    return pl.Series(times).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(timezone)


def _to_dates(days: np.ndarray) -> pl.Series:
    return pl.Series(days, nan_to_null=True).cast(pl.Int32).cast(pl.Date)


def _get_request_frame(batch: Batch) -> pl.DataFrame:
    return batch.get_or_compute("request frame", lambda: build_request_frame(batch))


def _describe_items(batch: Batch, items: np.ndarray) -> pl.DataFrame:
    """Return the columns of `items`. A caller's item that the catalogue lacks has only its id."""
    codes = pl.Series(items)
    frame = batch.get_or_compute("item frame", lambda: build_item_frame(batch.catalogue))
    frame = frame[codes.set(codes < 0, None)]
    offered_ids = batch.external_ids.get("item_id", ())
    if batch.offered is None or not len(offered_ids) or items.min(initial=0) > UNKNOWN:
        return frame
    ids_by_code = dict(zip(batch.offered.items.tolist(), offered_ids, strict=True))
    ids = codes.replace_strict(ids_by_code, default=None, return_dtype=pl.String)
    return frame.with_columns(pl.col("item_id").fill_null(ids))


def _append_columns(frame: pl.DataFrame, *others: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with the columns of `others`. Of two with one name, the first is kept."""
    for other in others:
        frame = frame.hstack([column for column in other if column.name not in frame.columns])
    return frame
