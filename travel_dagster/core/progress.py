"""Periodic messages from a long step."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("travel_dagster.progress")
INTERVAL_SECONDS = 10.0


@contextmanager
def log_progress(describe: Callable[[], str], *loggers: logging.Logger) -> Iterator[None]:
    """While the block runs, log `describe()` and the elapsed time every `INTERVAL_SECONDS`.

    The messages go to `logger` and to `loggers`.
    """
    is_finished, start_time = threading.Event(), time.monotonic()

    def log_until_finished() -> None:
        while not is_finished.wait(INTERVAL_SECONDS):
            for each in (logger, *loggers):
                each.info(f"{describe()} after {time.monotonic() - start_time:.0f} s")

    thread = threading.Thread(target=log_until_finished, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_finished.set()
        thread.join()
