"""Complete a log whose items are in JSON arrays, or in another table than its users and times."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import permutations

import polars as pl

from travel_dagster.dataset.compact import cast_to_strings
from travel_dagster.ingest.inference.draft import Answers
from travel_dagster.ingest.inference.keys import compute_overlap
from travel_dagster.ingest.inference.logs import VISITOR_ROLES, is_event_log
from travel_dagster.ingest.inference.names import (
    ID_WORDS,
    ORDER_ID_WORDS,
    PERSON_ID_WORDS,
    ROLE_WORDS,
    TIME_WORDS,
    has_id_suffix,
    rank_name,
)
from travel_dagster.ingest.inference.profiles import Column, Profile, Reshaping
from travel_dagster.ingest.inference.roles import Roles, match_roles
from travel_dagster.ingest.readers.reshaping import LIST_POSITION, explode_objects, join_rows
from travel_dagster.ingest.readers.words import normalize_name

_MIN_JOINED_SHARE = 0.9
_INSPECTED_CELLS = 200


def reshape_profiles(profiles: Sequence[Profile]) -> list[Profile]:
    """Return `profiles`. If none is a complete log, one is exploded, or joined with another."""
    if any(map(is_event_log, profiles)):
        return list(profiles)
    for profile in profiles:
        if exploded := _explode_items(profile):
            return [exploded if other is profile else other for other in profiles]
    for lines, orders in permutations(profiles, 2):
        if joined := _join_orders(lines, orders, profiles):
            return [joined, *(other for other in profiles if other not in (lines, orders))]
    return list(profiles)


def _explode_items(profile: Profile) -> Profile | None:
    for column in profile.columns.values():
        fields = _list_object_fields(column)
        log_words = [*ROLE_WORDS["events"]["item_id"], *TIME_WORDS]
        if all(rank_name(field, log_words) is None for field in fields):
            continue
        explode = partial(_explode_as_text, name=column.name, fields=fields)
        return profile.with_reshaping(Reshaping(column.name, explode))
    return None


def _list_object_fields(column: Column) -> list[str]:
    """Return the scalar fields of the objects, if the cells of `column` are arrays of objects."""
    fields: dict[str, None] = {}
    cells = column.non_null.filter(column.non_null.str.contains(r"^\[\s*\{"))
    for cell in cells.head(_INSPECTED_CELLS):
        with suppress(ValueError):
            first = json.loads(cell)[0]
            fields |= {key: None for key in first if not isinstance(first[key], dict | list)}
    return list(fields)


def _join_orders(lines: Profile, orders: Profile, profiles: Sequence[Profile]) -> Profile | None:
    """Return `lines`, which have the items, with the users and times of their `orders`."""
    for reference in lines.find_columns(ORDER_ID_WORDS):
        keys = orders.find_columns([normalize_name(reference.name), *ID_WORDS])
        order_roles = match_roles("events", orders, Answers())
        if not keys or not order_roles.time or VISITOR_ROLES.isdisjoint(order_roles.columns):
            continue
        joined = _join_profiles(
            lines, reference, _join_persons(order_roles, profiles), keys[0].name
        )
        if joined and (is_event_log(joined) or _refers_to_listing(lines, orders, profiles)):
            joined.table_by_name, joined.event_by_name = "events", orders.event_by_name
            return joined
    return None


def _refers_to_listing(lines: Profile, orders: Profile, profiles: Sequence[Profile]) -> bool:
    """Return whether `lines` has an id, such as `TrackId`, that is a third source's unique key."""
    return any(
        other.columns[name].distinct_count == other.rows.height
        for name in lines.columns.keys() - orders.columns.keys()
        for other in profiles
        if has_id_suffix(name) and other is not lines and name in other.columns
    )


def _join_persons(orders: Roles, profiles: Sequence[Profile]) -> Profile:
    """Return the profile of `orders`, with the person's id if only another source has it."""
    user = orders.columns.get("user_id")
    if not user or orders.profile.find_columns(PERSON_ID_WORDS):
        return orders.profile
    joins = (
        _join_profiles(orders.profile, user, other, user.name)
        for other in profiles
        if user.name in other.columns and other.find_columns(PERSON_ID_WORDS)
    )
    return next(filter(None, joins), orders.profile)


def _join_profiles(
    profile: Profile, reference: Column, other: Profile, key_name: str
) -> Profile | None:
    """Return `profile` with the columns of `other`, if `reference` refers to its unique key."""
    other_rows = other.read_columns(*other.columns)
    keys = other_rows[key_name]
    if compute_overlap(reference.non_null, keys) < _MIN_JOINED_SHARE or keys.is_duplicated().any():
        return None
    other_rows = other_rows.with_columns(keys.alias(reference.name))
    join = partial(_join_as_text, other_rows=other_rows, key_name=reference.name)
    return profile.with_reshaping(Reshaping(reference.name, join, (other, key_name)))


def _join_as_text(rows: pl.DataFrame, other_rows: pl.DataFrame, key_name: str) -> pl.DataFrame:
    return cast_to_strings(join_rows(rows, other_rows, key_name))


def _explode_as_text(rows: pl.DataFrame, name: str, fields: list[str]) -> pl.DataFrame:
    return cast_to_strings(explode_objects(rows, name, fields).drop(LIST_POSITION))
