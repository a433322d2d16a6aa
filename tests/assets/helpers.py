"""Running the automation tests' project, and giving it new files."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import dagster as dg
import polars as pl

from travel_dagster.assets import travel_definitions
from travel_dagster.assets.instance import NO_LOGGING, open_instance
from travel_dagster.assets.launch import materialize_everything
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import read_live_name

LAST_DAY = "2026-02-20"


def run_and_count_computed(project):
    """Run `project`, and return how many periods of each asset had to be computed."""
    counts = {}
    materialize_everything(
        ProjectFolder(project), lambda asset, computed, *_: counts.update({asset: computed})
    )
    return {asset: computed for asset, computed in counts.items() if computed}


def materialize(project, *assets, period=None, record=False, definitions=None):
    """Materialize `assets` in a run of their own, as the UI does. `record` keeps its history."""
    job = (definitions or travel_definitions(project)).resolve_job_def("everything")
    tags = {f"dagster/asset_partition_range_{bound}": period for bound in ("start", "end")}
    with open_instance(ProjectFolder(project)) if record else dg.DagsterInstance.ephemeral() as db:
        return job.execute_in_process(
            NO_LOGGING,
            asset_selection=[dg.AssetKey(asset) for asset in assets],
            tags=tags if period else {},
            instance=db,
            raise_on_error=False,
        )


def get_live_release(project):
    return read_live_name(project / "releases")


def add_day(project, day, name=None):
    """Write a file with the simulator's events of 2026-02-21, moved to `day`."""
    events = pl.read_csv(project / "simulated/events.csv", infer_schema=False)
    rows = events.filter(pl.col("timestamp").str.starts_with("2026-02-21"))
    assert rows.height
    path = project / "data/events" / f"{name or day}.csv"
    rows.with_columns(timestamp=day + pl.col("timestamp").str.slice(10)).write_csv(path)
    return path


def add_broken_file(project):
    path = project / "data/events/broken.csv"
    rows = "".join(f"u{n},p1,soon,purchase\n" for n in range(1000))
    path.write_text(f"user_id,item_id,timestamp,event_type\nu0,p1,{LAST_DAY} 10:00:00,view\n{rows}")
    return path


@contextmanager
def serve_webhook():
    """Yield the address of a loopback server, and the bodies that were posted to it."""
    posts = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if self.path.startswith("/broken") else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posts
        server.shutdown()
