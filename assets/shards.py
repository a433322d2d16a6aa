"""Dividing an asset's requests among several steps, for a cluster."""

from collections.abc import Callable
from typing import Any

import dagster as dg

from travel_dagster.assets.caching import skip_if_unchanged
from travel_dagster.assets.resources import ProjectResource
from travel_dagster.dataset.timeline import Period
from travel_dagster.engine.chunks import Shard
from travel_dagster.store.artifact import Artifact

SHARD_INFIX = "__shard_"


def build_shards(
    project: ProjectResource,
    name: str,
    shard_count: int,
    compute: Callable[[Period, dict[str, Any], Shard], Artifact],
    settings: Any,
    first_partition: int,
    **asset_options: Any,
) -> dict[str, dg.AssetsDefinition]:
    """Return `shard_count` assets by name, each of which computes one share of the asset `name`."""

    def build_shard(index: int) -> dg.AssetsDefinition:
        @dg.asset(
            name=f"{name}{SHARD_INFIX}{index}",
            description=f"Share {index + 1} of {shard_count} of the requests of {name}.",
            code_version=project.get_code_version([settings, shard_count], Shard),
            **asset_options,
            **project.partitioned_asset_options,
        )
        @skip_if_unchanged(project, first_partition, has_preview=False)
        def shard(period: Period, /, **inputs: Any) -> Artifact:
            return compute(period, inputs, Shard(index, shard_count))

        return shard

    return {shard.key.path[-1]: shard for shard in map(build_shard, range(shard_count))}
