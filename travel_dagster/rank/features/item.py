"""Features of the item alone."""

from typing import NamedTuple

import numpy as np
import polars.selectors as cs

from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.encoding import INTERNAL_ITEM_COLUMNS
from travel_dagster.dataset.schema import get_extra_columns
from travel_dagster.lists import take
from travel_dagster.rank.features.base import Blocks, FeatureContext, FittedModels, feature_group
from travel_dagster.rank.features.table import Block

PRIOR_ORDERS = 0.3
BASELINE = "popularity_long"


class ItemTable(NamedTuple):
    """Item features. Each block has a row an item, and a last row for any unknown item."""

    trends: Block
    horizons: np.ndarray
    """The number of days that each trend covers."""
    shares: Block
    """Log shares of the item's market: its city, or the whole catalogue if it has no city."""
    markets: np.ndarray
    """By row, 1 + the item's city, or 0."""
    log_market_sizes: np.ndarray
    """By market, the log of its orders."""
    attributes: Block


def build_item_table(knowledge: FittedModels) -> ItemTable:
    catalogue, statistics = knowledge.catalogue, knowledge.statistics
    items = np.arange(catalogue.size + 1)
    markets = np.append(catalogue.city, -1) + 1
    shares, log_totals = {}, {}
    for name in statistics["counts"].columns:
        counts = get_column_array(statistics["counts"], name)
        totals = np.bincount(markets[: len(counts)], counts + PRIOR_ORDERS, markets.max() + 1)
        totals[0] = totals.sum()
        log_totals[name] = np.log1p(totals)
        shares[name] = np.log(take(counts, items, 0) + PRIOR_ORDERS) - log_totals[name][markets]
    horizons = statistics["horizons"]
    trends = {name: shares.pop(name) - shares[BASELINE] for name in horizons}
    attributes = {
        name: take(get_column_array(statistics["values"], name), items)
        for name in statistics["values"].columns
    }
    for name, values in _get_catalogue_attributes(catalogue).items():
        if np.isfinite(values).any():
            attributes[name] = take(values, items)

    def build_block(columns: dict[str, np.ndarray]) -> Block:
        values = np.array(list(columns.values()), np.float32).reshape(-1, len(items))
        return Block(list(columns), values.T.copy())

    return ItemTable(
        build_block(trends),
        np.array(list(horizons.values()), np.float32),
        build_block(shares),
        markets,
        log_totals[BASELINE].astype(np.float32),
        build_block(attributes),
    )


def _get_catalogue_attributes(catalogue: Catalogue) -> dict[str, np.ndarray]:
    numeric_columns = catalogue.items.select(cs.numeric() - cs.starts_with("code."))
    return {
        "price": catalogue.log_price,
        "star": catalogue.star,
        "category": np.where(catalogue.category >= 0, catalogue.category, np.nan),
        **{
            f"item_{name}": get_column_array(catalogue.items, name).astype(float)
            for name in get_extra_columns("items", numeric_columns)
            if name not in INTERNAL_ITEM_COLUMNS
        },
    }


@feature_group(
    "item",
    {
        "popularity_*": "The log of its share of the browsed city's orders: at the log's "
        "half-life, at four times that, and ever.",
        "trend_*": "How far its very recent share of orders exceeds `popularity_long`, decaying "
        "as the models age.",
        "attention_*": "The log of its share of its city's events of every type.",
        "pace": "Recent orders for the time that it has been listed.",
        "listed_for": "The log of its age, in the log's half-lives.",
        "unsold_for": "The log of the time since its last order, in the log's half-lives.",
        "sales_*d": "Its share of its city's orders in the last 7, 30 and 180 days, as a trend.",
        "local_sales_*d": "Its share of its city's orders by locals, as a trend.",
        "visitor_sales_*d": "Its share of its city's orders by visitors, as a trend.",
        "reviews_*d": "The log of its share of its city's reviews.",
        "click_rate_*d": "Clicks an impression, smoothed.",
        "click_lift": "The log of its clicks over those that its positions predict, smoothed.",
        "conversion_*d": "Orders a view, smoothed.",
        "refunds_*d": "Refunds an order, smoothed.",
        "redemptions_*d": "Redemptions an order, smoothed.",
        "rating_*d": "The mean rating, smoothed.",
        "price": "The log of its price.",
        "star": "Its star level.",
        "category": "The code of its category.",
        "item_*": "A further numeric column of items.",
    },
)
def compute_item_features(context: FeatureContext) -> Blocks:
    pairs, table = context.pairs, context.knowledge.get_or_build(build_item_table)
    rows = np.where(pairs.item >= 0, pairs.item, np.int64(len(table.markets) - 1))
    # A trend says little once the models are old, so each decays over twice its horizon.
    decay = 1 / (1 + np.maximum(context.model_age, 0)[:, None] / (2 * table.horizons))
    yield Block(table.trends.names, table.trends.values, rows, decay)
    item_markets, browsed_markets = (
        table.markets[rows],
        (pairs.batch.required_city + 1)[pairs.request],
    )
    if np.array_equal(item_markets, browsed_markets):
        yield Block(table.shares.names, table.shares.values, rows)
    else:
        # Shares of different markets are comparable only against one total, the browsed market's.
        shift = table.log_market_sizes[item_markets] - table.log_market_sizes[browsed_markets]
        yield Block(table.shares.names, table.shares.values.take(rows, axis=0) + shift[:, None])
    yield Block(table.attributes.names, table.attributes.values, rows)
