"""From a parsed request to its reply, for live traffic and for debugging alike."""

import sqlite3
from functools import partial

from travel_dagster.release.list_trace import ListTrace
from travel_dagster.release.live_experiments import answer_with_experiments
from travel_dagster.release.recommender import RecentEventLoader, Recommender, Reply
from travel_dagster.service.breakers import RequestTrace
from travel_dagster.service.events import build_recent_columns
from travel_dagster.service.recent_events import RecentEventStore
from travel_dagster.service.request import ParsedRequest


def read_recent_events(
    store: RecentEventStore, request: ParsedRequest, trace: RequestTrace
) -> RecentEventLoader:
    read_events = partial(store.read_history, "events", request.visitor_id, trace)
    try:
        events = trace.time_stage("recent", read_events)
    except sqlite3.Error:
        events = []
        trace.mark_degraded("recent events")
    return partial(build_recent_columns, request.state.release, events)


def answer_request(request: ParsedRequest, recent: RecentEventLoader, trace: RequestTrace) -> Reply:
    """Compute the list for `request`, without logging or counting it."""
    recommender = request.state.recommender
    answer = Recommender.answer if trace.is_fallback else answer_with_experiments
    with trace.activate():
        [reply] = answer(
            recommender, request.columns, recent, request.offered, request.strategy, request.k
        )
    if reply.route.absent:
        trace.mark_degraded(f"strategy:{reply.route.absent}")
    for feature in reply.missing_features:
        trace.mark_degraded(f"feature:{feature}")
    return reply


def trace_request(
    store: RecentEventStore, request: ParsedRequest
) -> tuple[ListTrace, RequestTrace]:
    """Answer `request` for an explanation. The state of the breakers does not change."""
    trace = RequestTrace(is_debug=True)
    recent = read_recent_events(store, request, trace)
    answer = partial(answer_request, request, recent, trace)
    # Tracing calls the sources again, so it needs the breakers too.
    with trace.activate():
        list_trace = ListTrace(
            request.state.recommender, request.columns, recent, request.offered, request.k, answer
        )
    if trace.degraded:
        list_trace.warnings.append(f"The list was made without {', '.join(trace.degraded)}.")
    list_trace.warnings += dict.fromkeys(trace.debug_errors)
    route = list_trace.reply.route
    if route.label != route.strategy:
        list_trace.warnings.append(
            f"The list interleaves {route.label}. A missing item is explained for "
            f"{route.strategy}. Name the other strategy to see its own list."
        )
    if request.is_erased_user:
        list_trace.warnings.append("This user was erased, and is answered as anonymous.")
    if request.ignored_fields:
        names = ", ".join(sorted(request.ignored_fields))
        list_trace.warnings.append(f"These fields were ignored: {names}.")
    return list_trace, trace
