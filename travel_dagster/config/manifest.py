"""The facts about the data that decide which assets a project has."""

from collections.abc import Mapping
from datetime import date, datetime, time

import polars as pl
import polars.selectors as cs
from pydantic import BaseModel

from travel_dagster.config.project import ProjectConfig
from travel_dagster.dataset.schema import COLUMNS, INPUT_TABLES, LOGS, Event
from travel_dagster.errors import TravelError

TRAITS = {
    "events.time_of_day": "times of day in events.timestamp",
    "events.browsing_city": "events.city on most target events",
    "events.a_year": "a year of events",
    "events.second_chances": "events other than the target, or rules.repeats",
    "rules.repeats": "rules.repeats",
    "impressions.main_data": "impressions that outnumber events and record most target events",
    **{f"events.{kind.name}": f"{kind.name} events" for kind in Event},
}
"""What a source or a track can need besides a column."""


class Manifest(BaseModel, frozen=True):
    first_day: date
    last_day: date
    has: tuple[str, ...]
    """Tables, "table.column"s and `TRAITS`."""
    first_hour: int = 0
    last_hour: int = 23

    @property
    def first_time(self) -> datetime:
        """The local hour of the first event or impression."""
        return datetime.combine(self.first_day, time(self.first_hour))

    @property
    def last_time(self) -> datetime:
        """The local hour of the last event or impression."""
        return datetime.combine(self.last_day, time(self.last_hour))

    @classmethod
    def from_tables(cls, tables: Mapping[str, pl.LazyFrame], config: ProjectConfig) -> "Manifest":
        columns = {
            name: tables[name].collect_schema().names() for name in INPUT_TABLES if name in tables
        }
        used_columns = cs.by_name("timestamp", "event_type", "city", require_all=False)
        events = tables["events"].select(used_columns).collect()
        if events.is_empty():
            from travel_dagster.ingest.readers.read_report import format_most_frequent_reason

            reason = format_most_frequent_reason(tables["quarantine"].collect())
            raise TravelError(f"There are no usable events.{reason}")
        times = pl.concat(tables[name].select("timestamp") for name in LOGS if name in tables)
        first, last = times.select(first=pl.first().min(), last=pl.first().max()).collect().row(0)
        kinds = set(events["event_type"].unique())
        targets = events.filter(event_type=config.target)
        located_count = targets["city"].count() if "city" in targets else 0
        traits = {
            "events.time_of_day": events["timestamp"].dt.hour().n_unique() > 1,
            "events.browsing_city": 2 * located_count > targets.height,
            "impressions.main_data": _is_search_log(tables, config, events.height, targets.height),
            "rules.repeats": config.rules.repeats,
            "events.a_year": (last.date() - first.date()).days >= 365,
            "events.second_chances": config.rules.repeats
            or bool(kinds & {"view", "favorite", "cart", "inquiry"} - {config.target}),
        }
        has = [
            *columns,
            *(f"{name}.{column}" for name in columns for column in columns[name]),
            *(f"events.{kind}" for kind in kinds),
            *(trait for trait, holds in traits.items() if holds),
        ]
        return cls(
            first_day=first.date(),
            last_day=last.date(),
            first_hour=first.hour,
            last_hour=last.hour,
            has=tuple(sorted(has)),
        )

    def list_unmet_needs(self, *needs: str) -> list[str]:
        """Return a description of each of `needs` that is not met. "a|b" is met by either."""
        unmet = [need.split("|") for need in needs if not set(need.split("|")) & set(self.has)]
        return [" or ".join(TRAITS.get(option, option) for option in options) for options in unmet]

    def list_columns(self, *tables: str, further_only: bool = False) -> list[str]:
        """Return the columns of `tables`; with `further_only`, those that the schema lacks."""
        pairs = [name.split(".", 1) for name in self.has if "." in name and name not in TRAITS]
        return [
            column
            for table, column in pairs
            if table in tables and not (further_only and column in COLUMNS[table])
        ]


def _is_search_log(
    tables: Mapping[str, pl.LazyFrame], config: ProjectConfig, event_count: int, target_count: int
) -> bool:
    """Return whether impressions have twice the rows of events, and record most target events."""
    column = {"purchase": "purchased", "view": "clicked"}.get(config.target, "")
    if "impressions" not in tables or column not in tables["impressions"].collect_schema():
        return False
    counts = tables["impressions"].select(pl.len(), pl.col(column).sum()).collect()
    row_count, recorded_count = counts.row(0)
    return row_count > 2 * event_count and 2 * recorded_count > target_count
