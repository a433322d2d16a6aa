"""The TLDA paper's experiment: each traveller's last trip is held out.

That is the paper's split, not the global timeline: models see what other travellers did later.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from travel_dagster.core.blocks import select_top_in_blocks
from travel_dagster.core.intervals import compute_interval
from travel_dagster.core.summary import Chart, Summary
from travel_dagster.core.threads import limit_blas_threads, map_with_blas_limit
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.evaluation.trips import number_trips
from travel_dagster.lists import Lists
from travel_dagster.recall.item_rank import ItemRankConfig, compute_walk_scores, fit_item_rank
from travel_dagster.text.interests import Journeys, sum_weighted_vectors
from travel_dagster.text.tlda import (
    TldaSettings,
    compute_drifting_interests,
    fit_tlda,
    recommend_routes,
)
from travel_dagster.text.topics import (
    DEFAULT_TOPIC_COUNT,
    TopicSettings,
    build_item_texts,
    fit_topics,
)

SPLIT_NOTE = (
    "The paper's split holds out each traveller's last trip, "
    "so it cannot be compared with the leaderboard."
)
MIN_TRIPS = 3
MAX_TRAVELLERS = 5_000
CUTOFFS = (1, 5, 10, 20)
SWEEP_CUTOFF = 10
TOPIC_COUNTS = (10, 25, 50, 100)
NEIGHBOUR_COUNTS = (10, 20, 40, 70, 100)
_EMPTY_SUMMARY = Summary(
    pl.DataFrame(schema={"hit_rate": pl.Float64}),
    {"verdict": "Fewer than two travellers have made three trips."},
)


@dataclass(frozen=True)
class Split:
    training_orders: pl.DataFrame
    """The orders before each last trip."""
    test_routes: Lists
    """The routes of each last trip, in the order of the users."""
    eligible_count: int
    """The number of travellers with `MIN_TRIPS` trips, before sampling."""


def hold_out_last_trips(orders: pl.DataFrame, gap_days: float) -> Split:
    orders = number_trips(orders, gap_days).filter(pl.col("trips") >= MIN_TRIPS)
    users = orders["user"].unique().sort()
    orders = orders.filter(
        pl.col("user").is_in(users.gather_every(1 + len(users) // (MAX_TRAVELLERS + 1)).implode())
    )
    is_last_trip = pl.col("trip") == pl.col("trips")
    return Split(
        orders.filter(~is_last_trip),
        Journeys.from_orders(orders.filter(is_last_trip)).routes,
        len(users),
    )


class _Methods:
    """The compared methods. Each scores the routes of the training orders for every traveller."""

    def __init__(
        self, split: Split, catalogue: Catalogue, topics: TopicSettings, seed: int
    ) -> None:
        self.split, self.catalogue = split, catalogue
        self.journeys = Journeys.from_orders(split.training_orders)
        self.taken_routes = self.journeys.routes.with_scores(
            np.ones(len(self.journeys.routes.items))
        )
        self.routes = np.unique(self.journeys.item)
        texts = build_item_texts(catalogue.items[self.routes])

        def fit_shares(count: int | None) -> np.ndarray:
            fitted = fit_topics(texts, topics.model_copy(update={"topics": count}), seed).shares
            item_shares = np.zeros((catalogue.size, fitted.shape[1]), np.float32)
            item_shares[self.routes] = fitted
            return item_shares

        self.get_topic_shares = cache(fit_shares)

    def recommend_by_tlda(self, topics: int | None, settings: TldaSettings) -> Lists:
        model = fit_tlda(
            self.journeys, self.get_topic_shares(topics), self.catalogue.price, settings
        )
        return recommend_routes(
            self.journeys,
            compute_drifting_interests(self.journeys, model, settings),
            model,
            settings,
        )

    def recommend_by_lda(self, topics: int | None) -> Lists:
        shares = self.get_topic_shares(topics)
        interests, routes = sum_weighted_vectors(self.journeys.routes, shares), shares[self.routes]
        routes = routes / np.maximum(np.linalg.norm(routes, axis=1, keepdims=True), 1e-9)
        tiebreak = self.catalogue.tiebreak
        with limit_blas_threads():
            return select_top_in_blocks(
                lambda rows: interests[rows] @ routes.T,
                len(interests),
                self.routes,
                self._list_length,
                tiebreak,
            )

    def recommend_by_user_cf(self, neighbours: int) -> Lists:
        from scipy.sparse import csr_array

        taken_routes, travellers = (
            self.taken_routes,
            np.arange(len(self.taken_routes), dtype=np.int32),
        )
        unit_rows = csr_array(
            (
                np.diff(taken_routes.offsets)[taken_routes.rows] ** -0.5,
                taken_routes.items,
                taken_routes.offsets,
            )
        )
        similar_users = select_top_in_blocks(
            lambda rows: (unit_rows[rows] @ unit_rows.T).toarray(),
            len(taken_routes),
            travellers,
            neighbours + 1,
            travellers,
        )
        return (
            similar_users.filter_entries(similar_users.items != similar_users.rows).select_top(
                neighbours, travellers
            )
            @ taken_routes
        )

    def recommend_by_item_rank(self, config: ItemRankConfig) -> Lists:
        return compute_walk_scores(
            self.taken_routes,
            fit_item_rank(self.split.training_orders, config, self.catalogue.tiebreak),
        )

    def recommend_best_sellers(self) -> Lists:
        sales = np.bincount(self.taken_routes.items)[self.routes]
        ranked = Lists.from_sorted_entries(
            np.zeros(len(sales), int), self.routes, sales, 1
        ).select_top(self._list_length, self.catalogue.tiebreak)
        return ranked.select_rows(np.zeros(len(self.taken_routes), int))

    def compute_hit_ranks(self, lists: Lists) -> np.ndarray:
        """Return the rank, from 1, of each list's first test route among the untaken routes.

        A list without a test route gets infinity.
        """
        lists = lists.filter_entries(
            self.taken_routes.look_up_scores(lists.rows, lists.items) == 0
        ).select_top(max(CUTOFFS), self.catalogue.tiebreak)
        hits = np.flatnonzero(self.split.test_routes.look_up_scores(lists.rows, lists.items))
        ranks = np.full(len(lists), np.inf)
        np.minimum.at(ranks, lists.rows[hits], hits - lists.offsets[lists.rows[hits]] + 1)
        return ranks

    @property
    def _list_length(self) -> int:
        return max(CUTOFFS) + int(np.diff(self.taken_routes.offsets).max())


class RouteExperiment:
    def __init__(
        self,
        data: Dataset,
        topics: TopicSettings,
        tlda: TldaSettings,
        item_rank: ItemRankConfig,
        seed: int,
    ) -> None:
        self.topics, self.tlda, self.item_rank = topics.topics, tlda, item_rank
        self.methods = _Methods(
            hold_out_last_trips(data.orders, tlda.trip_gap_days), data.catalogue, topics, seed
        )

    @property
    def _sample_figures(self) -> dict[str, int]:
        return {
            "travellers": len(self.methods.taken_routes),
            "sampled from": self.methods.split.eligible_count,
        }

    def compare_methods(self) -> Summary:
        """Return each method's hit rate at each of `CUTOFFS`."""
        methods = self.methods
        if len(methods.taken_routes) < 2:
            return _EMPTY_SUMMARY
        lists = {
            "TLDA": methods.recommend_by_tlda(self.topics, self.tlda),
            "LDA": methods.recommend_by_lda(self.topics),
            "UserCF": methods.recommend_by_user_cf(self.tlda.neighbours),
            "ItemRank": methods.recommend_by_item_rank(self.item_rank),
            "best sellers": methods.recommend_best_sellers(),
        }
        ranks = {name: methods.compute_hit_ranks(result) for name, result in lists.items()}
        table = pl.DataFrame(
            {"method": name, "k": k, **_compare_hits(ranks[name] <= k, ranks["TLDA"] <= k)}
            for name in ranks
            for k in CUTOFFS
        )
        is_reachable = np.isfinite(methods.compute_hit_ranks(methods.split.test_routes))
        rates = table.filter(k=SWEEP_CUTOFF).sort("hit_rate", descending=True, maintain_order=True)
        order = ", ".join(
            f"{name} {rate:.3f}" for name, rate in rates.select("method", "hit_rate").iter_rows()
        )
        figures: dict[str, float | int | str] = {
            "verdict": f"Hit rate at {SWEEP_CUTOFF}: {order}.",
            "split": SPLIT_NOTE,
            **self._sample_figures,
            "routes": len(methods.routes),
            "share of last trips with an untaken route": round(float(is_reachable.mean()), 3),
            "share of travellers with a TLDA list": round(
                float((np.diff(lists["TLDA"].offsets) > 0).mean()), 3
            ),
        }
        title = "Precision coverage (hit rate) on the paper's split"
        return Summary(table, figures, Chart("lines", title, table, "k", "hit_rate", "method"))

    def sweep_settings(self) -> Summary:
        """Return TLDA's hit rate for each of `TOPIC_COUNTS` and `NEIGHBOUR_COUNTS`."""
        methods = self.methods
        if len(methods.taken_routes) < 2:
            return _EMPTY_SUMMARY

        def compute_hits(
            topics: int | None = self.topics, neighbours: int = self.tlda.neighbours
        ) -> np.ndarray:
            lists = methods.recommend_by_tlda(
                topics, self.tlda.model_copy(update={"neighbours": neighbours})
            )
            return methods.compute_hit_ranks(lists) <= SWEEP_CUTOFF

        counts = [
            count
            for count in TOPIC_COUNTS
            if count <= max(DEFAULT_TOPIC_COUNT, len(methods.routes) / 10)
        ]
        fitted = map_with_blas_limit(methods.get_topic_shares, counts)
        supported = [
            count for count, shares in zip(counts, fitted, strict=True) if shares.shape[1] == count
        ]
        trials = [("topics", count) for count in supported] + [
            ("neighbours", count) for count in NEIGHBOUR_COUNTS
        ]
        configured_hits = compute_hits()
        trial_hits = map_with_blas_limit(lambda trial: compute_hits(**dict([trial])), trials)
        table = pl.DataFrame(
            {"setting": setting, "value": value, **_compare_hits(result, configured_hits)}
            for (setting, value), result in zip(trials, trial_hits, strict=True)
        )
        chart = Chart(
            "lines", f"TLDA's hit rate at {SWEEP_CUTOFF}", table, "value", "hit_rate", "setting"
        )
        return Summary(table, {"split": SPLIT_NOTE, **self._sample_figures}, chart)


def _compare_hits(hits: np.ndarray, tlda_hits: np.ndarray) -> dict[str, float]:
    """Return the rate of `hits`, and its paired difference from `tlda_hits` with an interval."""
    interval = compute_interval(hits.astype(float) - tlda_hits, np.arange(len(hits)))
    return {
        "hit_rate": hits.mean(),
        "minus_tlda": interval.mean,
        "low": interval.low,
        "high": interval.high,
    }
