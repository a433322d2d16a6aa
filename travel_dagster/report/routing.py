"""Which strategy answers which requests of a scenario, given a release and travel.toml."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from travel_dagster.engine.scenarios import DEFAULT_SCENARIO, RERANK_SCENARIO, Scenario
from travel_dagster.evaluation.tracks import DEALS, LOGGED, REPLAYED
from travel_dagster.project.release_files import Description

TRACK_SCENARIOS = {
    REPLAYED.name: DEFAULT_SCENARIO,
    LOGGED.name: RERANK_SCENARIO,
    DEALS.name: "group_tours",
}
"""The scenario whose requests each track stands for. Other tracks are named after theirs."""

Shares = dict[str, float]
"""The share of the traffic that each strategy takes."""


@dataclass(frozen=True)
class Routing:
    shares: Shares
    segments: dict[str, Shares] = field(default_factory=dict)
    """These override `shares`. The first segment that matches a request decides."""
    is_interleaved: bool = False

    @property
    def strategies(self) -> list[str]:
        splits = (self.shares, *self.segments.values())
        return list(dict.fromkeys(name for shares in splits for name in shares))

    @property
    def label(self) -> str:
        """For example "default (hot_sales for new)"."""
        exceptions = [f"{_format_shares(each)} for {name}" for name, each in self.segments.items()]
        label = _format_shares(self.shares) + f" ({'; '.join(exceptions)})" * bool(exceptions)
        return f"{label}, interleaved" if self.is_interleaved else label

    def compute_weights(self, requests: pl.DataFrame) -> dict[str, np.ndarray]:
        """Return for each strategy the probability that it answers each of `requests`."""
        weights = {name: np.zeros(requests.height) for name in self.strategies}
        is_unrouted = np.ones(requests.height, bool)
        for segment, shares in self.segments.items():
            if f"segment.{segment}" in requests.columns:
                mask = is_unrouted & requests[f"segment.{segment}"].to_numpy()
                is_unrouted &= ~mask
                for name, share in shares.items():
                    weights[name][mask] = share
        for name, share in self.shares.items():
            weights[name][is_unrouted] = share
        return weights

    def choose_strategies(self, requests: pl.DataFrame) -> list[str]:
        """Return the strategy of each of `requests`. In an A/B test it is the largest arm."""
        weights = np.column_stack(list(self.compute_weights(requests).values()))
        return np.array(self.strategies)[weights.argmax(axis=1)].tolist()

    def compute_values(
        self, requests: pl.DataFrame, results: pl.DataFrame, metric: str
    ) -> np.ndarray:
        """Return the expected `metric` of each of `requests`, from a backtest's `results`.

        It is NaN where the metric is undefined.
        """
        values = np.zeros(requests.height)
        for name, weights in self.compute_weights(requests).items():
            rows = results.filter(strategy=name).sort("period", "request")
            values += np.where(weights > 0, weights * rows[metric].to_numpy(), 0)
        return values


def resolve_routing(
    name: str, scenario: Scenario, description: Description, strategies: Collection[str]
) -> Routing:
    """Return how the release of `description`, which has `strategies`, answers the scenario `name`.

    As in the service, the gate's choice stands in for a strategy that the release lacks.
    """
    default = description["reranks" if name == RERANK_SCENARIO else "serves"]
    if scenario.offers == "deals":
        default = description.get("serves_deals") or default

    def normalise_weights(weights: Mapping[str, float]) -> Shares:
        shares: Shares = defaultdict(float)
        for strategy, weight in weights.items():
            shares[strategy if strategy in strategies else default] += weight
        total = sum(shares.values())
        return {strategy: share / total for strategy, share in shares.items()} or {default: 1.0}

    shares = normalise_weights(scenario.strategy)
    segments = {key: normalise_weights(weights) for key, weights in scenario.segments.items()}
    has_exceptions = any(each != shares for each in segments.values())
    has_test = any(len(each) > 1 for each in (shares, *segments.values()))
    return Routing(shares, segments if has_exceptions else {}, scenario.interleave and has_test)


def read_published_routing(name: str, description: Description) -> Routing:
    """Return the fixed routes of the scenario `name` with which a release was published."""
    assignments, prefix = description.get("assignments", {}), f"scenarios.{name}.segments."
    scenario = Scenario(
        strategy=assignments.get(f"scenarios.{name}.strategy", {}),
        segments={
            setting.removeprefix(prefix): strategy
            for setting, strategy in assignments.items()
            if setting.startswith(prefix)
        },
    )
    return resolve_routing(name, scenario, description, description["strategies"])


def _format_shares(shares: Shares) -> str:
    if len(shares) == 1:
        return next(iter(shares))
    return " and ".join(f"{share:.0%} {name}" for name, share in shares.items())
