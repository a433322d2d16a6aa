"""The route `POST /availability`, which changes the live calendar."""

from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any, Self

from fastapi import Body, FastAPI
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from travel_dagster.dataset.availability import CLOSED, OPEN, UNSTATED
from travel_dagster.dataset.clock import EPOCH, to_time
from travel_dagster.errors import TravelError
from travel_dagster.project.live_calendar import Update
from travel_dagster.service.events import MAX_CLOCK_SKEW
from travel_dagster.service.messages import MAX_PRICE, Id, Message, Timestamp, validate_year
from travel_dagster.service.request import get_current_time
from travel_dagster.service.service import Service
from travel_dagster.service.state import ServingState

MAX_DATE_COUNT = 1100
"""Three years. Each new date takes memory for every item."""
EXAMPLE_ROW = {"item_id": "beijing-0", "date": "2026-03-14", "available": 0}


class AvailabilityRow(Message):
    """A row of the availability table. A field that is left out keeps its value."""

    item_id: Id
    date: Annotated[date, AfterValidator(validate_year)]
    """The night, named by the day on which it begins."""
    available: float | bool | None = None
    """A flag, or the number of units that are left."""
    price: float | None = Field(default=None, ge=0, le=MAX_PRICE)
    """The price of that night."""
    valid_from: Timestamp | None = None
    """When the change happened. By default now. An older row never replaces a newer one."""

    @model_validator(mode="after")
    def _validate_content(self) -> Self:
        if self.available is None and self.price is None:
            raise ValueError("give available, price or both")
        return self


class AvailabilityResponse(BaseModel, use_attribute_docstrings=True):
    accepted: int
    """The number of rows that are now on disk and in effect."""
    outdated: int
    """The number of rows whose `valid_from` precedes that of an earlier post for their night."""
    unknown_items: list[str]
    """The ids that the release does not know. Their rows are kept all the same."""
    ignored: list[str]


def _unwrap_rows(body: Any) -> Any:
    return body.get("availability", [body]) if isinstance(body, dict) else body


AvailabilityBatch = Annotated[list[AvailabilityRow], BeforeValidator(_unwrap_rows)]


def add_availability_route(app: FastAPI, service: Service) -> None:
    @app.post("/availability")
    def update_availability(
        rows: Annotated[AvailabilityBatch, Body(examples=[[EXAMPLE_ROW]])],
    ) -> AvailabilityResponse:
        """Change the calendar by one row, an array of rows, or `{"availability": [...]}`.

        All rows or none are stored. They apply to the next request, in every process.
        """
        return store_rows(rows, service.state)


def store_rows(rows: Sequence[AvailabilityRow], state: ServingState) -> AvailabilityResponse:
    date_count = len({row.date for row in rows})
    if date_count > MAX_DATE_COUNT:
        raise TravelError(
            f"The rows have {date_count:,} distinct dates, and the limit is {MAX_DATE_COUNT:,}. "
            "Post only the nights that can be booked now."
        )
    arrival_time, release = get_current_time(), state.release
    updates = [_encode_row(row, arrival_time, state.config.timezone) for row in rows]
    accepted_count = release.calendar.updates.write(updates)
    # Applying the rows here spares the next request that work.
    release.calendar.load_calendar()
    return AvailabilityResponse(
        accepted=accepted_count,
        outdated=len(rows) - accepted_count,
        unknown_items=sorted(
            {row.item_id for row in rows if row.item_id not in release.places.catalogue.ids.codes}
        ),
        ignored=sorted({name for row in rows for name in row.model_extra or ()}),
    )


def _encode_row(row: AvailabilityRow, arrival_time: int, timezone: str) -> Update:
    change_time = to_time(row.valid_from, timezone) if row.valid_from else arrival_time
    if change_time > arrival_time + MAX_CLOCK_SKEW:
        raise TravelError(
            f"valid_from {row.valid_from} is in the future, but a posted row applies at once. "
            "Post it when it holds, or put it in the availability table."
        )
    state = UNSTATED if row.available is None else OPEN if row.available > 0 else CLOSED
    night = (row.date - EPOCH.date()).days
    return row.item_id, night, min(change_time, arrival_time), state, row.price
