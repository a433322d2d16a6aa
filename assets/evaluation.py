"""The walk-forward backtest, the leaderboard, and the results of A/B tests."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from travel_dagster.assets.caching import skip_if_unchanged
from travel_dagster.assets.resources import PREVIOUS_PERIOD, REPORT_SECTION, ProjectResource
from travel_dagster.assets.shards import build_shards
from travel_dagster.config.plan import DEFAULT, get_first_evaluated_index
from travel_dagster.core.summary import Summary
from travel_dagster.dataset.timeline import Period
from travel_dagster.engine.chunks import Shard
from travel_dagster.evaluation.backtest import join_shards
from travel_dagster.evaluation.leaderboard import (
    BacktestResults,
    build_leaderboard,
    summarise_auc,
    summarise_coverage,
    summarise_leaderboard,
)
from travel_dagster.evaluation.metric_checks import (
    AUC_CHECK,
    COVERAGE_CHECK,
    check_auc,
    check_coverage,
)
from travel_dagster.evaluation.online.summary import SAMPLE_RATIO, check_sample_ratio
from travel_dagster.evaluation.tracks import Track
from travel_dagster.project import steps
from travel_dagster.project.stored import get_asset_name, list_model_assets
from travel_dagster.release import monitors
from travel_dagster.service.live_traffic import LiveTraffic
from travel_dagster.store.artifact import Artifact

Backtests = dict[str, Artifact]
"""The results of one track, by period."""


def build_assets(project: ProjectResource, shard_count: int) -> Iterator[dg.AssetsDefinition]:
    for track in project.plan.evaluation_tracks.values():
        yield from _build_evaluation(project, track, shard_count)
    yield _build_ab_test(project)
    yield from _build_summaries(project)


def _build_evaluation(
    project: ProjectResource, track: Track, shard_count: int
) -> list[dg.AssetsDefinition]:
    directory, plan = project.directory, project.plan
    history, models = (
        get_asset_name(track.offers, "history"),
        list_model_assets(plan, track.strategies),
    )
    ins = project.build_ins(history) | project.build_ins(*models, partition_mapping=PREVIOUS_PERIOD)
    settings = steps.get_evaluation_settings(directory, track)
    first_partition = get_first_evaluated_index(plan.periods)

    def evaluate_share(period: Period, inputs: dict[str, Any], share: Shard) -> Artifact:
        requests = steps.build_requests(directory, track, period, inputs.pop(history))
        return steps.evaluate_share(directory, track, requests, inputs, share)

    options: dict[str, Any] = {"group_name": "evaluation", "ins": ins}
    shards = build_shards(
        project, track.asset, shard_count, evaluate_share, settings, first_partition, **options
    )

    @dg.asset(
        name=track.asset,
        description=f"A row is a strategy, measured on the period's {track.request_label} with the "
        "models of the previous period.",
        group_name="evaluation",
        ins=ins | project.build_ins(*shards, unversioned=True),
        metadata=project.describe_plugins(*track.strategies),
        code_version=project.get_code_version(settings),
        **project.partitioned_asset_options,
    )
    @skip_if_unchanged(project, first_partition)
    def evaluation(period: Period, /, **inputs: Any) -> Artifact:
        data = inputs.pop(history)
        if shards:
            requests = steps.build_requests(directory, track, period, data)
            return join_shards(track, requests, [inputs[shard] for shard in shards])
        return steps.evaluate_period(directory, track, period, data, inputs)

    return [*shards.values(), evaluation]


def _build_summaries(project: ProjectResource) -> list[dg.AssetsDefinition]:
    config, tracks = project.config, project.plan.evaluation_tracks.values()
    options: dict[str, Any] = project.asset_options | {"group_name": "evaluation"}

    @dg.asset(
        ins=project.build_ins(*(track.asset for track in tracks), by_partition=True),
        code_version=project.get_code_version(None, build_leaderboard),
        **options,
    )
    @skip_if_unchanged(project)
    def segments(**backtests: Backtests) -> Artifact:
        """A row is a strategy in one segment of requests, with its metrics and their 95%
        intervals."""
        pooled = {
            track.name: BacktestResults.from_backtests(backtests[track.asset]) for track in tracks
        }
        return {"table": build_leaderboard(pooled)}

    @dg.asset(
        ins=project.build_ins("segments"),
        code_version=project.get_code_version(config.evaluation.k, summarise_leaderboard),
        freshness_policy=project.freshness_policy,
        **options,
    )
    @skip_if_unchanged(project)
    def leaderboard(segments: Artifact) -> Summary:
        """A row is a strategy over all evaluated periods, with its gain over the best simple
        rule."""
        return summarise_leaderboard(segments["table"], config.evaluation.k)

    @dg.asset(
        tags=REPORT_SECTION,
        ins=project.build_ins("segments"),
        check_specs=project.build_check_specs("auc", AUC_CHECK),
        code_version=project.get_code_version(None, summarise_auc, check_auc),
        **options,
    )
    @skip_if_unchanged(project)
    def auc(segments: Artifact) -> steps.Checked:
        """A row is a strategy with its AUC within a request and pooled over requests."""
        standings = segments["table"]
        return summarise_auc(standings).to_artifact(), [check_auc(standings, DEFAULT)]

    @dg.asset(
        tags=REPORT_SECTION,
        ins=project.build_ins("segments") | project.build_ins("evaluation", by_partition=True),
        check_specs=project.build_check_specs("coverage", COVERAGE_CHECK),
        code_version=project.get_code_version(None, summarise_coverage, check_coverage),
        **options,
    )
    @skip_if_unchanged(project)
    def coverage(segments: Artifact, evaluation: Backtests) -> steps.Checked:
        """A row is a strategy with the share of the catalogue that it shows, the share of requests
        that it answers without back-fill, the share of targets that it recalls, and its novelty in
        bits."""
        summary = summarise_coverage(segments["table"])
        return summary.to_artifact(), [check_coverage(evaluation, DEFAULT)]

    @dg.asset(
        ins=project.build_ins("evaluation", by_partition=True),
        check_specs=project.build_check_specs("model_quality", "quality"),
        code_version=project.get_code_version(
            config.automation.quality_drop, monitors.build_model_quality
        ),
        **options,
    )
    @skip_if_unchanged(project)
    def model_quality(evaluation: Backtests) -> steps.Checked:
        """A row is an evaluated period, with the default strategy's NDCG and its 95% interval."""
        quality = monitors.build_model_quality(evaluation, config)
        return quality, monitors.check_model_quality(quality, config)

    return [segments, leaderboard, auc, coverage, model_quality]


def _build_ab_test(project: ProjectResource) -> dg.AssetsDefinition:
    traffic = LiveTraffic(project.directory)
    has_split = any(
        len(split) > 1
        for scenario in project.config.scenarios.values()
        for split in (scenario.strategy, *scenario.segments.values())
    )

    @dg.asset(
        group_name="evaluation",
        tags=REPORT_SECTION if has_split else None,
        check_specs=[dg.AssetCheckSpec(SAMPLE_RATIO, asset=project.get_key("ab_test"))],
        code_version=project.get_code_version(traffic.log.window, LiveTraffic),
        **project.asset_options,
    )
    @skip_if_unchanged(project, read_state=traffic.compute_state)
    def ab_test() -> steps.Checked:
        """A row is one metric of one strategy in a test on live traffic, with its gain over the
        test's first strategy. The intervals hold however often they are read."""
        summary = traffic.summarise_tests()
        return summary.to_artifact(), [check_sample_ratio(summary.table)]

    return ab_test
