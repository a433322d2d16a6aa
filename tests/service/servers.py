"""Real servers on loopback, for tests."""

import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from tests.projects import configure
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.service.app import create_app
from travel_dagster.service.service import Service

LONG_TIMEOUTS = {"slow_ms": 60_000, "deadline_ms": 120_000}
"""A busy test machine must not open a breaker."""
DEBUG_TOKEN = "a-debug-token-for-tests"


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("The condition was still false after 60 seconds.")


def build_event(user_id, item_id, event_type="view", **fields):
    return {"user_id": user_id, "item_id": item_id, "event_type": event_type, **fields}


class Client(httpx.Client):
    def recommend(self, **fields):
        response = self.post("/recommend", json=fields)
        assert response.status_code == 200, response.text
        return response.json()

    def recommend_ids(self, **fields):
        return [item["item_id"] for item in self.recommend(**fields)["items"]]

    def list_viewed_ids(self, user_id=None, **fields):
        response = self.recommend(user_id=user_id, city="Beijing", strategy="viewed", **fields)
        return [item["item_id"] for item in response["items"] if item["sources"] == ["viewed"]]

    def post_events(self, *events):
        response = self.post("/events", json=events)
        assert response.status_code == 200, response.text
        return response.json()

    @property
    def project_directory(self):
        return self.service.loader.project.path

    @property
    def engine(self):
        return self.service.state.engines["places"][0]


@contextmanager
def run_server(project_directory, token=None):
    """Yield a client of a server in a thread. Its `service` attribute is the `Service`."""
    service = Service(ProjectFolder(project_directory))
    app = create_app(service, token, DEBUG_TOKEN)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="on"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with Client(base_url=url, timeout=120, trust_env=False) as client:
                client.service = service
                yield client
        finally:
            server.should_exit = True
            thread.join()


def copy_releases(source_directory, project_directory, **settings):
    """Create a project that can be served, with the releases of `source_directory`."""
    project_directory.mkdir(exist_ok=True)
    shutil.copy(source_directory / "travel.toml", project_directory)
    shutil.copytree(source_directory / "releases", project_directory / "releases")
    configure(project_directory, service=LONG_TIMEOUTS)
    configure(project_directory, **settings)
    return project_directory


class RedisServer:
    def __init__(self, directory):
        self.directory = directory
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self):
        command = f"redis-server --port {self.port} --bind 127.0.0.1".split()
        command += ["--save", "", "--dir", self.directory]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert any("Ready to accept connections" in line for line in self.process.stdout)

    def stop(self):
        self.process.kill()
        self.process.communicate()
