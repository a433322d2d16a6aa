import shutil
from contextlib import ExitStack

import polars as pl
import pytest

from tests.service.servers import RedisServer, copy_releases, run_server


@pytest.fixture
def start_server(demo, tmp_path):
    """Start a service with the given settings on a copy of the demo, and return its client."""
    with ExitStack() as stack:

        def start(name="project", token=None, **settings):
            project_directory = copy_releases(demo, tmp_path / name, **settings)
            return stack.enter_context(run_server(project_directory, token))

        yield start


@pytest.fixture(scope="session")
def client(demo, tmp_path_factory):
    """Tests share this service, so each posts events under user ids that no other test uses."""
    with run_server(copy_releases(demo, tmp_path_factory.mktemp("served"))) as client:
        yield client


@pytest.fixture(scope="session")
def items(client):
    """The release's catalogue by item id."""
    table = client.service.state.release.places.items.select(pl.exclude("^code\\..*$"))
    return table.rows_by_key("item_id", named=True, unique=True, include_key=True)


@pytest.fixture
def redis_server(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    server = RedisServer(tmp_path)
    server.start()
    yield server
    if server.process.poll() is None:
        server.stop()
