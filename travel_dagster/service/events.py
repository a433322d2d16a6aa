"""Posted events: from a request body to a stored row, and from rows to the engine's input."""

import uuid
from collections.abc import Sequence

import polars as pl

from travel_dagster.dataset.clock import MINUTE, to_time
from travel_dagster.dataset.encoding import MAX_CLICK_DELAY
from travel_dagster.dataset.requests import Columns, with_time
from travel_dagster.dataset.schema import Event, with_visitor_ids
from travel_dagster.errors import TravelError
from travel_dagster.project.release import Release
from travel_dagster.release.recommend import convert_recent_events
from travel_dagster.service.history import Row
from travel_dagster.service.messages import PostedEvent, parse_fields
from travel_dagster.service.state import ServingState
from travel_dagster.store.fingerprint import fingerprint

MAX_CLOCK_SKEW = 5 * MINUTE
_ENGINE_SCHEMA = {
    "user_id": pl.String,
    "session_id": pl.String,
    "item_id": pl.String,
    "time": pl.Int64,
    "event_type": pl.String,
    "dwell_seconds": pl.Float64,
    "rating": pl.Float64,
    "query": pl.String,
    "deal_id": pl.String,
    "price": pl.Float64,
    "guests": pl.Float64,
    "check_in": pl.String,
    "check_out": pl.String,
}


def drop_null_fields(row: Row) -> Row:
    return {name: value for name, value in row.items() if value is not None}


def parse_event(
    event: PostedEvent, state: ServingState, arrival_time: int, ignored_fields: set[str]
) -> Row:
    """Return the row to store for `event`, and add its unknown fields to `ignored_fields`."""
    fields = {name: getattr(event, name) for name in PostedEvent.model_fields}
    fields |= parse_fields(event.model_extra, state.context_types, ignored_fields)
    timestamp = fields.pop("timestamp")
    timezone = state.config.timezone
    event_time = to_time(timestamp, timezone) if timestamp else arrival_time
    if event_time > arrival_time + MAX_CLOCK_SKEW:
        raise TravelError(
            f"The timestamp {timestamp} is in the future. Without an offset it is in {timezone}."
        )
    event_type = event.event_type or _get_default_event_type(event, state)
    row = drop_null_fields(fields | {"event_type": event_type, "time": event_time})
    event_id = event.event_id or (
        fingerprint(sorted(row.items())) if timestamp else uuid.uuid4().hex
    )
    # A caller's clock that runs ahead must not hide the event from the next request.
    return row | {"event_id": event_id, "time": min(event_time, arrival_time)}


def _get_default_event_type(event: PostedEvent, state: ServingState) -> str:
    """Return the type of an event that has no `event_type`, if only one is possible."""
    if not (event.item_id or event.deal_id):
        return Event.search.name
    for name, value in (event.model_extra or {}).items():
        if name not in state.context_types and str(value) in Event.__members__:
            raise TravelError(f"event_type is missing. Rename the field {name[:50]!r} to it.")
    if len(state.event_types) > 1:
        raise TravelError(
            "event_type is required, because the project's log has several types: "
            f"{', '.join(state.event_types)}."
        )
    return Event(state.release.places.target).name


def annotate_click(event: Row, served_lists: Sequence[Row]) -> Row:
    """Give a view of a recently shown item the field `click`: the list, and the items above it."""
    if event["event_type"] != "view":
        return event
    by_preference = sorted(
        served_lists, key=lambda row: (row["request_id"] != event.get("request_id"), -row["time"])
    )
    for served_list in by_preference:
        item_ids = [item["item_id"] for item in served_list["items"]]
        in_window = 0 <= event["time"] - served_list["time"] <= MAX_CLICK_DELAY
        if in_window and served_list["offers"] == "places" and event.get("item_id") in item_ids:
            items_above = item_ids[: item_ids.index(event["item_id"])]
            return event | {"click": {"list": served_list["request_id"], "above": items_above}}
    return event


def build_recent_columns(release: Release, events: Sequence[Row], offers: str) -> Columns | None:
    """Return `events` and their skips as the engine for `offers` reads them."""
    if not events:
        return None
    rows = [*events, *_derive_skips(events)]
    if offers == "places" and all("item_id" in row or "deal_id" not in row for row in events):
        return _to_engine_columns(rows)
    return convert_posted_events(release, rows, offers).to_dict(as_series=False)


def convert_posted_events(release: Release, events: Sequence[Row], offers: str) -> pl.DataFrame:
    """Return `events` as `convert_recent_events` gives them, with `time` for `timestamp`."""
    timestamp = pl.col("time").cast(pl.Datetime("us"))
    table = pl.DataFrame(_to_engine_columns(events), _ENGINE_SCHEMA).with_columns(
        timestamp=timestamp
    )
    return with_time(convert_recent_events(release, with_visitor_ids(table), offers))


def _to_engine_columns(events: Sequence[Row]) -> Columns:
    return {name: [row.get(name) for row in events] for name in _ENGINE_SCHEMA}


def _derive_skips(events: Sequence[Row]) -> list[Row]:
    """As in training, return the unclicked items above each list's lowest click, at its time."""
    clicks = [event for event in events if "click" in event]
    clicks.sort(key=lambda event: (len(event["click"]["above"]), -event["time"]))
    clicked_items = {(event["click"]["list"], event["item_id"]) for event in clicks}
    lowest_clicks = {event["click"]["list"]: event for event in clicks}
    return [
        {name: click.get(name) for name in ("user_id", "session_id", "time")}
        | {"item_id": item_id, "event_type": "skip"}
        for request_id, click in lowest_clicks.items()
        for item_id in click["click"]["above"]
        if (request_id, item_id) not in clicked_items
    ]
