"""Recall of the items that users view after a search."""

import numpy as np
import polars as pl
from pydantic import PositiveFloat, PositiveInt

from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue, find_sorted, get_column_array
from travel_dagster.dataset.clock import MINUTE
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.schema import Event
from travel_dagster.lists import Lists
from travel_dagster.recall.base import Source, SourceConfig, register
from travel_dagster.recall.baskets import Baskets
from travel_dagster.recall.similarity import compute_neighbours
from travel_dagster.recall.tables import pack_key, rank_by_key, split_key, summarise_keyed_lists
from travel_dagster.store.artifact import Artifact


class SearchCFConfig(SourceConfig):
    minutes: PositiveFloat = 10
    """A view within this many minutes of a search is attributed to it."""
    remembered_days: PositiveFloat = 7
    """A request without a query uses the user's searches of this many days, weighted by recency."""
    related_queries: PositiveInt | None = None
    """Also follow this many queries that the same users search for."""

    def needs(self) -> tuple[str, ...]:
        return ("events.query", "events.view")


@register("search_cf", SearchCFConfig, query_cf={"related_queries": 10, "in_default": False})
class SearchCF(Source[SearchCFConfig]):
    """A row is a place viewed soon after a query in a city, with the cosine between their users."""

    reason = "Viewed by people who searched as you did"

    @classmethod
    def fit(
        cls, config: SearchCFConfig, data: Dataset, seed: int, **upstream: Artifact
    ) -> Artifact:
        searches = data.of_kind(Event.search, "user", "time", "query", "city")
        searches = searches.filter(pl.col("query") >= 0)
        keyed_searches = searches.select(
            "user",
            "time",
            key=pack_key(get_column_array(searches, "query"), get_column_array(searches, "city")),
        )
        views = data.of_kind(Event.view, "user", "time", "item")
        attributed_views = views.join_asof(
            keyed_searches,
            on="time",
            by="user",
            tolerance=int(config.minutes * MINUTE),
            allow_exact_matches=False,
            check_sortedness=False,
        )
        pairs = (
            attributed_views.drop_nulls("key")
            .group_by("key", "item")
            .agg(shared_users=pl.col("user").n_unique())
            .join(keyed_searches.group_by("key").agg(searchers=pl.col("user").n_unique()), on="key")
            .join(views.group_by("item").agg(viewers=pl.col("user").n_unique()), on="item")
            .with_columns(
                cosine=pl.col("shared_users")
                / (pl.col("searchers").cast(pl.Float64) * pl.col("viewers")).sqrt()
            )
        )
        model = rank_by_key(
            get_column_array(pairs, "key"),
            get_column_array(pairs, "item"),
            get_column_array(pairs, "cosine"),
            data.catalogue,
        )
        if config.related_queries:
            queries = data.vocabularies["query"].table["value"]
            tiebreak = queries.rank("ordinal").cast(pl.Int32).to_numpy(writable=True)
            baskets = Baskets.from_events(searches, "query", len(queries), longest=200)
            related = compute_neighbours(baskets, "cosine", config.related_queries, tiebreak)
            query_codes = np.arange(len(queries))
            rows, related_codes = (
                np.append(related.rows, query_codes),
                np.append(related.items, query_codes),
            )
            model["related"] = Lists.from_entries(
                rows,
                related_codes,
                np.append(related.scores, np.ones(len(query_codes))),
                len(query_codes),
            )
        return model

    def recall(self, batch: Batch) -> Lists:
        history, (query_requests,) = batch.history, (batch.query >= 0).nonzero()
        is_recent = (history.query >= 0) & (history.age <= self.config.remembered_days)
        if not len(query_requests) and not np.count_nonzero(is_recent):
            return Lists.empty(len(batch))
        is_recent &= (history.kind == Event.search.value) & (batch.query[history.request] == -1)
        queries = Lists.from_entries(
            np.append(query_requests, history.request[is_recent]),
            np.append(batch.query[query_requests], history.query[is_recent]),
            np.append(np.ones(len(query_requests)), 1 / (1 + 24 * history.age[is_recent])),
            len(batch),
        )
        if "related" in self.model:
            queries = queries @ self.model["related"]
        rows = find_sorted(self.model["keys"], pack_key(queries.items, batch.city[queries.rows]))
        # Searches that were logged without a city serve every city.
        rows = np.where(
            rows >= 0, rows, find_sorted(self.model["keys"], pack_key(queries.items, -1))
        )
        return Lists(queries.offsets, rows.astype(np.int32), queries.scores) @ self.model["lists"]

    def summary(self, catalogue: Catalogue) -> Summary:
        query, city = split_key(self.model["keys"])
        queries = catalogue.vocabularies["query"]
        if "related" in self.model:
            related: Lists = self.model["related"]
            pairs = {
                "query": queries.decode(related.rows),
                "related": queries.decode(related.items),
            }
            table = pl.DataFrame({**pairs, "score": related.scores}).filter(
                pl.col("query") != pl.col("related")
            )
            return Summary(
                table.sort("query", "score", descending=[False, True]), {"pairs": table.height}
            )
        labels = {
            "query": queries.decode(query),
            "city": catalogue.vocabularies["city"].decode(city),
        }
        return summarise_keyed_lists(self.model, labels, catalogue)
