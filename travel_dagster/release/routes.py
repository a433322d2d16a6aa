"""The routes in travel.toml that send all traffic of a scenario or segment to one strategy."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from travel_dagster.engine.scenarios import Scenario


class FixedRoute(NamedTuple):
    """A route that is no A/B test."""

    scenario: str
    segment: str | None
    strategy: str

    @property
    def setting(self) -> str:
        suffix = f"segments.{self.segment}" if self.segment else "strategy"
        return f"scenarios.{self.scenario}.{suffix}"

    @property
    def key(self) -> str:
        return f"{self.setting} = {self.strategy}"


def list_fixed_routes(scenarios: Mapping[str, Scenario]) -> list[FixedRoute]:
    return [
        FixedRoute(name, segment, *weights)
        for name, scenario in scenarios.items()
        for segment, weights in [(None, scenario.strategy), *scenario.segments.items()]
        if len(weights) == 1
    ]


def drop_suspended_routes(
    scenarios: Mapping[str, Scenario], suspended_keys: Collection[str]
) -> dict[str, Scenario]:
    """Return `scenarios` without the fixed routes whose `key` is in `suspended_keys`."""
    result = dict(scenarios)
    for route in list_fixed_routes(scenarios):
        if route.key in suspended_keys:
            scenario = result[route.scenario]
            segments = {k: v for k, v in scenario.segments.items() if k != route.segment}
            change = {"segments": segments} if route.segment else {"strategy": {}}
            result[route.scenario] = scenario.model_copy(update=change)
    return result
