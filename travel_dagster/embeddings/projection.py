"""A two-dimensional projection of the listing vectors."""

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.catalogue import Catalogue

MIN_POINTS, MAX_POINTS = 4, 600
MAX_COLOURS = 8


def map_listings(
    vectors: np.ndarray, clicks: np.ndarray, catalogue: Catalogue, seed: int
) -> Summary:
    """Project the most clicked listings with t-SNE, coloured by city or else by category."""
    items = np.argsort(-clicks, kind="stable")[: min(MAX_POINTS, np.count_nonzero(clicks))]
    if len(items) < MIN_POINTS:
        return Summary(catalogue.describe_items(items[:0]), {"listings shown": 0})
    from sklearn.manifold import TSNE

    tsne = TSNE(perplexity=min(20, len(items) / 3), max_iter=400, random_state=seed)
    with threadpool_limits(1):  # the result depends on the thread count
        x, y = tsne.fit_transform(vectors[items]).T
    rows = catalogue.items[items]
    colour_column = next(
        (name for name in ("city", "category") if rows[name].drop_nulls().n_unique() > 1), None
    )
    points = catalogue.describe_items(items).with_columns(x=pl.Series(x), y=pl.Series(y))
    if colour_column:
        common = (
            rows[colour_column]
            .drop_nulls()
            .value_counts()
            .sort("count", colour_column, descending=True)[colour_column]
        )
        label = pl.when(pl.col(colour_column).is_in(common.head(MAX_COLOURS).implode())).then(
            colour_column
        )
        points = points.hstack(rows.select(label.otherwise(pl.lit("other"))))
    chart = Chart(
        "points",
        "Listings that are viewed together lie together",
        points,
        "x",
        "y",
        series=colour_column,
    )
    return Summary(points, {"listings shown": len(items)}, chart)
