"""Executors for work whose libraries are slow to import."""

import gc
import importlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any


class InlineExecutor(Executor):
    """Calls each function at once, in the calling thread."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


@contextmanager
def start_worker_process(modules: Sequence[str]) -> Iterator[Executor]:
    """Yield an executor with one process, which starts to import `modules` at once."""
    context = multiprocessing.get_context("spawn")  # Polars does not survive a fork.
    with ProcessPoolExecutor(1, context) as executor:
        executor.submit(_prepare_worker, modules)
        yield executor


def _prepare_worker(modules: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles it.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.disable()
    for name in modules:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()


def _exit_with_parent() -> None:
    """A pool's worker would otherwise outlive a parent that was killed."""
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)
