"""The assets that monitor volume, drift and model quality, and their checks."""

from collections.abc import Mapping

from travel_dagster.config.plan import DEFAULT
from travel_dagster.config.project import ProjectConfig
from travel_dagster.core.checks import Check
from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.evaluation import monitoring
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.store.artifact import Artifact

MONITORS = ("weekly_activity", "model_quality")


def build_weekly_activity(dataset: Dataset) -> Artifact:
    weeks = monitoring.compute_weekly_activity(dataset)
    chart = Chart("lines", "Events a week", weeks, "week_ending", "events")
    return Summary(weeks, {}, chart).to_artifact()


def check_weekly_activity(activity: Artifact, config: ProjectConfig) -> list[Check]:
    """Return the `volume` and `drift` checks of the result of `build_weekly_activity`."""
    return [
        monitoring.check_volume(activity["table"], config.automation.volume_factor),
        monitoring.check_drift(activity["table"], config.automation.drift_limit),
    ]


def build_model_quality(backtests: Mapping[str, Artifact], config: ProjectConfig) -> Artifact:
    """`backtests` holds the replayed track's artifact for each period."""
    periods = monitoring.compute_period_quality(BacktestResults.from_backtests(backtests), DEFAULT)
    interval = ("ndcg_low", "ndcg_high")
    chart = Chart("bars", "NDCG by period", periods, "period", "ndcg", interval=interval)
    return Summary(periods, {}, chart).to_artifact()


def check_model_quality(quality: Artifact, config: ProjectConfig) -> list[Check]:
    """Return the `quality` check of the result of `build_model_quality`."""
    return [monitoring.check_quality(quality["table"], config.automation.quality_drop)]
