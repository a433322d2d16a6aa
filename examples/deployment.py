"""A company's own Dagster code location, with a travel-dagster project merged into it.

    PROJECT=project WAREHOUSE=warehouse.db dagster dev -f examples/deployment.py

The project's travel.toml has `path = "data/events"` under `[tables.events]`.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import dagster as dg
import polars as pl

from travel_dagster.assets import travel_definitions

PROJECT = Path(os.environ["PROJECT"])


class Warehouse(dg.ConfigurableResource):
    path: str

    def read_table(self, query: str) -> pl.DataFrame:
        with closing(sqlite3.connect(self.path)) as connection:
            return pl.read_database(query, connection, infer_schema_length=None)


@dg.asset
def bookings(warehouse: Warehouse) -> None:
    """The warehouse's bookings, as a file in the directory that the project reads."""
    directory = PROJECT / "data" / "events"
    directory.mkdir(parents=True, exist_ok=True)
    # The project ignores a name that starts with a dot, so it never reads a partial file.
    warehouse.read_table("SELECT * FROM bookings").write_csv(directory / ".bookings.csv")
    (directory / ".bookings.csv").replace(directory / "bookings.csv")


@dg.asset(ins={"leaderboard": dg.AssetIn(["travel", "leaderboard"])})
def best_strategy(leaderboard: pl.DataFrame) -> str:
    """The strategy with the highest NDCG."""
    return leaderboard.filter(track="replayed").sort("ndcg")["strategy"][-1]


def build_definitions() -> dg.Definitions:
    """A function, because Dagster allows only one `Definitions` at the top of a module."""
    travel = travel_definitions(PROJECT, key_prefix="travel", inputs={"events": bookings.key})
    # The tags that select every period in one run.
    all_periods = travel.resolve_job_def("travel_everything").tags
    company = dg.Definitions(
        assets=[bookings, best_strategy],
        jobs=[dg.define_asset_job("nightly", dg.AssetSelection.all(), tags=all_periods)],
        resources={"warehouse": Warehouse(path=dg.EnvVar("WAREHOUSE"))},
        executor=dg.in_process_executor,
    )
    return dg.Definitions.merge(company, travel)


defs = build_definitions()
