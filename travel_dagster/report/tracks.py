"""What the report draws from the backtests of one track, above all for the served strategy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.core.summary import Chart
from travel_dagster.engine.strategy import INCOMING_ORDER
from travel_dagster.evaluation.choices import Choice
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.metrics.base import MetricInfo
from travel_dagster.evaluation.tracks import Track
from travel_dagster.evaluation.verdicts import MIN_USERS, Difference, Scores
from travel_dagster.report.breakdowns import build_period_chart, compute_source_overlap
from travel_dagster.report.routing import Routing

LEADER_COUNT = 10
"""How many strategies a table or chart shows before it is expanded."""
MAIN_METRICS = ("ndcg_seen", "ndcg_new", "hit_rate", "mrr", "auc", "catalogue_coverage")
"""The leaderboard shows these beside NDCG, and a second table the others."""
COVERAGE = MetricInfo(
    "coverage",
    "The share of the catalogue that appears in at least one list. The note under each leaderboard "
    "says which items count.",
    higher_is_better=True,
    has_interval=False,
)


@dataclass(frozen=True)
class SubsetResult:
    """The served strategy against the best simple rule, in a segment or a city."""

    name: str
    strategies: list[str]
    """Those that answer some of its requests."""
    difference: Difference


@dataclass(frozen=True)
class TrackReport:
    track: Track
    backtests: BacktestResults
    standings: pl.DataFrame
    choices: Mapping[str, Choice]
    """For "all" requests and each segment."""
    routing: Routing
    """How the measured release answers such requests."""
    sources: list[str]
    available: int
    """How many requests there were before sampling."""
    k: int

    @property
    def baseline(self) -> str:
        return self.backtests.baseline

    @cached_property
    def rows(self) -> dict[str, dict[str, Any]]:
        """Each strategy's overall figures, best first."""
        return {row["strategy"]: row for row in self.standings.filter(segment="all").to_dicts()}

    @property
    def leaders(self) -> list[str]:
        return [
            name
            for index, name in enumerate(self.rows)
            if index < LEADER_COUNT or name in (*self.routing.strategies, self.baseline)
        ]

    @cached_property
    def metrics(self) -> dict[str, MetricInfo]:
        """The metrics that have a value for some strategy."""
        metrics = {**self.backtests.metrics, "catalogue_coverage": COVERAGE}
        return {name: info for name, info in metrics.items() if self.standings[name].count()}

    @property
    def main_metrics(self) -> list[str]:
        names = [name for name in MAIN_METRICS if name in self.metrics]
        # Without a seen item, NDCG on unseen items is NDCG itself.
        return [name for name in names if name != "ndcg_new" or "ndcg_seen" in names]

    @property
    def further_metrics(self) -> list[str]:
        names = [name for name in self.metrics if name not in ("ndcg", *MAIN_METRICS)]
        return sorted(names, key=lambda name: not self.metrics[name].has_interval)

    @property
    def is_served_measured(self) -> bool:
        """False if travel.toml routes to a strategy of another track."""
        return self.rows.keys() >= set(self.routing.strategies)

    def compute_served_values(self, metric: str) -> np.ndarray:
        return self.routing.compute_values(self.backtests.requests, self.backtests.results, metric)

    @cached_property
    def gains(self) -> dict[str, Difference]:
        """The gain over the baseline of each strategy, and of `routing` under its label."""
        return self._compare_with_baseline(self._scores, self._scores.names)

    @cached_property
    def further_gains(self) -> dict[str, dict[str, Difference]]:
        """By metric and strategy, the `leaders`' gains in `further_metrics` with an interval."""
        names = [name for name in self.leaders if name != self.baseline]
        return {
            metric: self._compare_with_baseline(Scores.from_results(self.backtests, metric), names)
            for metric in self.further_metrics
            if self.metrics[metric].has_interval
        }

    @property
    def served_gain(self) -> Difference | None:
        return self.gains.get(self.routing.label)

    @property
    def gain_over_incoming(self) -> Difference | None:
        """The served strategy against the logged lists' own order, unless that is the baseline."""
        names = (self.routing.label, self.baseline)
        if not self.is_served_measured or INCOMING_ORDER not in self.rows.keys() - names:
            return None
        (difference,) = self._scores.compare_pairs([(self.routing.label, INCOMING_ORDER)])
        return self._correct_for_selection(difference)

    @property
    def better_alternative(self) -> Difference | None:
        """The gain of the best strategy over the served one, if it is clear."""
        if not self.is_served_measured:
            return None
        (difference,) = self._scores.compare_pairs([(next(iter(self.rows)), self.routing.label)])
        difference = self._correct_for_selection(difference)
        return difference if difference.verdict == "better" else None

    @cached_property
    def segments(self) -> list[SubsetResult]:
        masks = {name: mask for name, mask in self.backtests.segments.items() if name != "all"}
        return self._compare_subsets(masks)

    @cached_property
    def cities(self) -> list[SubsetResult]:
        """The browsed cities with enough users for a verdict: losses first, then by size."""
        requests = self.backtests.requests
        sizes = (
            requests.drop_nulls("city")
            .group_by("city")
            .agg(pl.len(), users=pl.col("traveller").n_unique())
            .filter(pl.col("users") >= MIN_USERS, pl.col("len") < requests.height)
            .sort("len", "city", descending=[True, False])
        )
        masks = {city: requests["city"].eq_missing(city).to_numpy() for city in sizes["city"]}
        cities = self._compare_subsets(masks)
        return sorted(cities, key=lambda city: city.difference.verdict != "worse")

    @property
    def losses(self) -> list[SubsetResult]:
        """The segments and cities in which the served strategy is clearly behind the baseline."""
        subsets = (*self.segments, *self.cities)
        return [subset for subset in subsets if subset.difference.verdict == "worse"]

    @property
    def seen_share(self) -> float:
        """The share of requests with a label that their user had already seen."""
        return self.backtests.results["ndcg_seen"].count() / self.backtests.results.height

    @cached_property
    def period_chart(self) -> Chart:
        strategies = [*list(self.rows)[:2], *self.routing.strategies, self.baseline]
        return build_period_chart(self.backtests, strategies, self.k)

    @property
    def coverage_chart(self) -> Chart:
        title, metric = "Accuracy against coverage", f"NDCG@{self.k}"
        leaders = self.standings.filter(pl.col("strategy").is_in(self.leaders), segment="all")
        points = leaders.rename({"ndcg": metric})
        return Chart("points", title, points, "catalogue_coverage", metric, label="strategy")

    @cached_property
    def overlap(self) -> pl.DataFrame:
        sources = [name for name in self.rows if name in self.sources]
        return compute_source_overlap(self.backtests, sources[:LEADER_COUNT])

    @cached_property
    def _scores(self) -> Scores:
        """The NDCG of each strategy, and of `routing` if it mixes several."""
        scores = Scores.from_results(self.backtests)
        if self.routing.label in scores.names or not self.is_served_measured:
            return scores
        values = np.column_stack([scores.values, self.compute_served_values("ndcg")])
        return replace(scores, names=[*scores.names, self.routing.label], values=values)

    def _compare_with_baseline(self, scores: Scores, names: list[str]) -> dict[str, Difference]:
        differences = scores.compare_pairs([(name, self.baseline) for name in names])
        return {each.a: self._correct_for_selection(each) for each in differences}

    def _compare_subsets(self, masks: Mapping[str, np.ndarray]) -> list[SubsetResult]:
        if not self.is_served_measured:
            return []
        weights = self.routing.compute_weights(self.backtests.requests)
        pairs, results = [(self.routing.label, self.baseline)], []
        for name, mask in masks.items():
            (difference,) = self._scores.select_requests(mask).compare_pairs(pairs, len(masks))
            strategies = [strategy for strategy in weights if weights[strategy][mask].any()]
            results.append(SubsetResult(name, strategies, self._correct_for_selection(difference)))
        return results

    def _correct_for_selection(self, difference: Difference) -> Difference:
        """Allow for the number of strategies in a gain. Picking the best cannot cause a loss."""
        if difference.verdict != "better":
            return difference
        return replace(difference, comparisons=difference.comparisons * max(len(self.rows) - 1, 1))
