import os
from contextlib import nullcontext

import pytest
from filelock import FileLock

from tests.projects import cli
from travel_dagster.core.executors import InlineExecutor
from travel_dagster.project.demo import ensure_demo
from travel_dagster.report.charts import render_svg
from travel_dagster.store.artifact import compute_digest


class CachingExecutor(InlineExecutor):
    """Renders each distinct chart once, because most test projects have the same data."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir(exist_ok=True)

    def submit(self, function, /, *args, **kwargs):
        return super().submit(
            self.render_svg if function is render_svg else function, *args, **kwargs
        )

    def render_svg(self, chart):
        path = self.directory / f"{compute_digest(vars(chart))}.svg"
        if not path.exists():
            # Not `write_text` of the store: tests of faults intercept its writes.
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_text(render_svg(chart), encoding="utf-8")
            draft.rename(path)
        return path.read_text(encoding="utf-8")


def get_shared_directory(tmp_path_factory, worker_id):
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


@pytest.fixture(scope="session")
def demo(tmp_path_factory, worker_id):
    """The whole demo, run once for all workers. Tests that change it work on a copy."""
    directory = get_shared_directory(tmp_path_factory, worker_id) / "demo"
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / "releases").exists():
            cli("run", ensure_demo(directory))
    return directory


@pytest.fixture(scope="session", autouse=True)
def _skip_quiet_period():
    """Tests write their input files completely before they run a project."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("travel_dagster.ingest.directories.QUIET_SECONDS", 0)
        yield


@pytest.fixture(scope="session", autouse=True)
def _skip_worker_process(tmp_path_factory, worker_id):
    """This process has imported the libraries already. A `run` in a subprocess uses the worker."""
    with pytest.MonkeyPatch.context() as patch:
        chart_directory = get_shared_directory(tmp_path_factory, worker_id) / "charts"
        inline = nullcontext(CachingExecutor(chart_directory))
        patch.setattr("travel_dagster.core.executors.start_worker_process", lambda _: inline)
        yield
