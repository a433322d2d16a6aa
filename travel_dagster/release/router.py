"""The choice of a strategy for each request, by scenario, segment and A/B test."""

from collections.abc import Iterable
from typing import NamedTuple

from travel_dagster.config.plan import SHIPPED_STRATEGIES
from travel_dagster.config.project import FILE_NAME, ProjectConfig
from travel_dagster.dataset.requests import Columns, get_visitor_ids
from travel_dagster.engine.interleaving import INTERLEAVED_SUFFIX
from travel_dagster.engine.scenarios import DEFAULT_SCENARIO, RERANK_SCENARIO, resolve_scenarios
from travel_dagster.engine.segments import SHIPPED_SEGMENTS
from travel_dagster.engine.split import assign_strategy
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.project.release import Release
from travel_dagster.recall.base import get_registered_sources
from travel_dagster.release.routes import drop_suspended_routes


class Route(NamedTuple):
    scenario: str
    strategy: str
    experiment: str | None = None
    """The A/B test that chose the strategy: the scenario, then any `.segment` and `@salt`."""
    weights: dict[str, float] | None = None
    absent: str | None = None
    """The strategy that travel.toml asks for, if the release lacks it."""
    interleaving: str | None = None
    """The test that merges the lists of `weights`. It becomes `experiment` once they are merged."""

    @property
    def label(self) -> str:
        """The `strategy`, or both of an interleaved list joined by "+"."""
        is_interleaved = self.interleaving and self.experiment
        return "+".join(self.weights or ()) if is_interleaved else self.strategy


class Router:
    """Routes by the scenarios and segments of `config`, or else by the shipped ones."""

    def __init__(self, release: Release, config: ProjectConfig | None) -> None:
        self.release, self.config = release, config
        configured = config.scenarios if config else {}
        self.scenarios = resolve_scenarios(
            drop_suspended_routes(configured, release.suspended_routes)
        )
        self.segments = config.all_segments if config else SHIPPED_SEGMENTS
        for name, scenario in self.scenarios.items():
            _validate_names(
                f"scenarios.{name}.segments", "segment", scenario.segments, self.segments
            )

    def check_settings(self) -> None:
        """Raise for misspelt names. A strategy that only the release lacks may be in the next."""
        sources = [
            *get_registered_sources(self.release.plugins),
            *(self.config.sources if self.config else ()),
        ]
        configured = self.config.strategies if self.config else ()
        strategies = [*self.release.strategies, *configured, *SHIPPED_STRATEGIES, *sources]
        for name, scenario in self.scenarios.items():
            for weights in (scenario.strategy, *scenario.segments.values()):
                _validate_names(f"scenarios.{name}", "strategy", weights, strategies)
                released = weights.keys() & self.release.strategies.keys()
                offers = {self.release.strategies[strategy].offers for strategy in released}
                if scenario.interleave and len(offers) > 1:
                    raise TravelError(
                        f"{FILE_NAME}: scenarios.{name}: places cannot be interleaved with deals."
                    )
            for part in scenario.parts:
                _validate_names(f"scenarios.{name}.parts", "source", part.sources, sources)

    def get_scenarios(self, requests: Columns, reranking: bool = False) -> list[str]:
        """Return each request's scenario. Raise if it is unknown or lacks a required field."""
        nulls = [None] * len(requests["time"])
        default_name = RERANK_SCENARIO if reranking else DEFAULT_SCENARIO
        names = [name or default_name for name in requests.get("scenario", nulls)]
        requests = {**requests, "user_id": get_visitor_ids(requests)}
        for row, name in enumerate(names):
            if name not in self.scenarios:
                hint = format_suggestion(name, list(self.scenarios))
                raise TravelError(f"There is no scenario {name!r}. {hint}")
            for field in self.scenarios[name].needs:
                if not requests.get(field, nulls)[row]:
                    request_id = requests["request_id"][row]
                    raise TravelError(
                        f"The scenario {name} needs {field}, and request {request_id!r} has none."
                    )
        return names

    def choose_route(
        self, scenario_name: str, segment: str | None, unit_id: str, reranking: bool
    ) -> Route:
        """Return the route in `segment`. `unit_id` decides the arm of an A/B test."""
        scenario, strategies = self.scenarios[scenario_name], self.release.strategies
        weights = scenario.segments[segment] if segment else scenario.strategy
        experiment = scenario_name + f".{segment}" * bool(segment)
        experiment += f"@{scenario.salt}" * bool(scenario.salt)
        strategy = assign_strategy(unit_id, weights, experiment) if weights else None
        if strategy is None or strategy not in strategies:
            offers = "places" if reranking else scenario.offers
            default_strategy = self.release.resolve_strategy(None, reranking, offers)
            return Route(scenario_name, default_strategy, absent=strategy)
        # A test that lacks one of its strategies compares nothing.
        if len(weights) == 1 or not weights.keys() <= strategies.keys():
            return Route(scenario_name, strategy)
        if scenario.interleave:
            control, name = next(iter(weights)), experiment + INTERLEAVED_SUFFIX
            return Route(scenario_name, control, weights=weights, interleaving=name)
        return Route(scenario_name, strategy, experiment, weights)


def _validate_names(key: str, kind: str, names: Iterable[str], known_names: Iterable[str]) -> None:
    choices = list(dict.fromkeys(known_names))
    for name in names:
        if name not in choices:
            hint = format_suggestion(name, choices)
            raise TravelError(f"{FILE_NAME}: {key}: {name!r} is no {kind}. {hint}")
