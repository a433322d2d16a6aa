"""One live request, validated against the release and converted to the engine's input."""

import math
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from travel_dagster.dataset.clock import to_time
from travel_dagster.dataset.requests import CallerCandidates, Columns
from travel_dagster.dataset.schema import get_visitor_id
from travel_dagster.engine.page import Entry
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.recall.base import Source
from travel_dagster.recall.best_sellers import BestSellers
from travel_dagster.recall.home_favourites import HomeFavourites
from travel_dagster.release.candidates import map_candidates
from travel_dagster.release.live_experiments import EXPLORATION_SOURCE
from travel_dagster.service.messages import Candidate, RecommendRequest, parse_fields
from travel_dagster.service.state import ServingState

DEFAULT_LIST_LENGTH = 10
ENGINE_FIELDS = tuple(
    RecommendRequest.model_fields.keys() - {"timestamp", "strategy", "k", "candidates"}
)
CandidateFeatures = dict[str, dict[str, Any]]
"""The logged features of a caller's candidates by item id, in the incoming order."""
REASONS = {
    "pinned": "Featured",
    "back_fill": "A best seller",
    "candidates": Source.reason,
    EXPLORATION_SOURCE: "New here",
}


def get_current_time() -> int:
    """Return the microseconds since the epoch."""
    return time.time_ns() // 1000


def to_request_columns(fields: dict[str, Any]) -> Columns:
    """Return `fields` as a table of one row. Leaving out null fields saves encoding them."""
    return {name: [value] for name, value in fields.items() if value is not None}


def to_caller_candidates(candidates: CandidateFeatures | None) -> CallerCandidates | None:
    if candidates is None:
        return None
    rows = candidates.values()
    feature_names = sorted({name for row in rows for name in row})
    features = {name: [row.get(name) for row in rows] for name in feature_names}
    return CallerCandidates([0] * len(rows), list(candidates), features)


@dataclass(frozen=True)
class ParsedRequest:
    state: ServingState
    fields: dict[str, Any]
    candidates: CandidateFeatures | None
    strategy: str | None
    k: int
    ignored_fields: set[str]
    is_erased_user: bool
    """If true, the request is answered as anonymous and is not logged."""

    @property
    def visitor_id(self) -> str | None:
        return get_visitor_id(self.fields["user_id"], self.fields["session_id"])

    @property
    def columns(self) -> Columns:
        return to_request_columns(self.fields)

    @property
    def offered(self) -> CallerCandidates | None:
        return to_caller_candidates(self.candidates)

    def get_reason(self, entry: Entry) -> str:
        """Return the reason of the top source of `entry`, or one that names the anchor item."""
        part, batch = entry.step.part, entry.step.answer.candidates.pairs.batch
        source = entry.sources[0]
        follows_anchor = part.within_km or (part.sources and entry.origin >= 0)
        if part.around and source != "pinned" and follows_anchor:
            anchor_name = batch.catalogue.items["name"][int(batch.anchor[0])] or "this place"
            if part.within_km and batch.catalogue.has_points:
                return f"Near {anchor_name}"
            return f"Goes well with {anchor_name}"
        engine, _ = self.state.engines[entry.step.strategy.offers]
        reason = REASONS.get(source) or engine.knowledge.sources[source].reason
        # Without a home city, that source falls back on the sales of the browsed city.
        if reason == HomeFavourites.reason and batch.home[0] < 0:
            return BestSellers.reason
        return reason


def parse_request(body: RecommendRequest, state: ServingState, max_k: int) -> ParsedRequest:
    """Raise `TravelError` for every caller error, so that any later error is the service's."""
    if body.k and body.k > max_k:
        raise TravelError(
            f"k can be at most {max_k}. Ask for fewer, or raise service.max_k in travel.toml."
        )
    ignored_fields: set[str] = set()
    fields = {name: getattr(body, name) for name in ENGINE_FIELDS}
    fields |= parse_fields(body.model_extra, state.context_types, ignored_fields)
    if body.exclude and "exclude" in state.context_types:
        raise TravelError("exclude is a context column of this project. Rename that column.")
    fields["request_id"] = body.request_id or secrets.token_hex(16)
    timezone = state.config.timezone
    fields["time"] = to_time(body.timestamp, timezone) if body.timestamp else get_current_time()
    is_erased_user = get_visitor_id(body.user_id, body.session_id) in state.erased_users
    if is_erased_user:
        fields |= {"user_id": None, "session_id": None}
    candidates = None
    if body.candidates is not None:
        candidates = _parse_candidates(body.candidates, state, ignored_fields)
    k = body.k or min(DEFAULT_LIST_LENGTH, max_k)
    request = ParsedRequest(
        state, fields, candidates, body.strategy, k, ignored_fields, is_erased_user
    )
    state.recommender.get_scenarios(request.columns)
    if body.strategy:
        state.release.resolve_strategy(body.strategy)
    if body.tag and body.tag not in state.tag_names:
        hint = (
            format_suggestion(body.tag, state.tag_names) if state.tag_names else "There are none."
        )
        raise TravelError(f"There is no tag {body.tag!r}. {hint}")
    return request


def _parse_candidates(
    candidates: Sequence[Candidate], state: ServingState, ignored_fields: set[str]
) -> CandidateFeatures:
    """As in a file, those without a `position` come last, and the first of an id is kept."""
    rows = [candidate.model_dump(exclude_none=True) for candidate in candidates]
    try:
        mapped_rows = list(map_candidates(state.release, rows))
    except (pl.exceptions.PolarsError, TypeError, ValueError, OverflowError):
        raise TravelError("Each field of candidates must be a number or text.") from None
    mapped_rows.sort(key=lambda row: math.inf if row.get("position") is None else row["position"])
    features_by_item: CandidateFeatures = {}
    for row in mapped_rows:
        item_id = row.pop("item_id")
        row.pop("position", None)
        features = parse_fields(row, state.candidate_types, ignored_fields)
        features_by_item.setdefault(item_id, features)
    return features_by_item
