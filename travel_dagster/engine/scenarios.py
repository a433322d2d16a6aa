"""Scenarios: the surfaces of a product on which recommendations appear."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from travel_dagster.core.settings import Settings
from travel_dagster.recall.base import Filter

DEFAULT_SCENARIO, RERANK_SCENARIO = "guess_you_like", "rerank"
"""The scenarios of a request that names none, without and with candidates of its own."""

Split = Annotated[
    dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]],
    BeforeValidator(lambda split: {split: 1} if isinstance(split, str) else split),
]
"""Strategies with their weights. A bare name takes all the traffic."""


class Part(Settings):
    """One section of a scenario's list, skipped if a request lacks its `around` or `category`."""

    sources: tuple[str, ...] = ()
    """Order by the merged scores of these alone, instead of the strategy's sources and reranker.
    Those that the release lacks are ignored; if it lacks all, the part is skipped, unless it is
    the last."""
    around: Literal["item", "sight_in_query", "last_booking", "last_visit"] | None = None
    """The item to start from, whose city is then the browsed one: the request's, one that the
    query names, or that of the user's latest target event or latest event."""
    category: Literal["of_item", "in_query"] | None = None
    """Offer only the category of that item, or the one that a word of the query stands for."""
    within_km: PositiveFloat | None = None
    """Offer only items this near that item, or else the user."""
    filters: tuple[Filter, ...] | None = None
    """Overrides the strategy's."""
    comparable: bool = False
    """Favour items that are close to that item in price, capacity and class. Unless the part is
    the last, it leaves out those that are not comparable, such as one at twice the price."""
    back_fill: bool = True
    """Fill up with best sellers that meet the same conditions."""


class Exploration(Settings):
    """A position of the service's lists that shows a random item, whose propensity is logged."""

    position: PositiveInt = 5
    """The position of the slot, from 1. A shorter list has no slot."""
    share: float = Field(default=0.2, gt=0, le=1)
    """The fraction of lists that have the slot."""
    new_items: NonNegativeInt = 10
    """The item is drawn from a pool with up to this many new listings that pass every filter."""
    ranked_items: NonNegativeInt = 0
    """The pool also has this many of the strategy's own items, from `position` on."""
    min_events: PositiveInt = 5
    """A listing is new until the release has this many events on it."""


class Scenario(Settings):
    strategy: Split = {}  # noqa: RUF012 (Pydantic copies defaults)
    """A strategy's name, or an A/B test as `{ control = 90, challenger = 10 }`. By default the
    release's choice."""
    segments: dict[str, Split] = {}  # noqa: RUF012
    """A strategy or an A/B test for each named segment. The first that matches decides."""
    salt: str = ""
    """Change it to reassign users and start a new test."""
    interleave: bool = False
    """Merge the lists of each test's two strategies by team draft, instead of splitting users."""
    exploration: Exploration | None = None
    """Adds an exploration slot. An empty table takes the defaults."""
    offers: Literal["places", "deals"] = "places"
    """With deals and no `strategy`, the release's first strategy for deals answers, if any."""
    needs: tuple[Literal["user_id", "item_id", "query", "tag"], ...] = ()
    """Fields without which a request is refused."""
    kinds: tuple[Literal["poi", "hotel", "route"], ...] = ()
    """Overrides the strategy's."""
    item_kind: Literal["poi", "hotel", "route"] | None = None
    """The kind of the item that requests start from. The backtest replays only such requests."""
    parts: tuple[Part, ...] = Field(default=(Part.model_construct(),), min_length=1)
    """Each adds to the list until it is full. By default one: the strategy's own list."""
    locals_beyond_km: PositiveFloat | None = None
    """Locals get a list only if the request's item is this far from its city's centre."""
    words: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    """Further words for a category in queries, such as `"hot spring" = ["onsen"]`."""

    @model_validator(mode="after")
    def _validate_interleaving(self) -> Self:
        tests = [split for split in (self.strategy, *self.segments.values()) if len(split) > 1]
        is_valid = all(len(split) == 2 and len(set(split.values())) == 1 for split in tests)
        if self.interleave and not (tests and is_valid):
            raise ValueError(
                "interleave needs two strategies of equal weight, as in strategy = { a = 1, b = 1 }"
            )
        return self

    @property
    def anchor(self) -> str | None:
        """The item that its lists start from, as in `Part.around`, if the log can supply one."""
        if {"query", "tag"} & set(self.needs):
            return None
        anchors = ["item"] * ("item_id" in self.needs) + [part.around for part in self.parts]
        return next((anchor for anchor in anchors if anchor not in (None, "sight_in_query")), None)

    @property
    def required_columns(self) -> list[str]:
        """The columns without which its backtest would be meaningless."""
        has_radius = any(part.within_km for part in self.parts)
        return ["items.lat"] * has_radius + ["items.kind"] * bool(self.item_kind)

    @property
    def routed_strategies(self) -> list[str]:
        """The strategies that `strategy` and `segments` name."""
        return [name for split in (self.strategy, *self.segments.values()) for name in split]


_SIMILARITY_SOURCES = ["item_cf", "next_step", "rp3beta", "similar_listings"]
_SAME_CATEGORY = {"around": "item", "category": "of_item", "filters": ["other_city"]}
_SHIPPED: dict[str, dict[str, Any]] = {
    DEFAULT_SCENARIO: {},
    RERANK_SCENARIO: {},
    "group_tours": {"offers": "deals", "kinds": ["route"]},
    "filter_page": {"parts": [{"filters": ["too_far"]}]},
    "tag_page": {"needs": ["tag"]},
    "similar_items": {
        "needs": ["item_id"],
        "parts": [
            {
                "sources": [*_SIMILARITY_SOURCES, "topics"],
                "around": "item",
                "comparable": True,
                "back_fill": False,
            },
            {**_SAME_CATEGORY, "comparable": True},
            {
                "sources": ["similar_price"],
                "around": "item",
                "comparable": True,
                "back_fill": False,
            },
            {"comparable": True},
        ],
    },
    "search_one_result": {
        "needs": ["item_id"],
        "parts": [
            {"sources": ["item_cf"], "around": "item", "back_fill": False},
            _SAME_CATEGORY,
            {},
        ],
    },
    "search_no_result": {
        "needs": ["query"],
        "parts": [
            {"sources": ["search_cf", "query_cf"], "back_fill": False},
            {"category": "in_query"},
            {},
        ],
    },
    "hotel_search": {
        "needs": ["query"],
        "kinds": ["poi"],
        "parts": [
            {"around": "sight_in_query", "within_km": 5},
            {"around": "sight_in_query", "within_km": 20},
            {"category": "in_query", "within_km": 30},
            {"category": "in_query"},
        ],
    },
    "near_hotel": {
        "needs": ["item_id"],
        "kinds": ["poi"],
        "item_kind": "hotel",
        "locals_beyond_km": 15,
        "parts": [{"around": "item", "within_km": 5}, {"around": "item", "within_km": 20}],
    },
    "after_booking": {
        "needs": ["user_id"],
        "kinds": ["poi"],
        "parts": [
            {"around": "last_booking", "within_km": 20},
            {"around": "last_booking", "filters": ["other_city"]},
        ],
    },
    "push": {
        "needs": ["user_id"],
        "parts": [{"sources": _SIMILARITY_SOURCES, "around": "last_visit", "back_fill": False}],
    },
}


@cache
def get_shipped_scenarios() -> dict[str, Scenario]:
    return {name: Scenario(**settings) for name, settings in _SHIPPED.items()}


def resolve_scenarios(configured: Mapping[str, Scenario]) -> dict[str, Scenario]:
    """Return all scenarios. One `configured` under a shipped name overrides what it sets."""
    scenarios = dict(get_shipped_scenarios())
    for name, scenario in configured.items():
        overrides = {key: getattr(scenario, key) for key in scenario.model_fields_set}
        scenarios[name] = scenarios.get(name, scenario).model_copy(update=overrides)
    return scenarios
