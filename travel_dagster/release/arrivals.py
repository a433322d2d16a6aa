"""Deciding when changed input files should start a run."""

import time
from dataclasses import dataclass, replace

from travel_dagster.config.automation import AutomationConfig
from travel_dagster.errors import TravelError
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.store.fingerprint import fingerprint

MAX_SETTLE_ATTEMPTS = 20


def read_input_stamp(project: ProjectFolder) -> str:
    """Return the stamp of the input files. A missing file changes it too."""
    try:
        return project.compute_input_stamp()
    except (TravelError, FileNotFoundError) as error:
        return fingerprint(str(error))


def _get_file_stamp(stamp: str) -> str:
    """Only files have to settle: a busy database table never does."""
    return stamp.partition(":")[0]


def wait_until_settled(project: ProjectFolder, settled_stamp: str | None = None) -> str:
    """Return the input stamp once it equals `settled_stamp` or has held for `settle_seconds`."""
    previous_stamp = settled_stamp
    for _ in range(MAX_SETTLE_ATTEMPTS):
        stamp = read_input_stamp(project)
        if previous_stamp and _get_file_stamp(stamp) == _get_file_stamp(previous_stamp):
            return stamp
        previous_stamp = stamp
        time.sleep(project.config.automation.settle_seconds)
    raise TravelError(
        "The input files keep changing. Export finished files, or lower automation.settle_seconds."
    )


@dataclass(frozen=True)
class WatchState:
    """The cursor of the file sensor."""

    stamp: str
    since: float
    """When `stamp` was first seen, or when its last run was seen to have failed."""
    attempt_count: int = 0
    is_running: bool = False
    is_done: bool = False

    def advance(
        self, stamp: str, now: float, has_succeeded: bool, settings: AutomationConfig
    ) -> tuple["WatchState", str | None]:
        """Return the next state, and the reason to skip or None if a run is due.

        Call it only while no run is in progress. `has_succeeded` is whether a run has succeeded on
        the files with `stamp`.
        """
        state = self
        if stamp != self.stamp:
            is_waiting = not self.attempt_count and not self.is_done
            only_rows_changed = _get_file_stamp(stamp) == _get_file_stamp(self.stamp)
            state = WatchState(stamp, self.since if is_waiting and only_rows_changed else now)
        if has_succeeded or state.is_done:
            return replace(state, is_running=False, is_done=True), "No input file has changed."
        if state.is_running:
            state = replace(state, is_running=False, since=now)
        attempts, elapsed = state.attempt_count, now - state.since
        if attempts > settings.retries:
            reason = f"These files failed {attempts} times. Waiting for a change or the daily run."
            return state, reason
        if not attempts and elapsed < settings.settle_seconds:
            return state, "Files have changed. Waiting until they have stopped changing."
        if attempts and elapsed < settings.retry_seconds * 2 ** (attempts - 1):
            return state, "The last run failed. Waiting to retry."
        return replace(state, attempt_count=attempts + 1, is_running=True), None
