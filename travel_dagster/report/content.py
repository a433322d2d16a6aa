"""What the report says about a project, gathered from its assets."""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from travel_dagster.config.plan import Plan
from travel_dagster.core.summary import Summary
from travel_dagster.dataset.dataset import Dataset, slice_since
from travel_dagster.dataset.schema import INPUT_TABLES
from travel_dagster.engine.scenarios import resolve_scenarios
from travel_dagster.evaluation.choices import Choice
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.tracks import REPLAYED
from travel_dagster.evaluation.verdicts import MIN_USERS
from travel_dagster.project.folder import INPUT_FILES, ProjectFolder
from travel_dagster.project.release_files import Description
from travel_dagster.project.stored import get_reranker_asset
from travel_dagster.rank.reranker import summarise_reranker
from travel_dagster.report.breakdowns import sample_lists
from travel_dagster.report.changes import compare_with_previous
from travel_dagster.report.findings import list_finding_inputs, summarise_findings
from travel_dagster.report.glossary import describe_strategy
from travel_dagster.report.page import Page, render_page
from travel_dagster.report.routing import TRACK_SCENARIOS, Routing, resolve_routing
from travel_dagster.report.tracks import TrackReport

COVERED_STUDIES = ("auc", "coverage", "listing_map")
"""Studies whose content another section shows."""
SECTION_TITLES = {"ab_test": "A/B tests", "trade_offs": "Revenue and diversity against accuracy"}
"""Studies that are a section of their own."""
EXPANDED_STUDIES = ("ablation", "lost_targets")
"""Studies that come first, expanded."""
FILE_NAME = pl.col("file").str.extract(r"([^/\\]*)$")


def list_report_inputs(plan: Plan) -> list[str]:
    """Return the assets that the report reads besides the backtests and the studies."""
    rerankers = [
        get_reranker_asset(name) for name, strategy in plan.strategies.items() if strategy.ranker
    ]
    results = ["segments", "verdicts", "experiments", "release"]
    return [INPUT_FILES, "dataset", *results, *rerankers, *list_finding_inputs(plan)]


def get_report_settings(project: ProjectFolder) -> list[Any]:
    config, plan = project.config, project.plan
    names = {"simulated", "seed", "period", "target", "evaluation", "tables", "scenarios"}
    displayed = config.model_dump(mode="json", include=names)
    return [project.path.name, displayed, plan.strategies, plan.left_out]


def render_report(
    project: ProjectFolder, assets: Mapping[str, Any], studies: Mapping[str, str]
) -> Page:
    """Render the report of `project`.

    Args:
        assets: The `list_report_inputs`, each track's backtests by period, and the `studies`.
        studies: The description of each study, by asset name.
    """
    config, plan, files = project.config, project.plan, assets[INPUT_FILES]
    release, dataset = assets["release"]["figures"], assets["dataset"]
    routings = _resolve_routings(project, json.loads(assets["release"]["notes"]))
    reports = _build_track_reports(project, assets, routings)
    main = next((report for report in reports.values() if not report.track.scenario), None)
    replayed = reports.get(REPLAYED.name)
    samples = []
    if replayed and replayed.is_served_measured:
        samples = sample_lists(replayed.backtests, replayed.routing, dataset, config.seed)
    rerankers = {
        name: assets[get_reranker_asset(name)]
        for name, strategy in plan.strategies.items()
        if strategy.ranker
    }
    served_names = main.routing.strategies if main else []
    served_first = sorted(rerankers, key=lambda name: name not in served_names)
    listed = [name for name in studies if name not in COVERED_STUDIES]
    listed.sort(key=lambda name: name not in EXPANDED_STUDIES)
    tables = [name for name in INPUT_TABLES if name in files]
    strategy_names = sorted({name for report in reports.values() for name in report.rows})
    return render_page(
        release["decision"],
        project.executor,
        name=project.path.name,
        config=config,
        plan=plan,
        release=release["release"],
        routings={track: each for track, each in routings.items() if track in TRACK_SCENARIOS},
        scenario_names=TRACK_SCENARIOS,
        reports=list(reports.values()),
        main=main,
        counts=replayed and _count_exclusions(plan, dataset, replayed.backtests),
        changes=main and compare_with_previous(project, release["release"], main, replayed),
        discoveries=summarise_findings(assets),
        strategy_descriptions={name: describe_strategy(plan, name) for name in strategy_names},
        metrics={key: info for report in reports.values() for key, info in report.metrics.items()},
        min_users=MIN_USERS,
        section_titles=SECTION_TITLES,
        importance={
            name: summarise_reranker(rerankers[name]) for name in served_first if rerankers[name]
        },
        samples=samples,
        studies={name: (studies[name], Summary.from_artifact(assets[name])) for name in listed},
        expanded=EXPANDED_STUDIES,
        row_counts={name: files[name].lazy().select(pl.len()).collect().item() for name in tables},
        reading=_sort_files(files["reading"]),
        quarantine=_count_reasons(files["quarantine"]),
        findings=files["findings"],
        checks=[
            check
            for name in INPUT_TABLES
            if plan.has(name)
            for check in project.get_entry(name).checks
        ],
        warnings=project.list_warnings(),
    )


def _resolve_routings(project: ProjectFolder, description: Description) -> dict[str, Routing]:
    """Return, by track, how the release of `description` answers while it is live."""
    plan, scenarios = project.plan, resolve_scenarios(project.config.scenarios)
    routings = {}
    for track in plan.evaluation_tracks.values():
        name = TRACK_SCENARIOS.get(track.name, track.name)
        scenario = track.scenario or scenarios[name]
        routings[track.name] = resolve_routing(name, scenario, description, plan.strategies)
    return routings


def _build_track_reports(
    project: ProjectFolder, assets: Mapping[str, Any], routings: Mapping[str, Routing]
) -> dict[str, TrackReport]:
    """Return the report of each track that has a request."""
    plan, reports = project.plan, {}
    for name, track in plan.evaluation_tracks.items():
        by_period = assets[track.asset]
        backtests = BacktestResults.from_backtests(by_period)
        if backtests is None:
            continue
        choices = assets["verdicts"]["choices"][name]
        reports[name] = TrackReport(
            track=track,
            backtests=backtests,
            standings=assets["segments"]["table"].filter(track=name),
            choices={segment: Choice.from_artifact(choice) for segment, choice in choices.items()},
            routing=routings[name],
            sources=[strategy for strategy in backtests.strategies if strategy in plan.sources],
            available=sum(backtest["available"] for backtest in by_period.values() if backtest),
            k=project.config.evaluation.k,
        )
    return reports


def _count_exclusions(plan: Plan, dataset: Dataset, backtests: BacktestResults) -> dict[str, int]:
    """Count the target events and the items, with those that the replayed `backtests` leave out."""
    first_key = backtests.requests["period"].min()
    start = next(period.start for period in plan.periods if period.key == first_key)
    is_repeat = ~pl.struct("user", "item").is_first_distinct()
    targets = slice_since(dataset.all_orders.select("time", is_repeat=is_repeat), start)
    return {
        "targets": targets.height,
        "repeats": int(targets["is_repeat"].sum()),
        "unseen_items": dataset.items.height - backtests.catalogue,
    }


def _sort_files(reading: pl.DataFrame) -> pl.DataFrame:
    """Return the row counts of each file, those with the most bad rows first."""
    return reading.with_columns(FILE_NAME).sort("quarantined", descending=True, maintain_order=True)


def _count_reasons(quarantine: pl.DataFrame) -> pl.DataFrame:
    location = pl.format("{}, line {}", FILE_NAME, "line")
    groups = quarantine.group_by("table", "column", "reason", maintain_order=True)
    reasons = groups.agg(rows=pl.len(), first=location.first(), value=pl.col("value").first())
    return reasons.sort("rows", descending=True, maintain_order=True)
