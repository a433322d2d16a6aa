"""Infer the type of each event, which rows are refunds, and which rows are no events at all."""

from dataclasses import dataclass, field

import polars as pl

from travel_dagster.ingest.inference.draft import NONE, Answers, Question
from travel_dagster.ingest.inference.event_names import SKIP, classify_event_name
from travel_dagster.ingest.inference.names import (
    CONTEXT_WORDS,
    EVENT_TYPE_WORDS,
    ROLE_WORDS,
    combine_words,
    has_token,
    split_words,
    tokenize,
)
from travel_dagster.ingest.inference.profiles import MIN_EVIDENCE_ROWS, Column, compute_share
from travel_dagster.ingest.inference.roles import Roles
from travel_dagster.ingest.inference.sql import format_any, format_membership, quote_name
from travel_dagster.ingest.readers.cells import map_synonyms, to_flags
from travel_dagster.ingest.readers.columns import EVENT_ALTERNATIVES
from travel_dagster.ingest.readers.words import EVENT_WORDS, normalize_name

_MAX_EVENT_NAMES = 300
_MAX_EVENT_CODES = 20
_MAX_FAULT_SHARE = 0.005
_ITEM_PLACEHOLDERS = ["(not set)", "(none)", "(other)", "unknown", "undefined", "None", "NA"]
_STATUS_TOKENS = split_words("status state estado statut stato 状态 狀態 ステータス")
_REFUND_TOKENS = split_words(
    "reversed reversal returned void voided chargeback failed declined rejected no_show "
    "取消 退款 退订 キャンセル"
)
_REFUND_STEMS = ("cancel", "refund", "anul", "annul", "storn", "reembols", "rembours", "rimbors")
_CANCELLED_WORDS = split_words("cancelled canceled refunded no_show 已取消 已退款 キャンセル")
_NEGATION_TOKENS = split_words("not non partial partially 未 不")
_REFUND_VERBS = "canceled cancelled cancel cxl refunded refund 取消 退款"
_REFUND_FLAG_WORDS = split_words(f"{combine_words('is was 是否', _REFUND_VERBS)} {_REFUND_VERBS}")
_REFUND_TIME_WORDS = split_words(combine_words(f"{_REFUND_VERBS} cancellation", "at on date time"))
_PURCHASE_TOKENS = split_words("booked booking purchased purchase converted conversion")
_QUANTITY_WORDS = split_words("quantity qty units tickets 数量 數量")


@dataclass
class EventTypes:
    """How the rows of one profile become events."""

    values: dict[str, str] = field(default_factory=dict)
    """Each value of the event type column to an event type or `SKIP`."""
    sql: str | None = None
    """The expression for the event type, if flags give it."""
    filters: list[str] = field(default_factory=list)
    """The conditions that a row must all meet to be an event."""
    refund_condition: str | None = None

    @property
    def is_typed(self) -> bool:
        return bool(self.values or self.sql)


def infer_event_types(log: Roles, answers: Answers) -> EventTypes:
    types = EventTypes()
    column = log.columns.get("event_type")
    if not column and "event_type" not in log.answered:
        column = _find_type_column(log)
    if column and column.is_flag and "event_type" in log.answered and not answers.event_types:
        log.consumed_names.add(log.columns.pop("event_type").name)
        types.sql = _format_purchase_or_view(_format_is_true(column))
    elif column:
        log.columns["event_type"] = column
        types.values = _classify_values(log, column, answers)
        if skipped := [value for value, name in types.values.items() if name == SKIP]:
            types.filters.append(format_membership(column.name, skipped, negate=True))
    else:
        _infer_from_flags(log, types)
    types.filters += _build_missing_value_filters(log, types)
    types.refund_condition = _build_refund_condition(log, types)
    if not types.is_typed and not types.refund_condition and "event_type" not in log.answered:
        _ask_for_purchase_flag(log, types)
    return types


def _ask_for_purchase_flag(log: Roles, types: EventTypes) -> None:
    """Ask before taking every row as a purchase, if only a rarely true flag could say otherwise."""
    is_sales_log = log.profile.event_by_name in ("purchase", "review") or "rating" in log.columns
    known_names = {column.name for column in log.profile.find_columns(CONTEXT_WORDS)}
    choices = {
        column.name: f"true in {compute_share(column.flags):.0%} of the rows"
        for column in log.unused_columns
        if column.name not in known_names and len(column.subsample) >= MIN_EVIDENCE_ROWS
        if column.is_flag and 0 < compute_share(column.flags) < 0.5
    }
    if choices and not is_sales_log:
        text = f"Which column of {log.profile} marks a purchase or booking?"
        choices[NONE] = "all rows are of one type"
        log.questions["event_type"] = Question(text, choices, "event_type")
        likeliest = log.profile.columns[next(iter(choices))]
        types.sql = _format_purchase_or_view(_format_is_true(likeliest))


def _format_purchase_or_view(condition: str) -> str:
    return f"CASE WHEN {condition} THEN 'purchase' ELSE 'view' END"


def _find_type_column(log: Roles) -> Column | None:
    """Of the columns that are named like an event type, take the one with most known values."""
    has_item = log.columns["item_id"].values.is_not_null() if "item_id" in log.columns else None

    def compute_known_share(column: Column) -> float:
        values = column.values if has_item is None else column.values.filter(has_item)
        known = [value for value in column.non_null.unique() if classify_event_name(value)]
        return round(compute_share(values.is_in(known)), 1)

    columns = [c for c in log.unused_columns if 0 < c.distinct_count <= _MAX_EVENT_NAMES]
    named = [c for c in log.profile.find_columns(EVENT_TYPE_WORDS) if c in columns]
    if any(map(compute_known_share, named)):
        is_standard = normalize_name(named[0].name) == "eventtype" and compute_known_share(named[0])
        return named[0] if is_standard else max(named, key=compute_known_share)
    for column in [column for column in columns if column not in named]:
        types = map_synonyms(column.subsample, EVENT_WORDS)
        is_funnel = "view" in types and "purchase" in types
        is_status = has_token(column.name, _STATUS_TOKENS) and not is_funnel
        is_varied = types.n_unique() > 1 or normalize_name(column.name) in ("type", "类型")
        if compute_share(types.is_not_null()) >= 0.5 and is_varied and not is_status:
            return column
    # Codes say nothing, so a name that may mean the event type leads to the question.
    coded = [
        column
        for column in columns
        if column.is_numeric and 1 < column.distinct_count <= _MAX_EVENT_CODES
        if "".join(tokenize(column.name)[-2:]) in (*EVENT_TYPE_WORDS, "type")
    ]
    return next(iter(named + coded), None)


def _classify_values(log: Roles, column: Column, answers: Answers) -> dict[str, str]:
    """Return the type of each value of `column` in the whole log, the most frequent first."""
    item = log.columns.get("item_id") or log.columns["deal_id"]
    rows = log.profile.read_columns(column.name, item.name)
    statistics = (
        rows.group_by(value=column.name, item=item.name)
        .len()
        .drop_nulls("value")
        .group_by("value")
        .agg(
            row_count=pl.col("len").sum(),
            item_count=pl.col("len").filter(pl.col("item").is_not_null()).sum(),
            numeric_share=pl.col("item").str.contains(r"^\d+$").mean(),
        )
        .sort("row_count", "value", descending=[True, False])
    )
    has_numeric_items = item.match_share(r"^\d+$") >= 0.5
    types: dict[str, str | None] = {}
    for value, row_count, item_count, numeric_share in statistics.iter_rows():
        # One column may hold an item for some events and a filter or a place name for others.
        has_items = item_count >= 0.05 * row_count and not (
            has_numeric_items and numeric_share < 0.5
        )
        types[value] = answers.event_types.get(value) or _classify_value(log, value, has_items)
    unknown = [value for value, event_type in types.items() if event_type is None]
    if unknown and "purchase" not in types.values():
        counts = dict(statistics.select("value", "row_count").iter_rows())
        choices = {value: f"{counts[value]:,} rows" for value in unknown}
        text = f"Which value of {column.name} in {log.profile} is a purchase or booking?"
        log.questions["event_type"] = Question(text, choices | {NONE: "they are all views"})
        types[unknown[-1]] = "purchase"
    return {value: event_type or "view" for value, event_type in types.items()}


def _classify_value(log: Roles, value: str, has_items: bool) -> str | None:
    event_type = classify_event_name(value)
    if event_type == "search" and "query" in log.columns:
        return event_type
    if not has_items and not (event_type and "deal_id" in log.columns):
        return SKIP
    return (
        "view"
        if event_type == "search" and normalize_name(value) not in EVENT_WORDS
        else event_type
    )


def _infer_from_flags(log: Roles, types: EventTypes) -> None:
    """A booking flag separates purchases from views. Rows that a click flag denies are neither."""
    conditions = {}
    for role in ("clicked", "purchased"):
        for column in log.profile.find_columns(ROLE_WORDS["impressions"][role], log.used_names):
            if (
                column.is_flag
                and role not in conditions
                and (role != "clicked" or column.flags.any())
            ):
                conditions[role] = _format_is_true(column)
                log.consumed_names.add(column.name)
    for column in log.unused_columns if "purchased" not in conditions else ():
        # The time of a booking that only some rows have is a booking flag.
        is_purchase = has_token(column.name, _PURCHASE_TOKENS) and not _is_refund_status(
            column.name
        )
        if is_purchase and column.null_share > 0.2 and column.is_date:
            conditions.setdefault("purchased", f"{quote_name(column.name)} IS NOT NULL")
            log.consumed_names.add(column.name)
    if "clicked" in conditions:
        types.filters.append(format_any(list(conditions.values())))
        types.sql = f"CASE WHEN {conditions['clicked']} THEN 'view' END"
    if "purchased" in conditions:
        types.sql = _format_purchase_or_view(conditions["purchased"])


def _format_is_true(column: Column) -> str:
    values = column.non_null.unique()
    true_values = values.filter(to_flags(values)).to_list()
    return format_membership(column.name, true_values or ["1", "true", "True", "t", "yes"])


def _build_missing_value_filters(log: Roles, types: EventTypes) -> list[str]:
    """Leave out rows that the export has by design, but which lack a user, an item or a time.

    A file with the standard names was made for this program, so its gaps go to the quarantine.
    """
    rows, filters = log.profile.rows, []
    if "event_type" in log.columns:
        skipped = [value for value, name in types.values.items() if name == SKIP]
        rows = rows.filter(~pl.col(log.columns["event_type"].name).is_in(skipped).fill_null(False))
    if item := log.columns.get("item_id"):
        placeholders = set(_ITEM_PLACEHOLDERS).intersection(rows[item.name].unique())
        if placeholders:
            filters.append(format_membership(item.name, placeholders, negate=True))
    time = log.time.columns[0] if log.time and not log.time.sql else None
    if time and time.name != "timestamp":
        words = time.non_null.filter(~time.non_null.str.contains(r"\d"))  # such as `missing`
        if len(words) > _MAX_FAULT_SHARE * rows.height and words.n_unique() == 1:
            filters.append(format_membership(time.name, words.head(1), negate=True))
    if {"user_id", "item_id", "timestamp"} <= log.profile.columns.keys() and not filters:
        return filters
    required_roles = [[role, *sorted(others)] for role, others in EVENT_ALTERNATIVES.items()]
    alternatives = [
        [log.columns[role] for role in roles if role in log.columns]
        for roles in [*required_roles, ["event_type"]]
    ]
    for columns in filter(None, [*alternatives, log.time.columns[:1] if log.time else ()]):
        is_missing = rows.select(pl.all_horizontal(pl.col(c.name).is_null() for c in columns))
        missing_share = compute_share(is_missing.to_series())
        if rows.height >= MIN_EVIDENCE_ROWS and missing_share > _MAX_FAULT_SHARE:
            filters.append(format_any([f"{quote_name(c.name)} IS NOT NULL" for c in columns]))
            rows = rows.filter(~is_missing.to_series())
    return filters


def _build_refund_condition(log: Roles, types: EventTypes) -> str | None:
    conditions = {}
    profile = log.profile
    for column in log.unused_columns:
        if 0 < column.distinct_count <= _MAX_EVENT_NAMES and _is_status(column):
            statuses = profile.read_columns(column.name).to_series().drop_nulls().unique()
            if refund_statuses := list(filter(_is_refund_status, statuses)):
                conditions[column.name] = format_membership(column.name, refund_statuses)
    for column in profile.find_columns(_REFUND_FLAG_WORDS, log.used_names):
        if column.is_flag:
            conditions[column.name] = _format_is_true(column)
    for column in profile.find_columns(_REFUND_TIME_WORDS, log.used_names):
        if column.is_date and column.null_share > 0:
            conditions[column.name] = f"{quote_name(column.name)} IS NOT NULL"
    amounts = [c for c in profile.find_columns(_QUANTITY_WORDS, log.used_names) if c.is_numeric]
    price = log.columns.get("price")
    if price and "refund" not in types.values.values() and price.non_null.str.contains("^-.").any():
        amounts.append(price)
    for column in amounts:
        conditions[column.name] = f"STARTS_WITH({quote_name(column.name)}, '-')"
    if not conditions:
        return None
    log.consumed_names.update(conditions)
    if not types.values:
        return " OR ".join(conditions.values())
    purchases = [value for value, name in types.values.items() if name == "purchase"]
    is_purchase = format_membership(log.columns["event_type"].name, purchases)
    return f"{is_purchase} AND {format_any(list(conditions.values()))}" if purchases else None


def _is_status(column: Column) -> bool:
    """Whatever its name, a column with a few values of which one is `cancelled` is a status."""
    values = column.non_null.unique() if column.distinct_count <= _MAX_EVENT_CODES else ()
    has_cancelled = any(normalize_name(value) in _CANCELLED_WORDS for value in values)
    return has_cancelled or has_token(column.name, _STATUS_TOKENS)


def _is_refund_status(status: str) -> bool:
    has_stem = any(token.startswith(_REFUND_STEMS) for token in tokenize(status))
    is_refund = has_stem or has_token(status, _REFUND_TOKENS)
    return is_refund and not has_token(status, _NEGATION_TOKENS)
