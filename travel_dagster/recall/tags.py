"""Sources that use theme tags: the user's whole tag vector, or their strongest tag."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import polars as pl
from numba import njit
from pydantic import Field

from travel_dagster.core.checks import Check
from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.batch import Batch, Pairs
from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.lists import Lists
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.recall.baskets import Baskets
from travel_dagster.recall.tables import compute_recency_weights, split_key, summarise_keyed_lists
from travel_dagster.recall.themes import index_themes, look_up_themes
from travel_dagster.store.artifact import Artifact
from travel_dagster.text.interests import compute_cosines, normalise_rows
from travel_dagster.text.tag_rules import mine_tags
from travel_dagster.text.tag_settings import TagSettings
from travel_dagster.text.tag_spreading import spread_tags

PRIOR_ITEMS = 1.0
"""A user's tag shares are smoothed towards the overall ones with the weight of this many items."""


class TagRecallConfig(SourceConfig):
    decay: float = Field(0.9, gt=0, le=1)
    """What each step back in the user's history multiplies an item's weight by."""

    def needs(self) -> tuple[str, ...]:
        return ("deals.deal_id|items.description|items.name|items.lat",)


class TagsConfig(TagSettings, TagRecallConfig):
    pass


class TopTagConfig(TagRecallConfig):
    in_default: bool = False


def compute_tag_affinities(seeds: Lists, model: Artifact) -> np.ndarray:
    """Return, by user and tag, how far its share of `seeds` exceeds its overall share, or 0."""
    return _compute_affinities(*seeds.arrays, model["has"], model["overall"])


@njit(cache=True, nogil=True)
def _compute_affinities(
    offsets: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    has_tag: np.ndarray,
    overall_shares: np.ndarray,
) -> np.ndarray:
    out = np.empty((len(offsets) - 1, len(overall_shares)), np.float32)
    for row in range(len(out)):
        for tag in range(len(overall_shares)):
            total, tagged = 0.0, 0.0
            for entry in range(offsets[row], offsets[row + 1]):
                if items[entry] < len(has_tag):
                    total += weights[entry]
                    tagged += weights[entry] * has_tag[items[entry], tag]
            out[row, tag] = max((tagged - total * overall_shares[tag]) / (total + PRIOR_ITEMS), 0)
    return out


def summarise_user_tags(data: Dataset, model: Artifact) -> Summary:
    """Return each user's tag affinities, with equal weights for all their items."""
    size = data.catalogue.size
    seeds = Baskets.from_events(data.visits, "item", size, longest=size).lists
    strengths = compute_tag_affinities(seeds, model)
    user, tag = np.nonzero(strengths)
    columns = {
        "user_id": data.vocabularies["user"].decode(user),
        "tag": _decode_tags(model, tag),
        "leaning": strengths[user, tag],
    }
    table = pl.DataFrame(columns).sort("user_id", -pl.col("leaning"), "tag")
    strongest = (
        table.unique("user_id", keep="first").group_by("tag").agg(users=pl.len()).sort("tag")
    )
    chart = Chart("bars", "Users by their strongest tag", strongest, "tag", "users")
    return Summary(table, {"users with a tag": table["user_id"].n_unique()}, chart)


def _decode_tags(model: Artifact, tags: np.ndarray) -> pl.Series:
    return pl.Series(model["names"], dtype=pl.String)[tags]


def _compute_preferences(batch: Batch, model: Artifact, decay: float) -> np.ndarray:
    """Return tag weights for each request: its `tag` if it has one, else the user's affinities."""
    preferences = compute_tag_affinities(batch.seeds(decay), model)
    for request, requested_tag in enumerate(batch.tag):
        if requested_tag:
            preferences[request] = [name == requested_tag for name in model["names"]]
    return preferences


@register("tags", TagsConfig)
class Tags(Source[TagsConfig]):
    """Theme tags, from rules and propagated through descriptions and reviews. A row is one piece of
    evidence.
    """

    group = "catalogue"
    fits_concurrently = True
    reason = "The kind of outing that you go for"
    feature_notes: ClassVar[dict[str, str]] = {
        "tag_similarity": "Cosine of the item's tags to the user's preferred tags."
    }

    @classmethod
    def fit(cls, config: TagsConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        names, rule_evidence = list(config.active_rules), mine_tags(data, config)
        spread_evidence, spreading_metrics = spread_tags(data, rule_evidence, config)
        evidence = pl.concat([rule_evidence, spread_evidence]).sort("item", "tag", "rule")
        has_tag = np.zeros((data.catalogue.size, len(names)), np.float32)
        tag_codes = evidence["tag"].cast(pl.Enum(names)).to_physical().to_numpy()
        has_tag[get_column_array(evidence, "item"), tag_codes] = 1
        visits = np.bincount(get_column_array(data.visits, "item"), minlength=len(has_tag))
        orders = data.orders
        recent_orders = np.bincount(
            get_column_array(orders, "item"),
            compute_recency_weights(data, orders, None),
            len(has_tag),
        )
        # Many items have the same tags, so the better sellers go first.
        popularity = np.log(2 + recent_orders).astype(np.float32)
        return {
            "names": names,
            "has": has_tag,
            "overall": visits @ has_tag / max(visits.sum(), 1),
            "appeal": popularity,
            "index": index_themes(has_tag * popularity[:, None], data.catalogue),
            "evidence": evidence,
            "record": spreading_metrics,
        }

    def recall(self, batch: Batch) -> Lists:
        preferences = self._get_preferences(batch)
        candidates = look_up_themes(preferences, batch.city, self.model["index"])
        similarities = compute_cosines(
            preferences, candidates.offsets, self._directions, candidates.items
        )
        return candidates.with_scores(similarities * self.model["appeal"].take(candidates.items))

    def features(self, pairs: Pairs) -> dict[str, np.ndarray]:
        return {
            "tag_similarity": compute_cosines(
                self._get_preferences(pairs.batch), pairs.offsets, self._directions, pairs.item
            )
        }

    @cached_property
    def _directions(self) -> np.ndarray:
        return normalise_rows(self.model["has"])

    def _get_preferences(self, batch: Batch) -> np.ndarray:
        return batch.get_or_compute(
            self, lambda: _compute_preferences(batch, self.model, self.config.decay)
        )

    def tags(self) -> tuple[list[str], np.ndarray]:
        shifts = np.arange(len(self.model["names"]), dtype=np.uint64)
        bits = self.model["has"].astype(np.uint64) << shifts
        return self.model["names"], bits.sum(axis=1, dtype=np.uint64)

    def summary(self, catalogue: Catalogue) -> Summary:
        evidence = self.model["evidence"]
        totals = self.model["has"].sum(axis=0)
        figures: dict[str, float | int | str] = {
            f"{name}: items": int(total)
            for name, total in zip(self.model["names"], totals, strict=True)
        }
        for tag, precision, recall in self.model["record"].drop_nulls().iter_rows():
            figures[f"{tag}: items by spreading"] = len(evidence.filter(tag=tag, rule="spread"))
            figures[f"{tag}: held-out precision"] = round(precision, 3)
            figures[f"{tag}: held-out recall"] = round(recall, 3)
        rule_counts = (
            evidence.group_by(rule=pl.format("{}: {}", "tag", "rule"))
            .agg(items=pl.len())
            .sort("rule")
        )
        chart = (
            Chart("bars", "Items found by each rule", rule_counts, "rule", "items")
            if len(rule_counts)
            else None
        )
        return Summary(
            catalogue.describe_items(get_column_array(evidence, "item")).hstack(
                evidence.drop("item")
            ),
            figures,
            chart,
        )

    def check(self, catalogue: Catalogue) -> Check:
        if self.model["evidence"].is_empty():
            return Check(
                "usable",
                False,
                "No rule matches any item. Give the rules your own words and ticket types.",
            )
        return super().check(catalogue)


@register("top_tag", TopTagConfig)
class TopTag(Source[TopTagConfig]):
    """Each tag's best sellers in each city, offered to the users whose strongest tag it is."""

    reason = "Popular for your kind of outing"
    upstream = ("tags",)

    @classmethod
    def fit(cls, config: TopTagConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        return {name: upstream["tags"][name] for name in ("names", "has", "overall", "index")}

    def recall(self, batch: Batch) -> Lists:
        preferences = _compute_preferences(batch, self.model, self.config.decay)
        strongest = preferences * (preferences == preferences.max(axis=1, keepdims=True, initial=0))
        return look_up_themes(np.sign(strongest), batch.city, self.model["index"])

    def summary(self, catalogue: Catalogue) -> Summary:
        city, tag = split_key(self.model["index"]["keys"])
        labels = {
            "city": catalogue.vocabularies["city"].decode(city),
            "tag": _decode_tags(self.model, tag),
        }
        return summarise_keyed_lists(self.model["index"], labels, catalogue)
