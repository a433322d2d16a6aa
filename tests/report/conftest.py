import polars as pl
import pytest

from tests.projects import cli, shrink_project
from travel_dagster.project.starter import init_project
from travel_dagster.simulator import write_simulation

MARKUP = "<script>alert(1)</script> $x^$ 東尋坊"


@pytest.fixture(scope="session")
def run_project(tmp_path_factory):
    """Return a function that runs a small project on `select_tables(simulated tables)`."""
    simulated = tmp_path_factory.mktemp("simulated")
    write_simulation(simulated, 6000, 0)
    tables = {path.stem: pl.read_csv(path, infer_schema=False) for path in simulated.glob("*.csv")}

    def run(select_tables, **settings):
        directory = tmp_path_factory.mktemp("report")
        (directory / "data").mkdir()
        for name, table in select_tables(tables).items():
            table.write_csv(directory / "data" / f"{name}.csv")
        init_project(directory / "project", directory / "data", "Asia/Shanghai")
        cli("run", shrink_project(directory / "project", **settings))
        return directory / "project"

    return run


@pytest.fixture(scope="session")
def bare(run_project):
    return run_project(
        lambda tables: {
            "events": tables["events"].select("user_id", "item_id", "timestamp").drop_nulls()
        }
    )


@pytest.fixture(scope="session")
def edge_cases(run_project):
    """Markup in names and in bad rows, no browsing city, and more requests than are measured."""

    def select_tables(tables):
        events = (
            tables["events"].select("user_id", "item_id", "timestamp", "event_type").drop_nulls()
        )
        events = events.remove(pl.col("event_type").is_in(["refund", "reject"]))
        bad = events.head(1).with_columns(timestamp=pl.lit(MARKUP))
        items = tables["items"].select(
            "item_id", "lat", "lon", name=MARKUP + pl.col("name"), city=MARKUP + pl.col("city")
        )
        bad_items = items.head(2).with_columns(item_id=None)
        return {"events": pl.concat([events, bad]), "items": pl.concat([items, bad_items])}

    return run_project(select_tables, evaluation={"requests": 5})
