"""The commands of compose.yaml, run as local processes on loopback instead of in containers."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from tests.assets.helpers import add_day
from tests.projects import configure

TOKEN = "a-secret-for-this-test"
TIMEOUT_SECONDS = 1200


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@pytest.mark.slow
def test_a_new_file_reaches_the_service(project, tmp_path):
    configure(project, automation={"poll_seconds": 5, "settle_seconds": 1})
    ports = {port: find_free_port() for port in ("3000", "4000", "8000")}
    services = yaml.safe_load((Path(__file__).parents[2] / "compose.yaml").read_text())["services"]

    def localize(text):
        text = re.sub(r"0\.0\.0\.0|(?<=host )code|\b(ui|service)(?=:)", "127.0.0.1", text)
        text = re.sub("|".join(ports), lambda match: ports[match[0]], text)
        return text.replace("${PROJECT}", str(project))

    environment = os.environ | {
        **{name: localize(value) for name, value in services["code"]["environment"].items()},
        "TRAVEL_DAGSTER_TOKEN": TOKEN,
        "PATH": os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)]),
    }
    options = {"shell": True, "env": environment, "cwd": tmp_path}
    log_path, deadline = tmp_path / "processes.log", time.monotonic() + TIMEOUT_SECONDS

    def wait_until(condition):
        while not condition():
            assert time.monotonic() < deadline, log_path.read_text()[-5000:]
            time.sleep(3)

    def get_served_release():
        url, headers = (
            localize("http://service:8000/recommend"),
            {"Authorization": f"Bearer {TOKEN}"},
        )
        return httpx.post(url, headers=headers, trust_env=False, timeout=120).json()["release"]

    with ExitStack() as stack:
        log = stack.enter_context(log_path.open("w"))
        for service in services.values():
            command = localize(service["command"])
            process = subprocess.Popen(
                command, stdout=log, stderr=log, start_new_session=True, **options
            )
            stack.callback(process.wait)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
            if "healthcheck" in service:
                check = localize(service["healthcheck"]["test"])
                wait_until(lambda check=check: not subprocess.call(check, stderr=log, **options))
        assert not get_served_release().startswith("2026-03-02")
        # The day starts a new period, so the daemon must also reload the assets through the UI.
        add_day(project, "2026-03-02")
        wait_until(lambda: get_served_release().startswith("2026-03-02"))
