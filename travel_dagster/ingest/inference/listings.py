"""Find the sources that list the log's items and users, and draft their tables."""

import math
import re
from collections.abc import Sequence

from travel_dagster.dataset.schema import COLUMNS
from travel_dagster.ingest.inference.draft import Answers, TableDraft
from travel_dagster.ingest.inference.further_columns import (
    UNDATED_TOTAL,
    drop_mixed_currency_price,
    find_unusable_reason,
    is_code,
    is_undated_total,
    leave_out,
    set_categorical,
)
from travel_dagster.ingest.inference.keys import LISTINGS, compute_overlap, find_link
from travel_dagster.ingest.inference.logs import is_event_log
from travel_dagster.ingest.inference.names import TABLE_WORDS
from travel_dagster.ingest.inference.profiles import Column, Profile
from travel_dagster.ingest.inference.roles import Roles, match_roles
from travel_dagster.ingest.inference.sql import quote_name
from travel_dagster.ingest.readers.cells import to_ids
from travel_dagster.ingest.readers.words import normalize_name


def find_listings(
    role: str, log: Roles, profiles: Sequence[Profile], answers: Answers
) -> list[Roles]:
    """Return the sources that list the ids `role`: all that are named so, or else the richest."""
    table, reference = LISTINGS[role], log.columns.get(role)
    named: list[Roles] = []
    unnamed: list[Roles] = []
    for profile in profiles:
        # Offers or packages that link to no items are the items.
        if profile.table_by_name not in (table, None, *["deals"] * (table == "items")):
            continue
        if not profile.table_by_name and is_event_log(profile):
            continue
        roles = match_roles(table, profile, answers)
        link = reference and role not in roles.answered and find_link(reference, role, profile)
        has_exact_name = table in (TABLE_WORDS.get(_strip_numbers(name)) for name in profile.labels)
        if link:
            _assign_key(roles, role, link.key)
        elif not has_exact_name and role not in roles.answered:
            continue
        elif role not in roles.columns and "name" in roles.columns:
            roles.columns[role] = roles.columns["name"]
        elif role not in roles.columns:
            roles.ask(role, list(profile.columns.values()))
        (named if profile.table_by_name == table else unnamed).append(roles)
    listings = named or unnamed
    listings.sort(key=lambda roles: (-len(roles.columns), -len(roles.profile.columns)))
    return listings[:1] + [other for other in listings[1:] if _extends(other, listings[0], role)]


def _strip_numbers(label: str) -> str:
    return re.sub(r"\d", "", normalize_name(label))


def _assign_key(roles: Roles, role: str, key: Column) -> None:
    """Make `key` the id, or the item's name if the catalogue has ids but the log uses names."""
    named_key = roles.columns.get(role)
    if key is named_key:
        return
    is_name = role == "item_id" and key.match_share(r"^[\w\-]*\d[\w\-]*$") < 0.5
    if not is_name or not named_key:
        roles.assign(role, key, "the log refers to its values")
    if is_name:
        roles.columns.setdefault("name", key)


def _extends(listing: Roles, widest: Roles, role: str) -> bool:
    """Return whether `listing` is another snapshot than `widest`, or lists other ids.

    Otherwise it has other columns for the same ids, and its rows would override those of `widest`.
    """
    if listing.profile.format_settings != widest.profile.format_settings:
        return False
    label, widest_label = listing.profile.labels[0], widest.profile.labels[0]
    is_snapshot = label != widest_label and _strip_numbers(label) == _strip_numbers(widest_label)
    overlap = compute_overlap(listing.columns[role].non_null, widest.columns[role].non_null)
    return is_snapshot or overlap < 0.5


def draft_listing(role: str, listings: Sequence[Roles], log: Roles) -> TableDraft:
    draft = TableDraft(LISTINGS[role])
    reference = log.columns.get(role)
    codes = []
    for listing in listings:
        if role == "item_id" and reference:
            _set_aliases(draft, listing, reference)
        _drop_average_rating(draft, listing, log)
        drop_mixed_currency_price(listing, draft)
        _set_duplicates(draft, listing, role)
        listing.write_columns(draft)
        for column in listing.unused_columns:
            if reason := _find_exclusion_reason(column, listing, role, reference):
                leave_out(draft, column, reason)
            elif is_code(column):
                codes.append(column.name)
    category = listings[0].columns.get("category")
    if len(listings) == 1 and category and normalize_name(category.name) == "categories":
        draft.columns["category"] = {"sql": f"REPLACE({quote_name(category.name)}, ', ', '|')"}
    set_categorical(draft, codes)
    return draft


def _find_exclusion_reason(
    column: Column, listing: Roles, role: str, reference: Column | None
) -> str | None:
    if normalize_name(column.name) in map(normalize_name, COLUMNS[listing.table]):
        return "not what the standard column of that name holds"
    if reference and "valid_from" not in listing.columns:
        event_counts = to_ids(reference.non_null).alias("id").value_counts()
        if is_undated_total(column, listing.columns[role], event_counts):
            return UNDATED_TOTAL
    return find_unusable_reason(column)


def _set_aliases(draft: TableDraft, listing: Roles, reference: Column) -> None:
    """If the log goes by names, add each text column that explains more of them."""
    key, name = listing.columns["item_id"], listing.columns.get("name")
    if not name or name is key:
        return
    ids, names = listing.profile.read_columns(key.name, name.name)
    if compute_overlap(reference.non_null, names) <= compute_overlap(reference.non_null, ids):
        return
    unmatched = reference.non_null.filter(~reference.non_null.is_in(name.non_null.implode()))
    former_names = [
        column.name
        for column in listing.unused_columns
        if not column.is_numeric and compute_overlap(unmatched, column.non_null) > 0
    ]
    listing.consumed_names.update(former_names)
    draft.set_setting("aliases", ["name", *former_names], "the log refers to items by name")


def _drop_average_rating(draft: TableDraft, listing: Roles, log: Roles) -> None:
    """`stars` is a hotel's class, unless it averages the log's ratings or the counted reviews."""
    star, rating = listing.columns.get("star"), log.columns.get("rating")
    if not star:
        return
    name = normalize_name(star.name)
    other_names = [normalize_name(column.name) for column in listing.unused_columns]
    has_review_count = any("review" in other for other in other_names)
    has_other_average = any("rating" in other or "score" in other for other in other_names)
    is_review_average = name == "stars" and has_review_count and not has_other_average
    if is_review_average or (rating and name == normalize_name(rating.name)):
        listing.consumed_names.add(listing.columns.pop("star").name)
        leave_out(draft, star, UNDATED_TOTAL)


def _set_duplicates(draft: TableDraft, listing: Roles, role: str) -> None:
    """Let a foreign catalogue repeat an id. With the standard name, that is a fault to report."""
    key = listing.columns[role]
    if key.name == role or "valid_from" in listing.columns or len(listing.profile.sources) > 1:
        return
    ids = listing.profile.read_columns(key.name).to_series()
    if duplicate_count := len(ids) - ids.n_unique():
        draft.set_setting("duplicates", "first", f"{duplicate_count:,} rows repeat an id")
        share = min(1, math.ceil(100 * duplicate_count / len(ids) + 2) / 100)
        draft.set_setting("max_quarantined", share, "the repeats go to the quarantine")
