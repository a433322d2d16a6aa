"""The checks of each input table, as Great Expectations suites.

One suite validates the rows that were kept. Bad rows are already in quarantine, so a second suite
validates all rows that were read: they only warn until there are too many of them.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from travel_dagster.core.checks import Check
from travel_dagster.dataset.compact import flag_possible_duplicates, is_categorical
from travel_dagster.dataset.schema import (
    INPUT_TABLES,
    ITEM_KINDS,
    LOGS,
    RANGES,
    SCHEMAS,
    YEARS,
    Event,
    get_schema,
    split_named_tables,
)
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.ingest.mapping import TableConfig, TablesConfig
from travel_dagster.ingest.readers.columns import EVENT_ALTERNATIVES
from travel_dagster.ingest.readers.read_report import OUTCOMES, format_most_frequent_reason
from travel_dagster.ingest.validation import build_expectation, render_data_docs, validate_rows
from travel_dagster.store.files import write_text

_BLOCKING_CHECKS = {"rows", "quarantine", "new_rows", "keys", "catalogue"}


def _list_built_in_checks(name: str) -> dict[str, bool]:
    schema = SCHEMAS[name]
    applies = dict.fromkeys(("rows", "quarantine", "files", "lines", "nulls", "ranges"), True) | {
        "keys": bool(schema.key),
        "dates": any(dtype.is_temporal() for dtype in schema.columns.values()),
        "new_rows": name in LOGS,
        "references": "item_id" in schema.columns or "user_id" in schema.columns,
        "catalogue": name == "events",
        "outcomes": name == "impressions",
    }
    return {check: check in _BLOCKING_CHECKS for check in applies if applies[check]}


CHECKS = {name: _list_built_in_checks(name) for name in INPUT_TABLES}
"""For each table, the built-in checks and whether they are blocking."""
MAX_UNLISTED_SHARE = 0.9
DATA_DOCS_DIRECTORY = "data_docs"

_PASSED_MESSAGES = {
    "files": "No file was skipped.",
    "lines": "Every line splits into the header's columns.",
    "nulls": "Every row has its required values.",
    "ranges": "Every value is readable and within its range.",
    "dates": "Every date is plausible.",
    "new_rows": "The newest file and the last week are mostly valid.",
    "keys": "No key is repeated.",
    "references": "Everything that the rows name is listed.",
    "catalogue": "The log and the catalogue use the same ids.",
    "outcomes": "No logged column leaks the label.",
}
_FINDING_KINDS = {"references": ["references", "items", "users", "deals"], "quarantine": []}
"""The kinds of finding that fail a check, where that is not just the check's own name."""
_VALUE_SETS = {"event_type": list(Event.__members__), "kind": list(ITEM_KINDS)}
_MAX_VALIDATED_ROWS = 500_000  # Great Expectations works on a pandas copy of the rows.
_BE_NULL = "expect_column_values_to_be_null"
_BE_BETWEEN = "expect_column_values_to_be_between"


@dataclass(frozen=True)
class _Rule:
    """An expectation that belongs to the check `check_name`."""

    check_name: str
    type_name: str
    arguments: dict[str, Any]
    failure_message: str
    columns: list[pl.Series] = field(default_factory=list)
    """The columns that the expectation reads."""


def list_checks(name: str, config: TablesConfig) -> dict[str, bool]:
    """Return the checks of the table `name`, the user's included, and whether each is blocking."""
    checks = dict(CHECKS[name])
    for section, table_config in _list_sections(name, config).items():
        for key, expectation in table_config.expectations.items():
            if key in CHECKS[name]:
                raise TravelError(
                    f"tables.{section}.expectations.{key} is the name of a built-in check. "
                    "Rename it."
                )
            checks[key] = expectation.blocking or checks.get(key, False)
    return checks


def check_table(
    name: str,
    tables: dict[str, pl.DataFrame],
    config: TablesConfig,
    docs_directory: Path | None = None,
) -> list[Check]:
    """Validate the table `name` of `tables`, which is what `read_tables` returned.

    With `docs_directory`, also write the Data Docs page `<name>.html` there.
    """
    sections = _list_sections(name, config)
    parts = (
        split_named_tables(tables[name]) if SCHEMAS[name].has_named_parts else {"": tables[name]}
    )
    suites: list[tuple[str, list[_Rule]]] = []
    summaries = defaultdict(list)
    for section, table_config in sections.items():
        table = parts[section.partition(".")[2]]
        reading, findings, quarantine = (
            tables[report].filter(table=section) for report in ("reading", "findings", "quarantine")
        )
        row_summary = _format_row_counts(table, reading)
        rules = [_build_row_count_rule(section, table, row_summary, is_derived=reading.is_empty())]
        if table.height:
            deciding_rows = _select_deciding_rows(section, table)
            value_rules = [
                *_build_column_rules(section, deciding_rows),
                *_build_key_rules(section, deciding_rows),
            ]
            if deciding_rows is table:
                rules += value_rules
            else:
                suites.append((section, value_rules))
            rules += _build_reference_rules(section, table, tables["unlisted_items"], findings)
            rules += _build_user_rules(section, table, table_config)
        suites.append((section, rules))
        if quarantine.height:
            rules = list(_build_quarantine_rules(section, table_config, reading, quarantine))
            suites.append((section, rules))
        summaries["rows"].append(row_summary)
        summaries["quarantine"].append(
            f"{reading['quarantined'].sum():,} rows quarantined; "
            f"up to {table_config.max_quarantined:.1%} may be."
        )
    suite_results = [_validate_rules(section, rules) for section, rules in suites]
    if docs_directory:
        write_text(docs_directory / f"{name}.html", render_data_docs(suite_results))
    failures = [
        (rules[result.expectation_config.meta["rule"]], result.result)
        for (_, rules), suite_result in zip(suites, suite_results, strict=True)
        for result in suite_result.results
        if not result.success
    ]
    passed_messages = _PASSED_MESSAGES | {key: " ".join(summaries[key]) for key in summaries}
    findings = tables["findings"].filter(pl.col("table").is_in(list(sections)))
    return [
        _build_check(key, blocking, passed_messages.get(key), findings, failures)
        for key, blocking in list_checks(name, config).items()
    ]


def _list_sections(name: str, config: TablesConfig) -> dict[str, TableConfig]:
    """Return the settings of the table `name` or of its named parts. A derived one has defaults."""
    sections = config.get_configured_tables()
    matches = {key: sections[key] for key in sections if key.partition(".")[0] == name}
    return matches or {name: TableConfig(path=name)}


def _validate_rules(name: str, rules: list[_Rule]) -> Any:
    settings = [f"tables.{name}.expectations.{rule.check_name}" for rule in rules]
    expectations = [
        build_expectation(rule.type_name, rule.arguments | {"meta": {"rule": index}}, setting)
        for index, (rule, setting) in enumerate(zip(rules, settings, strict=True))
    ]
    rows = pl.DataFrame({column.name: column for rule in rules for column in rule.columns})
    suite_result = validate_rows(name, rows, expectations)
    for result in suite_result.results:
        if not result.result and not result.success:  # an exception is no verdict on the data
            details = next(iter(result.exception_info.values()))
            cause = (details if isinstance(details, dict) else result.exception_info).get(
                "exception_message"
            )
            setting = settings[result.expectation_config.meta["rule"]]
            raise TravelError(f"{setting} could not be evaluated: {cause}")
    return suite_result


def _build_check(
    name: str,
    blocking: bool,
    passed_message: str | None,
    findings: pl.DataFrame,
    failures: list[tuple[_Rule, dict[str, Any]]],
) -> Check:
    failures = [(rule, result) for rule, result in failures if rule.check_name == name]
    is_built_in = passed_message is not None
    kinds = _FINDING_KINDS.get(name, [name]) if is_built_in else []
    # A finding names the file and line, so it is preferred to the expectation's message.
    messages = findings.filter(pl.col("check").is_in(kinds))["message"].to_list()
    if not messages:
        messages = [
            rule.failure_message + ("" if is_built_in else _format_result(result))
            for rule, result in failures[:1]
        ]
    unexpected_values = dict.fromkeys(
        str(value) for _, result in failures for value in result.get("partial_unexpected_list", ())
    )
    message = " ".join(messages) or passed_message or "The expectation holds."
    return Check(name, not messages, message, blocking, tuple(unexpected_values))


def _format_result(result: dict[str, Any]) -> str:
    if "unexpected_count" not in result:
        return f" The observed value is {result.get('observed_value')!r}."
    examples = dict.fromkeys(map(repr, result.get("partial_unexpected_list", ())))
    return (
        f" {result['unexpected_count']:,} of {result['element_count']:,} rows are unexpected, "
        f"such as {', '.join(list(examples)[:3])}."
    )


def _format_row_counts(table: pl.DataFrame, reading: pl.DataFrame) -> str:
    if reading.is_empty():
        return f"{table.height:,} rows, derived from the other tables."
    counts = {outcome: reading[outcome].sum() for outcome in OUTCOMES[1:]}
    dropped = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
    files = reading["file"][0] if reading.height == 1 else f"{reading.height:,} files"
    summary = f"{table.height:,} rows, from {reading['rows'].sum():,} in {files}"
    return f"{summary}: {dropped}." if dropped else f"{summary}."


def _build_row_count_rule(
    name: str, table: pl.DataFrame, row_summary: str, *, is_derived: bool
) -> _Rule:
    hint = " No impression was clicked or purchased." * (name == "events" and is_derived)
    minimum = 0 if name == "users" and is_derived else 1  # every visitor may be logged out
    return _Rule(
        "rows",
        "expect_table_row_count_to_be_between",
        {"min_value": minimum},
        f"{name} is empty. {row_summary}{hint}",
        [table.to_series().is_null()],  # Only its length is read, and flags convert fastest.
    )


def _select_deciding_rows(name: str, table: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of a large `table` that decide the column rules and the key rules.

    They have each column's first null, extremes and enumerated values, and the repeated keys.
    """
    if table.height <= _MAX_VALIDATED_ROWS:
        return table
    schema = get_schema(name)
    indices = [0]
    for column in table.select(key for key in schema.columns if key in table):
        if column.has_nulls():
            indices.extend(column.is_null().arg_true().head(1))
        if column.name in _VALUE_SETS:
            indices.extend(column.arg_unique())
        elif column.dtype.is_numeric() or column.dtype.is_temporal():
            indices += [column.arg_min() or 0, column.arg_max() or 0]
    if key_names := [key for key in schema.key if key in table]:
        indices.extend(flag_possible_duplicates(table.select(key_names)).arg_true())
    return table[sorted(set(indices))]


def _build_column_rules(name: str, table: pl.DataFrame) -> Iterator[_Rule]:
    schema = get_schema(name)
    optional_columns = EVENT_ALTERNATIVES if name == "events" else {}
    time_range = {
        "min_value": datetime(YEARS[0] - 1, 1, 1),
        "max_value": datetime(YEARS[1] + 1, 1, 1),
    }
    for column in table.select(key for key in schema.columns if key in table):
        subject = f"Column {column.name} of {name}"
        arguments: dict[str, Any] = {"column": column.name}
        if column.name in schema.required and column.name not in optional_columns:
            message = f"{subject} has missing values."
            yield _Rule(
                "nulls", "expect_column_values_to_not_be_null", arguments, message, [column]
            )
        if value_set := _VALUE_SETS.get(column.name):
            message = f"{subject} has values other than {', '.join(value_set)}."
            arguments = arguments | {"value_set": value_set}
            yield _Rule("ranges", "expect_column_values_to_be_in_set", arguments, message, [column])
        elif column.name in RANGES:
            low, high = RANGES[column.name]
            message = f"{subject} has values outside {low:,} to {high:,}."
            arguments = arguments | {"min_value": low, "max_value": high}
            yield _Rule("ranges", _BE_BETWEEN, arguments, message, [column])
        elif column.dtype.is_temporal():
            message = f"{subject} has dates outside the years {YEARS[0]} to {YEARS[1]}."
            yield _Rule("dates", _BE_BETWEEN, arguments | time_range, message, [column])


def _build_key_rules(name: str, table: pl.DataFrame) -> Iterator[_Rule]:
    key_names = [column for column in get_schema(name).key if column in table]
    if not key_names:
        return
    keys = table[key_names[0]]
    if len(key_names) > 1:
        # pandas is slow on compound keys, so only those whose hash collides are spelled out.
        indices = flag_possible_duplicates(table.select(key_names)).arg_true()
        parts = pl.col(key_names).cast(pl.String).fill_null("")
        texts = table[indices].select(pl.concat_str(parts, separator=", ")).to_series()
        keys = _scatter_texts(" and ".join(key_names), table.height, indices, texts)
    message = f"{keys.name} has duplicates."
    yield _Rule("keys", "expect_column_values_to_be_unique", {"column": keys.name}, message, [keys])


def _build_reference_rules(
    name: str, table: pl.DataFrame, unlisted_items: pl.DataFrame, findings: pl.DataFrame
) -> Iterator[_Rule]:
    messages = findings.filter(check="items")["message"]
    if messages.is_empty():
        return
    indices = table["item_id"].is_in(unlisted_items["item_id"].implode()).arg_true()
    item_ids = table["item_id"].gather(indices)
    column = _scatter_texts("item_id that items lacks", table.height, indices, item_ids)
    yield _Rule("references", _BE_NULL, {"column": column.name}, messages[0], [column])
    if name == "events":
        message = (
            "Hardly any event is on an item of the catalogue. Check `item_id` in both tables; if "
            f'the log goes by name, set `aliases = ["name"]` under [tables.items]. {messages[0]}'
        )
        arguments = {"column": column.name, "mostly": round(1 - MAX_UNLISTED_SHARE, 6)}
        yield _Rule("catalogue", _BE_NULL, arguments, message, [column])


def _build_user_rules(name: str, table: pl.DataFrame, config: TableConfig) -> Iterator[_Rule]:
    for check_name, expectation in config.expectations.items():
        arguments = expectation.model_extra or {}
        column_names = [
            *(arguments[key] for key in ("column", "column_A", "column_B") if key in arguments),
            *arguments.get("column_list", ()),
        ]
        for column_name in column_names:
            if column_name not in table.columns and "to_exist" not in expectation.type:
                raise TravelError(
                    f"tables.{name}.expectations.{check_name}: {name} has no column "
                    f"{column_name!r}. {format_suggestion(str(column_name), table.columns)}"
                )
        columns = [
            column.cast(pl.String)
            if column.name in column_names and is_categorical(column)
            else column
            for column in table
        ]
        subject = " and ".join(column_names) or name
        message = f"{expectation.type} failed on {subject}."
        yield _Rule(check_name, expectation.type, arguments, message, columns)


def _build_quarantine_rules(
    name: str, config: TableConfig, reading: pl.DataFrame, quarantine: pl.DataFrame
) -> Iterator[_Rule]:
    """Validate all rows that were read, as a column of bad values that is null for kept rows."""
    kept_count, bad_count = int(reading["kept"].sum()), int(reading["quarantined"].sum())
    row_count = kept_count + quarantine.height
    values = quarantine["value"].fill_null("(missing)")
    for check_name in sorted(set(quarantine["check"]) & _PASSED_MESSAGES.keys() - _BLOCKING_CHECKS):
        indices = (quarantine["check"] == check_name).arg_true()
        column = _scatter_texts(f"bad {check_name}", row_count, indices, values.gather(indices))
        yield _Rule(check_name, _BE_NULL, {"column": column.name}, "Rows are bad.", [column])
    column = _scatter_texts("quarantined", row_count, pl.Series(range(len(values))), values)
    deferred_count = quarantine.height - bad_count
    allowed_count = (
        int(round(config.max_quarantined * (kept_count + bad_count), 6)) + deferred_count
    )
    message = (
        f"{bad_count:,} rows ({bad_count / max(1, kept_count + bad_count):.1%}) are bad, and only "
        f"{config.max_quarantined:.1%} may be.{format_most_frequent_reason(quarantine)} "
        f"Fix them, or raise `max_quarantined` under [tables.{name}]."
    )
    arguments = {"column": column.name, "mostly": (row_count - allowed_count) / row_count}
    yield _Rule("quarantine", _BE_NULL, arguments, message, [column])


def _scatter_texts(name: str, length: int, indices: pl.Series, texts: pl.Series) -> pl.Series:
    """Return a categorical column of `length` with `texts` at `indices` and null elsewhere."""
    offsets = pl.repeat(None, length, dtype=pl.UInt32, eager=True)
    offsets = offsets.scatter(indices, pl.int_range(len(indices), dtype=pl.UInt32, eager=True))
    return texts.cast(pl.String).cast(pl.Categorical).gather(offsets).alias(name)
