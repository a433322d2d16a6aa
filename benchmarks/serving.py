"""The latency of the service with default settings: python benchmarks/serving.py DIRECTORY

It uses the project that commands.py left in DIRECTORY, or builds one on a million simulated events.
"""

import http.client
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from travel_dagster.dataset.clock import HOUR, to_datetime
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release

EVENT_COUNT, REQUEST_COUNT, WARM_UP_COUNT = 1_000_000, 2000, 100
EVENT_POST_COUNT = 600
COMMAND = [sys.executable, "-m", "travel_dagster.cli"]
PIN_TO_ONE_CORE = ["taskset", "--cpu-list", "1"]


def build_project(data_directory: Path, project_directory: Path) -> None:
    for arguments in (
        ("simulate", data_directory, "--events", EVENT_COUNT),
        ("init", project_directory, "--data", data_directory),
        ("run", project_directory),
    ):
        subprocess.run([*COMMAND, *map(str, arguments)], check=True)


def measure_milliseconds(function: Callable[..., object], *arguments: object) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - start_time)


def post_json(connection: http.client.HTTPConnection, path: str, body: object) -> None:
    headers = {"Content-Type": "application/json"}
    connection.request("POST", path, json.dumps(body).encode(), headers)
    response = connection.getresponse()
    text = response.read().decode()
    if response.status != 200 or '"degraded":[]' not in text:
        sys.exit(f"A response was an error or degraded. It ended: {text[-200:]}")


def measure_http_latency(
    project_directory: Path,
    calls: dict[str, tuple[str, list[dict]]],
    events: list[dict],
    command_prefix: list[str],
) -> dict[str, list[float]]:
    """Post `events`, then time the bodies of each of `calls` at its path, one at a time."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        shutil.copy(project_directory / "travel.toml", temporary_directory)
        Path(temporary_directory, "releases").symlink_to(project_directory.absolute() / "releases")
        command = [*command_prefix, *COMMAND, "serve", temporary_directory, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                port = int(re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[1])
                connection = http.client.HTTPConnection("127.0.0.1", port)
                post_json(connection, "/events", events)
                return {
                    name: [
                        measure_milliseconds(post_json, connection, path, body) for body in bodies
                    ][WARM_UP_COUNT:]
                    for name, (path, bodies) in calls.items()
                }
            finally:
                server.terminate()


def to_json_rows(rows: pl.DataFrame, row_time: int) -> list[dict]:
    return rows.with_columns(timestamp=pl.lit(to_datetime(row_time, "UTC").isoformat())).to_dicts()


def main() -> None:
    data_directory, project_directory = (Path(sys.argv[1], name) for name in ("data", "project"))
    if not project_directory.exists():
        build_project(data_directory, project_directory)
    release = Release.current(ProjectFolder(project_directory))
    engine, _ = release.engine()
    request_time = release.description["last_event"] + HOUR
    events = pl.read_csv(data_directory / "events.csv", infer_schema_length=None)
    views = events.filter(event_type="view").sample(REQUEST_COUNT + WARM_UP_COUNT, seed=0)
    requests = views.select("user_id", "city", "lat", "lon", "companions", "channel")

    # Every second user has just posted a view.
    posted_views = to_json_rows(views[::2, ["user_id", "item_id", "event_type"]], request_time - 1)
    lists = "/recommend", to_json_rows(requests, request_time)
    calls = {"POST /recommend": lists}
    for event_type in ("view", "purchase"):
        rows = views[:EVENT_POST_COUNT, ["user_id", "item_id"]]
        bodies = to_json_rows(rows.with_columns(event_type=pl.lit(event_type)), request_time + 1)
        calls[f"POST /events, a {event_type}"] = "/events", bodies
    latencies = measure_http_latency(project_directory, calls, posted_views, [])
    if shutil.which(PIN_TO_ONE_CORE[0]):
        calls = {"POST /recommend, one core": lists}
        latencies |= measure_http_latency(project_directory, calls, posted_views, PIN_TO_ONE_CORE)

    latencies["the engine alone"], candidate_counts = [], []
    for request in requests[WARM_UP_COUNT:].with_columns(time=request_time).to_dicts():
        columns = {name: [value] for name, value in request.items()}
        milliseconds = measure_milliseconds(release.answer, "default", 10, columns)
        latencies["the engine alone"].append(milliseconds)
        candidate_counts.append(len(release.answer("default", 10, columns).scores))

    reranker = engine.rerankers["default"]
    print(
        f"{engine.catalogue.size:,} items, {len(engine.strategies['default'].sources)} sources, "
        f"{np.mean(candidate_counts):.0f} candidates, {len(reranker.names)} features, "
        f"{reranker.model['figures']['trees']} trees"
    )
    for name, values in latencies.items():
        p50, p99 = np.quantile(values, [0.5, 0.99])
        print(f"{name:26} p50 {p50:5.2f} ms   p99 {p99:5.2f} ms")


if __name__ == "__main__":
    main()
