"""Draft `[tables.impressions]`, from a row for each shown item or from lists packed in cells."""

from collections.abc import Sequence

import polars as pl

from travel_dagster.dataset.schema import SERVING_COLUMNS, STAY_COLUMNS
from travel_dagster.ingest.inference.draft import TableDraft
from travel_dagster.ingest.inference.event_types import EventTypes
from travel_dagster.ingest.inference.further_columns import (
    drop_mixed_currency_price,
    find_unusable_reason,
    is_code,
    leave_out,
    set_categorical,
)
from travel_dagster.ingest.inference.names import CONTEXT_WORDS, ROLE_WORDS, has_token, split_words
from travel_dagster.ingest.inference.profiles import Column, compute_share
from travel_dagster.ingest.inference.roles import Roles, match_columns
from travel_dagster.ingest.inference.sql import format_concatenation, format_membership, quote_name
from travel_dagster.ingest.readers.cells import to_flags
from travel_dagster.ingest.readers.deriving import find_outcome_columns
from travel_dagster.ingest.readers.reshaping import split_lists

_LIST_SEPARATORS = ("|", ",", ";", " ")
_MAX_LIST_ROWS = 1_000
_REQUEST_ROLES = ("user_id", "session_id", "city", *STAY_COLUMNS)
_OUTCOME_TOKENS = split_words("revenue gross paid dwell relevance converted")


def draft_impressions(logs: Sequence[Roles]) -> TableDraft:
    draft = TableDraft("impressions")
    codes = []
    for log in logs:
        if "request_id" not in log.columns:
            _infer_request_id(log, draft)
        if "position" not in log.columns:
            _infer_position(log, draft)
        drop_mixed_currency_price(log, draft)
        log.write_columns(draft)
        outcome_names = _find_outcomes(log)
        for column in log.unused_columns:
            if column.name in outcome_names:
                leave_out(draft, column, "outcomes, which would leak the label")
            elif reason := find_unusable_reason(column):
                leave_out(draft, column, reason)
            elif is_code(column) and column.name not in SERVING_COLUMNS:
                codes.append(column.name)
    set_categorical(draft, codes)
    return draft


def _infer_request_id(log: Roles, draft: TableDraft) -> None:
    visitor = log.columns.get("session_id") or log.columns.get("user_id")
    if visitor and log.time:
        names = [column.name for column in (visitor, *log.time.columns)]
        draft.add_column("request_id", {"sql": format_concatenation(" ", *names)})
        draft.comments["request_id"] = "a list is what one visitor was shown at one time"
    else:
        log.ask("request_id", log.unused_columns or list(log.profile.columns.values()))


def _infer_position(log: Roles, draft: TableDraft) -> None:
    integers = [column for column in log.unused_columns if column.match_share(r"^\d{1,3}$") == 1]
    candidates = [column for column in integers if not column.is_flag]
    if candidates and "position" not in log.answered:
        log.ask("position", candidates, optional=True)
    else:
        request = quote_name(log.columns["request_id"].name)
        draft.add_column("position", {"sql": f"ROW_NUMBER() OVER (PARTITION BY {request})"})
        draft.comments["position"] = "no column gives it, so it is the order of the rows"


def _find_outcomes(log: Roles) -> list[str]:
    """Return the columns that are named as outcomes or have a value only on positive rows."""
    roles = log.columns.keys() & {"clicked", "purchased"}
    flags = {role: to_flags(log.columns[role].values) for role in roles}
    has_value = {
        column.name: column.values.set(column.values.is_in(["0", "0.0"]).fill_null(False), None)
        for column in log.unused_columns
    }
    names = list(has_value)
    by_value = find_outcome_columns(pl.DataFrame(has_value | flags), names)
    return [name for name in names if name in by_value or has_token(name, _OUTCOME_TOKENS)]


def draft_packed_impressions(log: Roles, types: EventTypes) -> TableDraft | None:
    """Return a draft if a column of the event log `log` holds the lists that its items are from."""
    item = log.columns.get("item_id")
    match = item and _find_list_column(log, item)
    if not item or not match or not log.time:
        return None
    lists, separator = match
    list_columns = [lists, *_find_parallel_lists(log, lists, separator)]
    list_names = [column.name for column in list_columns]
    log.consumed_names.update(list_names)

    columns = {role: log.columns[role] for role in _REQUEST_ROLES if role in log.columns}
    words = ROLE_WORDS["impressions"]
    columns |= match_columns(log.profile, {"request_id": words["request_id"]}, ())
    scalar_names = log.profile.columns.keys() - list_names
    if prices := log.profile.find_columns(words["price"], scalar_names):
        columns["price"] = prices[0]

    draft = TableDraft("impressions")
    draft.set_setting("explode", list_names, "a cell holds a whole list, in the order shown")
    draft.settings["list_separator"] = separator
    draft.columns = {
        "request_id": {"row_id": True},
        "item_id": lists.name,
        "timestamp": log.time.setting,
        **{role: column.name for role, column in columns.items()},
        **log.computed,
        **_build_labels(log, types, lists, item),
    }
    context = log.profile.find_columns(CONTEXT_WORDS)
    kept_columns = [*columns.values(), *log.time.columns, item, *list_columns, *context]
    for column in log.profile.columns.values():
        if column not in kept_columns:
            leave_out(draft, column, "about the event, not about the list")
    return draft


def _find_parallel_lists(log: Roles, lists: Column, separator: str) -> list[Column]:
    """Return the other columns whose cells have as many elements as those of `lists`."""
    lengths = split_lists(lists.values, separator).list.len()

    def is_parallel(column: Column) -> bool:
        has_same_length = split_lists(column.values, separator).list.len() == lengths
        return column is not lists and compute_share(has_same_length.drop_nulls()) >= 0.9

    return list(filter(is_parallel, log.unused_columns))


def _find_list_column(log: Roles, item: Column) -> tuple[Column, str] | None:
    for column in log.unused_columns:
        for separator in _LIST_SEPARATORS:
            if compute_share(column.subsample.str.contains(separator, literal=True)) < 0.5:
                continue
            rows = pl.DataFrame({"list": column.values, "item": item.values}).drop_nulls()
            rows = rows.head(_MAX_LIST_ROWS).with_row_index()
            elements = rows.with_columns(split_lists(rows["list"], separator)).explode("list")
            is_chosen = elements["list"] == elements["item"]
            has_item = elements.filter(is_chosen)["index"].n_unique() >= 0.5 * rows.height
            # Unlike a text that mentions the item's id, a list has the ids of other items too.
            is_other_item = elements["list"].filter(~is_chosen).is_in(item.non_null.implode())
            if has_item and compute_share(is_other_item) >= 0.02:
                return column, separator
    return None


def _build_labels(
    log: Roles, types: EventTypes, lists: Column, item: Column
) -> dict[str, dict[str, str]]:
    is_chosen = f"{quote_name(lists.name)} = CAST({quote_name(item.name)} AS VARCHAR)"
    labels = {"clicked": is_chosen}
    if purchases := [value for value, name in types.values.items() if name == "purchase"]:
        is_purchase = format_membership(log.columns["event_type"].name, purchases)
        labels["purchased"] = f"{is_chosen} AND {is_purchase}"
    elif types.sql:
        labels["purchased"] = f"{is_chosen} AND ({types.sql}) = 'purchase'"
    elif not types.values and log.profile.event_by_name != "view":
        labels["purchased"] = is_chosen
    return {role: {"sql": sql} for role, sql in labels.items()}
