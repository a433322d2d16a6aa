"""What the models found in the catalogue: topics, tags, similar items and categories."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.config.plan import Plan
from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.store.artifact import Artifact

EXAMPLE_COUNT = 3
MAP_ANCHOR_COUNT = 8
NAME = pl.coalesce("name", "item_id")


def list_finding_inputs(plan: Plan) -> list[str]:
    sources = [name for name in ("topics", "tags", "similar_listings") if name in plan.sources]
    return sources + ["categories"] * plan.has("items.name", "items.category")


def summarise_findings(assets: Mapping[str, Any]) -> dict[str, Summary]:
    """Return a summary by asset name, for each of the `list_finding_inputs` that has content."""
    catalogue = assets["dataset"].catalogue
    names = catalogue.items.select(NAME).to_series()
    findings = {}
    if "topics" in assets and assets["topics"]["table"].height:
        findings["topics"] = _summarise_topics(assets["topics"], names)
    if "tags" in assets and assets["tags"]["evidence"].height:
        findings["tags"] = _summarise_tags(assets["tags"], names)
    if "listing_map" in assets and assets["listing_map"]["chart"]:
        chart = Chart(**assets["listing_map"]["chart"])
        findings["listing_map"] = _summarise_map(chart, assets["similar_listings"], catalogue)
    if "categories" in assets:
        findings["categories"] = _summarise_categories(assets["categories"]["table"])
    return findings


def _summarise_topics(model: Artifact, names: pl.Series) -> Summary:
    shares = model["shares"]
    examples = [_select_examples(names, shares[:, topic]) for topic in range(shares.shape[1])]
    table = model["table"].with_columns(examples=pl.Series(examples))
    table = table.sort("items", "topic", descending=[True, False])
    figures: dict[str, Any] = {"described": int(shares.any(axis=1).sum())}
    return Summary(table.select("words", "items", "coherence", "examples"), figures)


def _summarise_tags(model: Artifact, names: pl.Series) -> Summary:
    evidence, has_tag = model["evidence"], model["has"]
    spread_counts = evidence.filter(rule="spread").group_by("tag").len("from text")
    table = pl.DataFrame(
        {
            "tag": model["names"],
            "items": has_tag.sum(axis=0).astype(np.int64),
            "examples": [_select_examples(names, column * model["appeal"]) for column in has_tag.T],
        }
    )
    table = table.join(spread_counts, on="tag", how="left").join(model["record"], "tag", "left")
    table = table.filter(pl.col("items") > 0).sort("items", "tag", descending=[True, False])
    columns = table.select(
        "tag",
        "items",
        pl.col("from text").fill_null(0),
        precision="held_out_precision",
        recall="held_out_recall",
        examples="examples",
    )
    return Summary(columns, {"tagged": int(has_tag.any(axis=1).sum()), "items": len(has_tag)})


def _summarise_map(chart: Chart, model: Artifact, catalogue: Catalogue) -> Summary:
    """Label some much-viewed items of `chart`, and list the nearest neighbours of each."""
    points, names = chart.data, catalogue.items.select(NAME).to_series()
    most_viewed = points.head(max(points.height // 3, MAP_ANCHOR_COUNT))
    anchor_rows = _select_distant_rows(most_viewed.select(chart.x, chart.y).to_numpy())
    anchor_items = catalogue.ids.encode(most_viewed["item_id"][anchor_rows].to_list())
    neighbours = model["neighbours"].select_rows(anchor_items)
    neighbours = neighbours.filter_entries(neighbours.items != anchor_items[neighbours.rows])
    neighbours = neighbours.select_top(EXAMPLE_COUNT, catalogue.tiebreak)
    descriptions: list[list[str]] = [[] for _ in anchor_items]
    for row, item, cosine in zip(neighbours.rows, neighbours.items, neighbours.scores, strict=True):
        descriptions[row].append(f"{names[int(item)]} ({cosine:.2f})")
    table = pl.DataFrame(
        {"item": names[anchor_items], "nearest neighbours": list(map(" · ".join, descriptions))}
    )
    labels = dict(zip(catalogue.ids.decode(anchor_items), table["item"], strict=True))
    points = points.with_columns(label=pl.col("item_id").replace_strict(labels, default=None))
    labelled = Chart("points", chart.title, points, chart.x, chart.y, chart.series, label="label")
    return Summary(table, {"shown": points.height}, labelled)


def _select_distant_rows(positions: np.ndarray) -> list[int]:
    """Return row 0, then each time the row of `positions` farthest from those selected so far."""
    rows = [0]
    while len(rows) < min(MAP_ANCHOR_COUNT, len(positions)):
        distances = np.linalg.norm(positions[:, None] - positions[rows], axis=2)
        rows.append(int(distances.min(axis=1).argmax()))
    return rows


def _summarise_categories(items: pl.DataFrame) -> Summary:
    predicted = items.filter("category_predicted").sort(
        "category_confidence", "item_id", descending=[True, False]
    )
    table = predicted.group_by("category", maintain_order=True).agg(
        items=pl.len(),
        confidence=pl.col("category_confidence").median(),
        examples=NAME.head(EXAMPLE_COUNT).str.join(" · "),
    )
    figures: dict[str, Any] = {
        "items": items.height,
        "missing": predicted.height + items["category"].null_count(),
        "predicted": predicted.height,
    }
    return Summary(table.sort("items", descending=True, maintain_order=True), figures)


def _select_examples(names: pl.Series, scores: np.ndarray) -> str:
    """Return the names of the items with the highest `scores` above 0."""
    items = np.argsort(-scores, kind="stable")[:EXAMPLE_COUNT]
    return " · ".join(names[items[scores[items] > 0]])
