"""The decisions on each release, and every change of the live one."""

import contextlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, date, datetime
from typing import Literal

from filelock import BaseFileLock, FileLock

from travel_dagster.errors import DamagedFileError, TravelError, format_suggestion
from travel_dagster.project import release_files
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import write_pointer
from travel_dagster.project.release_files import DECISIONS, Description
from travel_dagster.store.files import read_json, write_json
from travel_dagster.store.store import delete_directory

Outcome = Literal["live", "held", "withdrawn"]
NO_RELEASE = "There is no release yet. Publish one with `travel-dagster run`."


@dataclass(frozen=True)
class Decision:
    """An entry of log.json."""

    release: str
    outcome: Outcome
    """A withdrawn release goes live again only through `promote` or `rollback`."""
    reason: str
    at: str
    """The time of the decision, in ISO 8601."""
    failed_checks: list[str] = field(default_factory=list)


class ReleaseLog:
    def __init__(self, project: ProjectFolder) -> None:
        self.directory = project.releases
        self._retained_count = project.config.promotion.keep

    @property
    def live(self) -> str | None:
        """The release that the pointer names, unless the pointer or its description is damaged."""
        name = self._read_pointer().get("release")
        return name if name and self.read_description(name) else None

    def read_description(self, name: str) -> Description | None:
        """Return the release.json of `name`, or None if it is missing or damaged."""
        with contextlib.suppress(DamagedFileError):
            return release_files.read_description(self.directory / name)
        return None

    def read_live_description(self) -> Description | None:
        """Return the description of the live release, or else of its fallback."""
        name = self.live or self.find_previous()
        return self.read_description(name) if name else None

    def read_decisions(self) -> list[Decision]:
        """Return every decision, oldest first."""
        return [Decision(**fields) for fields in read_json(self.directory / DECISIONS) or ()]

    def read_latest_decisions(self) -> dict[str, Decision]:
        """Return the last decision on each release, newest first."""
        latest: dict[str, Decision] = {}
        for decision in reversed(self.read_decisions()):
            latest.setdefault(decision.release, decision)
        return latest

    def list_retained(self) -> dict[str, Decision]:
        """Return `read_latest_decisions` for the releases that are on disk."""
        latest = self.read_latest_decisions()
        return {name: each for name, each in latest.items() if (self.directory / name).is_dir()}

    def find_previous(self) -> str | None:
        """Return the release that was live before this one and has not been withdrawn."""
        live, former = self.live, release_files.list_former_releases(self.directory)
        return next((name for name in former if name != live and self.read_description(name)), None)

    def find_hold_starts(self) -> dict[str, date]:
        """Return, for each check that is holding releases, the last day of the first it held."""
        starts: dict[str, date] = {}
        for decision in self.read_decisions():
            if decision.outcome != "withdrawn":
                starts = {
                    check: starts.get(check) or date.fromisoformat(decision.release[:10])
                    for check in decision.failed_checks
                }
        return starts

    def publish(
        self,
        name: str,
        outcome: Outcome,
        reason: str,
        failed_checks: Sequence[str] = (),
        suspended_routes: Sequence[str] = (),
    ) -> None:
        """Apply a run's decision on the release `name`, which is on disk, and prune old ones."""
        with self._create_lock():
            last = self.read_latest_decisions().get(name)
            # A rollback may have withdrawn it while the run was deciding.
            if not (self.live and last and last.outcome == "withdrawn"):
                self._record(name, outcome, reason, failed_checks)
                self._suspend_routes(suspended_routes)
            expired = set(list(self.list_retained())[self._retained_count :])
            for expired_name in expired - {name, self.live, self.find_previous()}:
                delete_directory(self.directory / expired_name)

    def roll_back(self, name: str | None = None) -> str:
        """Withdraw the live release, make `name` or the previous one live, and return its name."""
        with self._create_lock():
            live, name = self.live, name or self.find_previous()
            if name is None:
                raise TravelError(
                    "No earlier release is kept. `travel-dagster releases` lists the kept ones."
                )
            self._validate_successor(name)
            suspended_routes = self._read_pointer().get("suspended_routes", [])
            reason = f"Withdrawn by a rollback to {name}. `promote` makes it live."
            # A held release might pass against the older one, which would undo the rollback.
            for other, decision in reversed(self.list_retained().items()):
                if other != name and (other == live or decision.outcome == "held"):
                    self._record(other, "withdrawn", reason)
            self._record(name, "live", f"Restored by a rollback from {live}.")
            self._suspend_routes(suspended_routes)
        return name

    def promote(self, name: str | None = None) -> str:
        """Make `name` or the newest release live, and return its name."""
        with self._create_lock():
            name = name or next(iter(self.list_retained()), None)
            if name is None:
                raise TravelError(NO_RELEASE)
            self._validate_successor(name)
            self._record(name, "live", "Promoted by hand.")
        return name

    def _validate_successor(self, name: str) -> None:
        retained = self.list_retained()
        if name not in retained:
            raise TravelError(
                f"No release {name!r} is kept. {format_suggestion(name, list(retained))}"
            )
        if name == self.live:
            raise TravelError(
                f"{name} is live already. `travel-dagster releases` lists the others."
            )
        release_files.verify_release(self.directory / name)

    def _record(
        self, name: str, outcome: Outcome, reason: str, failed_checks: Sequence[str] = ()
    ) -> None:
        last = self.read_latest_decisions().get(name)
        becomes_live = outcome == "live" and name != self.live
        if becomes_live or last is None or (last.outcome, last.reason) != (outcome, reason):
            now = datetime.now(UTC).isoformat(timespec="seconds")
            decision = Decision(name, outcome, reason, now, list(failed_checks))
            decisions = [*self.read_decisions(), decision]
            write_json(self.directory / DECISIONS, [asdict(each) for each in decisions])
        if becomes_live:
            write_pointer(self.directory, name)

    def _suspend_routes(self, route_keys: Sequence[str]) -> None:
        pointer = self._read_pointer()
        if pointer and pointer.get("suspended_routes", []) != sorted(route_keys):
            write_pointer(self.directory, pointer["release"], route_keys)

    def _read_pointer(self) -> Description:
        with contextlib.suppress(DamagedFileError):
            return release_files.read_pointer(self.directory)
        return {}

    def _create_lock(self) -> BaseFileLock:
        # Not the project's lock: a rollback must not wait for a run.
        return FileLock(self.directory / ".lock")
