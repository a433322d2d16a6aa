"""The values that the debug page shows of one strategy's list."""

from typing import Any

import numpy as np

from travel_dagster.dataset.geo import compute_distance_km
from travel_dagster.engine.page import Entry
from travel_dagster.engine.scenarios import Part
from travel_dagster.errors import TravelError
from travel_dagster.lists import take
from travel_dagster.rank.features.incoming import get_incoming_positions
from travel_dagster.release.explanation import explain_item
from travel_dagster.release.list_trace import ListTrace
from travel_dagster.service.breakers import RequestTrace
from travel_dagster.service.request import ParsedRequest

MAX_REMOVED_ITEMS = 30


def describe_request(list_trace: ListTrace) -> dict[str, Any]:
    """Return what the engine inferred from the request's fields."""
    batch = list_trace.batch
    city_codes = np.concatenate([batch.city, batch.home, batch.located_city])
    browsed_city, home_city, located_city = batch.catalogue.vocabularies["city"].decode(city_codes)
    return {
        "scenario": list_trace.reply.route.scenario,
        "browsing": browsed_city,
        "home": home_city,
        "located in": located_city,
        "counts as": "local" if batch.local[0] else "visitor",
    }


def build_panel(
    request: ParsedRequest, list_trace: ListTrace, trace: RequestTrace, why_item_id: str | None
) -> dict[str, Any]:
    """Return the list of `list_trace`, its removed items, and the outcome of `why_item_id`."""
    entries = list_trace.reply.entries
    panel = {
        "route": list_trace.reply.route,
        "warnings": list_trace.warnings,
        "milliseconds": {stage: 1000 * seconds for stage, seconds in trace.stage_seconds.items()},
        "candidate_count": sum(len(step.answer.scores) for step in list_trace.steps),
        "entries": [
            _describe_entry(list_trace, entry) | {"reason": request.get_reason(entry)}
            for entry in entries
        ],
        "empty_reason": None if entries else list_trace.describe_empty_list(),
        "removed": _describe_removed_items(list_trace),
    }
    if why_item_id:
        try:
            explanation = explain_item(list_trace, why_item_id)
            panel["why"] = _get_attributes(list_trace, why_item_id) | vars(explanation)
        except TravelError as error:
            panel["why_error"] = str(error)
    return panel


def _describe_entry(list_trace: ListTrace, entry: Entry) -> dict[str, Any]:
    candidates = entry.step.answer.candidates
    is_offered = list_trace.offered is not None
    # An explored item is ranked as a candidate, outside any part.
    has_parts = candidates.offered_indices is None and list_trace.scenario.parts != (Part(),)
    return {
        **_get_attributes(list_trace, entry.item_id),
        **vars(explain_item(list_trace, entry.item_id)),
        "distance": _format_distance(list_trace, entry),
        "marks": list_trace.list_marks(entry),
        "part": list_trace.get_part_name(entry.step.part) if has_parts else None,
        "incoming": get_incoming_positions(candidates)[entry.origin] if is_offered else None,
    }


def _get_attributes(list_trace: ListTrace, item_id: str) -> dict[str, Any]:
    """Return the catalogue's columns for `item_id`. They are null for an unknown candidate."""
    catalogue = list_trace.engine.catalogue
    table = catalogue.items.select("name", "category", "city", "lat", "lon")
    item = catalogue.ids.codes.get(item_id)
    return dict.fromkeys(table.columns) if item is None else table.row(item, named=True)


def _format_distance(list_trace: ListTrace, entry: Entry) -> str | None:
    engine, batch = list_trace.engine, entry.step.answer.candidates.pairs.batch
    if np.isfinite(batch.focus).all():
        origin, origin_name = batch.focus, "the item" if batch.anchor[0] >= 0 else "the user"
    else:
        origin, origin_name = take(engine.eligibility.centres, batch.city), "the centre"
    point = take(engine.catalogue.points, engine.catalogue.ids.encode([entry.item_id]))
    [distance] = compute_distance_km(point, origin)
    return f"{distance:.1f} km from {origin_name}" if np.isfinite(distance) else None


def _describe_removed_items(list_trace: ListTrace) -> list[dict[str, Any]]:
    """Return each filter's name, the number of items that it removed, and the first of them."""
    return [
        {
            "name": name,
            "count": len(sources_by_item),
            "rows": [
                {"item_id": item_id, "sources": sources} | _get_attributes(list_trace, item_id)
                for item_id, sources in list(sources_by_item.items())[:MAX_REMOVED_ITEMS]
            ],
        }
        for name, sources_by_item in list_trace.list_removed_items().items()
    ]
