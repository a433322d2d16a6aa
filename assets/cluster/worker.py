"""A worker of dagster-celery's app. Its main process takes tasks, and a forked child computes.

Polars and OpenMP do not survive a fork, so this runs in its own interpreter and imports neither.
"""

import json
import os
import socket
import sys
import uuid
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any

import dagster as dg
from celery import signals
from dagster_celery.app import app
from filelock import FileLock, Timeout

from travel_dagster.assets.cluster.settings import CACHE_VARIABLE
from travel_dagster.config.cluster import BROKER_VARIABLE


def run_worker(settings: dict[str, Any]) -> None:
    name, url = f"{uuid.uuid4().hex[:8]}@{socket.gethostname()}", os.environ[BROKER_VARIABLE]
    app.conf.update(settings, broker_url=url, result_backend=url)

    def log_step(kwargs: dict[str, Any], **_: Any) -> None:
        step: Any = dg.deserialize_value(json.dumps(kwargs["execute_step_args_packed"]))
        _log(f"Run {step.run_id[:8]}: {step.step_keys_to_execute[0]}")

    # With a receiver here Celery leaves logging unconfigured, so only warnings and errors show.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.task_prerun.connect(log_step, weak=False)
    signals.worker_ready.connect(lambda **_: _log(f"Worker {name} is ready."), weak=False)
    options = [f"--queues={settings['task_default_queue']}", f"--hostname={name}"]
    options += ["--concurrency=1", "--without-mingle", "--without-gossip"]
    app.worker_main(["--quiet", "worker", *options])


def _acquire_cache(cache_root: Path) -> AbstractContextManager[Any]:
    """Lock the first free cache directory, so that a restarted worker finds its entries again."""
    for number in count():
        with suppress(Timeout):
            lock = FileLock(cache_root / f"{number}.lock").acquire(blocking=False)
            break
    os.environ[CACHE_VARIABLE] = str(cache_root / str(number))
    return lock


def _log(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


if __name__ == "__main__":
    with _acquire_cache(Path(sys.argv[2])) if sys.argv[2:] else nullcontext():
        run_worker(json.loads(sys.argv[1]))
