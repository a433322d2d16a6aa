"""The settings of a strategy, and the rules that apply to all strategies."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from travel_dagster.core.settings import Settings
from travel_dagster.rank.config import RankerConfig
from travel_dagster.recall.base import Filter

INCOMING_ORDER = "logged_order"
"""The strategy that returns a caller's candidates in their incoming order."""
INCOMING_ORDER_SETTINGS = {"sources": ["best_sellers"], "learns_from": "impressions"}
VALUE_COLUMNS = {"revenue": "price", "margin": "margin"}
"""The column that holds the value of a booking, for each `rank_by` that needs one."""
RANKING_SETTINGS = {
    *("ranker", "rank_by", "value_weight", "diversify", "comparable"),
    *("pinned", "promoted", "per_category"),
}
"""The settings that only reorder a strategy's candidates."""


class Rules(Settings):
    repeats: bool = False
    """Allow offering what the user has already had the target event on."""
    too_far_km: PositiveFloat = 200
    """How far from the browsed city's centre the `too_far` filter allows."""
    blacklist: tuple[str, ...] = ()
    """Ids of items or deals never to offer. Backtests ignore this and the next."""
    blacklist_where: dict[str, tuple[str, ...]] = {}  # noqa: RUF012 (Pydantic copies defaults)
    """Values of an item column never to offer, such as `category = ["travel agency"]`."""

    def drop_blacklist(self) -> "Rules":
        return self.model_copy(update={"blacklist": (), "blacklist_where": {}})


class Strategy(Settings):
    offers: Literal["places", "deals"] = "places"
    """What its lists hold."""
    sources: tuple[str, ...] | None = None
    """Where candidates come from. By default, every source that is `in_default`."""
    filters: tuple[Filter, ...] | None = None
    """The filters of every source and of the back-fill. By default `too_far`, or `other_city` if
    the log has no browsing city."""
    kinds: tuple[Literal["poi", "hotel", "route"], ...] = ()
    """Offer only these kinds of item. A deal that links several places is a route."""
    within_km: PositiveFloat | None = None
    """Offer only items this near the request's item, or else the user."""
    candidates: PositiveInt | None = None
    """How many items the merge selects. By default 200 to 400, by the size of the largest city."""
    slots: tuple[str, ...] = ()
    """The source of each of the first positions. Without a ranker, that order is final."""
    ranker: RankerConfig | None = None
    """A preset's name, or settings. Without a ranker, the sources' normalised scores are summed."""
    learns_from: Literal["replay", "impressions"] = "replay"
    """Train the ranker on recalled candidates for replayed requests, or on the logged lists."""
    rank_by: Literal["relevance", "revenue", "margin"] = "relevance"
    """Revenue and margin multiply the probability of the target event by the item's `price` or
    `margin` column."""
    value_weight: float = Field(default=1, gt=0, le=4)
    """The exponent on that price or margin. 1 ranks by expected value, and less favours
    relevance."""
    diversify: float = Field(default=0, ge=0, lt=1)
    """The weight of diversity in maximal marginal relevance. 0 turns it off."""
    comparable: bool = False
    """Favour items that are close to the request's item in price, capacity and class."""
    pinned: tuple[str, ...] = ()
    """Ids that head every list whose filters they pass."""
    promoted: dict[str, PositiveInt] = {}  # noqa: RUF012
    """Ids, each with the number of positions that it moves up."""
    per_category: PositiveInt | None = None
    """At most this many items of a category in a list."""

    @model_validator(mode="after")
    def _require_probabilities(self) -> Self:
        if self.rank_by != "relevance" and not self.ranker:
            raise ValueError(
                f'rank_by = "{self.rank_by}" needs the probabilities of a reranker. '
                "Add `ranker = {}` to the strategy"
            )
        return self

    @property
    def needs_model(self) -> bool:
        """Whether it reorders a caller's candidates only with a trained reranker."""
        return self.ranker is not None or self.learns_from == "impressions"

    def list_needs(self) -> list[str]:
        """Return the columns without which it is left out, in the form of `SourceConfig.needs`."""
        column = VALUE_COLUMNS.get(self.rank_by)
        if column is None:
            return []
        if self.offers == "deals":
            return [f"deals.{column}"]
        is_logged = self.learns_from == "impressions"
        return [f"items.{column}" + f"|impressions.{column}" * is_logged]

    def get_recall_settings(self) -> dict[str, object]:
        """Return the settings that decide the candidates, and so the training samples."""
        return self.model_dump(mode="json", exclude=RANKING_SETTINGS)
