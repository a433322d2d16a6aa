"""The paper's offline test: the booked listing's rank by similarity to an earlier click."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from travel_dagster.core.blocks import MAX_BLOCK_SCORES
from travel_dagster.core.intervals import compute_interval
from travel_dagster.core.summary import Chart, Summary
from travel_dagster.core.threads import map_with_blas_limit
from travel_dagster.dataset.clock import SECOND
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.embeddings.listings import ListingVectorConfig, train_listing_vectors
from travel_dagster.embeddings.sessions import (
    SessionConfig,
    Sessions,
    select_session_steps,
    split_into_sessions,
)
from travel_dagster.lists import take

TRAINING_SHARE = 0.8
TARGET_EVENT_COUNT = 100_000
MAX_CLICKS_BEFORE = 17
MIN_CLICKS_PER_POINT = 10
RANDOM_BASELINE, WITH_MARKETS = "chance", "+ market negatives"
VARIANTS: dict[str, dict[str, float]] = {
    "plain": {"booked_weight": 0.0, "market_negatives": 0},
    "+ booked context": {"market_negatives": 0},
    WITH_MARKETS: {},
}


def list_clicks_before_bookings(sessions: Sessions) -> pl.DataFrame:
    """Return user, clicked, booked and clicks_before for each click in a booked session.

    Clicks on the booked listing itself are excluded.
    """
    corpus = sessions.corpus
    session = np.repeat(np.arange(len(corpus.booked)), np.diff(corpus.starts))
    clicks = pl.DataFrame(
        {
            "user": sessions.user[session],
            "clicked": corpus.tokens,
            "booked": corpus.booked[session],
            "clicks_before": corpus.starts[session + 1] - 1 - np.arange(len(session)),
        }
    )
    booked = pl.col("booked")
    return clicks.filter(
        booked >= 0, booked != pl.col("clicked"), pl.col("clicks_before") <= MAX_CLICKS_BEFORE
    )


def rank_booked_listings(
    clicks: pl.DataFrame, vectors: np.ndarray, markets: np.ndarray, exists: np.ndarray
) -> np.ndarray:
    """Return each booked listing's rank in its market by cosine to the clicked listing.

    Only listings for which `exists` is true are ranked. Ties get their mean rank, so a listing
    without a vector is kept and ranks as it would at random.
    """
    clicked, booked = clicks["clicked"].to_numpy(), clicks["booked"].to_numpy()
    ranks = np.empty(len(clicked))
    for market in np.unique(markets[booked]):
        listings = np.flatnonzero(exists & (markets == market))
        rows = np.flatnonzero(markets[booked] == market)
        table, column = vectors[listings], np.full(len(markets), -1)
        column[listings] = np.arange(len(listings))
        for chunk in np.array_split(rows, 1 + len(rows) * len(listings) // MAX_BLOCK_SCORES):
            query = vectors[clicked[chunk]]
            cosines = query @ table.T
            booked_cosines = (query * vectors[booked[chunk]]).sum(axis=1, keepdims=True)
            for excluded in (column[clicked[chunk]], column[booked[chunk]]):
                cosines[excluded >= 0, excluded[excluded >= 0]] = np.nan
            greater_count = np.count_nonzero(cosines > booked_cosines, axis=1)
            tie_count = np.count_nonzero(cosines == booked_cosines, axis=1)
            ranks[chunk] = 1 + greater_count + tie_count / 2
    return ranks


class BookedRankTest:
    """A split of `data`: sessions from the first 80%, and test clicks from the rest."""

    def __init__(self, data: Dataset, config: SessionConfig, seed: int) -> None:
        times = data.events["time"]
        cut = times[int(TRAINING_SHARE * len(times))] if len(times) else 0
        self.markets, self.past = data.catalogue.city, data.until(cut)
        self.sessions = split_into_sessions(select_session_steps(self.past), config, seed)
        same_gap = config.model_copy(update={"session_gap_minutes": self.sessions.gap_minutes})
        test_steps = select_session_steps(data).filter(pl.col("second") >= cut / SECOND)
        self.clicks = list_clicks_before_bookings(split_into_sessions(test_steps, same_gap, seed))

    def compute_ranks(self, vectors: np.ndarray) -> np.ndarray:
        """Return the rank for each test click. `vectors` has a row per item before the cut."""
        items = np.arange(len(self.markets))
        return rank_booked_listings(
            self.clicks, take(vectors, items, 0), self.markets, items < len(vectors)
        )


@dataclass(frozen=True)
class VariantRanks:
    ranks: pl.DataFrame
    """The test clicks, with a rank column for the random baseline and for each variant."""
    sample: dict[str, float]
    """Figures on the share of the log that was sampled."""


def evaluate_variants(data: Dataset, config: ListingVectorConfig, seed: int) -> VariantRanks:
    """Train each of `VARIANTS` on the busiest cities of `data`, and rank the test clicks."""
    cities = _select_busiest_cities(data)
    test = BookedRankTest(cities, config, seed)
    sample = {
        "clicks sampled from (max_judged_clicks)": test.clicks.height,
        "share of events used (the busiest cities)": cities.events.height
        / max(data.events.height, 1),
    }
    stride = max(1, math.ceil(test.clicks.height / config.max_judged_clicks))
    test.clicks = test.clicks.filter(pl.col("user").rle_id() % stride == 0)
    catalogue = test.past.catalogue
    names = [name for name in VARIANTS if name != WITH_MARKETS or (catalogue.city >= 0).any()]

    def evaluate_variant(name: str) -> np.ndarray:
        variant = config.model_copy(update=VARIANTS[name])
        return test.compute_ranks(train_listing_vectors(test.sessions, catalogue, variant, seed))

    random_ranks = test.compute_ranks(np.zeros((catalogue.size, 1)))
    rank_table = pl.DataFrame(
        [random_ranks, *map_with_blas_limit(evaluate_variant, names)],
        [RANDOM_BASELINE, *names],
        orient="col",
    )
    return VariantRanks(test.clicks.hstack(rank_table), sample)


def _select_busiest_cities(data: Dataset) -> Dataset:
    """Limit `data` to about `TARGET_EVENT_COUNT` events, keeping whole cities."""
    cities = data.events.group_by("city").len().sort("len", "city", descending=[True, False])
    selected = cities.filter(pl.col("len").cum_sum() - pl.col("len") < TARGET_EVENT_COUNT)["city"]
    if len(selected) == cities.height:
        return data
    return replace(data, events=data.events.filter(pl.col("city").is_in(selected.implode())))


def _compute_mean_and_margin(values: pl.Series, users: pl.Series) -> tuple[float, float]:
    interval = compute_interval(values.to_numpy(), users)
    return interval.mean, interval.high - interval.mean


def summarise_variant_ranks(result: VariantRanks) -> Summary:
    """Return each variant's mean rank and paired change, with curves by clicks before booking."""
    ranks = result.ranks
    names = [name for name in (RANDOM_BASELINE, *VARIANTS) if name in ranks.columns]
    rows, users = [], ranks["user"]
    for previous, name in zip([None, *names], names if ranks.height else [], strict=False):
        change: tuple[float | None, float | None] = (None, None)
        if previous:
            change = _compute_mean_and_margin(ranks[name] - ranks[previous], users)
        rows.append((name, *_compute_mean_and_margin(ranks[name], users), *change))
    schema = {
        "vectors": str,
        "mean_rank": float,
        "margin": float,
        "change": float,
        "change_margin": float,
    }
    plotted = ranks.filter(pl.len().over("clicks_before") >= MIN_CLICKS_PER_POINT)
    curves = (
        plotted.group_by("clicks_before")
        .agg(pl.mean(*names))
        .sort("clicks_before")
        .unpivot(index="clicks_before", variable_name="vectors", value_name="mean_rank")
    )
    verdict = "No test session views one listing and books another, so there is nothing to rank."
    if rows:
        verdict = (
            f"The booked listing's mean rank is {rows[-1][1]:,.1f}, "
            f"against {rows[0][1]:,.1f} by chance."
        )
    title = "Rank of the booked listing by similarity to an earlier click (lower is better)"
    return Summary(
        pl.DataFrame(rows, schema, orient="row"),
        {
            "verdict": verdict,
            "clicks judged": ranks.height,
            "users": ranks["user"].n_unique(),
            **result.sample,
        },
        Chart("lines", title, curves, "clicks_before", "mean_rank", series="vectors")
        if curves.height
        else None,
    )
