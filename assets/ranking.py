"""Item statistics, training samples and rerankers."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from travel_dagster.assets.caching import skip_if_unchanged
from travel_dagster.assets.resources import PREVIOUS_PERIOD, ProjectResource
from travel_dagster.assets.shards import build_shards
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.timeline import Period
from travel_dagster.engine.chunks import Shard
from travel_dagster.project import steps
from travel_dagster.project.stored import (
    get_asset_name,
    get_reranker_asset,
    get_samples_asset,
    list_model_assets,
)
from travel_dagster.rank.sample_checks import SAMPLE_CHECKS
from travel_dagster.rank.statistics import fit_statistics
from travel_dagster.store.artifact import Artifact


def build_assets(project: ProjectResource, shard_count: int) -> Iterator[dg.AssetsDefinition]:
    plan = project.plan
    ranked_strategies = [name for name, strategy in plan.strategies.items() if strategy.ranker]
    # Strategies with the same candidates share their samples.
    sample_strategies = {
        get_samples_asset(plan, name): name for name in reversed(ranked_strategies)
    }
    for offers in plan.offers:
        yield _build_statistics(project, offers)
    for strategy in sample_strategies.values():
        yield from _build_samples(project, strategy, shard_count)
    for strategy in ranked_strategies:
        yield _build_reranker(project, strategy)


def _build_statistics(project: ProjectResource, offers: str) -> dg.AssetsDefinition:
    history = get_asset_name(offers, "history")

    @dg.asset(
        name=get_asset_name(offers, "item_statistics"),
        group_name="ranking",
        ins=project.build_ins(history),
        code_version=project.get_code_version(steps.get_statistics_settings()),
        **project.partitioned_asset_options,
    )
    @skip_if_unchanged(project)
    def item_statistics(period: Period, /, **inputs: Dataset) -> Artifact:
        """A row is an item with its popularity, sales, rates and rating at the period's end."""
        return fit_statistics(inputs[history])

    return item_statistics


def _build_samples(
    project: ProjectResource, strategy: str, shard_count: int
) -> list[dg.AssetsDefinition]:
    plan, name = project.plan, get_samples_asset(project.plan, strategy)
    history = get_asset_name(plan.strategies[strategy].offers, "history")
    models = list_model_assets(plan, [strategy], rerankers=False)
    ins = project.build_ins(history) | project.build_ins(*models, partition_mapping=PREVIOUS_PERIOD)
    settings = steps.get_samples_settings(project.directory, strategy)

    def build_share(period: Period, inputs: dict[str, Any], share: Shard) -> Artifact:
        data = inputs.pop(history)
        return steps.build_sample_share(project.directory, strategy, period, data, inputs, share)

    shards = build_shards(
        project, name, shard_count, build_share, settings, 1, group_name="ranking", ins=ins
    )

    @dg.asset(
        name=name,
        group_name="ranking",
        ins=ins | project.build_ins(*shards, unversioned=True),
        check_specs=project.build_check_specs(name, *SAMPLE_CHECKS),
        metadata=project.describe_plugins(strategy, learners=False),
        code_version=project.get_code_version(settings),
        **project.partitioned_asset_options,
    )
    @skip_if_unchanged(project, first_partition=1)
    def training_samples(period: Period, /, **inputs: Any) -> steps.Checked:
        """A row is a candidate for a request of the period, with its outcome and its features as
        they stood then."""
        if shards:
            return steps.join_samples([inputs[shard] for shard in shards])
        return steps.build_samples(project.directory, strategy, period, inputs.pop(history), inputs)

    return [*shards.values(), training_samples]


def _build_reranker(project: ProjectResource, strategy: str) -> dg.AssetsDefinition:
    name, samples = get_reranker_asset(strategy), get_samples_asset(project.plan, strategy)
    history = get_asset_name(project.plan.strategies[strategy].offers, "history")
    training_window = dg.TimeWindowPartitionMapping(
        start_offset=1 - project.config.training.periods, allow_nonexistent_upstream_partitions=True
    )
    check_specs = project.build_check_specs(name, "trained", "feature_drift")
    if project.plan.strategies[strategy].learns_from == "impressions":
        check_specs += [
            dg.AssetCheckSpec("no_label_leak", asset=project.get_key(name), blocking=True)
        ]
    settings = steps.get_reranker_settings(project.directory, strategy)

    @dg.asset(
        name=name,
        description=f"The reranker of the strategy {strategy}. A row is a feature with its "
        "importance.",
        group_name="ranking",
        ins=project.build_ins(history)
        | project.build_ins(samples, partition_mapping=training_window, by_partition=True),
        check_specs=check_specs,
        metadata=project.describe_plugins(strategy),
        code_version=project.get_code_version(settings),
        **project.partitioned_asset_options,
    )
    @skip_if_unchanged(project, first_partition=1, concurrent=True)
    def reranker(period: Period, /, **inputs: Any) -> steps.Checked:
        return steps.fit_reranker(project.directory, strategy, inputs[history], inputs[samples])

    return reranker
