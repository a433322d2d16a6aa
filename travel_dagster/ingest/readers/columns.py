"""Map a file's columns to the standard ones, as travel.toml specifies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import polars as pl

from travel_dagster.dataset.schema import (
    NUMBER,
    SERVING_COLUMNS,
    STAY_COLUMNS,
    TEXT,
    TIME,
    get_schema,
)
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.ingest.mapping import UNKNOWN, Computed, TableConfig
from travel_dagster.ingest.readers.cells import clean_cells, to_text
from travel_dagster.ingest.readers.expressions import SqlExpression
from travel_dagster.ingest.readers.reshaping import (
    LIST_POSITION,
    explode_lists,
    explode_objects,
    join_rows,
    read_joined_rows,
)
from travel_dagster.ingest.readers.sheet import DAY_COUNT, LINE, RAW, compact_text, is_unnamed
from travel_dagster.ingest.readers.words import normalize_name

ALIAS = "__alias__"
EVENT_ALTERNATIVES = {"item_id": {"deal_id", "query"}, "user_id": {"session_id", "anonymous_id"}}
"""For a required column of events, the columns of which one may replace it."""
# For the events and the impressions that the service logs: the columns by which a file is
# recognized, and all of its bookkeeping columns.
_SERVED_LOG_COLUMNS = (
    ({"event_id", "request_id"}, {"event_id", "request_id"}),
    ({"scenario", "experiment", "weights", "release", "degraded"}, set(SERVING_COLUMNS)),
)


class _FileColumns:
    """Looks up one file's columns regardless of case and spacing, and records which were used."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows = rows
        self.names = [name for name in rows.columns if name not in (LINE, LIST_POSITION)]
        self.used_names: set[str] = set()
        self.bookkeeping_names = next(
            (names for marks, names in _SERVED_LOG_COLUMNS if marks.issubset(self.names)), set()
        )
        """Empty unless the service wrote the file."""
        self._lookup = {normalize_name(name): name for name in reversed(self.names)}
        self._lookup |= {name: name for name in self.names}

    def find_names(self, names: Iterable[str]) -> list[str]:
        matches = (
            self._lookup.get(name) or self._lookup.get(normalize_name(name)) for name in names
        )
        return [name for name in matches if name]

    def take_column(self, *names: str) -> pl.Series | None:
        """Return the first of `names` that the file has."""
        for name in self.find_names(names):
            self.used_names.add(name)
            return clean_cells(self.rows[name])
        return None

    def take_inputs(self, expression: SqlExpression) -> pl.DataFrame | None:
        """Return the columns that `expression` reads, or None if the file lacks one."""
        names = expression.input_names
        if len(self.find_names(names)) < len(names):
            return None
        columns = {name: self.take_column(name) for name in names}
        return pl.DataFrame({LINE: self.rows[LINE], **columns})


class Header(NamedTuple):
    """The columns of one file, before and after the mapping."""

    path: Path
    names: Sequence[str]
    mapped_names: Sequence[str]


def index_names(names: Iterable[str]) -> dict[str, str]:
    """Map each normalized name to its first spelling in `names`."""
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(names):
        spellings.setdefault(normalize_name(name), name)
    return spellings


@dataclass(frozen=True)
class Mapper:
    """Maps the files of one table, each independently of the others."""

    table: str
    config: TableConfig
    standard: dict[str, pl.DataType]
    """The types of the columns that are found by their own name."""
    keep_further: bool
    configurable: bool = True
    """False for a file on the command line, whose errors are not fixed in travel.toml."""
    narrow: bool = False
    """Only the `expected` columns need be read."""
    joined_rows: Sequence[pl.DataFrame] = ()
    """The rows of each table in `config.joins`."""

    @property
    def expected(self) -> set[str]:
        """The normalized names of all columns that the mapping may read."""
        join_names = [join.on for join in self.config.joins]
        names = [*self.standard, *self.config.explode, *join_names, *self._list_input_names()]
        return set(map(normalize_name, names))

    def list_sources(self, column: str) -> Sequence[str]:
        """Return the names of the file's columns from which `column` is mapped."""
        source = self.config.columns[column]
        if not isinstance(source, Computed):
            return [source] if isinstance(source, str) else source
        if source.sql is None:
            return []
        return self._build_expression(f"columns.{column}", source.sql).input_names

    def apply(
        self, path: Path, rows: pl.DataFrame, row_prefix: str = ""
    ) -> tuple[pl.DataFrame, Header]:
        """Return the rows that pass `where`, untyped, under their mapped names and with `LINE`.

        `row_prefix` distinguishes this file's `row_id` values from those of other files.
        """
        rows, list_names = self._reshape_rows(rows)
        columns = _FileColumns(rows)
        mapped = self._map_columns(path, columns, row_prefix)
        self._validate_required(path, mapped.columns, columns.names)
        header = Header(path, [*list_names, *columns.names], mapped.columns)
        mapped = mapped.with_columns(rows[LINE])
        if self.table == "events":
            mapped = mapped.with_columns(event_type=self._get_event_types(path, mapped, columns))
        is_kept = self._evaluate_where(path, columns)
        return (mapped if is_kept is None else mapped.filter(is_kept)), header

    def validate_settings(self, headers: Sequence[Header]) -> None:
        """Refuse settings that matched no file: a misspelt `ignore` would let an outcome in."""
        if not self.configurable:
            return
        config = self.config
        file_names = list(dict.fromkeys(name for header in headers for name in header.names))
        mapped_names = {name for header in headers for name in header.mapped_names}
        for column in config.columns:
            if column not in mapped_names:
                self._validate_present(f"columns.{column}", self.list_sources(column), file_names)
            self._validate_column_name(column, mapped_names)
        for key in ("context", "aliases", "categorical", "explode"):
            unmapped = [name for name in getattr(config, key) if name not in mapped_names]
            self._validate_present(key, unmapped, file_names)
        for pattern in config.ignore:
            if not any(matches_pattern(name, pattern) for name in file_names):
                self._validate_present("ignore", [pattern], file_names)
        for pattern in config.where if isinstance(config.where, dict) else ():
            if not any(header.path.match(pattern) for header in headers):
                raise self._build_error("where", f"no file matches {pattern!r}.")
        if config.refund_where:
            condition = self._build_expression("refund_where", config.refund_where)
            self._validate_present("refund_where", condition.input_names, file_names)
        for name in config.values.keys() - mapped_names:
            hint = format_suggestion(name, sorted(mapped_names))
            raise self._build_error(f"values.{name}", f"the table has no such column. {hint}")

    def _list_input_names(self) -> list[str]:
        names = list(self.config.context)
        for column in self.config.columns:
            names += self.list_sources(column)
        for condition in self._list_conditions():
            names += condition.input_names
        return names

    def _reshape_rows(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
        """Apply `join` and `explode` if the file has their columns. Also return the exploded."""
        config = self.config
        for join, joined_rows in zip(config.joins, self.joined_rows, strict=False):
            if join.on in rows:
                rows = join_rows(rows, joined_rows, join.on)
        list_names = _FileColumns(rows).find_names(config.explode)
        if not list_names:
            return rows, []
        prefix = f"{list_names[0]}."
        input_names = {*self._list_input_names(), *config.ignore}
        fields = [name.removeprefix(prefix) for name in input_names if name.startswith(prefix)]
        if fields:
            return explode_objects(rows, list_names[0], sorted(fields)), list_names
        return explode_lists(rows, list_names, config.list_separator), list_names

    def _map_columns(self, path: Path, columns: _FileColumns, row_prefix: str) -> pl.DataFrame:
        config = self.config
        mapped = {
            name: self._map_column(name, path, columns, row_prefix) for name in config.columns
        }
        for name in config.date_origins:
            mapped[DAY_COUNT.format(name)] = mapped.pop(name)
        available_names = [
            name
            for name in columns.names
            if not any(matches_pattern(name, pattern) for pattern in config.ignore)
        ]
        # A file may also use the standard names, as the service's own log does.
        unused_names = {
            normalize_name(name): name
            for name in reversed(available_names)
            if name not in columns.used_names
        }
        for name in (*config.context, *self._list_automatic_columns(), *config.columns):
            if mapped.get(name) is None and normalize_name(name) in unused_names:
                mapped[name] = columns.take_column(unused_names[normalize_name(name)])
        if "position" in self.standard and mapped.get("position") is None:
            mapped["position"] = columns.rows.get_column(LIST_POSITION, default=None)
        for index, alias in enumerate(config.aliases):
            values = mapped[alias] if alias in mapped else columns.take_column(alias)
            mapped[f"{ALIAS}{index}"] = values
        excluded_names = columns.used_names | columns.bookkeeping_names
        further_names = [name for name in available_names if name not in excluded_names]
        for name in index_names(further_names).values() if self.keep_further else ():
            if not is_unnamed(name):
                mapped.setdefault(name, clean_cells(columns.rows[name]))
        return pl.DataFrame(
            {name: mapped[name] for name in sorted(mapped) if mapped[name] is not None}
        )

    def _map_column(
        self, name: str, path: Path, columns: _FileColumns, row_prefix: str
    ) -> pl.Series | None:
        source = self.config.columns[name]
        if not isinstance(source, Computed):
            return columns.take_column(*self.list_sources(name))
        if source.row_id:
            row_ids = row_prefix + columns.rows[LINE].cast(pl.String)
            return None if columns.bookkeeping_names else row_ids
        if source.sql is None:
            return compact_text(pl.repeat(source.constant, columns.rows.height, eager=True))
        expression = self._build_expression(f"columns.{name}", source.sql)
        # The parts of a stay, such as the number of children, remain features of their own.
        lookup = _FileColumns(columns.rows) if name in STAY_COLUMNS else columns
        inputs = lookup.take_inputs(expression)
        if inputs is None:
            return None
        return compact_text(clean_cells(expression.evaluate(inputs, str(path))))

    def _get_event_types(
        self, path: Path, mapped: pl.DataFrame, columns: _FileColumns
    ) -> pl.Expr | pl.Series:
        if "event_type" in mapped:
            event_types = mapped["event_type"]
        else:
            default_event = _select_for_file(self.config.default_event, path)
            if default_event is None:
                problem = f"{path} has no event_type column and matches none of these names."
                raise self._build_error("default_event", problem)
            event_types = pl.repeat(default_event, mapped.height, dtype=RAW, eager=True)
        if not self.config.refund_where:
            return event_types
        condition = self._build_expression("refund_where", self.config.refund_where)
        inputs = columns.take_inputs(condition)
        if inputs is None:  # a file of clicks has no order status
            return event_types
        is_refund = condition.evaluate_condition(inputs, str(path))
        return pl.when(is_refund).then(pl.lit("refund")).otherwise(to_text(event_types)).cast(RAW)

    def _evaluate_where(self, path: Path, columns: _FileColumns) -> pl.Series | None:
        sql = _select_for_file(self.config.where, path)
        if not sql:
            return None
        condition = self._build_expression("where", sql)
        inputs = columns.take_inputs(condition)
        if inputs is not None:
            return condition.evaluate_condition(inputs, str(path)).fill_null(True)
        if not columns.bookkeeping_names:  # the service logs the standard columns only
            advice = ' To filter some files only, write where = { "FILE NAME" = "CONDITION" }.'
            self._validate_present("where", condition.input_names, columns.names, path, advice)
        return None

    def _list_conditions(self) -> list[SqlExpression]:
        where = self.config.where
        filters = where.values() if isinstance(where, dict) else [where]
        settings = [("refund_where", self.config.refund_where), *(("where", f) for f in filters)]
        return [self._build_expression(key, sql) for key, sql in settings if sql]

    def _list_automatic_columns(self) -> Iterable[str]:
        """A derived table takes only mapped columns: the `city` of an event is not the item's."""
        return (
            (*get_schema(self.table).required, "timestamp")
            if self.config.derive_from
            else self.standard
        )

    def _validate_column_name(self, name: str, mapped_names: set[str]) -> None:
        """Refuse a key of `columns` that is an undeclared context column or a misspelling."""
        if name in self.standard or name in self.config.context:
            return
        unmapped = [column for column in self.standard if column not in mapped_names]
        problem = f"no such column. {format_suggestion(name, list(self.standard))}"
        if self.table == "events":
            problem += " A further column must be declared in `context`."
        if self.table == "events" or get_close_matches(name, unmapped, cutoff=0.85):
            raise self._build_error(f"columns.{name}", problem)

    def _validate_required(self, path: Path, mapped_names: list[str], names: list[str]) -> None:
        alternatives = EVENT_ALTERNATIVES if self.table == "events" else {}
        schema = get_schema(self.table)
        if schema.has_named_parts and {"user_id", "item_id"}.isdisjoint(mapped_names):
            problem = f"{path} has neither user_id nor item_id, only {', '.join(names)}."
            raise self._build_error("columns", problem)
        for column in schema.required:
            is_unknown = self.config.columns.get(column) == UNKNOWN
            has_alternative = not alternatives.get(column, set()).isdisjoint(mapped_names)
            if column in mapped_names or (has_alternative and not is_unknown):
                continue
            problem = f"{path} has no column for {column}. Its columns are: {', '.join(names)}."
            if not self.configurable:
                raise TravelError(f"{problem} Name one of them {column}.")
            if column in self.config.columns and not is_unknown:
                self._validate_present(f"columns.{column}", self.list_sources(column), names, path)
            raise TravelError(
                f"{problem} Under [tables.{self.table}.columns] in travel.toml, "
                f'fill in: {column} = "<the column>"'
            )

    def _validate_present(
        self,
        key: str,
        expected_names: Sequence[str],
        names: list[str],
        path: Path | None = None,
        advice: str = "",
    ) -> None:
        for name in expected_names:
            if normalize_name(name) not in map(normalize_name, names):
                subject = f"{path} has no" if path else "no file has a"
                problem = f"{subject} column {name!r}. {format_suggestion(name, names)}{advice}"
                raise self._build_error(key, problem)

    def _build_expression(self, key: str, sql: str) -> SqlExpression:
        return SqlExpression(f"tables.{self.table}.{key}", sql)

    def _build_error(self, key: str, problem: str) -> TravelError:
        return TravelError(f"tables.{self.table}.{key} in travel.toml: {problem}")


def build_mapper(table: str, config: TableConfig, root: Path) -> Mapper:
    standard = dict.fromkeys(config.categorical, TEXT) | get_schema(table).columns
    standard |= {DAY_COUNT.format(name): NUMBER for name in config.date_origins}
    if config.derive_from:
        standard["timestamp"] = TIME
    if table == "events":
        standard["anonymous_id"] = TEXT
    keep_further = get_schema(table).has_further_columns and not config.derive_from
    setting = f"tables.{table}.join"
    joined_rows = [read_joined_rows(join, root, setting) for join in config.joins]
    return Mapper(table, config, standard, keep_further, joined_rows=joined_rows)


def _select_for_file(setting: str | dict[str, str] | None, path: Path) -> str | None:
    """Return `setting`, or, if it is a table of file name patterns, its value for `path`."""
    if not isinstance(setting, dict):
        return setting
    return next((value for pattern, value in setting.items() if path.match(pattern)), None)


def matches_pattern(name: str, pattern: str) -> bool:
    return normalize_name(pattern) == normalize_name(name) or fnmatchcase(
        normalize_name(name), normalize_name(pattern)
    )
