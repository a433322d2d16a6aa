"""Failing the tasks of lost workers, for which the Celery executor would wait forever."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis
from celery import Celery, signals, states
from celery.exceptions import WorkerLostError
from kombu.exceptions import OperationalError

from travel_dagster.assets.cluster.settings import get_celery_settings
from travel_dagster.config.cluster import BROKER_VARIABLE
from travel_dagster.errors import TravelError
from travel_dagster.project.folder import ProjectFolder

PING_TIMEOUT_SECONDS = 1.0


class WorkerMonitor:
    """Pings the project's workers, and follows the tasks that this process publishes."""

    def __init__(self, project: ProjectFolder) -> None:
        assert project.config.cluster is not None
        self.errors: list[BaseException] = []
        """Why tasks failed outside their step, such as WorkerLostError."""
        self._cluster, self._path = project.config.cluster, project.path.resolve()
        url = os.environ[BROKER_VARIABLE]
        self._app = Celery(broker=url, backend=url, set_as_current=False)
        self._app.conf.update(get_celery_settings(project.path, self._cluster))
        self._start_time = time.monotonic()
        self._reply_times: dict[str, float] = {}
        self._seen_times: dict[str, float] = {}
        """When each unfinished task was last known to be running or queued."""

    def wait_for_workers(self) -> int:
        """Return the number of workers, once there is one. Raise after `wait_seconds`."""
        while True:
            worker_count = len(self._ping_workers())
            if worker_count:
                return worker_count
            if self._is_timed_out():
                raise self._build_timeout_error()

    @contextmanager
    def watch_tasks(self, on_success: Callable[[list[str]], None]) -> Iterator[None]:
        """Within the block, pass the serialized events of each finished task to `on_success`."""
        is_stopped, is_interrupted = threading.Event(), threading.Event()

        def handle_interrupt(*_: Any) -> None:
            # Dagster replaces this during the run. Our own signal may arrive just after the run.
            if not is_interrupted.is_set():
                raise KeyboardInterrupt

        def add_task(headers: dict[str, Any], **_: Any) -> None:
            self._seen_times[headers["id"]] = time.monotonic()

        def poll() -> None:
            while not is_stopped.wait(0.1):
                # The executor gets the same errors, and reports them.
                with suppress(redis.RedisError, OperationalError):
                    self._check_tasks(self._ping_workers(), on_success)
                # After a failed task the executor submits nothing, and ends only when interrupted.
                if self.errors and not is_interrupted.is_set():
                    is_interrupted.set()
                    os.kill(os.getpid(), signal.SIGINT)

        self.errors.clear()
        previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
        signals.after_task_publish.connect(add_task)
        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield
        finally:
            signals.after_task_publish.disconnect(add_task)
            is_stopped.set()
            thread.join()
            signal.signal(signal.SIGINT, previous_handler)
        self._check_tasks(set(), on_success)

    def _ping_workers(self) -> set[str]:
        replies = self._app.control.ping(timeout=PING_TIMEOUT_SECONDS)
        workers = {name for reply in replies for name in reply}
        self._reply_times |= dict.fromkeys(workers, time.monotonic())
        return workers

    def _check_tasks(self, workers: set[str], on_success: Callable[[list[str]], None]) -> None:
        """`workers` are those that answered the latest ping."""
        now = time.monotonic()
        tasks = {key: self._app.backend.get_task_meta(key) for key in list(self._seen_times)}
        task_workers = {
            task_id: task["result"]["hostname"]
            for task_id, task in tasks.items()
            if task["status"] == states.STARTED
        }
        has_idle_worker = bool(workers - set(task_workers.values()))
        for task_id, task in tasks.items():
            # A pending task that an idle worker does not start was taken by one that then died.
            is_alive = (
                task_workers[task_id] in workers if task_id in task_workers else not has_idle_worker
            )
            if task["status"] in states.READY_STATES:
                del self._seen_times[task_id]
                if task["status"] == states.SUCCESS:
                    on_success(task["result"])
                elif task["status"] == states.FAILURE:
                    self.errors.append(task["result"])
            elif self._is_timed_out():
                self._fail_task(task_id, self._build_timeout_error())
            elif is_alive:
                self._seen_times[task_id] = now
            elif now - self._seen_times[task_id] > self._cluster.lost_seconds:
                self._fail_task(task_id, WorkerLostError("A worker stopped answering."))

    def _fail_task(self, task_id: str, error: Exception) -> None:
        self._app.control.revoke(task_id, terminate=True, signal="KILL")
        self._app.backend.mark_as_failure(task_id, error)

    def _is_timed_out(self) -> bool:
        last_reply_time = max(self._reply_times.values(), default=self._start_time)
        return time.monotonic() - last_reply_time > self._cluster.wait_seconds

    def _build_timeout_error(self) -> TravelError:
        directory, content = self._path, "the project"
        if self._cluster.store:
            directory, content = "DIRECTORY", "a copy of travel.toml"  # type: ignore[assignment]
        return TravelError(
            f"No worker has been up for {self._cluster.wait_seconds:g} s. Start some with "
            f"`travel-dagster worker {directory}`, on machines that have {content} at that path."
        )
