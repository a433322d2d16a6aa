"""The gate's checks on the strategies that would take traffic.

It compares recipes, never stored models, which have trained on the requests that measure them.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from travel_dagster.core.intervals import compute_interval
from travel_dagster.engine.scenarios import RERANK_SCENARIO
from travel_dagster.engine.strategy import INCOMING_ORDER, Strategy
from travel_dagster.errors import TravelError
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.tracks import DEALS, LOGGED, REPLAYED, Track
from travel_dagster.evaluation.verdicts import Difference, Scores
from travel_dagster.experiments.backtest import run_backtest
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release_files import Description
from travel_dagster.release.recipes import build_recipe, build_shadow_project, find_recipe
from travel_dagster.release.routes import FixedRoute, list_fixed_routes

SERVES, RERANKS, SERVES_DEALS = "serves", "reranks", "serves_deals"
"""The kinds of traffic that travel.toml does not route, and their keys in release.json."""
LIVE_RECIPE = "the live recipe"
LiveBacktest = tuple[BacktestResults, str]
"""Results that measure the live recipe, and its name among their strategies."""


@dataclass(frozen=True)
class Assignment:
    """A strategy that takes one kind of traffic, and where it is measured."""

    traffic: str
    """`SERVES`, `RERANKS`, `SERVES_DEALS`, or the setting of a scenario or a route."""
    strategy: str
    track: Track
    alternative: str
    """The row of `track` that it must not lose to."""
    route: FixedRoute | None = None
    is_required: bool = True
    """If False, a loss to `alternative` is only reported."""

    @property
    def key(self) -> str:
        return f"{self.traffic} = {self.strategy}"


@dataclass
class GateResult:
    assignments: dict[str, str] = field(default_factory=dict)
    """The strategy of each kind of traffic."""
    losses: list[str] = field(default_factory=list)
    """The `key` of each assignment that is required not to lose, and does."""
    objections: list[str] = field(default_factory=list)
    """Why the release must be held."""
    notes: list[str] = field(default_factory=list)
    rejected_routes: list[str] = field(default_factory=list)
    """The `key` of each route that loses and that the live release was not published with."""


class StrategyGate:
    def __init__(
        self,
        project: ProjectFolder,
        backtests: Mapping[str, BacktestResults | None],
        untrained: Collection[str],
        live_description: Description | None,
    ) -> None:
        """`backtests` is keyed by track. `untrained` names strategies whose reranker is empty."""
        self._project, self._untrained, self._live = project, untrained, live_description
        self._tracks = project.plan.evaluation_tracks
        self._settings = project.config.promotion
        self._backtests = {track: pooled for track, pooled in backtests.items() if pooled}
        self._scores = {
            track: Scores.from_results(pooled)
            for track, pooled in self._backtests.items()
            if pooled.requests.height >= self._settings.min_requests
        }
        self._result = GateResult()

    def evaluate(self) -> GateResult:
        """Choose a strategy for each kind of traffic, and compare it with what it replaces."""
        main = self._choose_strategy(SERVES, self._tracks[REPLAYED.name])
        self._check_assignment(main, comparisons=1)
        if REPLAYED.name not in self._scores:
            self._check_unmeasured(main)

        others = [self._choose_reranker(main.strategy)]
        if DEALS.name in self._tracks:
            others.append(self._choose_strategy(SERVES_DEALS, self._tracks[DEALS.name]))
        defaults = {each.track.name: each.strategy for each in (*others, main)}
        others += [*self._list_scenario_assignments(defaults), *self._list_routes(defaults)]
        for assignment in others:
            self._check_assignment(assignment, comparisons=len(others))
        return self._result

    def _choose_strategy(self, traffic: str, track: Track) -> Assignment:
        """Return the track's first strategy or, if it is unfit, the best one without a ranker."""
        preferred = Assignment(traffic, track.strategies[0], track, track.baselines[0])
        if track.name not in self._backtests:
            return preferred
        backtests, strategies = self._backtests[track.name], self._project.plan.strategies
        if _is_for_accuracy_only(strategies[preferred.strategy]):
            preferred = replace(preferred, alternative=backtests.baseline)
        if self._is_accepted(preferred):
            return preferred
        scores = Scores.from_results(backtests)
        if preferred.strategy in self._untrained:
            cause = f"The reranker of {preferred.strategy} has too little data"
        else:
            difference = self._compare(preferred, scores, preferred.alternative)
            # A bad edit is held for its author to revert, and not replaced.
            if not self._is_loss(difference) or self._is_edited(preferred):
                return preferred
            cause = difference.sentence.removesuffix(".")
        best = max(
            (name for name in scores.names if not strategies[name].ranker),
            key=lambda name: (scores.get_column(name).mean(), name == preferred.alternative),
        )
        self._result.notes.append(f"{cause}, so it serves the best simple strategy, {best}.")
        return replace(preferred, strategy=best)

    def _choose_reranker(self, main_strategy: str) -> Assignment:
        """With logged lists, a ranker is chosen only if it beats their incoming order."""
        if LOGGED.name not in self._tracks:
            return Assignment(RERANKS, main_strategy, LOGGED, INCOMING_ORDER)
        track, scores = self._tracks[LOGGED.name], self._scores.get(LOGGED.name)
        ranker = next(name for name in track.strategies if name != INCOMING_ORDER)
        preferred = Assignment(RERANKS, ranker, track, INCOMING_ORDER)
        if scores is None:
            cause = f"Too few logged lists measure {ranker}"
        else:
            difference = self._compare(preferred, scores, INCOMING_ORDER)
            if difference.verdict == "better" and ranker not in self._untrained:
                return preferred
            cause = difference.sentence.removesuffix(".")
        self._result.notes.append(f"{cause}, so callers' candidates keep their incoming order.")
        return replace(preferred, strategy=INCOMING_ORDER)

    def _list_scenario_assignments(self, defaults: Mapping[str, str]) -> list[Assignment]:
        """Return one for each item-based scenario. Most sites never call the shipped ones."""
        return [
            Assignment(
                f"scenarios.{track.name}",
                defaults[DEALS.name if track.offers == "deals" else REPLAYED.name],
                track,
                track.baselines[0],
                is_required=track.name in self._project.config.scenarios,
            )
            for track in self._tracks.values()
            if track.scenario
        ]

    def _list_routes(self, defaults: Mapping[str, str]) -> list[Assignment]:
        strategies, assignments = self._project.plan.strategies, []
        for route in list_fixed_routes(self._project.config.scenarios):
            if route.strategy not in strategies:
                continue
            if route.scenario == RERANK_SCENARIO:
                parent = LOGGED
            else:
                parent = DEALS if strategies[route.strategy].offers == "deals" else REPLAYED
            own_track = self._tracks.get(route.scenario)
            track = own_track if own_track and own_track.scenario else parent
            alternative = defaults[parent.name]
            assignments.append(Assignment(route.setting, route.strategy, track, alternative, route))
        return assignments

    def _check_assignment(self, assignment: Assignment, comparisons: int) -> None:
        result, scores = self._result, self._scores.get(assignment.track.name)
        result.assignments[assignment.traffic] = assignment.strategy
        if scores is None or assignment.strategy not in scores.names:
            return
        if not self._select_requests(assignment).any():
            return
        label = "" if assignment.traffic == SERVES else f"For {assignment.traffic}: "

        if assignment.alternative in set(scores.names) - {assignment.strategy}:
            difference = self._compare(assignment, scores, assignment.alternative, comparisons)
            if self._is_loss(difference):
                self._report_loss(assignment, label + difference.sentence)
            elif assignment.traffic == SERVES:
                # A gain is always stated over the best simple rule.
                baseline = self._backtests[assignment.track.name].baseline
                if baseline != assignment.strategy:
                    result.notes.append(self._compare(assignment, scores, baseline).sentence)

        live = self._backtest_live_recipe(assignment)
        if live:
            live_scores = _add_live_scores(scores, *live)
            difference = self._compare(assignment, live_scores, LIVE_RECIPE, comparisons)
            if self._is_loss(difference):
                result.objections.append(label + difference.sentence)
            elif assignment.traffic == SERVES:
                result.notes.append(difference.sentence)

        guards = self._settings.guards if assignment.is_required else {}
        for metric in guards:
            self._check_guard(assignment, metric, live, comparisons * len(guards))

    def _check_guard(
        self, assignment: Assignment, metric: str, live: LiveBacktest | None, comparisons: int
    ) -> None:
        """Compare `metric` with the guard's limit, the live recipe, and what a route replaces."""
        guard, objections = self._settings.guards[metric], self._result.objections
        is_main = assignment.traffic == SERVES
        label = f"promotion.guards.{metric} fails" + f" for {assignment.traffic}" * (not is_main)
        try:
            scores = Scores.from_results(self._backtests[assignment.track.name], metric)
        except TravelError as error:
            objections += [f"{label}: {error}"] * is_main
            return
        if is_main and guard.limit is not None:
            violation = _describe_violation(scores, assignment.strategy, guard.limit)
            objections += [f"{label}: {violation}"] * bool(violation)
        if assignment.route and assignment.alternative in scores.names:
            difference = self._compare(assignment, scores, assignment.alternative, comparisons)
            if difference.is_loss(guard.tolerance):
                self._report_loss(assignment, f"{label}: {difference.sentence}")
        if live:
            live_scores = _add_live_scores(scores, *live)
            difference = self._compare(assignment, live_scores, LIVE_RECIPE, comparisons)
            if difference.is_loss(guard.tolerance):
                objections.append(f"{label}: {difference.sentence}")

    def _report_loss(self, assignment: Assignment, message: str) -> None:
        result = self._result
        if assignment.is_required:
            result.losses.append(assignment.key)
        if self._live is None or not assignment.is_required or self._is_accepted(assignment):
            result.notes.append(message)
            return
        live_strategy = self._live.get("assignments", {}).get(assignment.traffic)
        if assignment.route and live_strategy != assignment.strategy:
            result.rejected_routes.append(assignment.route.key)
            message += " The live release ignores that route until you promote this one."
        result.objections.append(message)

    def _check_unmeasured(self, assignment: Assignment) -> None:
        shortage = "The walk-forward requests are too few to judge it (promotion.min_requests)."
        if self._is_edited(assignment):
            self._result.objections.append(f"Its recipe has changed. {shortage}")
        else:
            self._result.notes.append(shortage)

    def _backtest_live_recipe(self, assignment: Assignment) -> LiveBacktest | None:
        """Return the backtest of the live recipe, unless that is the same or unknown."""
        live = find_recipe(self._live, assignment.traffic)
        if live is None:
            return None
        (name, recipe), track = live, assignment.track
        if recipe == build_recipe(self._project, assignment.strategy):
            if assignment.traffic == SERVES:
                self._result.notes.append("Its recipe is the live one, refitted.")
            return None
        measured = self._backtests[track.name]
        if name in measured.strategies and recipe == build_recipe(self._project, name):
            return measured, name
        try:
            shadow = build_shadow_project(self._project, name, recipe)
            if name not in shadow.plan.strategies:
                raise TravelError(f"{name} needs {shadow.plan.left_out[name]}")
            backtests = run_backtest(shadow, track.name, [name], persist=True)
        except TravelError as error:
            self._result.notes.append(
                f"The live recipe of {name} can no longer be built, so it was not compared "
                f"({error})."
            )
            return None
        assert backtests is not None
        return backtests, name

    def _compare(
        self, assignment: Assignment, scores: Scores, rival: str, comparisons: int = 1
    ) -> Difference:
        scores = scores.select_requests(self._select_requests(assignment))
        return scores.compare_pairs([(assignment.strategy, rival)], comparisons)[0]

    def _select_requests(self, assignment: Assignment) -> np.ndarray:
        """Return the mask of the track's requests that `assignment` answers."""
        requests = self._backtests[assignment.track.name].requests
        if assignment.route is None or assignment.route.segment is None:
            return np.ones(requests.height, bool)
        # An unknown segment has no requests. `recommend` and `serve` report its name.
        absent = pl.repeat(False, requests.height, eager=True)
        return requests.get_column(f"segment.{assignment.route.segment}", default=absent).to_numpy()

    def _is_loss(self, difference: Difference) -> bool:
        return difference.is_loss(self._settings.tolerance)

    def _is_edited(self, assignment: Assignment) -> bool:
        """Return whether the live release has the same strategy, but under another recipe."""
        live = find_recipe(self._live, assignment.traffic)
        if live is None or live[0] != assignment.strategy:
            return False
        return live[1] != build_recipe(self._project, assignment.strategy)

    def _is_accepted(self, assignment: Assignment) -> bool:
        """Return whether the live release went live in spite of the same loss."""
        return assignment.key in (self._live or {}).get("losses", ())


def _add_live_scores(scores: Scores, backtests: BacktestResults, name: str) -> Scores:
    column = backtests.get_metric_values(scores.metric)[:, backtests.strategies.index(name)]
    values = np.column_stack([scores.values, column])
    return replace(scores, names=[*scores.names, LIVE_RECIPE], values=values)


def _describe_violation(scores: Scores, strategy: str, limit: float) -> str:
    """Return a sentence if the whole interval of `strategy` is worse than `limit`, else ""."""
    assert scores.info is not None
    mean, low, high, _ = compute_interval(scores.get_column(strategy), scores.users)
    is_violated = high < limit if scores.info.higher_is_better else low > limit
    figures = f"{mean:.4f} (95% interval {low:.4f} to {high:.4f})"
    return f"{strategy} has {figures}, and the limit is {limit:g}." if is_violated else ""


def _is_for_accuracy_only(strategy: Strategy) -> bool:
    """Return whether `strategy` has a ranker and no business rule, which could cost accuracy."""
    has_limits = strategy.kinds or strategy.within_km or strategy.per_category
    has_objectives = strategy.rank_by != "relevance" or strategy.diversify
    has_rules = has_limits or has_objectives or strategy.pinned or strategy.promoted
    return bool(strategy.ranker) and not has_rules
