import shutil

import polars as pl
import pytest
from filelock import FileLock

from tests.assets.helpers import LAST_DAY, run_and_count_computed, serve_webhook
from tests.projects import shrink_project
from travel_dagster.project.demo import write_simulated_data
from travel_dagster.project.starter import init_project


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, worker_id):
    """A small project whose events are a directory of files, run once."""
    base = tmp_path_factory.getbasetemp()
    directory = (base if worker_id == "master" else base.parent) / "automation"
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            write_simulated_data(directory / "simulated", 9000)
            (directory / "data/events").mkdir(parents=True)
            events = pl.read_csv(directory / "simulated/events.csv", infer_schema=False)
            events.filter(pl.col("timestamp").str.head(10) <= LAST_DAY).write_csv(
                directory / "data/events/old.csv"
            )
            items = pl.read_csv(directory / "simulated/items.csv", infer_schema=False)
            items.select("item_id", "category", "city", "lat", "lon").write_csv(
                directory / "data/items.csv"
            )
            init_project(directory, directory / "data", "Asia/Shanghai")
            tables = {"events": {"path": "data/events"}}
            run_and_count_computed(
                shrink_project(
                    directory,
                    period="month",
                    tables=tables,
                    strategies={"baseline": {"enabled": False}},
                )
            )
    return directory


@pytest.fixture
def project(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / first_run.name)


@pytest.fixture
def webhook():
    with serve_webhook() as address_and_posts:
        yield address_and_posts
