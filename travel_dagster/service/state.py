"""The current release, travel.toml and erased users, reloaded while the service runs."""

import logging
import os
import threading
import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from travel_dagster.config.project import FILE_NAME, ProjectConfig, load_config
from travel_dagster.dataset.clock import DAY
from travel_dagster.dataset.erased_users import ERASED_USERS_FILE, ErasedUsers
from travel_dagster.dataset.log import Log
from travel_dagster.dataset.requests import CallerCandidates
from travel_dagster.dataset.schema import Event
from travel_dagster.errors import TravelError
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release
from travel_dagster.release.recommender import Recommender
from travel_dagster.service.guarded import GuardedEngine

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServingState:
    """Everything that a request reads. It is replaced whole, so no request sees half a change."""

    release: Release
    config: ProjectConfig
    engines: dict[str, tuple[GuardedEngine, Log]]
    event_types: list[str]
    """Those that occur in the release's log."""
    erased_users: ErasedUsers

    @cached_property
    def recommender(self) -> Recommender:
        return Recommender(self.release, self.config, self.engines.__getitem__)

    @cached_property
    def context_types(self) -> dict[str, pl.DataType]:
        context = self.release.places.catalogue.context
        column_types = self.release.get_column_types()
        return {name: dtype for name, dtype in column_types.items() if name in context}

    @cached_property
    def candidate_types(self) -> dict[str, pl.DataType]:
        column_types = self.release.get_column_types()
        return {
            name: dtype for name, dtype in column_types.items() if name not in self.context_types
        }

    @property
    def tag_names(self) -> list[str]:
        engine, _ = self.engines["places"]
        return engine.eligibility.tag_names

    def with_config(self, config: ProjectConfig) -> Self:
        """Return the state with the blacklist, scenarios and segments of `config`."""
        config = config.model_copy(update={"service": self.config.service})
        blacklist = config.rules.model_dump(include={"blacklist", "blacklist_where"})
        rules = self.release.rules.model_copy(update=blacklist)
        engines = {
            offers: (engine.with_rules(rules), log)
            for offers, (engine, log) in self.engines.items()
        }
        return replace(self, config=config, engines=engines)


def build_state(release: Release, config: ProjectConfig, erased_users: ErasedUsers) -> ServingState:
    engines: dict[str, tuple[GuardedEngine, Log]] = {}
    for offers in {strategy.offers for strategy in release.strategies.values()}:
        engine, log = release.engine(offers)
        engines[offers] = GuardedEngine(engine, config.service), log
    _, log = engines["places"]
    event_types = [kind.name for kind in Event if kind.value in log.columns["kind"]]
    return ServingState(release, config, engines, event_types, erased_users)


class StateLoader:
    def __init__(self, project: ProjectFolder) -> None:
        self.project = project
        self.problems: dict[str, str] = {}
        """For /health: the current error of each file or background task."""
        self._watched_paths = [str(project.path / name) for name in (FILE_NAME, ERASED_USERS_FILE)]
        self._stamps: list[tuple[int, ...]] = []
        self._lock = threading.Lock()
        self._retry_time = 0.0
        erased_users = ErasedUsers.load(project.path)
        self._state = build_state(Release.current(project), project.config, erased_users)
        _warm_up(self._state)
        self._state.recommender.check_settings()

    def get_state(self) -> ServingState:
        """Return the state. A change to the blacklist or an erasure holds from the next call."""
        stamps = list(map(_get_file_stamp, self._watched_paths))
        if stamps != self._stamps:
            with self._lock:
                if stamps != self._stamps:
                    self._reload_erased_users()
                    self._reload_config()
                    self._stamps = stamps
        return self._state

    def reload_release(self) -> None:
        """Load and warm up a changed release or catalogue, while the old one keeps answering."""
        state = self.get_state()
        is_outdated = state.release.is_outdated()
        # A damaged file can be repaired without any change that `is_outdated` sees.
        if not is_outdated and not (state.release.problems and time.monotonic() > self._retry_time):
            return
        self._retry_time = time.monotonic() + self.project.config.service.retry_seconds
        release = Release.current(self.project)
        if not is_outdated and release.problems == state.release.problems:
            return
        new_state = build_state(release, state.config, state.erased_users)
        _warm_up(new_state)
        with self._lock:
            new_state = new_state.with_config(self._state.config)
            self._state = replace(new_state, erased_users=self._state.erased_users)
        logger.info("Now serving release %s", release.name)

    def _reload_erased_users(self) -> None:
        try:
            erased_users = ErasedUsers.load(self.project.path)
        except (TravelError, OSError) as error:
            self._report_problem(ERASED_USERS_FILE, str(error))
            return
        self.problems.pop(ERASED_USERS_FILE, None)
        if erased_users != self._state.erased_users:
            self._state = replace(self._state, erased_users=erased_users)

    def _reload_config(self) -> None:
        consequence = "The last valid settings are still in force."
        try:
            config = load_config(self.project.path)
            try:
                state = self._state.with_config(config)
                recommender = state.recommender
            except TravelError:
                # An error in a scenario must not delay the blacklist.
                with_new_rules = self._state.config.model_copy(update={"rules": config.rules})
                self._state = self._state.with_config(with_new_rules)
                consequence += " Only its blacklist was applied."
                raise
            self._state, consequence = state, "Its other settings are in force."
            recommender.check_settings()
            self.problems.pop(FILE_NAME, None)
        except Exception as error:
            self._report_problem(FILE_NAME, f"{error} {consequence}")

    def _report_problem(self, file_name: str, message: str) -> None:
        self.problems[file_name] = message
        logger.warning("%s", message)


def _get_file_stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116 (each request calls this, and pathlib is slower)
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size, status.st_ino


def _warm_up(state: ServingState) -> None:
    """Answer a request for each strategy and scenario, so that no caller waits for lazy setup."""
    for engine, _ in state.engines.values():
        for vocabulary in engine.catalogue.vocabularies.values():
            vocabulary.codes  # noqa: B018
    catalogue = state.release.places.catalogue
    item = catalogue.items.row(int(np.argmax(np.isfinite(catalogue.points[:, 0]))), named=True)
    user_id = next(filter(None, catalogue.vocabularies["user"].values), "warm-up")
    request_time = state.release.description["last_event"] + DAY
    request = {
        "request_id": "warm-up",
        "time": request_time,
        "user_id": user_id,
        "lat": item["lat"],
        "lon": item["lon"],
    }
    recent_events = {
        "user_id": [user_id],
        "item_id": [item["item_id"]],
        "time": [request_time - 1],
        "event_type": ["view"],
    }
    scenario_fields = {"item_id": item["item_id"], "query": "warm-up", "tag": None}
    calls = [
        *((request | {"guests": 1}, None, name) for name in state.release.strategies),
        (request, CallerCandidates([0], [item["item_id"]]), None),
        (request | {"guests": 1}, CallerCandidates([0], [item["item_id"]]), None),
        *(
            (request | scenario_fields | {"scenario": name}, None, None)
            for name, scenario in state.recommender.scenarios.items()
            if "tag" not in scenario.needs
        ),
    ]
    for fields, offered, strategy in calls:
        columns = {name: [value] for name, value in fields.items()}
        try:
            [reply] = state.recommender.answer(
                columns, lambda _: recent_events, offered, strategy, 10
            )
            reply.entries  # noqa: B018
        except Exception as error:
            name = strategy or fields.get("scenario", "reranking")
            logger.warning("Warming up %s failed with %r", name, error)
