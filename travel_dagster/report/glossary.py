"""A line in plain words on each strategy of the leaderboards."""

import inspect

from travel_dagster.config.plan import Plan
from travel_dagster.engine.strategy import INCOMING_ORDER, Strategy
from travel_dagster.evaluation.tracks import SCENARIO_BASELINE
from travel_dagster.project.stored import get_source_class
from travel_dagster.rank.config import DEFAULT_LEARNER, RankerConfig

DESCRIPTIONS = {
    "als": "Matrix factorization of who visited what (alternating least squares).",
    "best_sellers": "The browsed city's best sellers, with recent orders counting more.",
    "deal_best_sellers": "The browsed city's best-selling deals.",
    "deal_hot_sales": "Recently popular deals, counted apart for locals and for visitors.",
    "ease": "A linear model that predicts each item from the user's other items (EASE).",
    "habits": "Items that the user has chosen before, by recency and time of day.",
    "home_favourites": "What people from the user's home city choose in the browsed city.",
    "hot_sales": "Recently popular items, counted apart for locals and for visitors.",
    "hot_sales_daypart": "Items that are popular at this time of day.",
    "hot_sales_weekpart": "Items that are popular on working days, or at the weekend.",
    "interest": "The items on which the user has had the most events lately.",
    "item_cf": "Items that share many users with the user's items (item-based filtering).",
    "item_rank": "A random walk from the user's items over items that share users.",
    "last_year": "What sold in the same month of last year.",
    "listing_types": "The types of listing that the user's type of traveller books.",
    "llr": "Items that share more users with the user's items than chance would give.",
    "low_price": "The cheapest items of the browsed city.",
    "most_viewed": "The most viewed items of the browsed city.",
    "near_visits": "Popular items near those that the user visited last.",
    "nearby": "Popular items near the user's position.",
    "nearby_buyers": "What other people ordered from near the user's position.",
    "new_items": "The newest items of the browsed city.",
    "new_listings": "New listings, judged by the sales of established ones that resemble them.",
    "next_step": "What people usually choose after the user's latest items.",
    "query_cf": "What people viewed after searches that resemble the user's.",
    "rp3beta": "Items that share users with the user's items, with popular ones damped.",
    "search_cf": "What people viewed after the same search as the user's.",
    "similar_listings": "Items that are viewed in the same sessions as the user's (embeddings).",
    "similar_price": "Best sellers in the price range of the user's latest item.",
    "stay_season": "Items that are popular for stays in the month of the requested check-in.",
    "tags": "Items with the theme tags that the user prefers.",
    "tlda": "Routes that travellers of a similar age, budget and season took (TLDA).",
    "top_tag": "The best sellers of the user's strongest theme tag.",
    "topics": "Items whose descriptions have the topics of the user's items.",
    "user_cf": "What the most similar users chose (user-based filtering).",
    "viewed": "What the user has viewed or saved, the latest first.",
    INCOMING_ORDER: "Each logged list in the order in which your own system ranked it.",
    SCENARIO_BASELINE: "Best sellers within a scenario's own limits, such as its radius.",
}
MAX_NAMED_SOURCES = 5


def describe_strategy(plan: Plan, name: str) -> str:
    strategy = plan.strategies.get(name)
    if strategy is None or name == INCOMING_ORDER:
        return DESCRIPTIONS.get(name, "")
    if name in plan.sources and strategy.sources == (name,) and not strategy.ranker:
        method = DESCRIPTIONS.get(name) or _describe_own_source(plan, name)
    else:
        method = _describe_method(strategy)
    return " ".join([method, *_describe_settings(strategy)])


def _describe_own_source(plan: Plan, name: str) -> str:
    kind = plan.kinds[name]
    if kind in DESCRIPTIONS:
        return f"Your variant of {kind}. {DESCRIPTIONS[kind]}"
    return (inspect.getdoc(get_source_class(plan, name)) or "").split("\n\n")[0]


def _describe_method(strategy: Strategy) -> str:
    if strategy.learns_from == "impressions":
        return "Reorders your own search results with a model trained on your logged lists."
    names = strategy.sources or ()
    sources = ", ".join(names) if len(names) <= MAX_NAMED_SOURCES else f"{len(names)} sources"
    candidates = f"{'Deals' if strategy.offers == 'deals' else 'Candidates'} from {sources}"
    if strategy.ranker:
        return f"{candidates}, ordered by a reranker that learned from past choices."
    order = "in fixed positions" if strategy.slots else "ordered by the sum of their scores"
    return f"{candidates}, {order}, without a reranker."


def _describe_settings(strategy: Strategy) -> list[str]:
    ranker = strategy.ranker or RankerConfig()
    sentences = {
        f"Uses the preset {ranker.preset}.": ranker.preset != "default",
        f"Uses the learner {ranker.learner}.": ranker.learner != DEFAULT_LEARNER,
        f"Ranks by expected {strategy.rank_by}.": strategy.rank_by != "relevance",
        "Avoids items that resemble those above them.": strategy.diversify,
        f"Only {' and '.join(strategy.kinds)} items.": strategy.kinds,
        f"Within {strategy.within_km or 0:g} km.": strategy.within_km,
        f"Pinned items: {len(strategy.pinned)}.": strategy.pinned,
        f"Promoted items: {len(strategy.promoted)}.": strategy.promoted,
        f"At most {strategy.per_category} items of a category.": strategy.per_category,
    }
    return [sentence for sentence, applies in sentences.items() if applies]
