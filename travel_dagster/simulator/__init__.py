"""A seeded simulation of a travel marketplace. `planted` lists the effects that it contains."""

from pathlib import Path

import numpy as np
import polars as pl

from travel_dagster.errors import TravelError
from travel_dagster.simulator.calendar import Calendar
from travel_dagster.simulator.catalogue import Catalogue
from travel_dagster.simulator.logs import Logs
from travel_dagster.simulator.places import Cities, People

MIN_EVENTS = 100
MAX_CSV_EVENTS = 2_000_000
PILOT_SESSIONS = 3_000


def simulate(events: int, seed: int = 0, stays: bool = False) -> dict[str, pl.DataFrame]:
    """Return the input tables by name, with about `events` events in local time.

    With `stays`, each session has dates and a party, and the listings have an availability table.
    """
    if events < MIN_EVENTS or seed < 0:
        raise TravelError(
            f"`events` must be at least {MIN_EVENTS} and `seed` at least 0, "
            f"not {events} and {seed}."
        )
    rng = np.random.default_rng(seed)
    item_count = max(events // 100, int(np.clip(events // 60, 160, 480)))
    cities = Cities(rng, markets=item_count // 500)
    catalogue = Catalogue(rng, cities, per_city=item_count // cities.markets)
    people = People(rng, cities, count=events // 10)
    calendar = Calendar(rng, catalogue) if stays else None
    pilot = Logs(rng, cities, catalogue, people, PILOT_SESSIONS, calendar)
    events_per_session = pilot.build_events().height / PILOT_SESSIONS
    logs = Logs(rng, cities, catalogue, people, round(events / events_per_session), calendar)
    return {
        "events": logs.build_events(),
        "items": catalogue.table,
        "users": people.table,
        "deals": catalogue.build_deals(rng),
        "impressions": logs.build_impressions(),
        "weather": cities.build_weather(),
        **({"availability": calendar.build_table()} if calendar else {}),
    }


def write_simulation(
    output_directory: Path, events: int, seed: int = 0, stays: bool = False
) -> None:
    """Write a file per table to `output_directory`: CSV, or Parquet above `MAX_CSV_EVENTS`."""
    tables = simulate(events, seed, stays)
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        if events > MAX_CSV_EVENTS:
            table.write_parquet(output_directory / f"{name}.parquet")
        else:
            table.write_csv(output_directory / f"{name}.csv", datetime_format="%Y-%m-%d %H:%M:%S")
