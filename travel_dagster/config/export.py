"""The `[export]` section of travel.toml."""

from datetime import date
from typing import Self

from pydantic import NonNegativeFloat, PositiveInt, TypeAdapter, field_validator, model_validator

from travel_dagster.core.settings import Settings
from travel_dagster.ingest.database import DatabaseUrl, is_database_url


class ExportConfig(Settings):
    """The options of `travel-dagster export PROJECT users`."""

    k: PositiveInt = 10
    """The length of each list."""
    strategy: str | None = None
    """A row of the leaderboard. By default the one that the release serves."""
    scenario: str | None = None
    """Where the lists will appear, such as push."""
    city: str | None = None
    """The city that every user browses. By default each user's own."""
    check_in: date | None = None
    """Offer only what is available from this night on, such as 2026-07-10."""
    check_out: date | None = None
    """The day after the last night."""
    guests: PositiveInt | None = None
    """Offer only what has room for this many."""
    min_price: NonNegativeFloat | None = None
    """The lowest mean nightly price."""
    max_price: NonNegativeFloat | None = None
    """The highest mean nightly price."""
    out: str | None = None
    """Also write the table to this .csv or .parquet file, relative to the project, or to the
    database at this URL."""
    table: str | None = None
    """The table to replace, if `out` is a database."""

    @field_validator("out")
    @classmethod
    def _validate_destination(cls, out: str | None) -> str | None:
        if out and is_database_url(out):
            return TypeAdapter(DatabaseUrl).validate_python(out)
        if out and not out.lower().endswith((".csv", ".parquet")):
            raise ValueError("it is a .csv or .parquet file, or a database URL")
        return out

    @model_validator(mode="after")
    def _validate_table(self) -> Self:
        if bool(self.table) != bool(self.out and is_database_url(self.out)):
            raise ValueError("give `table` exactly if `out` is a database URL")
        return self
