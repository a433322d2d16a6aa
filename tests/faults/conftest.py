import shutil

import polars as pl
import pytest

from tests.projects import cli, create_small_project


@pytest.fixture(scope="session")
def _published(tmp_path_factory):
    directory = tmp_path_factory.mktemp("published")
    project = create_small_project(directory, events=2000, periods=3)
    events = directory / "data/events.csv"
    everything = pl.read_csv(events, infer_schema=False).sort("timestamp")
    everything.head(-30).write_csv(events)
    everything.write_csv(directory / "next_export.csv")
    requests = (
        everything.select("user_id")
        .unique(maintain_order=True)
        .head(5)
        .with_row_index("request_id")
    )
    requests.with_columns(timestamp=pl.lit("2026-03-02")).write_csv(directory / "requests.csv")
    cli("run", project)
    return directory


@pytest.fixture
def published(_published, tmp_path):
    """A project with a release, beside its data and a file of requests."""
    return shutil.copytree(_published, tmp_path / "site") / "project"


@pytest.fixture
def outdated(published):
    """The same after new events have arrived."""
    (published.parent / "next_export.csv").replace(published.parent / "data/events.csv")
    return published
