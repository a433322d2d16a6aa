import numpy as np
import polars as pl

from benchmarks.skipgram import train_with_gensim, train_with_kernel
from tests.world import build_dataset, get_simulated_dataset
from travel_dagster.core.intervals import compute_interval
from travel_dagster.embeddings.booked_rank import (
    BookedRankTest,
    evaluate_variants,
    list_clicks_before_bookings,
    rank_booked_listings,
    summarise_variant_ranks,
)
from travel_dagster.embeddings.kernel import Corpus
from travel_dagster.embeddings.listings import ListingVectorConfig
from travel_dagster.embeddings.sessions import SessionConfig, Sessions
from travel_dagster.embeddings.skipgram import SkipGramConfig


def test_clicks_are_counted_back_from_the_booking():
    corpus = Corpus(
        np.array([5, 6, 1, 3, 2, 3]), np.array([0, 2, 6]), np.array([-1, 3]), np.zeros(2, bool)
    )
    assert list_clicks_before_bookings(Sessions(corpus, np.array([8, 9]), 30)).rows() == [
        (9, 1, 3, 3),
        (9, 2, 3, 1),
    ]


def test_ranks_match_a_worked_example():
    angles = np.radians([0, 10, 20, 30, 1, 0])
    vectors = np.column_stack([np.cos(angles), np.sin(angles)])
    vectors[5] = 0
    markets = np.array([0, 0, 0, 0, 1, 0])
    clicks = pl.DataFrame({"clicked": [0, 0, 0, 5], "booked": [1, 3, 4, 1]})
    assert rank_booked_listings(clicks, vectors, markets, np.ones(6, bool)).tolist() == [
        1,
        3,
        1,
        2.5,
    ]


def test_with_the_extra_terms_off_the_kernel_ranks_as_well_as_gensim(marketplace):
    test = BookedRankTest(marketplace, SessionConfig(), seed=0)
    arguments = test.sessions.corpus, test.past.catalogue.size, SkipGramConfig(), 0
    kernel_ranks, gensim_ranks = (
        test.compute_ranks(trainer(*arguments)[0])
        for trainer in (train_with_kernel, train_with_gensim)
    )
    difference = compute_interval(kernel_ranks - gensim_ranks, test.clicks["user"])
    assert difference.low < 0
    assert difference.high - difference.mean < 0.05 * gensim_ranks.mean()


def test_the_extra_terms_improve_the_mean_rank(marketplace):
    summary = summarise_variant_ranks(evaluate_variants(marketplace, ListingVectorConfig(), seed=0))
    baseline, plain, _, full = summary.table.rows(named=True)
    assert summary.table["vectors"].to_list() == [
        "chance",
        "plain",
        "+ booked context",
        "+ market negatives",
    ]
    assert full["mean_rank"] < plain["mean_rank"] < 0.6 * baseline["mean_rank"]
    assert full["change"] + full["change_margin"] < 0
    assert set(summary.chart.data["vectors"]) == set(summary.table["vectors"])


def test_a_log_without_booked_sessions_has_an_empty_result():
    summary = summarise_variant_ranks(
        evaluate_variants(build_dataset([("u", "a", 0, "view")]), ListingVectorConfig(), seed=0)
    )
    assert summary.table.is_empty() and summary.chart is None


def test_the_summary_reports_the_sample_of_clicks(marketplace):
    figures = summarise_variant_ranks(
        evaluate_variants(marketplace, ListingVectorConfig(epochs=1, max_judged_clicks=200), 0)
    ).figures
    assert 100 < figures["clicks judged"] < 300 < figures["clicks sampled from (max_judged_clicks)"]


def test_an_empty_log_has_an_empty_result():
    data = get_simulated_dataset()
    summary = summarise_variant_ranks(
        evaluate_variants(data.until(data.events["time"][0]), ListingVectorConfig(), 0)
    )
    assert summary.table.is_empty() and "nothing to rank" in summary.figures["verdict"]
