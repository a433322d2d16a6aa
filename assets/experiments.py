"""Verdicts, stored results, diagnoses of the default strategy, and the `trial` job."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import dagster as dg
from pydantic import Field

from travel_dagster.assets.caching import skip_if_unchanged
from travel_dagster.assets.evaluation import Backtests
from travel_dagster.assets.io_manager import convert_errors
from travel_dagster.assets.resources import REPORT_SECTION, ProjectResource
from travel_dagster.config.plan import DEFAULT, get_closed_periods
from travel_dagster.core.progress import log_progress
from travel_dagster.core.summary import Summary
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.evaluation.ablation import estimate_ablation
from travel_dagster.evaluation.choices import choose_strategies, summarise_choices
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.lost_targets import summarise_lost_targets
from travel_dagster.evaluation.tracks import REPLAYED
from travel_dagster.evaluation.trade_offs import TRADE_OFF_NEEDS, measure_trade_offs
from travel_dagster.evaluation.verdicts import NO_REQUESTS
from travel_dagster.experiments.history import build_standings
from travel_dagster.experiments.results import build_record, get_measured_settings, save_result
from travel_dagster.experiments.trial import run_trial
from travel_dagster.project import steps
from travel_dagster.project.stored import build_backtest_engine, list_model_assets
from travel_dagster.report.previews import format_markdown_table
from travel_dagster.store.artifact import Artifact

MAX_ABLATION_REQUESTS = 2000


def build_assets(project: ProjectResource) -> Iterator[dg.AssetsDefinition]:
    directory, config, tracks = project.directory, project.config, project.plan.evaluation_tracks
    backtest_ins = project.build_ins(*(track.asset for track in tracks.values()), by_partition=True)

    def pool_tracks(backtests: dict[str, Backtests]) -> dict[str, BacktestResults]:
        pooled = {
            name: BacktestResults.from_backtests(backtests[track.asset])
            for name, track in tracks.items()
        }
        return {track: results for track, results in pooled.items() if results}

    @dg.asset(
        group_name="evaluation",
        ins=backtest_ins,
        code_version=project.get_code_version(list(config.segments), choose_strategies),
        **project.asset_options,
    )
    @skip_if_unchanged(project)
    def verdicts(**backtests: Backtests) -> Artifact:
        """A row is a segment of requests with the strategy to ship there and its gain over the best
        simple rule. The verdicts allow for the number of strategies and segments."""
        choices = {
            track: choose_strategies(pooled, prefer=tracks[track].strategies[0])
            for track, pooled in pool_tracks(backtests).items()
        }
        serialized = {
            track: {segment: asdict(choice) for segment, choice in segment_choices.items()}
            for track, segment_choices in choices.items()
        }
        return summarise_choices(choices, config.segments).to_artifact() | {"choices": serialized}

    @dg.asset(
        group_name="evaluation",
        ins=project.build_ins("dataset") | backtest_ins,
        code_version=project.get_code_version(get_measured_settings(directory)),
        **project.asset_options,
    )
    @skip_if_unchanged(project, publish=partial(save_result, directory))
    def experiments(dataset: Dataset, **backtests: Backtests) -> Artifact:
        """This run's result, which is kept for `history` and `compare`. A row is a strategy with
        its NDCG and a hash of the settings that decide its lists."""
        record = build_record(
            directory, pool_tracks(backtests), directory.get_entry("dataset").digest
        )
        figures = {"data version": record["facts"]["data"], "seed": config.seed}
        return Summary(build_standings(record["facts"]), figures).to_artifact() | record

    yield from (verdicts, experiments)
    if len(project.plan.periods) > 1:
        yield from _build_diagnoses(project)


def _build_diagnoses(project: ProjectResource) -> list[dg.AssetsDefinition]:
    directory, config, plan = project.directory, project.config, project.plan
    *_, previous_period, period = get_closed_periods(plan.periods)
    last_closed = dg.SpecificPartitionsPartitionMapping([period.key])
    previous = dg.SpecificPartitionsPartitionMapping([previous_period.key])
    settings = [steps.get_recipe(directory, [DEFAULT]), config.evaluation, period]
    options: dict[str, Any] = project.asset_options | {
        "group_name": "evaluation",
        "tags": REPORT_SECTION,
        "code_version": project.get_code_version(settings),
    }

    @dg.asset(
        ins=project.build_ins("history", partition_mapping=last_closed)
        | project.build_ins(*list_model_assets(plan, [DEFAULT]), partition_mapping=previous),
        **options,
    )
    @skip_if_unchanged(project)
    def ablation(history: Dataset, **models: Artifact) -> Summary:
        """A row is a source or feature group with the NDCG that the default strategy loses without
        it, on the last closed period. It is an estimate: a linear surrogate of the reranker is
        refitted without each part. `travel-dagster ablate` retrains the reranker itself."""
        requests = steps.build_requests(directory, REPLAYED, period, history, MAX_ABLATION_REQUESTS)
        if not len(requests):
            return NO_REQUESTS
        engine = build_backtest_engine(directory, history, models)
        return estimate_ablation(engine, DEFAULT, requests, config.evaluation.k)

    @dg.asset(
        ins=project.build_ins("evaluation", "history", partition_mapping=last_closed)
        | project.build_ins(*list_model_assets(plan, [DEFAULT]), partition_mapping=previous),
        **options,
    )
    @skip_if_unchanged(project)
    def lost_targets(evaluation: Artifact, history: Dataset, **models: Artifact) -> Summary:
        """A row is a step at which the default strategy lost the target of a request, on the last
        closed period."""
        requests = steps.build_requests(directory, REPLAYED, period, history)
        if not len(requests):
            return NO_REQUESTS
        engine = build_backtest_engine(directory, history, models)
        return summarise_lost_targets(engine, DEFAULT, requests, evaluation, period.key)

    track = next(iter(plan.evaluation_tracks.values()))
    main_recipe = steps.get_recipe(directory, track.strategies[:1])
    main_models = list_model_assets(plan, track.strategies[:1])
    options["code_version"] = project.get_code_version([main_recipe, config.evaluation, period])

    @dg.asset(
        ins=project.build_ins("history", partition_mapping=last_closed)
        | project.build_ins(*main_models, partition_mapping=previous),
        **options,
    )
    @skip_if_unchanged(project)
    def trade_offs(history: Dataset, **models: Artifact) -> Summary:
        """A row is a setting of the main strategy that ranks by revenue or diversifies, with what
        it gains and what it costs in NDCG, on the last closed period."""
        requests = steps.build_requests(directory, track, period, history, MAX_ABLATION_REQUESTS)
        if not len(requests):
            return NO_REQUESTS
        engine = build_backtest_engine(directory, history, models)
        return measure_trade_offs(engine, track, requests, config.evaluation.k)

    return [ablation, lost_targets, *([trade_offs] if plan.has(TRADE_OFF_NEEDS) else [])]


class TrialConfig(dg.Config):
    changes: list[str] = Field(
        default=["strategies.default.candidates = 50"],
        description="Lines of TOML, which override those of travel.toml.",
    )


def build_trial_job(project: ProjectResource) -> dg.JobDefinition:
    @dg.op(name=project.get_name("try_settings"), required_resource_keys={project.resource_key})
    def try_settings(context: dg.OpExecutionContext, config: TrialConfig) -> None:
        resource: Any = getattr(context.resources, project.resource_key)
        with convert_errors(), log_progress(lambda: "Still backtesting", context.log):
            table = run_trial(resource.directory, "\n".join(config.changes))
        verdicts = table["verdict"].drop_nulls().to_list()
        verdict = "\n".join(verdicts or ["Every strategy scores as it did, on every request."])
        context.log.info(verdict)
        comparison = dg.MetadataValue.md(format_markdown_table(table.drop("verdict")))
        # Not a value, which the deployment's default IO manager would have to store.
        context.add_output_metadata({"verdict": verdict, "comparison": comparison})

    @dg.job(name=project.get_name("trial"))
    def trial() -> None:
        """Backtests travel.toml with and without the launchpad's changes. No asset changes."""
        try_settings()

    return trial
