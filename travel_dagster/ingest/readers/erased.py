"""Keeps erased users out of the input tables, although the input files still contain them."""

import polars as pl
import polars.selectors as cs

from travel_dagster.dataset.compact import map_distinct
from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.ingest.mapping import TableConfig
from travel_dagster.ingest.readers.cells import to_ids, translate_values


def drop_erased_rows(
    rows: pl.DataFrame, config: TableConfig, erased_users: ErasedUsers
) -> pl.DataFrame:
    """Return the mapped, untyped `rows` without those of `erased_users`."""
    id_columns = rows.select(cs.by_name("user_id", "session_id", require_all=False))
    if not erased_users or not id_columns.width:
        return rows

    def parse_ids(values: pl.Series) -> pl.Series:
        return to_ids(translate_values(values, config.values.get(values.name)))

    ids = pl.DataFrame([map_distinct(column, parse_ids) for column in id_columns])
    return rows.filter(~erased_users.match_rows(ids))


def redact_values(rows: pl.DataFrame, erased_users: ErasedUsers) -> pl.DataFrame:
    """Return `rows` with null for each `value` that contains an erased id."""
    if not erased_users:
        return rows
    return rows.with_columns(pl.when(~erased_users.match_text(rows["value"])).then("value"))


def redact_reports(
    reports: dict[str, pl.DataFrame], erased_users: ErasedUsers
) -> dict[str, pl.DataFrame]:
    """Remove quoted input that contains an erased id from `quarantine` and `findings`."""
    if not erased_users:
        return reports
    findings = reports["findings"]
    without_example = pl.col("message").str.replace(r"(?s) First: .*", "")
    has_erased_id = erased_users.match_text(findings["message"])
    message = pl.when(has_erased_id).then(without_example).otherwise("message")
    return reports | {
        "quarantine": redact_values(reports["quarantine"], erased_users),
        "findings": findings.with_columns(message=message),
    }
