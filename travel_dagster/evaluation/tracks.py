"""The registry of tracks: the kinds of request on which strategies are backtested."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from travel_dagster.core.registry import NO_PLUGINS, Plugins
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.past_requests import (
    PastRequests,
    RequestCap,
    build_logged_requests,
    build_replayed_requests,
)
from travel_dagster.engine.scenarios import Scenario
from travel_dagster.engine.strategy import INCOMING_ORDER
from travel_dagster.evaluation.rankings import Ranker

SCENARIO_BASELINE = "local_best_sellers"
"""The row of a scenario's track that offers best sellers within the scenario's own limits."""
SCENARIO_CAP_DIVISOR = 8
"""A scenario answers each request once a part, so its track takes this many times fewer."""


@dataclass(frozen=True)
class Track:
    name: str
    asset: str
    title: str
    request_label: str
    baselines: tuple[str, ...]
    """The simple rules. Gains are stated over the best of them; the first wins a tie."""
    offers: Literal["places", "deals"] = "places"
    learns_from: Literal["replay", "impressions"] = "replay"
    scenario: Scenario | None = None
    strategies: tuple[str, ...] = ()
    """The strategies whose models it needs, starting with the one that is served by default."""
    plugins: Plugins = NO_PLUGINS
    """Their metrics are measured besides the shipped ones."""

    @property
    def settings(self) -> dict[str, Any]:
        """What decides its results besides the strategies' own settings, as JSON."""
        scenario = self.scenario.model_dump(mode="json") if self.scenario else None
        return {
            "name": self.name,
            "strategies": list(self.strategies),
            "scenario": scenario,
            "metrics": self.plugins.get_digests("metric"),
        }

    def select_strategies(self, names: Sequence[str]) -> "Track":
        """Return this track with only `names` measured. A scenario keeps the models it needs."""
        needed = _list_scenario_sources(self.scenario) if self.scenario else []
        kept = [name for name in self.strategies if name in needed and name not in names]
        return replace(self, strategies=(*names, *kept))

    def build_requests(
        self, history: Dataset, start: int, cap: RequestCap, repeats: bool
    ) -> PastRequests:
        """Return the requests of `history` from the time `start` on, thinned by `cap`."""
        if self.learns_from == "impressions":
            return build_logged_requests(history, start, cap)
        if self.scenario:
            cap = replace(cap, requests=-(-cap.requests // SCENARIO_CAP_DIVISOR))
        return build_replayed_requests(history, start, cap, repeats, self.scenario)

    def build_rankers(self, engine: Engine) -> dict[str, Ranker]:
        """Return the ranker of each row of its leaderboard."""
        if self.scenario is None:
            return {
                name: Ranker(engine, name, is_baseline=name in self.baselines)
                for name in self.strategies
            }
        routed = {self.strategies[0], *self.scenario.routed_strategies}
        rankers = {
            name: Ranker(engine, name, self.scenario) for name in self.strategies if name in routed
        }
        unranked = {"sources": (), "comparable": False}
        parts = tuple(part.model_copy(update=unranked) for part in self.scenario.parts)
        limits_only = self.scenario.model_copy(update={"parts": parts})
        best_sellers = _REPLAYED_TRACKS[self.offers].baselines[0]
        return rankers | {SCENARIO_BASELINE: Ranker(engine, best_sellers, limits_only)}


REPLAYED = Track(
    name="replayed",
    asset="evaluation",
    title="Leaderboard",
    request_label="replayed requests",
    baselines=(
        *("best_sellers", "hot_sales", "most_viewed", "home_favourites"),
        *("viewed", "interest", "nearby", "near_visits"),
    ),
)
LOGGED = Track(
    name="logged",
    asset="logged_evaluation",
    title="Logged lists",
    request_label="logged lists",
    baselines=(INCOMING_ORDER, "viewed", "interest"),
    learns_from="impressions",
)
DEALS = Track(
    name="deals",
    asset="deal_evaluation",
    title="Deals",
    request_label="replayed requests for deals",
    baselines=("deal_best_sellers", "deal_hot_sales"),
    offers="deals",
)
STRATEGY_TRACKS = (REPLAYED, LOGGED, DEALS)
"""Each strategy is trained and measured on the one that has its `offers` and `learns_from`."""
_REPLAYED_TRACKS = {track.offers: track for track in (REPLAYED, DEALS)}


def build_scenario_track(
    name: str, scenario: Scenario, tracks: Mapping[str, Track]
) -> Track | None:
    """Return the track of an item-based scenario, or None if `tracks` lack what it offers."""
    parent = tracks.get(_REPLAYED_TRACKS[scenario.offers].name)
    if parent is None or scenario.anchor is None:
        return None
    needed = [parent.strategies[0], *scenario.routed_strategies, *_list_scenario_sources(scenario)]
    same_offers = [track for track in tracks.values() if track.offers == scenario.offers]
    measured = [strategy for track in same_offers for strategy in track.strategies]
    is_name_taken = any(track.name == name for track in STRATEGY_TRACKS)
    return Track(
        name=f"{name}_scenario" if is_name_taken else name,
        asset=f"scenario_evaluation_{name}",
        title=f"Scenario {name}",
        request_label=f"replayed requests for {name}",
        baselines=(SCENARIO_BASELINE,),
        offers=scenario.offers,
        scenario=scenario,
        strategies=tuple(strategy for strategy in dict.fromkeys(needed) if strategy in measured),
        plugins=parent.plugins,
    )


def _list_scenario_sources(scenario: Scenario) -> list[str]:
    """Return the sources that the parts of `scenario` name, and that of its baseline."""
    sources = [source for part in scenario.parts for source in part.sources]
    return [*sources, _REPLAYED_TRACKS[scenario.offers].baselines[0]]
