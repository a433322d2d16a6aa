"""The `[tables]` section of travel.toml: the input tables and the roles of their columns."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from travel_dagster.core.settings import Settings
from travel_dagster.dataset.schema import INPUT_TABLES, SCHEMAS, TableSchema
from travel_dagster.ingest.file_config import FileConfig

UNKNOWN = "?"  # what `init` writes for a column that it could not infer
SectionName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,59}$")]


class Computed(Settings):
    """A column that is computed instead of copied from the file."""

    constant: str | bool | int | float | None = None
    """The value of every row."""
    sql: str | None = None
    """A Polars SQL expression over the file's columns. CSV and workbook cells are text, so
    arithmetic needs a CAST."""
    row_id: bool = False
    """An id for each line of the files, for a log that has no column of users or requests."""
    days_after: Literal["timestamp", "check_in"] | None = None
    """For `check_in` and `check_out`: the value is a number of days after this column, such as a
    booking window or a length of stay."""

    @model_validator(mode="after")
    def _validate_one_source(self) -> Self:
        if (self.constant is not None) + (self.sql is not None) + self.row_id != 1:
            raise ValueError("set exactly one of `constant`, `sql` and `row_id`")
        return self


class Expectation(Settings):
    """A Great Expectations expectation of an input table. Further keys are its arguments."""

    model_config = ConfigDict(extra="allow")

    type: str
    """The expectation's name, such as `expect_column_values_to_be_between`."""
    blocking: bool = False
    """A failure stops everything downstream, instead of being a warning."""


class Join(FileConfig):
    """A second table whose columns are added to each row, such as the orders of order lines."""

    on: str
    """The column of the first table that refers to a row of this one."""
    key: str | None = None
    """The column of this table that `on` refers to, if it has another name."""

    @model_validator(mode="after")
    def _validate_location(self) -> Self:
        if not self.path and not self.url:
            raise ValueError("set `path` or `url`")
        return self


class TableConfig(FileConfig):
    """One input table."""

    derive_from: Literal["events", "impressions"] | None = None
    """For users or items, instead of `path`: take the mapped columns from that table's rows."""
    columns: dict[str, str | tuple[str, ...] | Computed] = Field(default_factory=dict)
    """Standard name = the file's name for it (a list where files differ), `{ constant = ... }`
    or `{ sql = "..." }`."""
    values: dict[str, dict[str, str | bool | int | float]] = Field(default_factory=dict)
    """For a column, the file's value = the one to use. An empty string stands for missing."""
    default_event: str | dict[str, str] = "purchase"
    """The type of events in a file with no `event_type`; or file name = type, where `*` matches
    any text."""
    context: tuple[str, ...] = ()
    """Further columns of events that are known before the choice. The others are dropped."""
    ignore: tuple[str, ...] = ()
    """Columns of the file to leave out, such as a logged outcome. `*` matches any text."""
    categorical: tuple[str, ...] = ()
    """Further columns to read as text although their values are numbers, such as country codes."""
    join: Join | tuple[Join, ...] = ()
    """Another table, or a list of them in order, to take further columns of each row from, before
    they are mapped."""
    explode: tuple[str, ...] = ()
    """Columns of the file that hold a list in each cell. Each element of the first becomes a row,
    whose `position` is its index from 1. The fields of JSON objects are `COLUMN.FIELD`."""
    list_separator: str = Field(default="|", min_length=1)
    """The separator of the elements in the `explode` columns."""
    aliases: tuple[str, ...] = ()
    """Columns of items by which other tables may name an item, such as its former name."""
    alias_separator: str | None = None
    """The separator of several aliases in one cell."""
    where: str | dict[str, str] | None = None
    """A Polars SQL condition on the file's columns; or file name = condition, where `*` matches
    any text. Rows for which it is false are counted and left out."""
    refund_where: str | None = None
    """A Polars SQL condition on the file's columns. Events for which it is true are refunds."""
    expectations: dict[SectionName, Expectation] = Field(default_factory=dict)
    """Your own checks of the table's rows, by name."""

    @property
    def joins(self) -> tuple[Join, ...]:
        return (self.join,) if isinstance(self.join, Join) else self.join

    @property
    def date_origins(self) -> dict[str, str]:
        """The `days_after` of each column that has one, `check_in` before `check_out`."""
        return {
            name: source.days_after
            for name, source in sorted(self.columns.items())
            if isinstance(source, Computed) and source.days_after
        }

    @model_validator(mode="after")
    def _validate_date_origins(self) -> Self:
        for name, origin in self.date_origins.items():
            if name not in ("check_in", "check_out") or name == origin:
                raise ValueError(f"columns.{name} cannot be a number of days after {origin}")
        return self

    @model_validator(mode="after")
    def _validate_one_origin(self) -> Self:
        if bool(self.path or self.url) == bool(self.derive_from):
            raise ValueError("set `path` or `url` (or, for users and items, `derive_from` instead)")
        return self


def _define_section(schema: TableSchema) -> tuple[object, object]:
    if schema.has_named_parts:
        return dict[SectionName, TableConfig], Field({}, description=schema.description)
    return TableConfig | None, Field(None, description=schema.description)


if TYPE_CHECKING:

    class _TableSections(BaseModel):
        def __getattr__(self, name: str) -> TableConfig | None: ...

else:
    _TableSections = create_model(
        "_TableSections", **{name: _define_section(SCHEMAS[name]) for name in INPUT_TABLES}
    )


class TablesConfig(_TableSections, Settings):
    """The input tables. Only `events` or `impressions` is required."""

    @model_validator(mode="after")
    def _validate_tables(self) -> Self:
        tables = self.get_configured_tables()
        if not {"events", "impressions"} & tables.keys():
            raise ValueError("add [tables.events] or [tables.impressions]")
        for name, table in tables.items():
            if table.derive_from and name not in ("users", "items"):
                raise ValueError(f"{name}.derive_from: only users and items can be derived")
            if table.derive_from and table.derive_from not in tables:
                raise ValueError(f"{name}.derive_from: there is no [tables.{table.derive_from}]")
            if table.context and name != "events":
                raise ValueError(
                    f"{name}.context: only events have context; other tables keep further columns"
                )
            if table.refund_where and name != "events":
                raise ValueError(f"{name}.refund_where: only events can be refunds")
            if table.aliases and name != "items":
                raise ValueError(f"{name}.aliases: only items have aliases")
        return self

    def get_configured_tables(self) -> dict[str, TableConfig]:
        """Return the sections by their key under `tables`, such as `items` or `features.crm`."""
        sections: dict[str, TableConfig] = {}
        for name, section in self:
            if isinstance(section, dict):
                sections |= {f"{name}.{part}": table for part, table in section.items()}
            elif section:
                sections[name] = section
        return sections

    def list_file_configs(self) -> dict[str, FileConfig]:
        """Return the location of every table, and of every table that one of them joins."""
        joins = {
            f"{name}.join" + f".{index}" * (index > 0): join
            for name, table in self.get_configured_tables().items()
            for index, join in enumerate(table.joins)
        }
        return {**self.get_configured_tables(), **joins}

    def list_files(self, root: Path) -> list[Path]:
        configs = self.list_file_configs().values()
        return sorted({path for config in configs for path in config.list_files(root)})
