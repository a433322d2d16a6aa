"""The one addition to Dagster: a partition whose fingerprint is unchanged is not computed again."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import dagster as dg

from travel_dagster.assets.io_manager import PartitionOutput, convert_errors
from travel_dagster.assets.metadata import ResolvedPartition, build_check_results, build_metadata
from travel_dagster.assets.resources import ProjectResource
from travel_dagster.core.memory import release_free_memory
from travel_dagster.core.progress import log_progress
from travel_dagster.core.summary import Summary
from travel_dagster.core.threads import map_with_blas_limit
from travel_dagster.dataset.timeline import Period
from travel_dagster.project.folder import compute_fingerprint
from travel_dagster.store.artifact import Artifact
from travel_dagster.store.fingerprint import fingerprint
from travel_dagster.store.store import UNPARTITIONED, Entry, StageResult, create_entry

LONG_STEP_SECONDS = 2
"""Only a step that takes longer has used enough memory to return some between partitions."""
Compute = Callable[..., StageResult | Summary]


@dataclass(frozen=True)
class skip_if_unchanged:
    """Decorates an asset's function, so that it is called only if its result is not stored yet.

    The fingerprint covers the asset's `code_version` and the content of its inputs. The function
    takes its inputs by name, after the `Period` if the asset is partitioned, and is called once for
    each partition. It returns the value, or the value and its checks.
    """

    project: ProjectResource
    first_partition: int = 0
    """Partitions before this index are empty."""
    concurrent: bool = False
    """Compute the partitions on several threads."""
    read_state: Callable[[], Any] = lambda: None
    """Returns whatever else the result depends on that can change between runs."""
    publish: Callable[[Artifact], None] | None = None
    """Writes the value to somewhere outside the store. It is called for a stored value too."""
    has_preview: bool = True

    def __call__(self, compute: Compute) -> Callable[..., Any]:
        def materialize(context: dg.AssetExecutionContext, **inputs: Any) -> Iterator[Any]:
            with convert_errors():
                result, newest_entry = self._materialize(context, compute, inputs)
            yield result
            # Dagster's own error would name a failed blocking check, but not give its message.
            with convert_errors():
                newest_entry.validate_checks()

        # Not functools.wraps: Dagster would read the signature of `compute`.
        materialize.__name__, materialize.__doc__ = compute.__name__, compute.__doc__
        return materialize

    def _materialize(
        self, context: dg.AssetExecutionContext, compute: Compute, inputs: Mapping[str, Any]
    ) -> tuple[dg.MaterializeResult, Entry]:
        """Return the result of all selected partitions, and the entry of the newest."""
        start_time, store = time.perf_counter(), self.project.directory.store
        name = context.asset_key.path[-1]
        periods: list[Any] = [None]
        if context.assets_def.partitions_def:
            keys = context.partition_keys
            periods = [period for period in self.project.plan.periods if period.key in keys]
        resolved: list[ResolvedPartition] = []

        def resolve(period: Period | None) -> None:
            entry, artifact = self._resolve_partition(context, compute, inputs, period)
            partition = ResolvedPartition(self.project.loader, entry, artifact)
            if self.has_preview:
                partition.prepare_preview(with_chart=period is periods[-1])  # Drawing is slow.
            resolved.append(partition)
            if time.perf_counter() - start_time > LONG_STEP_SECONDS:
                release_free_memory()

        def describe_progress() -> str:
            if len(periods) == 1:
                return f"{name}: still running"
            return f"{name}: {len(resolved)} of {len(periods)} periods done"

        # The newest comes first, so that its chart is rendered while the others are computed.
        with log_progress(describe_progress, context.log):
            if self.concurrent:
                map_with_blas_limit(resolve, reversed(periods))
            else:
                for period in reversed(periods):
                    resolve(period)
        resolved.sort(key=lambda partition: partition.entry.period)
        newest = resolved[-1]
        if self.publish:
            self.publish(store.load(newest.entry) if newest.artifact is None else newest.artifact)

        outputs = []
        for partition in resolved:
            entry, artifact, preview = partition.entry, partition.artifact, partition.get_preview()
            if artifact is None:
                store.make_current(entry)
            else:
                outputs.append(PartitionOutput(entry, artifact, preview))
            metadata = build_metadata(self.project, preview, is_computed=artifact is not None)
            partition_key = None if entry.period == UNPARTITIONED else entry.period
            context.add_asset_metadata(metadata, partition_key=partition_key)

        # It covers unselected partitions too, or a run of one would mark all dependents as stale.
        entries = [*store.list_entries(name), *(partition.entry for partition in resolved)]
        digests = sorted({entry.period: entry.digest for entry in entries}.items())
        seconds = time.perf_counter() - start_time
        self.project.report_progress(name, len(outputs), len(resolved), seconds)
        result = dg.MaterializeResult(
            value=outputs,
            data_version=dg.DataVersion(fingerprint(digests)),
            check_results=build_check_results(context, newest.entry),
        )
        return result, newest.entry

    def _resolve_partition(
        self,
        context: dg.AssetExecutionContext,
        compute: Compute,
        inputs: Mapping[str, Any],
        period: Period | None,
    ) -> tuple[Entry, Artifact | None]:
        """Return the entry of `period`, with its artifact if it had to be computed."""
        name, key = context.asset_key.path[-1], period.key if period else UNPARTITIONED
        is_empty = period in self.project.plan.periods[: self.first_partition]
        values, digests = self._select_inputs(context, {} if is_empty else inputs, period)
        version = str(context.assets_def.get_asset_spec().code_version)
        input_fingerprint = compute_fingerprint(version, period, digests, self.read_state())
        entry = self.project.directory.store.find_entry(name, key, input_fingerprint)
        if entry:
            return entry, None
        arguments = [period] if period else []
        result = {} if is_empty else compute(*arguments, **values)
        if isinstance(result, Summary):
            result = result.to_artifact()
        return create_entry(name, key, input_fingerprint, digests, result)

    def _select_inputs(
        self, context: dg.AssetExecutionContext, inputs: Mapping[str, Any], period: Period | None
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the part of a range's `inputs` that is mapped to `period`, and its digests."""
        store, input_defs = self.project.directory.store, context.op_def.ins
        period_keys = [each.key for each in self.project.plan.periods]
        values: dict[str, Any] = {}
        digests: dict[str, str] = {}
        for asset, value in inputs.items():
            options: Any = input_defs[asset].metadata
            entries = [store.get_current(asset)]
            if entries != [None]:
                values[asset] = value
            else:
                keys = list(value)
                if period:
                    mapping = context.assets_def.get_partition_mapping(self.project.get_key(asset))
                    index = period_keys.index(period.key)
                    start = max(0, index + getattr(mapping, "start_offset", 0))
                    keys = period_keys[start : index + getattr(mapping, "end_offset", 0) + 1]
                entries = [store.get_current(asset, key) for key in keys]
                partitions = {key: value[key] for key in keys}
                values[asset] = partitions if options.get("by_partition") else partitions[keys[0]]
            if not options.get("unversioned"):
                digests |= {entry.key: entry.digest for entry in entries if entry}
        return values, digests
