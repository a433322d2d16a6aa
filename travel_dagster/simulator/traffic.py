"""Simulated visitors who react to any list, and whose true expected outcomes are known.

It checks the estimates of A/B tests, interleaving and exploration against the truth.
"""

import numpy as np
import polars as pl
from scipy.special import expit

from travel_dagster.simulator.draws import DAY, to_timestamps

STYLE_COUNT = 3
REFUND_SHARES, REFUND_PROBABILITIES = (0.0, 0.5, 1.0), (0.8, 0.05, 0.15)
"""The part of an order that is refunded, within two weeks."""


class Market:
    """`user_count` visitors and the listings `item_ids`, which methods refer to by index.

    Visitors differ persistently in how often they come, click and buy, and in what they spend.
    """

    def __init__(self, item_ids: list[str], user_count: int, seed: int = 0) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.item_ids = pl.Series(item_ids)
        self.user_ids = "visitor-" + pl.int_range(user_count, eager=True).cast(pl.String)
        self.appeal = rng.normal(size=len(item_ids))
        self.style = rng.integers(STYLE_COUNT, size=len(item_ids))
        self.price = 100 * rng.lognormal(0, 0.6, len(item_ids))
        self.taste = rng.integers(STYLE_COUNT, size=user_count)
        self.visit_rate = rng.gamma(0.5, 0.12, user_count)
        self.click_bias, self.purchase_bias = rng.normal(0, 0.8, (2, user_count))
        self.spend = rng.lognormal(0, 1, user_count)

    def draw_visits(self, first_day: int, day_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the visitor and the time in seconds of each visit, in the order of time."""
        counts = self.rng.poisson(self.visit_rate * day_count)
        users = self.rng.permutation(np.repeat(np.arange(len(counts)), counts))
        return users, np.sort(first_day * DAY + self.rng.integers(day_count * DAY, size=len(users)))

    def compute_utility(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the utility of `items`, which has a row for each of `users`."""
        return 0.7 * self.appeal[items] + (self.style[items] == self.taste[users, None])

    def compute_expected_outcomes(
        self, users: np.ndarray, items: np.ndarray, positions: np.ndarray | int
    ) -> dict[str, np.ndarray]:
        """Return the true click rate, purchase rate and net revenue of `items` at `positions`."""
        utility = self.compute_utility(users, items)
        click_rate = expit(utility + self.click_bias[users, None] - 3) / np.sqrt(positions)
        purchase_rate = click_rate * expit(0.5 * utility + self.purchase_bias[users, None] - 2.5)
        kept_share = 1 - np.dot(REFUND_SHARES, REFUND_PROBABILITIES)
        revenue = purchase_rate * self.price[items] * self.spend[users, None] * kept_share
        return {"click_rate": click_rate, "purchase_rate": purchase_rate, "revenue": revenue}

    def draw_impressions(
        self, users: np.ndarray, seconds: np.ndarray, items: np.ndarray
    ) -> pl.DataFrame:
        """Return a row for each entry of the lists `items`, with its outcomes and order amounts."""
        list_count, k = items.shape
        rates = self.compute_expected_outcomes(users, items, np.arange(1, k + 1))
        draws = self.rng.random(items.shape)
        rows = np.repeat(np.arange(list_count), k)
        prices = (self.price[items] * self.spend[users, None]).ravel()
        columns = {
            "list_index": rows,
            "user_id": self.user_ids[users[rows]],
            "item_id": self.item_ids[items.ravel()],
            "timestamp": to_timestamps(seconds[rows]),
            "position": np.tile(np.arange(1, k + 1), list_count),
            "clicked": (draws < rates["click_rate"]).ravel(),
            "purchased": (draws < rates["purchase_rate"]).ravel(),
            "price": prices,
            "refund": prices * self.rng.choice(REFUND_SHARES, len(rows), p=REFUND_PROBABILITIES),
            "refund_delay_days": self.rng.integers(1, 15, len(rows)),
        }
        return pl.DataFrame(columns)


def build_events(impressions: pl.DataFrame) -> pl.DataFrame:
    """Return the views, purchases and refunds of the result of `Market.draw_impressions`."""
    is_refunded = pl.col("purchased") & (pl.col("refund") > 0)
    event_types = {
        "view": (pl.col("clicked"), pl.duration(seconds=1), pl.lit(None, pl.Float64)),
        "purchase": (pl.col("purchased"), pl.duration(seconds=2), pl.col("price")),
        "refund": (is_refunded, pl.duration(days="refund_delay_days"), pl.col("refund")),
    }
    return pl.concat(
        impressions.filter(condition).select(
            "user_id",
            "item_id",
            deal_id=pl.lit(None, pl.String),
            timestamp=pl.col("timestamp") + delay,
            event_type=pl.lit(event_type),
            price=price,
        )
        for event_type, (condition, delay, price) in event_types.items()
    ).sort("timestamp", maintain_order=True)
