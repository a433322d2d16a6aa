"""The sensors, the schedule and freshness under the real daemon, which these tests share.

They run in order, on one project.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import pytest

from tests.assets.helpers import (
    add_broken_file,
    add_day,
    get_live_release,
    materialize,
    serve_webhook,
)
from tests.projects import configure
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.release.log import ReleaseLog

pytestmark = pytest.mark.slow

TIMEOUT_SECONDS, RETRY_SECONDS = 900, 30
ASSETS = """{assetNodes {
  assetKey {path} partitionKeys freshnessStatusInfo {freshnessStatus}
}}"""
STALENESS = """query($partition: String, $path: [String!]!) {
  assetNodeOrError(assetKey: {path: $path}) {... on AssetNode {staleStatus(partition: $partition)}}
}"""
RUNS = "{runsOrError {... on Runs {results {status creationTime endTime tags {key value}}}}}"
RELEASE = """{assetNodeOrError(assetKey: {path: ["release"]}) {... on AssetNode {
  assetMaterializations(limit: 1) {metadataEntries {label ... on TextMetadataEntry {text}}}
}}}"""


@dataclass
class Deployment:
    project: Path
    port: int
    process: subprocess.Popen
    posts: list

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            is_running = self.process.poll() is None and time.monotonic() < deadline
            assert is_running, (self.project / "ui.log").read_text()[-5000:]
            time.sleep(2)

    def query(self, query, **variables):
        url = f"http://127.0.0.1:{self.port}/graphql"
        body = {"query": query, "variables": variables}
        return httpx.post(url, json=body, trust_env=False, timeout=120).json()["data"]

    def get_assets(self):
        with suppress(httpx.TransportError):
            return {node["assetKey"]["path"][0]: node for node in self.query(ASSETS)["assetNodes"]}
        return {}

    def get_freshness(self):
        assets = self.get_assets()
        states = [
            assets[name]["freshnessStatusInfo"] for name in ("events", "leaderboard", "release")
        ]
        return [state and state["freshnessStatus"] for state in states]

    def list_runs(self, tag, status):
        """Return the runs with the tag value `tag` and with `status`, oldest first."""
        runs = reversed(self.query(RUNS)["runsOrError"]["results"])
        return [
            run
            for run in runs
            if run["status"] == status and any(each["value"] == tag for each in run["tags"])
        ]

    def is_up_to_date(self):
        return ProjectFolder(self.project).is_up_to_date()


@pytest.fixture(scope="module")
def deployment(first_run, tmp_path_factory):
    """`travel-dagster ui` on a project whose leaderboard is 1.5 hours old, and its release 3."""
    project = shutil.copytree(first_run, tmp_path_factory.mktemp("daemon") / first_run.name)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "travel_dagster.cli", "ui", project, "--port", str(port)]
    with serve_webhook() as (address, posts), (project / "ui.log").open("w") as log:
        settings = {"poll_seconds": 5, "settle_seconds": 1, "fresh_hours": 1, "webhook": address}
        configure(project, automation=settings | {"retries": 1, "retry_seconds": RETRY_SECONDS})
        for asset, age_hours in (("leaderboard", 1.5), ("release", 3)):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(time, "time", (time.time() - 3600 * age_hours).__float__)
                assert materialize(project, asset, record=True).success
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            deployment = Deployment(project, port, process, posts)
            deployment.wait_until(deployment.get_assets)
            yield deployment
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_freshness_warns_about_an_old_asset_and_then_fails_it(deployment):
    deployment.wait_until(lambda: deployment.get_freshness() == ["HEALTHY", "WARNING", "DEGRADED"])


def test_a_new_file_gives_a_release_and_leaves_every_asset_synced_and_fresh(deployment):
    os.utime(add_day(deployment.project, "2026-03-02"), (0, 0))
    deployment.wait_until(deployment.is_up_to_date)
    assert get_live_release(deployment.project).startswith("2026-03-02")
    assets = deployment.get_assets()
    assert assets["history"]["partitionKeys"][-1] == "2026-03-01"
    for name, node in assets.items():
        for key in node["partitionKeys"] or [None]:
            status = deployment.query(STALENESS, path=[name], partition=key)["assetNodeOrError"]
            assert status == {"staleStatus": "FRESH"}, (name, key)
    deployment.wait_until(lambda: set(deployment.get_freshness()) == {"HEALTHY"})


def test_the_release_page_follows_a_rollback(deployment):
    restored = ReleaseLog(ProjectFolder(deployment.project)).roll_back()

    def is_shown():
        (event,) = deployment.query(RELEASE)["assetNodeOrError"]["assetMaterializations"]
        return {"label": "live", "text": restored} in event["metadataEntries"]

    deployment.wait_until(is_shown)


def test_the_daily_schedule_applies_an_edit_of_the_settings(deployment):
    run_time = datetime.now(ZoneInfo("Asia/Shanghai")) + timedelta(minutes=3)
    configure(deployment.project, automation={"daily_at": f"{run_time:%H:%M}"})
    deployment.wait_until(lambda: deployment.list_runs("daily", "SUCCESS"))
    deployment.wait_until(deployment.is_up_to_date)


def test_a_failed_run_is_posted_to_the_webhook_and_retried_after_a_delay(deployment):
    release = get_live_release(deployment.project)
    add_broken_file(deployment.project)
    deployment.wait_until(lambda: len(deployment.posts) == 2)
    first, retry = deployment.list_runs("new_files", "FAILURE")
    assert retry["creationTime"] - first["endTime"] >= RETRY_SECONDS
    for post in deployment.posts:
        assert post["event"] == "a run failed"
        assert "events failed its quarantine check" in post["cause"]
    assert get_live_release(deployment.project) == release
