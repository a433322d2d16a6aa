"""What the service keeps of a request, so that it can be looked up and answered again."""

from dataclasses import dataclass
from typing import Any, Self

import polars as pl
from pydantic_core import from_json, to_json

from travel_dagster.errors import TravelError
from travel_dagster.release.recommender import Reply
from travel_dagster.service.events import drop_null_fields
from travel_dagster.service.history import Row
from travel_dagster.service.journal import Journal
from travel_dagster.service.messages import RecommendRequest
from travel_dagster.service.request import ENGINE_FIELDS, CandidateFeatures, ParsedRequest
from travel_dagster.service.served_log import ServedLog


def format_request(request: ParsedRequest, reply: Reply) -> str:
    """Return the JSON text that the log's column `request` holds."""
    content = {
        "fields": drop_null_fields(request.fields),
        "candidates": request.candidates,
        "strategy": request.strategy,
        "k": request.k,
        "item_ids": [entry.item_id for entry in reply.entries],
    }
    return to_json(content).decode()


@dataclass(frozen=True)
class LoggedRequest:
    """The first four attributes are those of `ParsedRequest`. The others describe the response."""

    fields: dict[str, Any]
    candidates: CandidateFeatures | None
    strategy: str | None
    k: int
    item_ids: list[str]
    release: str
    served_strategy: str
    degraded: str | None

    @classmethod
    def from_row(cls, row: Row) -> Self:
        """Restore a request from a row of the journal's lists or of the log's `requests`."""
        content = from_json(row["request"])
        # Validation restores the types that JSON lacks, such as dates.
        body = RecommendRequest.model_validate(content["fields"])
        content["fields"] |= {name: getattr(body, name) for name in ENGINE_FIELDS}
        return cls(
            **content,
            release=row["release"],
            served_strategy=row["strategy"],
            degraded=row.get("degraded"),
        )


def find_request(request_id: str, journal: Journal, log: ServedLog) -> LoggedRequest:
    """Return the first request with `request_id`. Raise `TravelError` if there is none."""
    # The journal is read first, because rows move from it to the log.
    rows = journal.find_unlogged_lists(request_id)
    paths = log.list_files("requests")
    if paths:
        scans = [pl.scan_parquet(path, glob=False).drop("timestamp") for path in paths]
        matches = pl.concat(scans, how="diagonal").filter(request_id=request_id)
        rows = matches.collect().to_dicts() + rows
    for row in rows:
        if row.get("request"):
            return LoggedRequest.from_row(row)
    raise TravelError(
        f"No served request has the id {request_id!r}. A request that another host answered can "
        "be looked up once that host has written the log, which it does every service.log_minutes."
    )
