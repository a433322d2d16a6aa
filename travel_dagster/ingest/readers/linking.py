"""Resolve the ids by which tables refer to each other's rows."""

import polars as pl

from travel_dagster.dataset.compact import cast_to_strings, map_distinct
from travel_dagster.dataset.schema import get_schema
from travel_dagster.ingest.mapping import TableConfig
from travel_dagster.ingest.readers.columns import ALIAS
from travel_dagster.ingest.readers.read_report import ReadReport

_CONSEQUENCES = {
    "item_id": "They are kept as items with no attributes. Add them to the catalogue, or map old "
    "names to new under `values.item_id` or with `aliases`.",
    "user_id": "They are kept as users with no attributes.",
    "deal_id": "Such a row counts only for the item that it names itself.",
}


def build_alias_table(items: pl.DataFrame, config: TableConfig) -> pl.DataFrame:
    """Return `alias` and `item_id`.

    An earlier column of `aliases` takes precedence. An alias that items share is left out.
    """
    columns = [name for name in items.columns if name.startswith(ALIAS)]
    items = cast_to_strings(items.select("item_id", *columns))
    aliases = pl.concat(
        items.select("item_id", alias=name, rank=pl.lit(rank)) for rank, name in enumerate(columns)
    )
    alias, rank = pl.col("alias"), pl.col("rank")
    if config.alias_separator:
        aliases = aliases.with_columns(alias.str.split(config.alias_separator)).explode("alias")
    return (
        aliases.with_columns(normalize_alias(alias))
        .filter(alias != "")
        .filter(rank == rank.min().over("alias"))
        .select("alias", "item_id")
        .unique()
        .filter(alias.is_unique())
    )


def resolve_aliases(rows: pl.DataFrame, items: pl.DataFrame, aliases: pl.DataFrame) -> pl.DataFrame:
    """Replace aliases in `item_id` by ids. A listed id is kept, even if it is also an alias."""
    name = pl.col("name")
    names = rows.select(name="item_id").unique().filter(~name.is_in(items["item_id"].implode()))
    matches = (
        cast_to_strings(names).with_columns(alias=normalize_alias(name)).join(aliases, on="alias")
    )
    return _replace_ids(rows, "item_id", matches["name"], matches["item_id"])


def normalize_alias(name: pl.Expr) -> pl.Expr:
    return name.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s", "")


def restore_leading_zeros(
    tables: dict[str, pl.DataFrame], listing: str, key: str, reports: dict[str, ReadReport]
) -> dict[str, pl.DataFrame]:
    """Pad the ids in `key` that lost their leading zeros, as `870` for `0870`.

    Two spellings are one id if the table `listing` has exactly one of them. The exception is a
    log that uses both a listed `870` and an unlisted `0870`: it distinguishes them.
    """
    referrers = [name for name in tables if name != listing and key in tables[name]]
    if not referrers:
        return tables
    listed = _list_numeric_ids(tables[listing][key])
    referenced = _list_numeric_ids(pl.concat(tables[name][key].unique() for name in referrers))
    pairs = referenced.join(listed, on="id", how="anti").join(
        listed.filter(pl.col("number").is_unique()), on="number", suffix="_listed"
    )
    log_id, listed_id = pl.col("id"), pl.col("id_listed")
    is_log_shorter = log_id.str.len_bytes() < listed_id.str.len_bytes()
    is_only_spelling = listed_id.is_unique() & ~listed_id.is_in(referenced["id"].implode())
    replacements = pl.concat(
        [
            pairs.filter(is_log_shorter).select(old=log_id, new=listed_id),
            pairs.filter(~is_log_shorter & is_only_spelling).select(old=listed_id, new=log_id),
        ]
    )
    if replacements.is_empty():
        return tables
    restored = dict(tables)
    for name in (listing, *referrers):
        rows = tables[name]
        unpadded = rows.filter(pl.col(key).cast(pl.String).is_in(replacements["old"].implode()))
        summary = (
            f"{unpadded.height:,} rows have a {key} that lost its leading zeros, "
            "which were restored from another table. Export the column as text."
        )
        reports[name].report_rows(unpadded, "references", key, "lacks leading zeros", summary)
        restored[name] = _replace_ids(rows, key, replacements["old"], replacements["new"])
    return restored


def _list_numeric_ids(ids: pl.Series) -> pl.DataFrame:
    distinct = ids.unique().cast(pl.String).to_frame("id")
    numeric = distinct.filter(pl.col("id").str.contains("^[0-9]+$"))
    return numeric.with_columns(number=pl.col("id").str.strip_chars_start("0"))


def _replace_ids(rows: pl.DataFrame, key: str, old: pl.Series, new: pl.Series) -> pl.DataFrame:
    return rows.with_columns(map_distinct(rows[key], lambda ids: ids.replace(old, new)))


def report_unlisted_ids(
    rows: pl.DataFrame, key: str, listed_ids: pl.Series, table: str, report: ReadReport
) -> None:
    """Add a finding for the `rows` whose `key` is not among the `listed_ids` of `table`."""
    origin_columns = [name for name in rows.columns if name.startswith("__")]
    unlisted = rows.select(key, *origin_columns).filter(~pl.col(key).is_in(listed_ids.implode()))
    # Few sites list all their users; only when most are unlisted are the ids likely to be wrong.
    if unlisted.height <= (rows.height / 2 if table == "users" else 0):
        return
    counts = unlisted[key].value_counts().sort("count", key, descending=[True, False])
    examples = ", ".join(f"{value!r} ({count:,})" for value, count in counts.head(3).iter_rows())
    is_ignored = key == "item_id" and not get_schema(report.table).adds_items
    consequence = "These rows are not used." if is_ignored else _CONSEQUENCES[key]
    summary = (
        f"{unlisted.height:,} of {rows.height:,} rows name {counts.height:,} {table} that the "
        f"{table} table lacks, most often {examples}. {consequence}"
    )
    report.report_rows(unlisted, table, key, f"is not in {table}", summary)


def add_unlisted_ids(
    listing: pl.DataFrame | None, key: str, tables: dict[str, pl.DataFrame]
) -> pl.DataFrame:
    """Return `listing` with a row of nulls for each `key` that only other `tables` have."""
    ids = pl.concat(rows.select(key).unique() for rows in tables.values() if key in rows)
    ids = ids.unique().drop_nulls()
    if listing is None:
        return ids
    return pl.concat([listing, ids.join(listing, on=key, how="anti")], how="diagonal")
