"""The gate: all checks on a new release, and the decision that follows from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from travel_dagster.core.checks import Check
from travel_dagster.core.intervals import compute_interval
from travel_dagster.dataset.clock import to_datetime
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.tracks import REPLAYED
from travel_dagster.evaluation.verdicts import Scores
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release_files import Description
from travel_dagster.project.stored import get_reranker_asset
from travel_dagster.rank.checks import check_trained
from travel_dagster.release import data_checks
from travel_dagster.release.catalogue import LIVE_CATALOGUE
from travel_dagster.release.gate import RERANKS, SERVES, SERVES_DEALS, StrategyGate
from travel_dagster.release.log import Outcome, ReleaseLog
from travel_dagster.release.recipes import build_recipe, find_recipe
from travel_dagster.store.artifact import Artifact

MIN_TRAINING_SHARE = 0.2
"""Of the requests that the live release's reranker learned from."""


@dataclass(frozen=True)
class PromotionDecision:
    outcome: Outcome
    reason: str
    notes: Description
    """What the release adds to its description, for serving and for the next decision."""
    alert: str = ""
    """The reason for a hold, without any text from the input."""
    failed_checks: list[str] = field(default_factory=list)
    """The checks on the data that hold it."""
    suspended_routes: list[str] = field(default_factory=list)


def decide_promotion(
    project: ProjectFolder, inputs: Mapping[str, Any], warnings: list[tuple[str, Check]]
) -> PromotionDecision:
    """Return whether a release of `inputs` replaces the live one.

    `warnings` are the failed checks of `inputs` and their ancestors, each with its asset.
    """
    plan, settings, log = project.plan, project.config.promotion, ReleaseLog(project)
    live = log.read_live_description()
    backtests = {
        name: BacktestResults.from_backtests(inputs[track.asset])
        for name, track in plan.evaluation_tracks.items()
    }
    training_counts = {
        name: _count_training_requests(inputs[get_reranker_asset(name)])
        for name, strategy in plan.strategies.items()
        if strategy.ranker
    }
    untrained = [name for name, count in training_counts.items() if not count]
    gate = StrategyGate(project, backtests, untrained, live).evaluate()

    profile = data_checks.build_data_profile(inputs["dataset"], inputs[LIVE_CATALOGUE]["coverage"])
    trends = data_checks.check_trends(profile, inputs["model_quality"]["table"])
    replayed = backtests[REPLAYED.name]
    scores = (
        Scores.from_results(replayed).get_column(gate.assignments[SERVES]) if replayed else None
    )
    notes = {
        **{key: gate.assignments.get(key) for key in (SERVES, RERANKS, SERVES_DEALS)},
        "assignments": gate.assignments,
        "recipes": {name: build_recipe(project, name) for name in gate.assignments.values()},
        "losses": gate.losses,
        "data": profile,
        "failed_trends": [check.name for check in trends if not check.passed],
        "training_requests": training_counts,
        "measured_requests": {
            name: pooled.requests.height if pooled else 0
            for name, pooled in backtests.items()
            if plan.evaluation_tracks[name].scenario is None
        },
        "ndcg": None if scores is None else float(scores.mean()),
        "evaluation": _get_evaluation_settings(project),
    }
    if live is None:
        return PromotionDecision("live", " ".join(["The first release.", *gate.notes]), notes)

    last_event = inputs["dataset"].now
    checks = data_checks.check_against_live(profile, last_event, live)
    if last_event > live["last_event"]:
        checks += [check for check in trends if check.name not in live.get("failed_trends", ())]
    checks += _check_measurable(project, notes, live)
    checks += _check_main_strategy(project, notes, replayed, live)
    failed_checks = [check for check in checks if not check.passed]
    expired_names = _list_expired_checks(project, log, live)
    expired_checks = [check for check in failed_checks if check.name in expired_names]

    objections = [check.message for check in failed_checks if check not in expired_checks]
    objections += gate.objections
    alerts = objections.copy()
    for asset, check in warnings:
        if check.name in settings.must_pass:
            objections.append(f"{asset} failed its {check.name} check: {check.message}")
            alerts.append(f"{asset} failed its {check.name} check.")
    if not objections and not settings.automatic:
        alerts = ["promotion.automatic is off."]
        objections = [*alerts, *gate.notes]

    if objections:
        names = [check.name for check in failed_checks]
        reason, alert = " ".join(objections), " ".join(alerts)
        return PromotionDecision("held", reason, notes, alert, names, gate.rejected_routes)
    expiries = [
        f"The {check.name} check has failed for {settings.max_hold_days} days of data, which is "
        "now taken as normal."
        for check in expired_checks
    ]
    return PromotionDecision("live", " ".join([*expiries, *gate.notes]), notes)


def _count_training_requests(model: Artifact) -> int:
    return model["figures"]["lists"] if model and check_trained(model).passed else 0


def _get_evaluation_settings(project: ProjectFolder) -> dict[str, Any]:
    """Return the settings without which two releases' NDCG cannot be compared."""
    config = project.config
    names = {"target", "period", "periods", "evaluation"}
    rules = config.rules.drop_blacklist().model_dump(mode="json")
    return config.model_dump(mode="json", include=names) | rules


def _list_expired_checks(project: ProjectFolder, log: ReleaseLog, live: Description) -> list[str]:
    """Return the checks that have failed while the log grew by `promotion.max_hold_days`."""
    config, last_day = project.config, project.plan.manifest.last_day
    # Days that a truncated log regains are no growth.
    live_last_day = to_datetime(live["last_event"], config.timezone).date()
    return [
        name
        for name, start_day in log.find_hold_starts().items()
        if (last_day - max(start_day, live_last_day)).days >= config.promotion.max_hold_days
    ]


def _check_measurable(project: ProjectFolder, notes: Description, live: Description) -> list[Check]:
    """Return a check for each track on which the live release was measured."""
    min_requests, checks = project.config.promotion.min_requests, []
    # A release of format 1 has no counts, but its NDCG shows that there were requests.
    live_counts = live.get("measured_requests", {REPLAYED.name: int(live.get("ndcg") is not None)})
    for track, count in notes["measured_requests"].items():
        live_count = live_counts.get(track, 0)
        # A count that hovers around `min_requests` passes.
        required = min(min_requests, live_count / 2)
        message = (
            f"Only {count:,} requests of the {track} track measure it, far fewer than for "
            "the live release."
        )
        checks.append(Check("measurable", count >= required, message))
    return checks


def _check_main_strategy(
    project: ProjectFolder, notes: Description, replayed: BacktestResults | None, live: Description
) -> list[Check]:
    """Return the checks that the live release's strategy trains and scores as well as it did."""
    name, checks = live[SERVES], []
    if name not in project.plan.strategies:
        return []
    is_same_recipe = find_recipe(live, SERVES) == (name, build_recipe(project, name))

    if name in notes["training_requests"]:
        count = notes["training_requests"][name]
        # A release of format 1 that was measured serves a reranker only if it is trained.
        live_counts = live.get("training_requests", {name: int(live.get("ndcg") is not None)})
        live_count = live_counts.get(name, 0)
        required = MIN_TRAINING_SHARE * live_count if is_same_recipe else min(live_count, 1)
        message = (
            f"The reranker of {name} has {count:,} requests to learn from, far fewer than before."
        )
        checks.append(Check("training_collapse", count >= required, message))

    is_comparable = is_same_recipe and notes["evaluation"] == live.get("evaluation")
    min_requests = max(project.config.promotion.min_requests, 1)
    if is_comparable and replayed and live["measured_requests"][REPLAYED.name] >= min_requests:
        scores = Scores.from_results(replayed)
        interval = compute_interval(scores.get_column(name), scores.users)
        required_ndcg = (1 - project.config.automation.quality_drop) * live["ndcg"]
        message = (
            f"Quality has collapsed: NDCG is {interval.mean:.4f} (95% interval {interval.low:.4f} "
            f"to {interval.high:.4f}), where the live release measured {live['ndcg']:.4f}."
        )
        checks.append(Check("quality_collapse", interval.high >= required_ndcg, message))
    return checks
