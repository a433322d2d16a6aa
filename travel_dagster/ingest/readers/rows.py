"""Parse mapped rows into typed columns, and quarantine the rows that have an invalid cell."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import polars as pl

from travel_dagster.dataset.compact import DistinctValues
from travel_dagster.dataset.schema import (
    DATE,
    FLAG,
    ITEM_KINDS,
    NUMBER,
    RANGES,
    ROW_RULES,
    STAY_COLUMNS,
    TIME,
    YEARS,
    Event,
    get_schema,
)
from travel_dagster.errors import TravelError
from travel_dagster.ingest.mapping import TableConfig
from travel_dagster.ingest.readers import cells
from travel_dagster.ingest.readers.limits import MAX_CELL_BYTES, MAX_ID_BYTES
from travel_dagster.ingest.readers.numbers import to_numbers
from travel_dagster.ingest.readers.read_report import FILE, ORIGIN, ReadReport
from travel_dagster.ingest.readers.sheet import DAY_COUNT, LINE, RAW
from travel_dagster.ingest.readers.times import extend_dates, to_dates, to_times
from travel_dagster.ingest.readers.words import EVENT_WORDS, KIND_WORDS, normalize_name

_ENUM_COLUMNS = {
    "event_type": (EVENT_WORDS, list(Event.__members__)),
    "kind": (KIND_WORDS, ITEM_KINDS),
}
_OPEN_ENDED_COLUMNS = ("available_from", "available_until", "valid_from")
_TIME_RANGE = [datetime(year, 1, 1, tzinfo=UTC) for year in YEARS]
_MAX_DAY_COUNT = 10_000  # Keeps a wrong number from overflowing a date.


@dataclass(frozen=True)
class Violation:
    """The rows, as a mask, whose cell in `column` is invalid."""

    column: str
    mask: pl.Series
    check: str
    reason: str


@dataclass(frozen=True)
class RowParser:
    """Parses the rows of files that have the same format."""

    config: TableConfig
    timezone: str
    report: ReadReport
    semicolons: bool

    def parse_rows(self, rows: pl.DataFrame, types: dict[str, pl.DataType]) -> pl.DataFrame:
        """Return the valid `rows`. Columns that `types` lacks become categorical text."""
        columns: dict[str, pl.Series] = {}
        violations: list[Violation] = []
        for name in dict.fromkeys([*types, *rows.columns]):
            if name in rows and name not in ORIGIN:
                columns[name], column_violations = self._parse_column(
                    rows, name, types.get(name), columns.get("event_type")
                )
                violations += column_violations
        table = _nullify_placeholders(pl.DataFrame(columns)).with_columns(rows.select(ORIGIN))
        is_valid = pl.repeat(True, rows.height, eager=True)
        table = self._add_day_counts(table)
        violations += [*_find_missing_values(self.report.table, table), *_apply_rules(table, types)]
        context_names = set(map(normalize_name, self.config.context))
        for violation in violations:
            mask, name = violation.mask.fill_null(False) & is_valid, violation.column
            if name in STAY_COLUMNS and normalize_name(name) in context_names:
                self._report_invalid_context(rows, mask, violation)
                table = table.with_columns(pl.when(~mask).then(name))
            elif mask.any():
                invalid = rows.filter(mask)
                values = invalid.get_column(name, default=invalid[LINE].clear(invalid.height))
                self.report.quarantine_rows(
                    invalid, violation.check, name, values, violation.reason
                )
                is_valid &= ~mask
        if is_valid.all():
            return table
        self.report.invalid_rows.append(_select_origins(table.filter(~is_valid)))
        return table.filter(is_valid)

    def is_numeric(self, values: pl.Series) -> bool:
        """Return whether a further column holds only quantities. Ids and codes (0870) are not."""
        values = self._translate_values(DistinctValues(values).values, NUMBER).drop_nulls()
        if cells.is_id_name(values.name) or values.dtype.is_temporal():
            return values.is_empty()
        if values.dtype != pl.String:
            return True
        try:
            if any(self._parse_numbers(part).has_nulls() for part in (values.head(100), values)):
                return False
        except cells.AmbiguousError:
            return True  # Parsing the column will name the line.
        return not values.str.contains(r"^(?:0\d+|\d{16,})$").any()

    def _report_invalid_context(
        self, rows: pl.DataFrame, mask: pl.Series, violation: Violation
    ) -> None:
        """Warn of a few invalid cells in a stay column that `context` lists, and refuse many."""
        name, invalid = violation.column, rows.filter(mask)
        if invalid.is_empty() or name not in rows:
            return
        advice = (
            f"If {name} is not the standard column of that name, rename it: under "
            f'[tables.events] replace "{name}" in `context` by "{name}_text", and under '
            f'[tables.events.columns] set {name}_text = "<the file\'s column>". '
            f"Requests then pass it as {name}_text."
        )
        if invalid.height > self.config.max_quarantined * rows.height:
            raise TravelError(
                f"{self.report.files[invalid[FILE][0]]} line {invalid[LINE][0]}, column {name}: "
                f"{invalid[name][0]!r} {violation.reason}, one of {invalid.height:,} such values. "
                f"{advice}"
            )
        summary = f"{invalid.height:,} values of {name} are taken as missing. {advice}"
        self.report.report_rows(invalid, violation.check, name, violation.reason, summary)

    def _add_day_counts(self, table: pl.DataFrame) -> pl.DataFrame:
        """Replace the day counts of the `days_after` settings by their dates."""
        for name, origin in self.config.date_origins.items():
            count_name = DAY_COUNT.format(name)
            if count_name in table and origin in table:
                day_count = pl.col(count_name).clip(-_MAX_DAY_COUNT, _MAX_DAY_COUNT).cast(pl.Int32)
                day = pl.col(origin).dt.date().cast(pl.Int32) + day_count
                table = table.with_columns(day.cast(DATE).alias(name))
            table = table.drop(count_name, strict=False)
        return table

    def _parse_column(
        self,
        rows: pl.DataFrame,
        name: str,
        dtype: pl.DataType | None,
        event_types: pl.Series | None,
    ) -> tuple[pl.Series, list[Violation]]:
        column = rows[name]
        if name == "item_id" and column.dtype.is_integer():  # Format each id once.
            column = cells.parse_distinct_values(column, lambda ids: ids.cast(pl.String).cast(RAW))
        distinct = DistinctValues(column)
        inputs = self._translate_values(distinct.values, dtype)
        try:
            values, reason = self._parse_values(inputs, dtype)
        except cells.AmbiguousError as error:
            row = rows.filter(distinct.expand_results(inputs.cast(pl.String) == error.value))
            raise TravelError(
                f"{self.report.files[row[FILE][0]]} line {row[LINE][0]}, column {name}: "
                f"{error.value!r} {error} under [tables.{self.report.table}] in travel.toml."
            ) from error
        violations = []
        is_unparsed = values.is_null() & inputs.is_not_null()
        if is_unparsed.any():
            check = "dates" if dtype in (TIME, DATE) else "ranges"
            violations.append(Violation(name, distinct.expand_results(is_unparsed), check, reason))
        if name == "valid_from" and name in get_schema(self.report.table).required:
            limits = pl.Series(_TIME_RANGE).dt.convert_time_zone(self.timezone)
            values = values.clip(limits.head(1), limits.tail(1))
        elif dtype == TIME and name in _OPEN_ENDED_COLUMNS:  # 1900 and 9999 mean "no limit".
            values = values.set(_is_outside_years(values).fill_null(False), None)
            values = extend_dates(values, inputs) if name == "available_until" else values
        if name == "price" and event_types is not None:  # A refund's amount may be negative.
            values = distinct.expand_results(values)
            values = values.abs().zip_with(event_types.eq_missing("refund"), values)
            distinct = DistinctValues(values)
        violation = _check_range(values.alias(name), dtype)
        if violation and violation.mask.any():
            violations.append(replace(violation, mask=distinct.expand_results(violation.mask)))
        values = values.cast(pl.Categorical) if values.dtype == pl.String else values
        return distinct.expand_results(values), violations

    def _translate_values(self, values: pl.Series, dtype: pl.DataType | None) -> pl.Series:
        """Apply the `values` setting, and turn the placeholders of missing numbers into nulls."""
        values = cells.translate_values(values, self.config.values.get(values.name))
        if values.dtype == pl.String and dtype in (NUMBER, TIME, DATE, FLAG):
            return cells.nullify_tokens(values, cells.MISSING_NUMBERS)
        return values

    def _parse_values(self, values: pl.Series, dtype: pl.DataType | None) -> tuple[pl.Series, str]:
        """Return the parsed `values`, and the reason to report for those that became null."""
        name = values.name
        if dtype in (TIME, DATE):
            return self._parse_times(values, dtype), "is not a date"
        if dtype == NUMBER and name == "available":
            return cells.to_units(values), "is neither a number of units nor true or false"
        if dtype == NUMBER:
            return self._parse_numbers(values), "is not a number"
        if dtype == FLAG:
            return cells.to_flags(values), "is neither true nor false"
        if dtype is not None and name in _ENUM_COLUMNS:
            synonyms, choices = _ENUM_COLUMNS[name]
            advice = f"map it under [tables.{self.report.table}.values.{name}]"
            reason = f"is not one of {', '.join(choices)}; {advice}"
            return cells.map_synonyms(values, synonyms), reason
        if dtype is not None and name == "valid_days":
            return cells.to_weekdays(values), "is not a set of weekdays such as 567 or Fri-Sun"
        if cells.is_id_name(name) or name in ("city", "home_city"):
            return cells.to_ids(values), "is an id that has lost digits; export the column as text"
        return cells.to_text(values), "is not text"

    def _parse_numbers(self, values: pl.Series) -> pl.Series:
        name = values.name
        is_small = name in RANGES and RANGES[name][1] < 1000
        numbers = to_numbers(
            values, self.config.decimal, semicolons=self.semicolons, small=is_small
        )
        if numbers.null_count() > values.null_count() and (name == "price" or name not in RANGES):
            words = {"free": "0", "免费": "0"} if name == "price" else {"true": "1", "false": "0"}
            return numbers.fill_null(cells.map_synonyms(values, words).cast(NUMBER))
        return numbers

    def _parse_times(self, values: pl.Series, dtype: pl.DataType | None) -> pl.Series:
        parse = to_dates if dtype == DATE else to_times
        try:
            return parse(values, self.timezone, self.config.date_format)
        except pl.exceptions.PolarsError as error:
            raise TravelError(
                f"tables.{self.report.table}.date_format: {self.config.date_format!r} cannot be "
                f"used on column {values.name}: {str(error).splitlines()[0]}"
            ) from error


def _nullify_placeholders(table: pl.DataFrame) -> pl.DataFrame:
    """Exports write 0 for an unknown party, and (0, 0) for an unknown position."""
    if table.schema.get("guests") == NUMBER:
        table = table.with_columns(pl.col("guests").replace(0, None))
    if table.schema.get("lat") != NUMBER or table.schema.get("lon") != NUMBER:
        return table
    is_zero = pl.col("lat").eq_missing(0) & pl.col("lon").eq_missing(0)
    return table.with_columns(pl.when(~is_zero).then(pl.col("lat", "lon")))


def _select_origins(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `ORIGIN` of `rows`, and their `timestamp` where it is plausible."""
    if not isinstance(rows.schema.get("timestamp"), pl.Datetime):
        return rows.select(ORIGIN)
    is_plausible = ~_is_outside_years(rows["timestamp"])
    return rows.select(*ORIGIN, pl.when(is_plausible).then("timestamp"))


def _is_outside_years(times: pl.Series) -> pl.Series:
    start, end = (int(time.timestamp()) for time in _TIME_RANGE)
    return ~times.dt.epoch("s").is_between(start, end)


def _check_range(values: pl.Series, dtype: pl.DataType | None) -> Violation | None:
    name = values.name
    if dtype in (TIME, DATE):
        reason = f"is not between the years {YEARS[0]} and {YEARS[1]}"
        return Violation(name, _is_outside_years(values), "dates", reason)
    if dtype == NUMBER and name in RANGES:
        low, high = RANGES[name]
        reason = f"is not between {low:,} and {high:,}"
        return Violation(name, ~values.is_between(low, high), "ranges", reason)
    if values.dtype == pl.String:
        limit = MAX_ID_BYTES if cells.is_id_name(name) else MAX_CELL_BYTES
        reason = f"is longer than the limit of {limit:,} bytes"
        return Violation(name, values.str.len_bytes() > limit, "ranges", reason)
    return None


def _apply_rules(rows: pl.DataFrame, types: dict[str, pl.DataType]) -> Iterator[Violation]:
    for name, condition, reason in ROW_RULES:
        if set(condition.meta.root_names()) <= types.keys() & rows.columns:
            check = "dates" if types[name] == DATE else "ranges"
            yield Violation(name, rows.select(condition).to_series(), check, reason)


def _find_missing_values(table: str, rows: pl.DataFrame) -> Iterator[Violation]:
    def is_null(name: str) -> pl.Series:
        return rows[name].is_null() if name in rows else pl.repeat(True, rows.height, eager=True)

    schema = get_schema(table)
    names = [*schema.required, *["event_type"] * (table == "events")]
    if schema.has_named_parts:  # Each part has its own key.
        names += [name for name in schema.key if name in rows]
    for name in dict.fromkeys(names):
        mask = is_null(name)
        if (table, name) == ("events", "user_id"):
            mask &= is_null("session_id") & is_null("anonymous_id")
        if (table, name) == ("events", "item_id"):
            mask &= is_null("deal_id") & (is_null("query") | (rows["event_type"] != "search"))
        yield Violation(name, mask, "nulls", "is missing")
