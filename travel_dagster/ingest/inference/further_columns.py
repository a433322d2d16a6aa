"""Decide which further columns become features, which are codes, and which would leak."""

import polars as pl

from travel_dagster.ingest.inference.draft import TableDraft
from travel_dagster.ingest.inference.names import has_id_suffix, has_token, split_words, tokenize
from travel_dagster.ingest.inference.profiles import MIN_EVIDENCE_ROWS, Column
from travel_dagster.ingest.inference.roles import Roles
from travel_dagster.ingest.readers.cells import to_ids
from travel_dagster.ingest.readers.currencies import CURRENCY_COLUMNS
from travel_dagster.ingest.readers.numbers import CURRENCY_SYMBOLS

UNDATED_TOTAL = "undated totals, which would leak later events into a backtest"
_TOTAL_TOKENS = split_words(
    "review reviews rating ratings sales sold bookings orders purchases views clicks visits "
    "checkins favorites likes votes fans followers useful funny cool compliment popularity rank "
    "ranking availability occupancy revenue spend spent lifetime ltv average avg "
    "销量 评论 点评 评分 满意度 出游人数 热度 已售"
)
_CODE_TOKENS = split_words(
    "country continent region market site channel segment zip zipcode postcode category type"
)
_MIN_TOTAL_CORRELATION = 0.8


def leave_out(draft: TableDraft, column: Column, reason: str) -> None:
    """Add `column` to `ignore`."""
    if column.name not in draft.settings.setdefault("ignore", []):
        draft.settings["ignore"].append(column.name)
    draft.left_out.setdefault(column.name, reason)


def set_categorical(draft: TableDraft, names: list[str]) -> None:
    draft.set_setting("categorical", sorted(set(names)), "codes, whose order has no meaning")


def is_code(column: Column) -> bool:
    """Return whether `column` holds integers that are labels, not quantities."""
    is_named_as_code = has_id_suffix(column.name) or has_token(
        "".join(tokenize(column.name)[-1:]), _CODE_TOKENS
    )
    return is_named_as_code and column.match_share(r"^-?\d+(\.0)?$") == 1 and not column.is_flag


def find_unusable_reason(column: Column) -> str | None:
    """Return why the values of `column` cannot be a feature, or None if they can."""
    if column.is_date:
        return "dates, which are no features"
    if column.match_share(r"^https?://") >= 0.5:
        return "links"
    if column.match_share(r"^[\[{]") >= 0.9:
        return "nested values"
    row_count = len(column.non_null)
    is_unique = row_count >= MIN_EVIDENCE_ROWS and column.distinct_count >= 0.9 * row_count
    if is_unique and (has_id_suffix(column.name) or not column.is_numeric):
        return "ids or free text, different in nearly every row"
    return None


def is_undated_total(column: Column, key: Column, event_counts: pl.DataFrame) -> bool:
    """Return whether `column` of a listing sums up the log, by its name or by its values.

    `event_counts` has the log's `count` for each `id` in the listing's column `key`.
    """
    if not column.is_numeric or column.is_flag:
        return False
    if has_token(column.name, _TOTAL_TOKENS):
        return True
    values = pl.DataFrame({"id": to_ids(key.values), "value": column.values})
    pairs = values.cast({"value": pl.Float64}, strict=False).drop_nulls()
    pairs = pairs.join(event_counts, on="id")
    if pairs.height < MIN_EVIDENCE_ROWS or pairs["value"].n_unique() < 5:
        return False
    correlation = pairs.select(pl.corr("value", "count", method="spearman").fill_nan(0)).item()
    return correlation >= _MIN_TOTAL_CORRELATION


def drop_mixed_currency_price(roles: Roles, draft: TableDraft) -> None:
    """Leave out `price` if a currency column says that its values are not comparable."""
    price = roles.columns.get("price")
    if not price or any(token.upper() in CURRENCY_SYMBOLS for token in tokenize(price.name)):
        return
    if any(column.distinct_count > 1 for column in roles.profile.find_columns(CURRENCY_COLUMNS)):
        roles.consumed_names.add(roles.columns.pop("price").name)
        leave_out(draft, price, "prices in several currencies; convert them with `sql`")
