"""The debug page: its form, and the requests that the form describes."""

import json
import re
import threading
from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from pydantic import ValidationError

from travel_dagster.dataset.clock import to_datetime, to_time
from travel_dagster.errors import TravelError
from travel_dagster.release.past_releases import find_release_name
from travel_dagster.release.request_inputs import list_unknown_values, read_history
from travel_dagster.service.answering import trace_request
from travel_dagster.service.debug_map import compute_map_layout
from travel_dagster.service.debug_panel import build_panel, describe_request
from travel_dagster.service.logged_request import LoggedRequest, find_request
from travel_dagster.service.messages import RecommendRequest, format_validation_error
from travel_dagster.service.replay import load_past_state, restore_request
from travel_dagster.service.request import ParsedRequest, parse_request
from travel_dagster.service.service import Service

MAX_CHOICES = 500
PAGE_FIELDS = {"token", "against", "why", "submit"}
"""The parameters of the page that are no fields of a request."""
USER_DATA_FIELDS = {"user_id", "session_id", "request_id"}
TOKEN_REQUIRED = (
    "The data of a user, a session or a served request needs a token. "
    "Open the link to this page that `travel-dagster serve` printed."
)
_page_lock = threading.Lock()
"""Pages are built one at a time, so that they cannot starve live requests."""


def render_debug_page(
    service: Service, query: dict[str, str], allow_user_data: bool
) -> tuple[str, int]:
    """Return the page for `query` and its status code. The request is not logged or counted."""
    state = service.state
    query = {name: value.strip() for name, value in query.items() if value.strip()}
    results: dict[str, Any] = {"form": query}
    error, status_code = None, 200
    try:
        if not allow_user_data and query.keys() & USER_DATA_FIELDS:
            error, status_code = TOKEN_REQUIRED, 403
        elif query.keys() - {"token"}:
            with _page_lock:
                results |= _build_results(service, query)
    except ValidationError as validation_error:
        error, status_code = format_validation_error(validation_error.errors()), 422
    except TravelError as caller_error:
        error, status_code = str(caller_error), 422
    catalogue = state.release.places.catalogue
    page = _load_template().render(
        form=defaultdict(str, results.pop("form")),
        query=query,
        results=results,
        error=error,
        problems=service.get_health().problems,
        release=state.release.name,
        simulated=state.config.simulated,
        scenarios=list(state.recommender.scenarios),
        strategies=list(state.release.strategies),
        request_fields=[*RecommendRequest.model_fields, *state.context_types],
        choices={
            "city": catalogue.vocabularies["city"].values[:MAX_CHOICES],
            "category": catalogue.categories.vocabulary.values[:MAX_CHOICES],
            "tag": state.tag_names,
        },
    )
    return page, status_code


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("debug.html")


def _build_results(service: Service, query: dict[str, str]) -> dict[str, Any]:
    results: dict[str, Any] = {}
    if "request_id" in query:
        service.recent_events.flush_lists()
        logged = find_request(query["request_id"], service.recent_events.journal, service.log)
        request, warnings = restore_request(logged, service.state, service.recent_events)
        results = {"served": logged, "form": query | _fill_form(logged, request)}
    else:
        request, warnings = _parse_form(service, query)
    requests = [request]
    if "against" in query:
        strategy = request.state.release.resolve_strategy(query["against"])
        requests.append(replace(request, strategy=strategy))
    traces = [trace_request(service.recent_events, each) for each in requests]
    panels = [build_panel(request, *pair, query.get("why")) for pair in traces]
    list_trace, _ = traces[0]
    position = request.fields["lat"], request.fields["lon"]
    return results | {
        "release": request.state.release.name,
        "warnings": warnings + list_unknown_values(list_trace),
        "facts": describe_request(list_trace),
        "history": read_history(list_trace) if request.visitor_id else None,
        "panels": panels,
        "map": compute_map_layout([panel["entries"] for panel in panels], *position),
    }


def _parse_form(service: Service, query: dict[str, str]) -> tuple[ParsedRequest, list[str]]:
    """Return the request in `query`, for the release that was live at its time, with warnings."""
    fields: dict[str, Any] = {name: query[name] for name in query.keys() - PAGE_FIELDS}
    for name in fields.keys() & {"exclude", "candidates"}:
        fields[name] = _parse_list(name, fields[name])
    body = RecommendRequest.model_validate(fields)
    state = service.state
    warnings: list[str] = []
    if body.timestamp:
        time = to_time(body.timestamp, state.config.timezone)
        release_name = find_release_name(service.loader.project, time)
        state, warnings = load_past_state(state, release_name, time, service.recent_events)
    return parse_request(body, state, service.config.max_k), warnings


def _parse_list(name: str, text: str) -> Any:
    """Parse a JSON array, or ids that are separated by commas or line breaks."""
    if not text.startswith("["):
        return [item_id for item_id in re.split(r"[,\r\n]", text) if item_id.strip()]
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TravelError(f"{name} is not valid JSON: {error}.") from None


def _fill_form(logged: LoggedRequest, request: ParsedRequest) -> dict[str, str]:
    """Return the form's values for a served request, so that it can be varied."""
    fields = logged.fields | {
        "timestamp": to_datetime(logged.fields["time"], request.state.config.timezone).isoformat(),
        "strategy": logged.served_strategy,
        "k": logged.k,
    }
    if logged.candidates is not None:
        fields["candidates"] = [{"item_id": key} | row for key, row in logged.candidates.items()]
    return {
        name: json.dumps(value, ensure_ascii=False) if isinstance(value, list) else str(value)
        for name, value in fields.items()
        if value is not None
    }
