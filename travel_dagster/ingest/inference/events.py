"""Draft `[tables.events]`, and the tables that can be derived from its columns."""

import re
from collections.abc import Sequence
from pathlib import Path

from travel_dagster.dataset.schema import COLUMNS
from travel_dagster.ingest.file_config import format_source
from travel_dagster.ingest.inference.draft import TableDraft
from travel_dagster.ingest.inference.event_names import SKIP
from travel_dagster.ingest.inference.event_types import EventTypes
from travel_dagster.ingest.inference.further_columns import (
    drop_mixed_currency_price,
    is_code,
    leave_out,
    set_categorical,
)
from travel_dagster.ingest.inference.names import (
    ATTRIBUTE_WORDS,
    CONTEXT_WORDS,
    ORDER_ID_WORDS,
    tokenize,
)
from travel_dagster.ingest.inference.profiles import Column, Profile
from travel_dagster.ingest.inference.roles import Roles, match_columns
from travel_dagster.ingest.readers.words import normalize_name

_LOCATION_ROLES = ("city", "lat", "lon")
_AUTOMATIC_NAMES = set(map(normalize_name, [*COLUMNS["events"], "anonymous_id"]))


def resolve_visitor_columns(log: Roles) -> None:
    """Decide what identifies the visitor in rows that have no `user_id`."""
    user = log.columns.get("user_id")
    if not user and "anonymous_id" in log.columns:
        log.assign("user_id", log.columns["anonymous_id"], "nobody in the log is logged in")
    elif user and user.null_share and not log.columns.keys() & {"anonymous_id", "session_id"}:
        for order in log.profile.find_columns(ORDER_ID_WORDS, log.used_names)[:1]:
            log.assign("anonymous_id", order, "an order without a user is a visitor of its own")


def draft_events(
    logs: Sequence[tuple[Roles, EventTypes]], root: Path, derived_tables: Sequence[str]
) -> list[TableDraft]:
    """Return the draft of events, then those of `derived_tables` for which the log has columns.

    The first of `logs` is the main one.
    """
    draft = TableDraft("events")
    derived = _draft_derived_tables(logs[0][0], draft, derived_tables)
    for log, types in logs:
        drop_mixed_currency_price(log, draft)
        log.write_columns(draft)
        if types.sql:
            draft.add_column("event_type", {"sql": types.sql})
        draft.event_types |= {
            value: name for value, name in types.values.items() if name not in (value, SKIP)
        }
    if not draft.columns.keys() & {"user_id", "session_id"}:
        draft.add_column("user_id", {"row_id": True})
        draft.comments["user_id"] = "no column identifies the user, so each row is one"
    _set_default_event(draft, logs, root)
    _set_filters(draft, logs, root)
    _set_context(draft, [log for log, _ in logs])
    return [draft, *derived]


def _draft_derived_tables(
    log: Roles, events: TableDraft, table_names: Sequence[str]
) -> list[TableDraft]:
    attributes = {
        name: match_columns(log.profile, words, log.used_names)
        for name, words in ATTRIBUTE_WORDS.items()
    }
    item, user, city = (log.columns.get(role) for role in ("item_id", "user_id", "city"))
    star = attributes["items"].get("star")
    if item and star and log.profile.event_by_name == "review" and not star.is_determined_by(item):
        log.columns.setdefault("rating", attributes["items"].pop("star"))  # not a hotel's class
    if item:
        attributes["items"] |= _find_item_attributes(log, item)
    if user and city and "city" not in attributes["items"] and _is_home_city(city, user, item):
        attributes["users"].setdefault("home_city", log.columns.pop("city"))
        leave_out(events, city, "the user's home city, not the one being browsed")
    if "lat" in attributes["items"]:
        for role in sorted(log.columns.keys() & {"lat", "lon"}):
            leave_out(events, log.columns.pop(role), "the item's position, not the user's")
        log.reasons = {role: text for role, text in log.reasons.items() if role in log.columns}
    drafts = []
    for name in filter(attributes.get, table_names):
        columns = {role: column.name for role, column in attributes[name].items()}
        drafts.append(TableDraft(name, {"derive_from": "events"}, columns))
        log.consumed_names.update(column.name for column in attributes[name].values())
    return drafts


def _find_item_attributes(log: Roles, item: Column) -> dict[str, Column]:
    candidates = {role: column for role, column in log.columns.items() if role in _LOCATION_ROLES}
    for column in log.profile.find_columns(["description", "name", "title"], log.used_names)[:1]:
        candidates["name"] = column
    if not log.profile.has_header:
        texts = [column for column in log.unused_columns if column.match_share(r"^\D+$") >= 0.9]
        candidates |= {"category": texts[0]} if texts else {}
    return {role: column for role, column in candidates.items() if column.is_determined_by(item)}


def _is_home_city(city: Column, user: Column, item: Column | None) -> bool:
    """Return whether each user has one city although the same item occurs in several."""
    if not item or tokenize(city.name)[-2:] not in (("city",), ("properties", "city"), ("城市",)):
        return False
    pair_count = (item.values + "\0" + city.values).drop_nulls().n_unique()
    return city.is_determined_by(user) and pair_count >= 2 * item.distinct_count


def _set_default_event(
    draft: TableDraft, logs: Sequence[tuple[Roles, EventTypes]], root: Path
) -> None:
    profiles = [log.profile for log, types in logs if not types.is_typed]
    event_types = {profile: profile.event_by_name or "purchase" for profile in profiles}
    event_types |= {profile: "view" for profile in profiles if profile.event_by_name == SKIP}
    if len(profiles) == len(logs) and not {"view", "purchase"} & set(event_types.values()):
        event_types = dict.fromkeys(profiles, "purchase")  # where reviews are all, each is a visit
    comment = "no column gives the type of an event"
    draft.set_setting("default_event", _format_by_file(event_types, root), comment)


def _set_filters(draft: TableDraft, logs: Sequence[tuple[Roles, EventTypes]], root: Path) -> None:
    conditions = {log.profile: " AND ".join(types.filters) for log, types in logs}
    where = _format_by_file(conditions, root)
    if isinstance(where, dict):
        where = {pattern: condition for pattern, condition in where.items() if condition}
    draft.set_setting("where", where, "the other rows are not a user's action on an item")
    refund_condition = next(filter(None, (types.refund_condition for _, types in logs)), None)
    draft.set_setting("refund_where", refund_condition, "these orders are not sales")


def _format_by_file(values: dict[Profile, str], root: Path) -> str | dict[str, str]:
    """Return the one value that all profiles have, or else a table of file name patterns."""
    if len(set(values.values())) <= 1:
        return next(iter(values.values()), "")
    return {
        _build_file_pattern(format_source(source, root)): value
        for profile, value in values.items()
        for source in profile.sources
    }


def _build_file_pattern(relative_path: str) -> str:
    """Generalize a path over its numbers, so that it also matches the next export."""
    generalized = re.sub(r"(?<=/)part-[^/]*$", "part-*", relative_path)
    return re.sub(r"[\d\[\]?]+", "*", generalized)


def _set_context(draft: TableDraft, logs: Sequence[Roles]) -> None:
    context: dict[str, Column] = {}
    for log in logs:
        known_columns = log.profile.find_columns(CONTEXT_WORDS)
        for column in log.unused_columns:
            if column in known_columns and column.distinct_count:
                context[column.name] = column
            elif any(column.name in other.used_names for other in logs):
                continue
            elif normalize_name(column.name) in _AUTOMATIC_NAMES:
                leave_out(draft, column, "not what the standard column of that name holds")
            else:
                draft.left_out[column.name] = "not known to precede the choice (see `context`)"
    draft.set_setting("context", list(context), "known before the choice, so they are features")
    set_categorical(draft, [name for name, column in context.items() if is_code(column)])
