"""A project directory: travel.toml, the store, and the manifest of the input data."""

import os
import uuid
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from filelock import BaseFileLock, FileLock, Timeout

from travel_dagster.config.manifest import Manifest
from travel_dagster.config.plan import Plan, make_plan
from travel_dagster.config.project import ProjectConfig, load_config
from travel_dagster.core.checks import Check
from travel_dagster.core.executors import InlineExecutor
from travel_dagster.core.plugin_files import read_plugins
from travel_dagster.core.registry import Plugins
from travel_dagster.dataset.erased_users import ErasedUsers
from travel_dagster.dataset.timeline import Period
from travel_dagster.errors import TableError, TravelError, attribute_errors, format_suggestion
from travel_dagster.ingest.database import compute_database_stamps
from travel_dagster.ingest.directories import wait_until_written
from travel_dagster.project.release_files import compute_live_state
from travel_dagster.store.code_version import Stage, compute_code_version
from travel_dagster.store.files import DRAFT_PREFIX, read_json, remove_path, write_json, write_text
from travel_dagster.store.fingerprint import fingerprint, hash_file
from travel_dagster.store.store import UNPARTITIONED, Entry, Store, create_entry

INPUT_FILES = "input_files"
LOCK_POLL_SECONDS = 0.05


class ProjectFolder:
    """The project in the directory `path`, with the settings of its travel.toml or of `config`."""

    def __init__(self, path: Path | str, config: ProjectConfig | None = None) -> None:
        self.path = Path(path).absolute()
        self.config = config or load_config(self.path)
        self.store = Store(self.path / ".store")
        self.report = self.path / "report.html"
        self.releases = self.path / "releases"
        self.dagster_directory = self.path / ".dagster"
        self.executor: Executor = InlineExecutor()
        """Validates tables and renders charts. `run` sets one with a process of its own."""
        self._manifest_path = self.store.directory / "manifest.json"
        self._last_run_path = self.store.directory / "last_run.json"
        self._lock = FileLock(self.path / ".lock")
        self._pinned_inputs: tuple[Entry, bool] | None = None

    def lock(self) -> BaseFileLock:
        """Return the reentrant lock that a run holds."""
        return self._lock

    @contextmanager
    def lock_for(self, owner: str) -> Iterator[None]:
        """Hold the lock for `owner`, or share it if another process holds it for `owner`.

        The steps of one run, which may be processes on several machines, then run in parallel.
        """
        owner_path = self.path / ".lock-owner"
        while True:
            with suppress(Timeout):
                self._lock.acquire(timeout=LOCK_POLL_SECONDS)
                break
            if read_json(owner_path) == owner:
                yield
                return
        try:
            write_json(owner_path, owner)
            yield
        finally:
            remove_path(owner_path)
            self._lock.release()

    def is_locked(self) -> bool:
        """Return whether another process or thread holds the lock."""
        try:
            with self._lock.acquire(blocking=False):
                return False
        except Timeout:
            return True

    @cached_property
    def project_id(self) -> str:
        """A random id, created on first use and shared by every host that mounts the directory."""
        path = self.path / ".project-id"
        if not path.exists():
            # Not the project's lock, which a run may hold for hours.
            with FileLock(self.path / ".project-id.lock"):
                if not path.exists():
                    write_text(path, uuid.uuid4().hex[:16])
        return path.read_text(encoding="utf-8").strip()

    @cached_property
    def plugins(self) -> Plugins:
        """What the plugin files define now. Answering from a release does not read them."""
        return read_plugins(self.path, self.config.plugins)

    @cached_property
    def code_version(self) -> str:
        """A hash of the library and all plugin files. An asset depends only on those it uses."""
        return fingerprint(compute_code_version(), self.plugins.files)

    @cached_property
    def plan(self) -> Plan:
        """The plan for the stored manifest. The input is read only if there is no manifest."""
        fields = read_json(self._manifest_path)
        if fields is None:
            return self.update_plan()
        return make_plan(self.config, Manifest.model_validate(fields), self.plugins)

    def ensure_plan(self) -> Self:
        """Set a provisional `plan` if the input has never been readable, and return this project.

        Definitions can then load before the first export exists. A run reports the actual error.
        """
        try:
            _ = self.plan
        except TravelError:
            if self._manifest_path.exists():
                raise
            tables = self.config.tables.get_configured_tables()
            columns = [f"{name}.{column}" for name in tables for column in tables[name].columns]
            has = {*tables, "events", "items", "users", f"events.{self.config.target}", *columns}
            manifest = Manifest(first_day=date.min, last_day=date.today(), has=tuple(sorted(has)))
            self.plan = make_plan(self.config, manifest, self.plugins)
        return self

    @property
    def graph_version(self) -> str:
        """A hash of everything that determines the assets and their partitions."""
        return fingerprint(
            self._compute_project_version(), self.plan.periods, self.plan.manifest.has
        )

    def _compute_project_version(self) -> str:
        """Return a hash of travel.toml and of all code that any asset executes."""
        return fingerprint(
            self.code_version, compute_code_version("report", "service"), self.config
        )

    def with_config(self, config: ProjectConfig, plugins: Plugins | None = None) -> "ProjectFolder":
        """Return this project with other settings or `plugins`, for `run_backtest`."""
        variant = ProjectFolder(self.path, config)
        if plugins or config.plugins == self.config.plugins:
            variant.plugins = plugins or self.plugins
        manifest = self.plan.manifest

        def is_changed(*settings: str) -> bool:
            return any(getattr(config, name) != getattr(self.config, name) for name in settings)

        if is_changed("tables", "timezone"):
            variant._pinned_inputs = variant._read_inputs()
        else:
            variant._pinned_inputs = self.input_entry, False
        if is_changed("tables", "timezone", "target", "rules"):
            manifest = Manifest.from_tables(self.store.load(variant.input_entry, lazy=True), config)
        variant.plan = make_plan(config, manifest, variant.plugins)
        return variant

    def compute_asset_version(self, settings: Any) -> str:
        """Return the code version of an asset whose value depends on `settings`.

        It covers the whole library, unless `settings` is a `Stage`, which names its code.
        """
        stage = settings if isinstance(settings, Stage) else Stage.from_code(settings=settings)
        return fingerprint(stage)[:16]

    @property
    def input_entry(self) -> Entry:
        """The stored tables of the input files."""
        return self._pinned_inputs[0] if self._pinned_inputs else self.get_entry(INPUT_FILES)

    def compute_input_stamp(self) -> str:
        """Return `FILES:DATABASES`, two cheap hashes that change with the input."""
        stamps = compute_database_stamps(
            self.config.tables.list_file_configs(), self.path, exact=False
        )
        return f"{self._compute_file_stamp()}:{fingerprint(stamps)}"

    def _list_input_files(self) -> list[Path]:
        """Return the files of all tables. A missing one raises a TableError."""
        paths: set[Path] = set()
        for name, config in self.config.tables.list_file_configs().items():
            with attribute_errors(name):
                paths.update(config.list_files(self.path))
        return sorted(paths)

    def _compute_file_stamp(self) -> str:
        """Return a hash of the input files' names, sizes and times, without reading them.

        It includes the change time, so it differs even if a modification time is set back.
        """
        stats = {path: path.stat() for path in self._list_input_files()}
        stamps = [
            (os.path.relpath(path, self.path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            for path, stat in stats.items()
        ]
        return fingerprint(stamps, sorted(ErasedUsers.load(self.path).hashes))

    def get_reading_settings(self) -> Stage:
        """Return what the tables that are read depend on, besides the input files."""
        settings = [self.config.tables, self.config.timezone]
        return Stage.from_code("ingest.readers", settings=settings)

    def _compute_input_fingerprint(self) -> str:
        tables = self.config.tables
        digests = [
            (os.path.relpath(path, self.path), hash_file(path)) for path in self._list_input_files()
        ]
        erased_users = sorted(ErasedUsers.load(self.path).hashes)
        checksums = compute_database_stamps(tables.list_file_configs(), self.path, exact=True)
        return fingerprint(self.get_reading_settings(), digests, checksums, erased_users)

    def _read_inputs(self) -> tuple[Entry, bool]:
        wait_until_written(self._list_input_files)
        # Only files are compared afterwards: a database is read in one consistent statement.
        stamp, input_fingerprint = self._compute_file_stamp(), self._compute_input_fingerprint()
        entry = self.store.find_entry(INPUT_FILES, UNPARTITIONED, input_fingerprint)
        if entry:
            return entry, False
        from travel_dagster.ingest.readers import read_tables

        cache_directory = self.store.directory / "parsed"
        tables = read_tables(self.config.tables, self.path, self.config.timezone, cache_directory)
        if self._compute_file_stamp() != stamp:
            raise TravelError(
                "An input file changed while it was read. Run again once it is complete."
            )
        entry, _ = create_entry(INPUT_FILES, UNPARTITIONED, input_fingerprint, {}, tables)
        self.store.save(entry, tables)
        return entry, True

    def update_inputs(self) -> tuple[Entry, bool]:
        """Store the input tables. Return their entry, and whether the files had to be read."""
        try:
            entry, was_read = self._pinned_inputs or self._read_inputs()
        except TravelError:
            remove_path(self._last_run_path)  # So that a run clears the failed check.
            raise
        self.store.make_current(entry)
        return entry, was_read

    def update_plan(self) -> Plan:
        """Read the input if it has changed, and update the manifest and `plan`."""
        entry, _ = self.update_inputs()
        manifest = Manifest.from_tables(self.store.load(entry, lazy=True), self.config)
        if manifest.model_dump(mode="json") != read_json(self._manifest_path):
            write_json(self._manifest_path, manifest.model_dump(mode="json"))
        self.plan = make_plan(self.config, manifest, self.plugins)
        return self.plan

    @contextmanager
    def pin_inputs(self) -> Iterator[None]:
        """Read the input once for the whole block: a file that arrives later may be incomplete."""
        self._pinned_inputs = self.update_inputs()
        try:
            remove_path(self._last_run_path)
            self.update_plan()
            yield
        finally:
            self._pinned_inputs = None

    def get_entry(self, asset: str, period: str | None = None) -> Entry:
        """Return the current entry of the newest period whose key starts with `period`."""
        entries = self.store.list_entries(asset)
        if not entries:
            assets = sorted({entry.asset for entry in self.store.list_entries()})
            hint = (
                format_suggestion(asset, assets)
                if len(assets) > 1
                else "Run `travel-dagster run` first."
            )
            raise TravelError(f"No asset {asset!r} has been materialized. {hint}")
        for entry in reversed(entries):
            if entry.period == UNPARTITIONED or entry.period.startswith(period or ""):
                return entry
        periods = ", ".join(entry.period for entry in entries)
        raise TravelError(f"{asset} has no period {period!r}, only {periods}.")

    def list_warnings(self, *assets: str) -> list[tuple[str, Check]]:
        """Return the failed checks of the newest period of `assets` and their ancestors.

        The default is the inputs of the release.
        """
        entries: dict[str, Entry] = {}
        pending = set(assets) or self.get_entry("release").upstream
        while pending:
            entry = self.get_entry(pending.pop())
            entries[entry.asset] = entry
            pending |= entry.upstream - entries.keys()
        return [
            (name, check)
            for name in sorted(entries)
            for check in entries[name].checks
            if not check.passed
        ]

    def compute_state(self) -> str:
        """Return a hash of everything, besides the input files, that a run reads or writes."""
        pointers = [(entry.key, entry.fingerprint) for entry in self.store.list_entries()]
        live_release = compute_live_state(self.releases)
        outputs = self.report.exists(), self.dagster_directory.exists(), live_release
        served_logs = sorted((self.path / self.config.service.log).glob("*/[0-9]*.parquet"))
        traffic = [(path.name, path.stat().st_mtime_ns) for path in served_logs]
        export_day = self.config.export and date.today()  # Offers expire.
        return fingerprint(self._compute_project_version(), pointers, outputs, traffic, export_day)

    def read_last_run(self) -> dict[str, str]:
        """Return the `state` and the input stamp (`files`) of the last run, if it succeeded."""
        return read_json(self._last_run_path) or {}

    def is_up_to_date(self) -> bool:
        """Return whether a run would compute and publish nothing."""
        inputs = self.store.get_current(INPUT_FILES)
        if inputs is None or self.read_last_run().get("state") != self.compute_state():
            return False
        try:
            return inputs.fingerprint == self._compute_input_fingerprint()
        except TableError:
            return False  # The run reports it.

    def record_run(self, input_stamp: str) -> None:
        """Record that a run has succeeded on the input files with `input_stamp`."""
        write_json(self._last_run_path, {"state": self.compute_state(), "files": input_stamp})

    def prune(self, assets: Collection[str]) -> None:
        """Delete the entries that `assets` no longer need, and incomplete releases."""
        self.store.prune(assets, {period.key for period in self.plan.periods})
        for draft in self.releases.glob(f"{DRAFT_PREFIX}*"):
            remove_path(draft)


def compute_fingerprint(
    version: str, period: Period | None, input_digests: Mapping[str, str], state: Any = None
) -> str:
    """Return the key under which the store holds one period of an asset.

    Args:
        version: The result of `ProjectFolder.compute_asset_version`.
        period: None for an unpartitioned asset.
        input_digests: The content digest of each "asset/period" that the asset reads.
        state: Anything else that it reads, such as the service's log.
    """
    bounds = period and (period.start, period.end)
    return fingerprint(version, bounds, sorted(input_digests.items()), state)
