"""A served request, answered again by the release that served it."""

from contextlib import closing
from dataclasses import replace

from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release
from travel_dagster.release.list_trace import ListTrace
from travel_dagster.release.past_releases import load_past_release
from travel_dagster.service.answering import answer_request, read_recent_events, trace_request
from travel_dagster.service.breakers import RequestTrace
from travel_dagster.service.logged_request import LoggedRequest, find_request
from travel_dagster.service.posted_orders import PostedOrders
from travel_dagster.service.recent_events import RecentEventStore
from travel_dagster.service.request import ParsedRequest
from travel_dagster.service.served_log import ServedLog
from travel_dagster.service.state import ServingState, build_state


def load_past_state(
    live: ServingState, name: str | None, time: int, store: RecentEventStore
) -> tuple[ServingState, list[str]]:
    """Return the state for `load_past_release`, with its warnings."""
    release, warnings = load_past_release(live.release, name, time)
    if release is live.release:
        return live, warnings
    state = build_state(release, live.config, live.erased_users).with_config(live.config)
    PostedOrders(store).update_feeds(state)
    return state, warnings


def restore_request(
    logged: LoggedRequest, live: ServingState, store: RecentEventStore
) -> tuple[ParsedRequest, list[str]]:
    """Return `logged` for the release and the strategy that served it, with warnings."""
    state, warnings = load_past_state(live, logged.release, logged.fields["time"], store)
    request = ParsedRequest(
        state, logged.fields, logged.candidates, logged.strategy, logged.k, set(), False
    )
    if logged.degraded:
        warnings.append(f"It was served without {logged.degraded.replace('|', ', ')}.")
    trace = RequestTrace(is_debug=True)
    recent = read_recent_events(store, request, trace)
    reply = answer_request(request, recent, trace)
    is_rerouted = reply.route.label != logged.served_strategy
    if is_rerouted and logged.served_strategy in state.release.strategies:
        request = replace(request, strategy=logged.served_strategy)
        reply = answer_request(request, recent, trace)
    if [entry.item_id for entry in reply.entries] != logged.item_ids:
        served_ids = ", ".join(logged.item_ids) or "empty"
        warnings.append(
            f"The replay differs from the served list, which was: {served_ids}. The settings, the "
            "catalogue or the visitor's recent events may have changed since."
        )
    return request, warnings


def trace_served_request(
    project: ProjectFolder, live: Release, request_id: str, strategy: str | None
) -> ListTrace:
    """Look up and replay `request_id` outside the service, with another `strategy` if given."""
    store = RecentEventStore(project)
    with closing(store.journal):
        logged = find_request(request_id, store.journal, ServedLog(project))
        state = build_state(live, project.config, ErasedUsers.load(project.path))
        PostedOrders(store).update_feeds(state)
        request, warnings = restore_request(logged, state, store)
        request = replace(request, strategy=strategy or request.strategy)
        list_trace, _ = trace_request(store, request)
    list_trace.warnings += warnings
    return list_trace
