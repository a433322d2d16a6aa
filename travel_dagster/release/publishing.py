"""The `release` asset: what it reads, its value, and publishing it."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any

import polars as pl

from travel_dagster.config.plan import Plan
from travel_dagster.config.project import FILE_NAME, ProjectConfig
from travel_dagster.core.checks import Check
from travel_dagster.core.summary import Summary
from travel_dagster.errors import DamagedFileError, TravelError, format_suggestion
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import write_release
from travel_dagster.project.release_files import STORAGE_KEYS, verify_release
from travel_dagster.project.steps import get_recipe
from travel_dagster.project.stored import get_asset_name, list_model_assets
from travel_dagster.release.catalogue import LIVE_CATALOGUE, publish_catalogue
from travel_dagster.release.decision import PromotionDecision, decide_promotion
from travel_dagster.release.gate import RERANKS, SERVES, SERVES_DEALS
from travel_dagster.release.log import ReleaseLog
from travel_dagster.release.monitors import MONITORS
from travel_dagster.release.routes import list_fixed_routes
from travel_dagster.store.artifact import Artifact
from travel_dagster.store.fingerprint import fingerprint
from travel_dagster.store.store import delete_directory


def list_release_contents(plan: Plan) -> list[str]:
    """Return the assets whose newest period a release stores."""
    asset_names = []
    for offers in plan.offers:
        strategies = [name for name, each in plan.strategies.items() if each.offers == offers]
        asset_names += [get_asset_name(offers, "dataset"), *list_model_assets(plan, strategies)]
    return list(dict.fromkeys([*asset_names, *plan.sources]))


def list_release_inputs(plan: Plan) -> list[str]:
    """Return the assets of which `decide_release` reads the newest period."""
    return [
        *list_release_contents(plan),
        LIVE_CATALOGUE,
        "leaderboard",
        "auc",
        "coverage",
        *MONITORS,
    ]


def list_backtest_inputs(plan: Plan) -> list[str]:
    """Return the assets of which `decide_release` reads every period, as a dict by period."""
    return [track.asset for track in plan.evaluation_tracks.values()]


def get_release_settings(project: ProjectFolder) -> list[Any]:
    """Return the settings that the decision depends on."""
    config = project.config
    return [_get_identity(project), config.promotion, config.automation.quality_drop]


def get_release_state(project: ProjectFolder) -> list[Any]:
    """Return what the decision depends on besides its inputs and settings."""
    log = ReleaseLog(project)
    decisions = log.read_latest_decisions()
    withdrawn = [name for name, decision in decisions.items() if decision.outcome == "withdrawn"]
    live_decision = decisions.get(log.live or "")
    last_day = project.plan.manifest.last_day
    earlier_holds = {
        name: str(day) for name, day in log.find_hold_starts().items() if day < last_day
    }
    warnings = project.list_warnings(*list_release_inputs(project.plan))
    return [log.live, live_decision and live_decision.reason, withdrawn, earlier_holds, warnings]


def validate_required_checks(config: ProjectConfig, check_names: Iterable[str]) -> None:
    """Raise TravelError if `promotion.must_pass` has a name that is not among `check_names`."""
    known_names = sorted(set(check_names))
    for name in config.promotion.must_pass:
        if name not in known_names:
            hint = format_suggestion(name, known_names)
            raise TravelError(f"{FILE_NAME}: promotion.must_pass: no check is {name!r}. {hint}")


def decide_release(project: ProjectFolder, inputs: Mapping[str, Any]) -> Artifact:
    """Return the gate's decision, which is the value of the `release` asset. Nothing is published.

    `inputs` holds the value of each asset of `list_release_inputs` and `list_backtest_inputs`.
    """
    plan, log = project.plan, ReleaseLog(project)
    digests = [project.get_entry(asset).digest for asset in list_release_contents(plan)]
    name = f"{plan.manifest.last_day}-{fingerprint(_get_identity(project), digests)[:8]}"
    decision = _recall_decision(log, name)
    if decision is None:
        decision = decide_promotion(
            project, inputs, project.list_warnings(*list_release_inputs(plan))
        )

    is_live = decision.outcome == "live"
    status = f"{name} is live." if is_live else f"{name} is held back, and {log.live} stays live."
    figures = {
        "release": name,
        **{
            key: decision.notes[key]
            for key in (SERVES, RERANKS, SERVES_DEALS)
            if decision.notes.get(key)
        },
        "live": name if is_live else log.live or "none",
        "decision": f"{status} {decision.reason}".strip(),
    }
    rows = [
        (key, strategy.offers, bool(strategy.ranker), ", ".join(strategy.sources or ()))
        for key, strategy in plan.strategies.items()
    ]
    table = pl.DataFrame(rows, ["strategy", "offers", "reranked", "sources"], orient="row")
    details = {"notes": json.dumps(decision.notes), "alert": f"{status} {decision.alert}"}
    return Summary(table, figures).to_artifact() | asdict(decision) | details


def describe_current_state(
    project: ProjectFolder, release: str, recorded_live: str
) -> dict[str, str]:
    """Return the figures of the `release` asset that a rollback or a promotion has changed.

    Args:
        release: The release that the asset built.
        recorded_live: The release that the asset names as live.
    """
    log = ReleaseLog(project)
    live, decisions = log.live, log.read_latest_decisions()
    if live == recorded_live or live not in decisions:
        return {}
    sentences = [f"{live} is live. {decisions[live].reason}"]
    if release != live:
        sentences.append(f"{release}, which the last run built, is not live.")
    return {"live": live, "decision": " ".join(sentences)}


def check_release(decision: Artifact) -> list[Check]:
    """Return the `went_live` check of the result of `decide_release`."""
    return [Check("went_live", decision["outcome"] == "live", decision["figures"]["decision"])]


def publish_release(
    project: ProjectFolder, decision: Artifact, load_asset: Callable[[str], Any]
) -> None:
    """Write the release of `decision` unless it is on disk and intact, and apply the decision.

    It is idempotent. `load_asset` returns the newest period's value of an asset.
    """
    name, notes = decision["figures"]["release"], json.loads(decision["notes"])
    directory = project.releases / name
    try:
        description = verify_release(directory)
        is_written = description | notes == description
    except DamagedFileError:
        is_written = False
    if not is_written:
        assets = {asset: load_asset(asset) for asset in list_release_contents(project.plan)}
        if directory.exists():
            delete_directory(directory)
        write_release(project, name, assets, notes)
    keys = ("outcome", "reason", "failed_checks", "suspended_routes")
    ReleaseLog(project).publish(name, *(decision[key] for key in keys))
    # Whether the catalogue is trusted depends on the live release, which may have changed.
    publish_catalogue(project, load_asset(LIVE_CATALOGUE))


def _get_identity(project: ProjectFolder) -> list[Any]:
    """Return the settings that name a release, together with the content of its models."""
    plan = project.plan
    routes = [route.key for route in list_fixed_routes(project.config.scenarios)]
    scenarios = [track.settings for track in plan.evaluation_tracks.values() if track.scenario]
    return [get_recipe(project, list(plan.strategies)), routes, scenarios]


def _recall_decision(log: ReleaseLog, name: str) -> PromotionDecision | None:
    """Return the standing decision on a release that is live or was withdrawn."""
    last, description = log.read_latest_decisions().get(name), log.read_description(name)
    if not (last and description and log.live):
        return None
    if name != log.live and last.outcome != "withdrawn":
        return None
    notes = {key: value for key, value in description.items() if key not in STORAGE_KEYS}
    return PromotionDecision("live" if name == log.live else "withdrawn", last.reason, notes)
