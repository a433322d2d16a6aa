"""Two strategies of the stored results, paired request by request."""

from dataclasses import dataclass

import polars as pl

from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.metrics.base import MetricInfo, get_comparable_metric
from travel_dagster.evaluation.verdicts import Comparison, Scores, compare_strategies
from travel_dagster.experiments.results import (
    UNVERIFIED_NOTE,
    Result,
    find_result,
    get_measured_settings,
    list_all_results,
    list_recipes,
)
from travel_dagster.project.folder import ProjectFolder


@dataclass(frozen=True)
class Finding:
    comparison: Comparison
    track: str
    notes: list[str]


@dataclass(frozen=True)
class _Side:
    label: str
    strategy: str
    result: Result

    def get_periods(self, track: str) -> set[tuple[str, str]]:
        return set(self.result.facts["tracks"][track]["periods"].items())

    def read_scores(self, track: str, metric: str) -> pl.DataFrame:
        scores = self.result.read_table(track, "results").filter(strategy=self.strategy)
        if metric not in scores.columns:
            raise TravelError(f"Result {self.result.number} did not measure {metric}.")
        return scores.select("period", "request", metric, strategy=pl.lit(self.label))


def compare_results(
    project: ProjectFolder,
    a: str,
    b: str,
    metric: str = "ndcg",
    track: str | None = None,
    comparisons: int | None = None,
) -> Finding:
    """Compare the strategies `a` and `b` of the latest run, or as `name@3` of a past result.

    `comparisons` defaults to the number of other recipes ever measured on these requests.
    """
    if a == b:
        raise TravelError(
            f"Both sides are {a}. To compare it with an earlier result, write that as {a}@NUMBER."
        )
    one, other = _resolve_side(project, a), _resolve_side(project, b)
    track = _find_shared_track(one, other, track)
    periods = one.get_periods(track) & other.get_periods(track)
    if not periods:
        raise TravelError(
            f"{a} and {b} were measured on different requests or list lengths, so they cannot be "
            "paired. Give both recipes a name in travel.toml and run it; "
            "`history PROJECT NUMBER` prints a result's settings."
        )
    metrics = {metric: get_comparable_metric(metric, project.plugins)}
    pooled = _pair_results(one, other, track, sorted(key for key, _ in periods), metrics)
    recipe_count = len(list_recipes(list_all_results(project), track, periods))
    comparisons = comparisons or max(1, recipe_count - 1)
    comparison = compare_strategies(pooled, a, b, metric, comparisons)
    notes = _list_caveats(project, one, other, len(periods), track)
    (uncorrected,) = Scores.from_results(pooled, metric).compare_pairs([(a, b)])
    if uncorrected.verdict != comparison.overall.verdict:
        notes.append(
            f"Had this been the only comparison (--comparisons 1), {a} would be "
            f"{uncorrected.verdict}."
        )
    return Finding(comparison, track, notes)


def _resolve_side(project: ProjectFolder, label: str) -> _Side:
    name, separator, number = label.partition("@")
    if separator and not number.isdecimal():
        raise TravelError(
            f"{label}: after @ comes the number of a result, "
            "as `travel-dagster history` lists them."
        )
    result = find_result(project, int(number) if separator else None)
    if result.list_tracks(name):
        return _Side(label, name, result)
    numbers = [other.number for other in list_all_results(project) if other.list_tracks(name)]
    if name in project.plan.left_out:
        hint = f"It is left out for want of {project.plan.left_out[name]}."
    elif name in project.plan.strategies and not separator:
        hint = "`travel-dagster run` measures it."
    elif numbers:
        hint = f"Did you mean {name}@{numbers[-1]}?"
    else:
        hint = format_suggestion(
            name,
            [known for track in result.facts["tracks"].values() for known in track["strategies"]],
        )
    raise TravelError(f"Result {result.number} has no strategy {name!r}. {hint}")


def _find_shared_track(one: _Side, other: _Side, requested_track: str | None) -> str:
    first, second = (side.result.list_tracks(side.strategy) for side in (one, other))
    for track in first:
        if track in second and requested_track in (None, track):
            return track
    restriction = f" on {requested_track} ones" if requested_track else ""
    raise TravelError(
        f"{one.label} was measured on {' and '.join(first)} requests and {other.label} on "
        f"{' and '.join(second)} ones, so they cannot be compared{restriction}."
    )


def _pair_results(
    one: _Side, other: _Side, track: str, periods: list[str], metrics: dict[str, MetricInfo]
) -> BacktestResults:
    is_shared = pl.col("period").is_in(periods)
    newer = max(one.result, other.result, key=lambda result: result.number)
    results = pl.concat(
        side.read_scores(track, *metrics).filter(is_shared) for side in (one, other)
    )
    requests = newer.read_table(track, "requests").filter(is_shared)
    labels = pl.DataFrame({"strategy": [one.label, other.label]})
    return BacktestResults(
        requests, results, lists=pl.DataFrame(), pooled=labels, catalogue=0, metrics=metrics
    )


def _list_caveats(
    project: ProjectFolder, one: _Side, other: _Side, shared_count: int, track: str
) -> list[str]:
    notes, sides = [], (one, other)
    period_count = max(len(side.get_periods(track)) for side in sides)
    if shared_count < period_count:
        notes.append(
            f"Only {shared_count} of {period_count} periods have the same requests in both "
            "results; the rest are left out."
        )
    differing = [
        key for key in ("data", "code") if one.result.facts[key] != other.result.facts[key]
    ]
    if differing:
        notes.append(f"The two results also differ in their {' and '.join(differing)}.")
    notes += [
        UNVERIFIED_NOTE.format(side.label)
        for side in sides
        if side.result.is_imported and side.strategy == side.result.facts["experiment"]["row"]
    ]
    settings = get_measured_settings(project)
    if any("@" not in side.label and side.result.facts["settings"] != settings for side in sides):
        notes.append(
            "travel.toml has changed since this was measured. "
            "`travel-dagster run` brings it up to date."
        )
    return notes
