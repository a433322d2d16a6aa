"""The resource that stands for one project."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Self

import dagster as dg
from pydantic import PrivateAttr

from travel_dagster.config.plan import Plan
from travel_dagster.config.project import ProjectConfig
from travel_dagster.dataset.timeline import get_key_format
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.stored import AssetLoader
from travel_dagster.store.code_version import Stage

CRON_SCHEDULES = {
    "hour": "0 * * * *",
    "6 hours": "0 */6 * * *",
    "day": "0 0 * * *",
    "week": "0 0 * * 1",
    "month": "0 0 1 * *",
    "quarter": "0 0 1 */3 *",
    "year": "0 0 1 1 *",
}
PREVIOUS_PERIOD = dg.TimeWindowPartitionMapping(
    start_offset=-1, end_offset=-1, allow_nonexistent_upstream_partitions=True
)
NEWEST_PERIOD = dg.LastPartitionMapping()
REPORT_SECTION = {"report_section": ""}
"""The tag of an asset whose table and chart are a section of report.html."""
LOCK_OWNER_TAG = "travel/lock_owner"
"""On a run whose launcher already holds the project's lock, the name under which it holds it."""

Progress = Callable[[str, int, int, float], None]
"""Called after each asset with its name, computed and total partitions, and seconds."""


class ProjectResource(dg.ConfigurableResource):
    """A travel-dagster project. A run holds the project's lock while it uses this resource."""

    path: str
    key_prefix: list[str] = []  # noqa: RUF012 (Pydantic copies defaults)
    _loader: AssetLoader | None = PrivateAttr(None)
    _progress: Progress | None = PrivateAttr(None)

    @classmethod
    def from_directory(
        cls,
        directory: ProjectFolder,
        key_prefix: Sequence[str] = (),
        progress: Progress | None = None,
    ) -> Self:
        resource = cls(path=str(directory.path), key_prefix=list(key_prefix))
        resource._loader, resource._progress = AssetLoader(directory), progress
        return resource

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        owner = context.run and context.run.tags.get(LOCK_OWNER_TAG, context.run.run_id)
        with self.directory.lock_for(owner) if owner else nullcontext():
            yield self

    @property
    def loader(self) -> AssetLoader:
        if self._loader is None:
            self._loader = AssetLoader(ProjectFolder(self.path))
        return self._loader

    @property
    def directory(self) -> ProjectFolder:
        return self.loader.project

    @property
    def config(self) -> ProjectConfig:
        return self.directory.config

    @property
    def plan(self) -> Plan:
        return self.directory.plan

    def report_progress(self, asset: str, computed: int, total: int, seconds: float) -> None:
        if self._progress:
            self._progress(asset, computed, total, seconds)

    def get_name(self, name: str) -> str:
        """Return `name` with the key prefix, for a job, sensor, schedule, op or resource."""
        return "_".join([*self.key_prefix, name])

    def get_key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self.key_prefix, asset])

    def get_code_version(self, settings: Any = None, *code: Any) -> str:
        """Return a hash of `settings` and of `code`, the functions that the asset calls.

        Without `code`, it covers the code of `settings` if that is a `Stage`, else the library.
        """
        if code:
            settings = Stage.from_code("assets", *code, settings=settings)
        return self.directory.compute_asset_version(settings)

    def build_check_specs(self, asset: str, *names: str) -> list[dg.AssetCheckSpec]:
        """Return the specs of checks that warn, and block nothing."""
        return [dg.AssetCheckSpec(name, asset=self.get_key(asset)) for name in names]

    def describe_plugins(self, *strategies: str, learners: bool = True) -> dict[str, str]:
        """Return asset metadata that names the plugins that `strategies` use, if they use any."""
        names = self.plan.get_plugin_digests(strategies, learners)
        return {"plugins": ", ".join(names)} if names else {}

    def build_ins(
        self, *assets: str, partition_mapping: dg.PartitionMapping | None = None, **metadata: bool
    ) -> dict[str, dg.AssetIn]:
        """Return inputs that load `assets` in their stored form, not as readable tables.

        The `metadata` options are `by_partition`, for a dict with every mapped partition; `lazy`,
        for LazyFrames; and `unversioned`, to leave the input out of the fingerprint.
        """
        return {
            asset: dg.AssetIn(
                self.get_key(asset),
                partition_mapping=partition_mapping,
                metadata={"stored_form": True, **metadata},
            )
            for asset in assets
        }

    @property
    def resource_key(self) -> str:
        return self.get_name("travel_project")

    @property
    def io_manager_key(self) -> str:
        return self.get_name("travel_io_manager")

    @property
    def asset_options(self) -> dict[str, Any]:
        """The arguments of `dg.asset` that all assets of the project share."""
        return {
            "key_prefix": self.key_prefix,
            "io_manager_key": self.io_manager_key,
            "required_resource_keys": {self.resource_key},
        }

    @property
    def partitioned_asset_options(self) -> dict[str, Any]:
        """`asset_options` for an asset with one partition for each period."""
        backfill_policy = dg.BackfillPolicy.single_run()
        partitions = {"partitions_def": self.partitions_def, "backfill_policy": backfill_policy}
        return self.asset_options | partitions

    @cached_property
    def partitions_def(self) -> dg.TimeWindowPartitionsDefinition:
        periods, key_format = self.plan.periods, get_key_format(self.config.period)
        start, end = map(datetime.fromisoformat, (periods[-1].key, periods[-1].next_key))
        # Dagster hides periods that the clock has not finished, unless `end_offset` covers them.
        future_count = (end - datetime.now(UTC).replace(tzinfo=None)) / (end - start)
        # The keys only label the periods, so their time zone does not matter.
        return dg.TimeWindowPartitionsDefinition(
            cron_schedule=CRON_SCHEDULES[self.config.period],
            start=periods[0].key,
            end=periods[-1].next_key,
            fmt=key_format,
            end_offset=max(0, math.ceil(2 * future_count)),  # Doubled, since lengths vary.
        )

    @property
    def partition_range_tags(self) -> dict[str, str]:
        """The run tags that select every period."""
        return {
            "dagster/asset_partition_range_start": self.plan.periods[0].key,
            "dagster/asset_partition_range_end": self.plan.periods[-1].key,
        }

    @property
    def freshness_policy(self) -> dg.FreshnessPolicy:
        warn_window = timedelta(hours=self.config.automation.fresh_hours)
        return dg.FreshnessPolicy.time_window(fail_window=2 * warn_window, warn_window=warn_window)
