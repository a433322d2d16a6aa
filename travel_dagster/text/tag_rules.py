"""The rules that tag items. Each rule returns the matching items, with its evidence as text."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl
import polars.selectors as cs

from travel_dagster.dataset.batch import is_local
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.geo import compute_distance_km
from travel_dagster.dataset.schema import Event
from travel_dagster.text.tag_settings import TagRule, TagSettings
from travel_dagster.text.tokens import fold

EVIDENCE = pl.Schema({"item": pl.Int32, "tag": pl.String, "rule": pl.String, "evidence": pl.String})
MIN_USERS = 3
MIN_LIFT = 1.4
BUYER_SIGNIFICANCE = 0.05
TIME_SIGNIFICANCE = 0.001
"""Stricter than `BUYER_SIGNIFICANCE`, because the time rules test the whole log."""
MIN_RECENT_DAYS = 30


def mine_tags(data: Dataset, settings: TagSettings) -> pl.DataFrame:
    """Return a row of `EVIDENCE` for each item, tag and rule that assigns the tag."""
    matcher = _RuleMatcher(data, settings.recent_days or max(MIN_RECENT_DAYS, data.half_life))
    matches = [
        rows.select(
            pl.col("item").cast(pl.Int32), tag=pl.lit(tag), rule=pl.lit(name), evidence="evidence"
        )
        for tag, rule in settings.active_rules.items()
        for name, rows in matcher.apply_rule(rule)
    ]
    evidence = pl.concat([EVIDENCE.to_frame(), *matches]).sort(pl.all())
    return evidence.unique(["item", "tag", "rule"], keep="first", maintain_order=True)


def _fold_words(words: tuple[str, ...]) -> list[str]:
    return fold(pl.Series(words, dtype=pl.String)).to_list()


def _find_spellings(values: pl.Series, words: tuple[str, ...]) -> list[str]:
    """Return the distinct `values` that equal one of `words` after folding."""
    distinct = values.drop_nulls().unique()
    return distinct.filter(fold(distinct).is_in(_fold_words(words))).to_list()


def _find_deals(deals: pl.DataFrame, ticket_types: tuple[str, ...]) -> pl.DataFrame:
    spellings = _find_spellings(deals["ticket_type"], ticket_types)
    return deals.filter(pl.col("ticket_type").is_in(spellings))


def _find_over_represented(
    events: pl.DataFrame, condition: pl.Expr, significance: float, description: str
) -> pl.DataFrame:
    """Return the items whose users meet `condition` more often than all users do.

    A user meets it if half of their `events` on the item do. The item's share of such users must
    reach `MIN_LIFT` times the overall share, with a binomial p-value below `significance`.
    """
    from scipy.special import bdtrc

    users = events.group_by("item", "user").agg(matches=condition.mean() >= 0.5)
    base_rate = users.select(pl.col("matches").mean()).item() or 0.0
    counts = users.group_by("item").agg(count=pl.col("matches").sum(), total=pl.len())
    count, total = (counts[column].to_numpy().astype(int) for column in ("count", "total"))
    has_lift = count >= np.maximum(MIN_USERS, MIN_LIFT * base_rate * total)
    is_significant = bdtrc(count - 1, total, base_rate) < significance
    template = f"{{}} of {{}} {description}, against {base_rate:.0%} overall"
    evidence = pl.format(template, "count", "total")
    return counts.filter(has_lift & is_significant).select("item", evidence=evidence)


class _RuleMatcher:
    """Has a method `match_<key>` for each key of `TagRule`, which returns `item` and `evidence`."""

    def __init__(self, data: Dataset, recent_days: float) -> None:
        self.data, self.deals, self.items = data, data.deals, data.items.with_row_index("item")
        self.recent_orders = data.orders.filter(data.compute_ages(data.orders) <= recent_days)

    def apply_rule(self, rule: TagRule) -> Iterator[tuple[str, pl.DataFrame]]:
        """Yield the name and the matches of each key that `rule` sets."""
        for name, value in rule:
            if value and name not in ("enabled", "spread"):
                yield name, getattr(self, f"match_{name}")(value)

    def match_ticket_types(self, ticket_types: tuple[str, ...]) -> pl.DataFrame:
        evidence = pl.format("deal {} is of type {}", "deal_id", "ticket_type")
        return _find_deals(self.deals, ticket_types).select("item", evidence=evidence)

    def match_words(self, words: tuple[str, ...]) -> pl.DataFrame:
        # "kids" must not match "skids", but Chinese words have no boundaries.
        word_pattern = (
            pl.col("word")
            .str.escape_regex()
            .str.replace("^([a-z0-9])", r"(?-u:\b)${1}")
            .str.replace("([a-z0-9])$", r"${1}(?-u:\b)")
        )
        pattern = pl.DataFrame({"word": _fold_words(words)}).select(word_pattern.str.join("|"))
        return self._titles.filter(pl.col("folded").str.contains(pattern.item()))

    @cached_property
    def _titles(self) -> pl.DataFrame:
        names = self.items.select(pl.col("item").cast(pl.Int32), evidence="name")
        titles = pl.concat([names, self.deals.select("item", evidence="title")]).drop_nulls()
        return titles.with_columns(folded=fold(titles["evidence"]))

    def match_tickets_together(self, groups: tuple[tuple[str, ...], ...]) -> pl.DataFrame:
        matches = [EVIDENCE.to_frame().select("item", "evidence")]
        for group in filter(None, groups):
            sellers = [set(_find_deals(self.deals, (ticket,))["item"]) for ticket in group]
            items = pl.DataFrame({"item": list(set.intersection(*sellers))}, {"item": pl.Int32})
            matches.append(items.with_columns(evidence=pl.lit(f"sells {' and '.join(group)}")))
        return pl.concat(matches)

    def match_categories(self, categories: tuple[str, ...]) -> pl.DataFrame:
        members = self.items.filter(self.data.catalogue.categories.match_items(categories))
        return members.select("item", evidence="category")

    def match_buyers(self, values: tuple[str, ...]) -> pl.DataFrame:
        condition = pl.col("user").is_in(find_matching_users(self.data, values).implode())
        description = "recent buyers are of this kind"
        return _find_over_represented(
            self.recent_orders, condition, BUYER_SIGNIFICANCE, description
        )

    def match_weekdays(self, days: tuple[int, ...]) -> pl.DataFrame:
        condition, description = (pl.col("weekday") + 1).is_in(days), "users went on these days"
        return _find_over_represented(self._visits, condition, TIME_SIGNIFICANCE, description)

    def match_hours(self, hours: tuple[int, ...]) -> pl.DataFrame:
        condition, description = pl.col("hour").is_in(hours), "users went in these hours"
        return _find_over_represented(self._visits, condition, TIME_SIGNIFICANCE, description)

    @cached_property
    def _visits(self) -> pl.DataFrame:
        """The `consume` events, or the orders if the log has none."""
        consumed = self.data.of_kind(Event.consume)
        return self.data.orders if consumed.is_empty() else consumed

    def match_km_from_centre(self, km_range: tuple[float, float]) -> pl.DataFrame:
        points = pl.DataFrame(self.data.catalogue.points, list("xyz"), orient="row").fill_nan(None)
        centres = points.select(pl.all().median().over(self.items["code.city"]))
        items = self.items.with_columns(
            km=compute_distance_km(points.to_numpy(), centres.to_numpy())
        )
        items = items.filter(pl.col("code.city") >= 0, pl.col("km").is_between(*km_range))
        evidence = pl.format("{} km from the centre of {}", pl.col("km").round(1), "city")
        return items.select("item", evidence=evidence)

    def match_top_with_locals(self, share: float) -> pl.DataFrame:
        city = self.data.catalogue.city
        item, home = self.recent_orders["item"].to_numpy(), self.recent_orders["home"].to_numpy()
        order_counts = np.bincount(item[is_local(home, city[item])], minlength=len(city))
        items = self.items.with_columns(orders=order_counts).with_columns(
            rank=pl.col("orders").rank("min", descending=True).over("code.city"),
            size=pl.len().over("code.city"),
        )
        is_top = pl.col("rank") <= (share * pl.col("size")).ceil()
        template = "number {} of {}, with {} recent orders by residents"
        evidence = pl.format(template, "rank", "size", "orders")
        return items.filter(is_top, pl.col("orders") >= MIN_USERS).select("item", evidence=evidence)


def find_matching_users(data: Dataset, values: tuple[str, ...]) -> pl.Series:
    """Return the users who have one of `values`.

    It must be in their latest profile, or in the context or ticket type of half of their orders.
    """
    deal_ids = _find_deals(data.deals, values)["deal_id"]
    conditions = [pl.col("deal_id").is_in(deal_ids.implode()).fill_null(False)]
    for column, vocabulary in data.vocabularies.items():
        if column.startswith("context."):
            codes = vocabulary.encode(_find_spellings(vocabulary.table["value"], values))
            conditions.append(pl.col(column).is_in(codes.tolist()))
    shares = data.orders.group_by("user").agg(share=pl.any_horizontal(conditions).mean())
    matched_by_orders = shares.filter(pl.col("share") >= 0.5)["user"]
    profiles = data.profiles.unique("user", keep="last")
    matched_by_profile = (
        profiles["user"].filter(column.is_in(_find_spellings(column, values)))
        for column in profiles.select(cs.string())
    )
    return pl.concat([matched_by_orders, *matched_by_profile]).unique().sort()
