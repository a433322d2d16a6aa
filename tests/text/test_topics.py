from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from tests.world import build_batch
from travel_dagster.evaluation.route_experiment import RouteExperiment, hold_out_last_trips
from travel_dagster.evaluation.trips import summarise_travel_profile, summarise_trip_stages
from travel_dagster.lists import Lists
from travel_dagster.recall.item_rank import ItemRankConfig, compute_walk_scores, fit_item_rank
from travel_dagster.recall.topics import Topics, TopicsConfig
from travel_dagster.text.interests import Journeys, cluster_stages
from travel_dagster.text.lda import fit_lda, infer_topics
from travel_dagster.text.tlda import (
    TldaSettings,
    compute_drifting_interests,
    encode_profiles,
    find_neighbours,
    fit_tlda,
    get_age_band,
    recommend_routes,
)
from travel_dagster.text.topics import (
    TopicSettings,
    build_item_texts,
    compute_coherence,
    fit_topics,
)
from travel_dagster.text.word_counts import count_words


@pytest.fixture(scope="module")
def topics(demo):
    return Topics(TopicsConfig(), Topics.fit(TopicsConfig(), demo, 0))


def test_topics_recover_the_categories_and_are_reproducible(demo, topics):
    shares = topics.model["shares"]
    counts = (
        demo.items.with_columns(topic=shares.argmax(axis=1))
        .drop_nulls("category")
        .group_by("topic", "category")
        .len()
    )
    assert (
        counts.group_by("topic").agg(pl.col("len").max())["len"].sum() > 0.7 * counts["len"].sum()
    )
    assert shares.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert np.array_equal(
        fit_topics(build_item_texts(demo.items), TopicSettings(), 0).shares, shares
    )


@pytest.mark.parametrize(
    "texts", [[], [None], ["lake"], ["lake", "lake"], ["lake", "lake", "hill", "wood", None]]
)
def test_tiny_catalogues(texts):
    topics = fit_topics(pl.Series(texts, dtype=pl.String), TopicSettings(topics=50), 0)
    assert topics.shares.shape == (len(texts), int("hill" in texts))


def test_inference_matches_gensim_and_depends_on_no_other_text(demo):
    from gensim.matutils import Sparse2Corpus

    counts, _ = count_words(build_item_texts(demo.items).head(150), 2)
    lda = fit_lda(counts, 6, alpha=0.2, beta=0.01, passes=2, seed=0)
    posterior, word_counts = infer_topics(lda, counts)
    lda.random_state = SimpleNamespace(gamma=lambda shape, scale, size: np.ones(size))
    lda.gamma_threshold = 0
    expected = lda.inference(
        list(Sparse2Corpus(counts, documents_columns=False)), collect_sstats=True
    )
    np.testing.assert_allclose(posterior, expected[0], atol=0.01)
    np.testing.assert_allclose(word_counts, expected[1], atol=0.01)
    assert np.array_equal(infer_topics(lda, counts[7:8])[0], posterior[7:8])


def test_coherence_ranges_from_minus_one_to_one():
    columns = {-1: [0, 0, 1, 1], 0: [1, 0, 1, 0], 1: [1, 1, 0, 0]}
    for expected, column in columns.items():
        assert compute_coherence(np.array([[1, 1, 0, 0], column], bool).T) == pytest.approx(
            expected
        )


@pytest.mark.parametrize(
    ("days", "stages"),
    [
        ([5], [1]),
        ([0, 100, 104, 108, 200], [1, 2, 2, 2, 3]),
        (
            [0, 9, 18, 27],
            [1, 2, 2, 3],
        ),  # the middle merges first, which moves its centre out of the ends' window
    ],
)
def test_stages(days, stages):
    actual = cluster_stages(
        np.array([0, len(days), 2 * len(days)]), np.array(days * 2, float), 10.0
    )
    assert actual.tolist() == stages * 2


def test_the_window_is_the_mean_gap_between_trips(make_dataset):
    journeys = Journeys.from_orders(
        make_dataset(
            [("u", "a", 0), ("u", "b", 1), ("u", "c", 30), ("v", "a", 5), ("v", "b", 65)]
        ).orders
    )
    assert journeys.compute_mean_trip_gap(2) == 45


def test_later_stages_weigh_more_and_weights_sum_to_one(make_dataset):
    orders = [("u", "a", 0), ("u", "b", 100), ("u", "c", 200), ("u", "d", 201), ("v", "a", 1)]
    journeys = Journeys.from_orders(make_dataset(orders).orders)
    interests = journeys.compute_interests(
        journeys.assign_stages(2, 30), np.eye(4, dtype=np.float32)
    )
    assert interests == pytest.approx(np.array([[1 / 6, 2 / 6, 3 / 12, 3 / 12], [1, 0, 0, 0]]))
    table = summarise_trip_stages(make_dataset(orders), TldaSettings(window_days=30)).table
    assert table.filter(user_id="u").select("trip", "stage", "stage_weight").row(-1) == (3, 3, 0.5)


def test_profiles(make_dataset):
    assert get_age_band(np.array([18, 19, 25, 26, 35, 60, 61])).tolist() == [0, 1, 1, 2, 2, 4, 5]
    users = {"user_id": ["u", "v"], "age": [26.0, None]}
    journeys = Journeys.from_orders(
        make_dataset([("u", "a", -40), ("u", "b", 120), ("v", "c", 280)], users=users).orders
    )
    winter, summer, thirties, cheapest, priciest = (1 << bit for bit in (0, 2, 6, 10, 16))
    actual = encode_profiles(journeys, np.array([100, 3001, np.nan]), TldaSettings())
    assert actual.tolist() == [winter | summer | thirties | cheapest | priciest, winter]


def test_neighbours_match_an_exhaustive_search(demo, topics):
    journeys, settings = Journeys.from_orders(demo.orders), TldaSettings()
    model = fit_tlda(journeys, topics.model["shares"], demo.catalogue.price, settings)
    interests, bits = (
        compute_drifting_interests(journeys, model, settings),
        encode_profiles(journeys, model["prices"], settings),
    )
    actual = find_neighbours(journeys, interests, model, settings)
    pool = model["interests"] / np.linalg.norm(model["interests"], axis=1, keepdims=True)
    for row in range(0, len(journeys), 37):
        distance = np.bitwise_count(bits[row] ^ model["profiles"]).repeat(
            np.diff(model["profile_offsets"])
        )
        distances = np.where(
            model["users"] == journeys.user[row], np.inf, 2.0 * distance - pool @ interests[row]
        )
        assert distances[list(actual.row(row))] == pytest.approx(np.sort(distances)[:40], abs=1e-5)


def test_candidates_come_from_those_who_shared_a_route_in_the_same_month(make_dataset):
    year_later, other_month = (
        [("v", "a", 366), ("v", "b", 500), ("v", "c", 600)],
        [("w", "a", 60), ("w", "d", 200)],
    )
    journeys = Journeys.from_orders(make_dataset([("u", "a", 0), *year_later, *other_month]).orders)
    shares, settings = (
        np.array([[1, 0], [0.6, 0.8], [0.8, 0.6], [1, 0]], np.float32),
        TldaSettings(),
    )
    model = fit_tlda(journeys, shares, np.full(4, np.nan), settings)
    routes = recommend_routes(
        journeys, compute_drifting_interests(journeys, model, settings), model, settings
    )
    assert routes.row(0) == pytest.approx({1: 0.6, 2: 0.8})


def test_item_rank_matches_power_iteration(make_dataset):
    rng = np.random.default_rng(0)
    visited = rng.random((30, 8)) < 0.3
    data = make_dataset(
        [(f"u{user}", f"i{item}", 0) for user, item in zip(*np.nonzero(visited), strict=True)]
    )
    shared = visited.T.astype(float) @ visited * (1 - np.eye(8))
    ranks = restart = np.array([0.5, 0, 0, 0.5, 0, 0, 0, 0])
    for _ in range(200):
        ranks = 0.85 * (shared / shared.sum(axis=0)) @ ranks + 0.15 * restart
    seeds = Lists.from_sorted_entries(np.zeros(2, int), np.array([0, 3]), np.array([0.5, 0.5]), 1)
    model = fit_item_rank(data.visits, ItemRankConfig(), data.catalogue.tiebreak)
    assert compute_walk_scores(seeds, model).row(0) == pytest.approx(
        dict(enumerate(ranks)), rel=1e-4
    )

    small = fit_item_rank(data.visits, ItemRankConfig(graph_items=4), data.catalogue.tiebreak)
    excluded_item = np.setdiff1d(np.arange(8), small["core"])[:1]
    assert set(
        compute_walk_scores(
            Lists.from_sorted_entries(np.zeros(1, int), excluded_item, np.ones(1), 1), small
        ).items
    ) == set(small["core"])


def test_the_last_trip_of_frequent_travellers_is_held_out(make_dataset):
    frequent = [("u", "a", 0), ("u", "b", 50), ("u", "c", 100), ("u", "d", 101)]
    data = make_dataset([*frequent, ("v", "a", 0), ("v", "b", 1), ("v", "c", 50)])
    split = hold_out_last_trips(data.orders, 2)
    assert split.training_orders["item"].to_list() == [0, 1]
    assert (len(split.test_routes), list(split.test_routes.row(0))) == (1, [2, 3])
    by_trips = summarise_travel_profile(data, TldaSettings()).table.filter(
        measure="travellers by trips"
    )
    assert by_trips["count"].head(3).to_list() == [0, 1, 1]


def test_the_experiment_counts_hits(make_dataset):
    """The last routes of u and v are in the training data, and that of w is not."""
    paths = {"u": "abc", "v": "acb", "w": "dez"}
    orders = [
        (user, item, 40 * index) for user, path in paths.items() for index, item in enumerate(path)
    ]
    items = {
        "item_id": list("abcdez"),
        "description": ["lake boat", "lake", "boat", "snow ski", "ski", "snow"],
    }
    experiment = RouteExperiment(
        make_dataset(orders, items=items), TopicSettings(), TldaSettings(), ItemRankConfig(), 0
    )
    rates = dict(experiment.compare_methods().table.filter(k=5).select("method", "hit_rate").rows())
    assert rates == pytest.approx(
        dict.fromkeys(["TLDA", "LDA", "UserCF", "ItemRank", "best sellers"], 2 / 3)
    )
    assert experiment.sweep_settings().table["hit_rate"].to_list() == [2 / 3] * 5
    too_few = RouteExperiment(
        make_dataset(orders[:2], items=items), TopicSettings(), TldaSettings(), ItemRankConfig(), 0
    )
    assert too_few.compare_methods().table.is_empty()


def test_topic_recall_matches_the_users_topic_and_city(demo, topics):
    skiers = demo.visits.with_columns(
        category=demo.items["category"][demo.visits["item"]]
    ).group_by("user")
    user = (
        skiers.agg((pl.col("category") == "ski resort").all(ignore_nulls=False))
        .filter("category")["user"]
        .min()
    )
    actual = topics.recall(
        build_batch(demo, {"user_id": demo.vocabularies["user"].values[user], "city": "Beijing"})
    )
    top_items = demo.items[actual.select_top(2, demo.catalogue.tiebreak).items]
    assert set(top_items["category"].drop_nulls()) == {"ski resort"}
    assert set(demo.items["city"][actual.items]) == {"Beijing"}
