"""A release: everything needed to answer requests, in one immutable directory."""

import copy
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.config.project import load_config
from travel_dagster.core.plugin_files import load_plugins, read_plugins
from travel_dagster.core.registry import Plugins
from travel_dagster.dataset.clock import SECOND
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.frames import to_timestamps
from travel_dagster.dataset.log import Log
from travel_dagster.dataset.requests import CallerCandidates, Columns, make_batch
from travel_dagster.dataset.schema import NUMBER, TEXT
from travel_dagster.dataset.vocabulary import Vocabulary
from travel_dagster.engine.answer import Answer
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.strategy import INCOMING_ORDER, INCOMING_ORDER_SETTINGS, Rules, Strategy
from travel_dagster.errors import DamagedFileError, TravelError, format_suggestion
from travel_dagster.ingest.file_config import FileConfig
from travel_dagster.ingest.mapping import TableConfig
from travel_dagster.project import release_files
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.live_calendar import LiveCalendar
from travel_dagster.project.live_catalogue import LiveCatalogue
from travel_dagster.project.release_files import CATALOGUE, DESCRIPTION, POINTER
from travel_dagster.project.stored import get_asset_name, get_reranker_asset
from travel_dagster.rank.features import FittedModels
from travel_dagster.rank.reranker import Reranker
from travel_dagster.recall.base import Source, get_source_kinds
from travel_dagster.store.artifact import Artifact
from travel_dagster.store.files import write_json

logger = logging.getLogger(__name__)

CLOCK_GROUPINGS = ("hour", "daypart", "weekday")


def write_release(
    project: ProjectFolder, name: str, assets: Mapping[str, Any], notes: Mapping[str, Any]
) -> None:
    """Write the release `name` from the datasets and the newest period's models in `assets`.

    `notes` are added to release.json. Among them, `serves` is the strategy for requests that name
    none, `reranks` the one for callers' candidates, and `serves_deals` the one for deals.
    """
    plan = project.plan
    ranked_strategies = [key for key, strategy in plan.strategies.items() if strategy.ranker]
    content: Artifact = {
        "sources": {source: assets[source] for source in plan.sources},
        "rerankers": {key: assets[get_reranker_asset(key)] for key in ranked_strategies},
        "plugins": {name: code.encode() for name, code in plan.plugins.files.items()},
    }
    for offers in plan.offers:
        dataset: Dataset = assets[get_asset_name(offers, "dataset")]
        empty_logs = {
            log: getattr(dataset, log).clear()
            for log in ("events", "skips", "impressions", "availability")
        }
        content[offers] = {
            "dataset": replace(dataset, **empty_logs).to_artifact(),
            "log": {"offsets": dataset.log.offsets, "columns": dataset.log.columns},
            "statistics": assets[get_asset_name(offers, "item_statistics")],
        }
    description = {
        "period": plan.periods[-1].key,
        "last_event": assets["dataset"].now,
        "rules": project.config.rules.drop_blacklist().model_dump(mode="json"),
        "sources": {
            key: [plan.kinds[key], source.model_dump(mode="json")]
            for key, source in plan.sources.items()
        },
        "strategies": {
            key: strategy.model_dump(mode="json") for key, strategy in plan.strategies.items()
        },
        "impressions_mapping": _dump_mapping(project.config.tables.impressions),
        **notes,
    }
    release_files.save_release(project.releases / name, content, description)


def _dump_mapping(table: TableConfig | None) -> dict[str, Any] | None:
    """Return how `table` maps its columns, without paths, row filters or user ids."""
    if table is None:
        return None
    excluded: dict[str, Any] = dict.fromkeys([*FileConfig.model_fields, "where"], True)
    return table.model_dump(
        mode="json", exclude_defaults=True, exclude=excluded | {"values": {"user_id"}}
    )


def read_live_name(releases_directory: Path) -> str | None:
    return release_files.read_pointer(releases_directory).get("release")


def write_pointer(
    releases_directory: Path, name: str, suspended_routes: Iterable[str] = ()
) -> None:
    pointer = {"release": name, "suspended_routes": sorted(suspended_routes)}
    write_json(releases_directory / POINTER, pointer)


class Release:
    """A release's models, restricted to what the live catalogue beside it has on sale."""

    def __init__(self, directory: Path, rules: Rules) -> None:
        """Only the blacklist is taken from `rules`. The other rules stay as they were measured."""
        self.name, self.directory = directory.name, directory
        self.problems: list[str] = []
        """A message for each damaged file that was bypassed."""
        self._file_stamps = self._read_file_stamps()
        self.description, self._content = release_files.load_release(directory)
        self.rules = Rules(**self.description["rules"]).model_copy(
            update={"blacklist": rules.blacklist, "blacklist_where": rules.blacklist_where}
        )
        self.strategies = {
            name: Strategy(**settings) for name, settings in self.description["strategies"].items()
        }
        self.strategies.setdefault(INCOMING_ORDER, Strategy(**INCOMING_ORDER_SETTINGS))
        self.suspended_routes: list[str] = []
        """The keys of the routes in travel.toml that the gate rejected."""
        self.live_catalogue = LiveCatalogue()
        try:
            self.live_catalogue = LiveCatalogue.read(directory.parent)
        except DamagedFileError as error:
            self._report(f"{error} The release's own catalogue is used until the next run.")
        place_ids = Vocabulary(self._content["places"]["dataset"]["vocabularies"]["item"])
        self.calendar = LiveCalendar(directory.parent, place_ids)
        self._request_time: int | None = None
        self._datasets: dict[str, Dataset] = {}
        self._engines: dict[str, tuple[Engine, Log]] = {}

    @classmethod
    def current(cls, project: ProjectFolder) -> "Release":
        """Load the live release or, if that is damaged, the last intact one that was live."""
        try:
            pointer = release_files.read_pointer(project.releases)
            if not pointer:
                raise TravelError(
                    f"{project.path} has no release yet. Publish one with `travel-dagster run`."
                )
            release = cls(project.releases / pointer["release"], project.config.rules)
            release.suspended_routes = pointer.get("suspended_routes", [])
            # The pointer may have moved between its read and the `stat` of the constructor.
            if pointer != release_files.read_pointer(project.releases):
                return cls.current(project)
        except DamagedFileError as error:
            return cls._load_fallback(project, error)
        return release

    @classmethod
    def _load_fallback(cls, project: ProjectFolder, damage: DamagedFileError) -> "Release":
        fix = "`travel-dagster run` writes the release again."
        for name in release_files.list_former_releases(project.releases):
            try:
                release = cls(project.releases / name, project.config.rules)
            except DamagedFileError:
                continue
            release._report(f"{damage} Release {name} answers instead. {fix}")
            return release
        raise DamagedFileError(f"{damage} No intact release is left. {fix}")

    def is_outdated(self) -> bool:
        """Return whether the pointer, the live catalogue or this release has been rewritten."""
        return self._read_file_stamps() != self._file_stamps

    @cached_property
    def plugins(self) -> Plugins:
        """The plugins as they were measured, whatever their files hold now."""
        project_directory = self.directory.parent.parent
        files = {name: code.decode() for name, code in self._content.get("plugins", {}).items()}
        kinds = {kind for kind, _ in self.description["sources"].values()}
        if files or kinds <= get_source_kinds().keys():
            return load_plugins(project_directory, files)
        # Older releases hold no code, so their sources come from the project's files.
        return read_plugins(project_directory, load_config(project_directory).plugins)

    @property
    def places(self) -> Dataset:
        """The catalogue, without events."""
        return self._get_dataset("places")

    @property
    def impressions_mapping(self) -> dict[str, Any] | None:
        """The column settings of `[tables.impressions]` when the release was written."""
        return self.description.get("impressions_mapping")

    @cached_property
    def typical_time(self) -> int:
        """The busiest hour of the target events, on the day after the last event."""
        columns, timezone = self._content["places"]["log"]["columns"], self.places.timezone

        target_times = columns["time"][columns["kind"] == self.places.target]
        hours = to_timestamps(target_times, timezone).dt.hour()
        hour = np.bincount(hours.to_numpy(), minlength=1).argmax()
        last_day = to_timestamps(np.array([self.description["last_event"]]), timezone).dt.truncate(
            "1d"
        )
        return last_day.dt.offset_by(f"1d{hour}h").dt.epoch("us").item()

    def for_unknown_time(self) -> "Release":
        """Return this release for lists that are requested at `typical_time` and read at any time.

        Availability is that of the wall clock, and no item is lifted for an hour or a weekday.
        """
        release = copy.copy(self)
        release._request_time, release._datasets, release._engines = self.typical_time, {}, {}
        return release

    def is_available(self, item_id: str, request_time: int, offers: str = "places") -> bool:
        """Return whether a caller's candidate may be offered. One that no catalogue knows may."""
        if self._request_time is not None:
            request_time = self._get_wall_time()
        return self.live_catalogue.is_available(offers, item_id, request_time)

    def get_column_types(self) -> dict[str, pl.DataType]:
        """Return the types of the declared context and the logged features, as in the log."""
        dataset = self.places
        logged = {
            name.removeprefix("logged."): NUMBER if data_type.is_numeric() else TEXT
            for name, data_type in dataset.impressions.schema.items()
            if name.startswith("logged.")
        }
        context = {
            name: TEXT if f"context.{name}" in dataset.vocabularies else NUMBER
            for name in dataset.catalogue.context
        }
        return {"age": NUMBER, "category": TEXT} | logged | context

    def resolve_strategy(
        self, name: str | None = None, reranking: bool = False, offers: str = "places"
    ) -> str:
        """Return `name` if the release has it or, for None, the strategy that the gate chose."""
        if name is None and offers == "deals":
            deal_strategies = (
                key for key, each in self.strategies.items() if each.offers == offers
            )
            name = self.description.get("serves_deals") or next(deal_strategies, None)
        name = name or self.description["reranks" if reranking else "serves"]
        if name not in self.strategies:
            hint = format_suggestion(name, list(self.strategies))
            raise TravelError(f"Release {self.name} has no strategy {name!r}. {hint}")
        return name

    def engine(self, offers: str = "places") -> tuple[Engine, Log]:
        if offers not in self._engines:
            log = Log(**self._content[offers]["log"])
            self._engines[offers] = self._build_engine(offers), log
        return self._engines[offers]

    def answer(
        self,
        strategy: str,
        k: int,
        requests: Columns,
        recent: Columns | None = None,
        offered: CallerCandidates | None = None,
    ) -> Answer:
        """For a strategy that offers deals, the items of `recent` are deals."""
        engine, log = self.engine(self.strategies[strategy].offers)
        batch = make_batch(engine.catalogue, log, requests, recent, offered)
        return engine.answer(batch, strategy, k)

    def _build_engine(self, offers: str) -> Engine:
        strategies = {name: each for name, each in self.strategies.items() if each.offers == offers}
        sources = {
            name: self._build_source(name, kind, settings)
            for name, (kind, settings) in self.description["sources"].items()
            if settings["offers"] == offers
        }
        rerankers = {
            name: Reranker(model, self.plugins)
            for name, model in self._content["rerankers"].items()
            if name in strategies and model
        }
        statistics = self._content[offers]["statistics"]
        if self._request_time is not None:
            statistics = statistics | {"lifts": _drop_clock_lifts(statistics["lifts"])}
        catalogue = self._get_dataset(offers).catalogue
        knowledge = FittedModels(catalogue, statistics, sources, self.plugins)
        return Engine(knowledge, self.rules, strategies, rerankers)

    def _build_source(self, name: str, kind: str, settings: dict[str, Any]) -> Source[Any]:
        if kind not in get_source_kinds(self.plugins):
            raise TravelError(
                f"Release {self.name} uses a source of kind {kind!r}. "
                "List its file under `plugins`."
            )
        source_class, config_class = get_source_kinds(self.plugins)[kind]
        return source_class(config_class(**settings), self._content["sources"][name])

    def _get_dataset(self, offers: str) -> Dataset:
        if offers not in self._datasets:
            dataset = Dataset.from_artifact(self._content[offers]["dataset"])
            items = self.live_catalogue.update_items(
                offers, dataset.items, self.description["last_event"]
            )
            wall_time = None
            if self._request_time is not None:
                wall_time = self._get_wall_time()
                items = _pin_availability(items, wall_time, self._request_time)
            self._datasets[offers] = replace(
                dataset,
                items=items,
                load_calendar=self.calendar.load_calendar,
                calendar_time=wall_time,
            )
        return self._datasets[offers]

    def _get_wall_time(self) -> int:
        return max(int(time.time() * SECOND), self.description["last_event"] + SECOND)

    def _read_file_stamps(self) -> list[tuple[int, int] | None]:
        releases_directory = self.directory.parent
        paths = (
            releases_directory / POINTER,
            releases_directory / CATALOGUE,
            self.directory / DESCRIPTION,
        )
        return [_read_file_stamp(path) for path in paths]

    def _report(self, problem: str) -> None:
        self.problems.append(problem)
        logger.warning("%s", problem)


def _drop_clock_lifts(lifts: Artifact) -> Artifact:
    """Return `lifts` without the keys of `CLOCK_GROUPINGS`. A group without a key has no lift."""
    if not lifts:
        return lifts
    groupings = np.array(lifts["groupings"])
    is_kept = ~np.isin(groupings[lifts["keys"] % len(groupings)], CLOCK_GROUPINGS)
    return lifts | {"keys": lifts["keys"][is_kept], "logs": lifts["logs"][is_kept]}


def _pin_availability(items: pl.DataFrame, wall_time: int, request_time: int) -> pl.DataFrame:
    """Make a request at `request_time` see the items that exist at `wall_time`."""
    exists = (pl.col("exists_from") <= wall_time) & (pl.col("exists_until") >= wall_time)
    return items.with_columns(
        on_sale=pl.col("on_sale") & exists,
        exists_from=pl.col("exists_from").clip(upper_bound=request_time),
        exists_until=pl.col("exists_until").clip(lower_bound=request_time),
    )


def _read_file_stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns
