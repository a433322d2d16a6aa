"""The bodies of the service's requests and responses."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from math import isfinite
from typing import Annotated, Any, Literal, Self

import polars as pl
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from travel_dagster.dataset.schema import NUMBER, RANGES, YEARS, Event
from travel_dagster.dataset.stays import STAY_FIELDS, parse_stays
from travel_dagster.engine.page import MAX_OFFSET
from travel_dagster.errors import TravelError

MAX_TEXT_LENGTH = 250
"""In characters, so that an id stays within the readers' limit of 1,000 bytes."""
MAX_ITEM_COUNT = 10_000
MAX_PRICE = RANGES["price"][1]


def _coerce_to_text(value: Any) -> Any:
    """As in a file, 1024 and 1024.0 become "1024", and blank text becomes None."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) in (str, int, float):
        return str(value).strip() or None
    return value


def validate_year(timestamp: date) -> date:
    if not YEARS[0] <= timestamp.year < YEARS[1]:
        raise ValueError(f"the year must be from {YEARS[0]} to {YEARS[1] - 1}")
    return timestamp


def _build_range_field(column: str) -> Any:
    minimum, maximum = RANGES[column]
    return Field(default=None, ge=minimum, le=maximum)


ShortText = Annotated[str, StringConstraints(max_length=MAX_TEXT_LENGTH)]
Id = Annotated[ShortText, BeforeValidator(_coerce_to_text)]
OptionalText = Annotated[ShortText | None, BeforeValidator(_coerce_to_text)]
Day = Annotated[date | None, BeforeValidator(_coerce_to_text)]
Timestamp = Annotated[datetime, AfterValidator(validate_year)]


class Message(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False, use_attribute_docstrings=True)


def parse_fields(
    fields: Mapping[str, Any] | None,
    column_types: Mapping[str, pl.DataType],
    ignored_fields: set[str],
) -> dict[str, Any]:
    """Return the `fields` in `column_types`, typed, and add the others to `ignored_fields`."""
    fields = fields or {}
    ignored_fields.update(fields.keys() - column_types.keys())
    return {
        name: (_parse_number if column_types[name] == NUMBER else _parse_text)(name, value)
        for name, value in fields.items()
        if name in column_types
    }


def _parse_number(name: str, value: Any) -> float | None:
    value = _coerce_to_text(value)
    if value is None:
        return None
    with suppress(TypeError, ValueError):
        if isfinite(float(value)):
            return float(value)
    raise TravelError(f"{name} must be a number.")


def _parse_text(name: str, value: Any) -> str | None:
    text = str(value).lower() if isinstance(value, bool) else _coerce_to_text(value)
    if text is None:
        return None
    # An unpaired surrogate is valid JSON, but cannot be encoded.
    with suppress(UnicodeError):
        if isinstance(text, str) and len(text) <= MAX_TEXT_LENGTH and text.encode():
            return text
    raise TravelError(f"{name} must be text of up to {MAX_TEXT_LENGTH} characters.")


class VisitorMessage(Message):
    """The fields that requests and events have in common."""

    user_id: OptionalText = None
    """A placeholder such as `guest` counts as no user."""
    session_id: OptionalText = None
    """Without a user, it identifies the visitor for history, attribution and A/B tests."""
    timestamp: Timestamp | None = None
    """By default now. Without an offset it is in the project's time zone."""
    city: OptionalText = None
    """The city being browsed."""
    lat: float | None = _build_range_field("lat")
    """The visitor's location."""
    lon: float | None = _build_range_field("lon")
    query: OptionalText = None
    check_in: Day = None
    """The first night of the stay, or the day of a visit."""
    check_out: Day = None
    """The day after the last night. By default the stay is one night."""
    guests: float | None = _build_range_field("guests")
    """The size of the party."""

    @model_validator(mode="after")
    def _validate_coordinates(self) -> Self:
        if (self.lat is None) != (self.lon is None):
            raise ValueError("give both lat and lon, or neither")
        return self

    @model_validator(mode="after")
    def _validate_stay(self) -> Self:
        if self.model_fields_set.isdisjoint(STAY_FIELDS):
            return self
        try:
            parse_stays({"time": [0]} | {name: [vars(self).get(name)] for name in STAY_FIELDS})
        except TravelError as error:
            raise ValueError(str(error).removesuffix(".")) from None
        return self


class Candidate(Message):
    """One of your own items. Extra fields are its logged features."""

    item_id: Id
    position: float | None = _build_range_field("position")
    """Its position in your own ranking, from 1. By default, the order of the array."""

    @model_validator(mode="before")
    @classmethod
    def _wrap_bare_id(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"item_id": value}


class RecommendRequest(VisitorMessage):
    """Every field is optional. Extra fields are the project's declared context."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"user_id": "u1", "city": "Beijing", "k": 10}]}
    )

    request_id: OptionalText = None
    """By default a new id. Your own must be unique, because it is the key of the served log."""
    home_city: OptionalText = None
    """By default the profile's."""
    age: float | None = _build_range_field("age")
    item_id: OptionalText = None
    """The item that the request is about, such as the page being read."""
    category: OptionalText = None
    """Offer only this category."""
    tag: OptionalText = None
    """Offer only items with this tag."""
    min_price: float | None = _build_range_field("min_price")
    """Offer only items whose mean nightly price for the stay is at least this."""
    max_price: float | None = _build_range_field("max_price")
    """Offer only items whose mean nightly price for the stay is at most this."""
    scenario: OptionalText = None
    strategy: OptionalText = None
    """Overrides the scenario's routing, and keeps the request out of A/B tests."""
    k: int | None = Field(default=None, ge=1)
    """The length of the list. By default 10."""
    offset: int | None = Field(default=None, ge=0, le=MAX_OFFSET)
    """The number of items to skip at the head of the list, for a later page."""
    exclude: list[Id] | None = Field(default=None, max_length=MAX_ITEM_COUNT)
    """Ids not to offer, such as those that the page shows already."""
    candidates: list[Candidate] | None = Field(default=None, max_length=MAX_ITEM_COUNT)
    """Your own items to rerank, in place of recall: objects or bare ids."""


class PostedEvent(VisitorMessage):
    """A row of the events table. Extra fields are the project's declared context."""

    item_id: OptionalText = None
    event_type: Literal[tuple(Event.__members__)] | None = None  # type: ignore[valid-type]
    """Required, unless the project's log has one type or the event is only a query."""
    event_id: OptionalText = None
    """Makes a retry count once. Without it, a timestamp does the same."""
    request_id: OptionalText = None
    """The list that led to the event. By default the visitor's latest that showed the item."""
    deal_id: OptionalText = None
    dwell_seconds: float | None = _build_range_field("dwell_seconds")
    price: float | None = Field(default=None, ge=-MAX_PRICE, le=MAX_PRICE)
    """Only that of a refund can be negative."""
    rating: float | None = _build_range_field("rating")
    review_text: str | None = Field(default=None, max_length=100_000)

    @model_validator(mode="after")
    def _validate_event(self) -> Self:
        if not (self.user_id or self.session_id):
            raise ValueError("give a user_id or a session_id")
        is_search = self.query and self.event_type in (None, "search")
        if not (self.item_id or self.deal_id or is_search):
            raise ValueError("give an item_id, a deal_id, or for a search a query")
        if self.price is not None and self.price < 0:
            if self.event_type != "refund":
                raise ValueError("price can be negative only if event_type is refund")
            self.price = -self.price
        return self


def _unwrap_events(body: Any) -> Any:
    return body.get("events", [body]) if isinstance(body, dict) else body


EventBatch = Annotated[list[PostedEvent], BeforeValidator(_unwrap_events)]


class RecommendedItem(BaseModel):
    item_id: str
    rank: int
    score: float
    sources: list[str]
    reason: str


class RecommendResponse(BaseModel, use_attribute_docstrings=True):
    request_id: str
    scenario: str
    strategy: str
    release: str
    offers: Literal["places", "deals"]
    """What the ids of the items refer to."""
    items: list[RecommendedItem]
    degraded: list[str]
    """The components and features that this list had to do without. Normally empty."""
    ignored: list[str]
    """The fields of the request that were not used."""


class EventsResponse(BaseModel, use_attribute_docstrings=True):
    accepted: int
    """The number of new events, which are now on disk."""
    duplicates: int
    degraded: list[str]
    ignored: list[str]


class HealthResponse(BaseModel):
    status: Literal["ok", "degraded"]
    release: str
    problems: list[str]


class ErrorResponse(BaseModel):
    detail: str


def format_validation_error(errors: Sequence[Any]) -> str:
    """Describe the first of Pydantic's `errors`, without quoting the input, which can be huge."""
    error = errors[0]
    if error["type"] == "json_invalid":
        return f"The body is not valid JSON: {error['ctx']['error']}."
    location = ".".join(str(part) for part in error["loc"] if part != "body")
    return f"{location or 'body'}: {error['msg'].removeprefix('Value error, ')}."
