import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from tests.assets.helpers import add_broken_file
from tests.projects import cli, configure
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.release import alerts

HELD = {"outcome": "held", "alert": "<!channel> is held back."}


@pytest.fixture
def receiver(project, monkeypatch):
    """The project's webhook. It replies with each of `statuses` in turn, and then with 204."""
    state = SimpleNamespace(statuses=[], bodies=[], delays=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            state.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            status = state.statuses.pop(0) if state.statuses else 204
            self.send_response(status)
            self.send_header("Location", "/login")
            if status == 429:
                self.send_header("Retry-After", "7")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    monkeypatch.setattr(alerts, "time", SimpleNamespace(sleep=state.delays.append))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("CHAT_URL", f"http://127.0.0.1:{server.server_port}/secret")
        configure(project, automation={"webhook": "$CHAT_URL"})
        yield state
        server.shutdown()


@pytest.mark.parametrize(
    ("statuses", "expected_delays", "is_delivered"),
    [
        ([429, 503], [7, 4], True),
        ([500] * 4, [1, 4, 16], False),
        ([404], [], False),
        ([302], [], False),
    ],
)
def test_transient_errors_are_retried_and_others_reported(
    project, receiver, caplog, statuses, expected_delays, is_delivered
):
    receiver.statuses = list(statuses)
    alerts.alert_hold(ProjectFolder(project), HELD)
    assert receiver.delays == expected_delays
    assert len(receiver.bodies) == len(expected_delays) + 1
    assert (f"The webhook failed (HTTP Error {statuses[-1]}" in caplog.text) != is_delivered
    assert "secret" not in caplog.text
    assert "&lt;!channel&gt;" in receiver.bodies[0]["text"]


def test_an_unset_variable_is_named(project, receiver, caplog, monkeypatch):
    monkeypatch.delenv("CHAT_URL")
    alerts.alert_failure(ProjectFolder(project))
    assert "$CHAT_URL holds no http(s) URL" in caplog.text


def test_a_failed_run_posts_the_check_but_no_cell(project, receiver):
    add_broken_file(project)
    assert "soon" in cli("run", project, succeeds=False).output
    (body,) = receiver.bodies
    assert body["event"] == "a run failed" and "events failed its" in body["cause"]
    assert "soon" not in json.dumps(body)


def test_a_hold_is_posted_once_and_fails_the_run_on_request(project, receiver):
    configure(
        project, promotion={"must_pass": ["city_size"]}, scenarios={"push": {"strategy": "default"}}
    )
    result = cli("run", project, "--fail-on-hold", succeeds=False)
    assert result.exit_code == 3 and "history failed its city_size check: " in result.output
    assert cli("run", project, "--fail-on-hold", succeeds=False).exit_code == 3
    cli("run", project)
    (body,) = receiver.bodies
    assert body["event"] == "a release was held back"
    assert body["cause"].endswith("stays live. history failed its city_size check.")
