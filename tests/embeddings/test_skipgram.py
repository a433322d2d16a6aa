import numpy as np
import pytest

from travel_dagster.embeddings.kernel import Corpus, Negatives, Terms, train_sentences
from travel_dagster.embeddings.listings import ListingVectorConfig
from travel_dagster.embeddings.skipgram import (
    SkipGramConfig,
    build_negative_pools,
    plan_epochs,
    train_skipgram,
)
from travel_dagster.errors import TravelError

NOISE, MARKET_NEGATIVE, BOOKED, RATE = 3, 4, 2, 0.05
TERMS = Terms(
    1, 2, 0.7, booked_weight=1.3, market_negatives=3, market_weight=0.4, rejection_weight=2.0
)


def make_corpus(sentences, booked=-1, rejected=False):
    starts = np.cumsum([0, *map(len, sentences)])
    flags = np.full(len(sentences), booked, np.int32), np.full(len(sentences), rejected)
    return Corpus(np.concatenate(sentences).astype(np.int32), starts, *flags)


def compute_objective(vectors, centre, contexts, rejected):
    def compute_log_sigmoid(sign, token):
        return -np.logaddexp(0, -sign * vectors[0, centre] @ vectors[1, token])

    if rejected:
        return sum(
            TERMS.rejection_weight * compute_log_sigmoid(-1, context) for context in contexts
        )
    return (
        sum(
            compute_log_sigmoid(1, c)
            + TERMS.negatives * TERMS.negative_weight * compute_log_sigmoid(-1, NOISE)
            for c in contexts
        )
        + TERMS.booked_weight * compute_log_sigmoid(1, BOOKED) * (centre != BOOKED)
        + TERMS.market_negatives * TERMS.market_weight * compute_log_sigmoid(-1, MARKET_NEGATIVE)
    )


def estimate_gradient(vectors, *arguments):
    perturbations = 1e-6 * np.eye(vectors.size).reshape(-1, *vectors.shape)
    slopes = [
        compute_objective(vectors + delta, *arguments)
        - compute_objective(vectors - delta, *arguments)
        for delta in perturbations
    ]
    return np.reshape(slopes, vectors.shape) / 2e-6


@pytest.mark.parametrize("dimensions", [5, 32])
@pytest.mark.parametrize("rejected", [False, True])
def test_each_step_is_the_gradient_of_the_objective(dimensions, rejected):
    """With one token in each pool and a window of one, the step is deterministic."""
    start = np.random.default_rng(0).normal(0, 0.6, (2, 5, dimensions)).astype(np.float32)
    expected = start.astype(float)
    for centre, contexts in {0: [1], 1: [0, 2], 2: [1]}.items():
        expected += RATE * estimate_gradient(expected, centre, contexts, rejected)

    trained = start.copy()
    corpus = make_corpus([[0, 1, 2]], -1 if rejected else BOOKED, rejected)
    pools = Negatives(
        np.int32([NOISE]),
        np.int32([MARKET_NEGATIVE]),
        np.zeros(5, int),
        np.full(5, int(not rejected)),
    )
    train_sentences(
        *trained,
        corpus,
        pools,
        TERMS,
        np.array([0]),
        np.float32([RATE]),
        np.uint64(1),
        (0,) * dimensions,
    )

    assert np.abs(trained - start).max() > 0.05
    np.testing.assert_allclose(trained, expected, atol=1e-5)


def test_negatives_follow_the_smoothed_counts_and_their_market():
    pools = build_negative_pools(np.array([16, 0, 256, 16, 16]), markets=np.array([1, 1, 0, 1, -1]))
    np.testing.assert_allclose(
        np.bincount(pools.noise) / len(pools.noise), np.array([1, 0, 8, 1, 1]) / 11, atol=0.01
    )
    markets = [
        pools.by_market[start:][:size].tolist() for start, size in zip(*pools[2:], strict=True)
    ]
    assert markets == [[0, 3], [0, 3], [2], [0, 3], []]


@pytest.fixture
def two_cliques():
    rng = np.random.default_rng(0)
    return make_corpus([rng.permutation(10)[:4] + 10 * (n % 2) for n in range(600)])


@pytest.mark.parametrize("threads", [1, 2])
def test_cooccurring_tokens_get_similar_vectors(two_cliques, threads):
    vectors, _ = train_skipgram(two_cliques, 20, SkipGramConfig(threads=threads))
    nearest = np.argsort(-vectors @ vectors.T, axis=1)[:, :10]
    assert (nearest // 10 == np.arange(20)[:, None] // 10).all()


def test_vectors_depend_on_the_seed_and_not_on_absent_tokens(two_cliques):
    config = ListingVectorConfig(epochs=2)
    vectors, _ = train_skipgram(two_cliques, 20, config, markets=np.arange(20) % 2)
    sparse_vectors, _ = train_skipgram(
        two_cliques._replace(tokens=two_cliques.tokens * 2),
        40,
        config,
        markets=np.arange(40) // 2 % 2,
    )
    assert np.array_equal(sparse_vectors[::2], vectors)
    assert not sparse_vectors[1::2].any()
    assert not np.array_equal(
        train_skipgram(two_cliques, 20, config, seed=1, markets=np.arange(20) % 2)[0], vectors
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (10, 0.025)),
        ({"max_steps": 12_000}, (5, 0.05)),
        ({"max_steps": 1}, (1, 0.125)),
        ({"max_steps": 1, "learning_rate": 0.2}, (1, 0.2)),
        ({"max_steps": 1, "epochs": 30}, (30, 0.025)),
    ],
)
def test_a_large_corpus_gets_fewer_epochs_and_a_higher_rate(two_cliques, settings, expected):
    assert plan_epochs(two_cliques, SkipGramConfig(**settings)) == expected


def test_the_rate_is_not_raised_for_a_few_tokens_that_occur_very_often():
    assert plan_epochs(make_corpus([np.arange(50_000) % 4]), SkipGramConfig(max_steps=1)) == (
        1,
        0.025,
    )


def test_divergence_is_reported(two_cliques):
    with pytest.raises(TravelError, match="learning_rate"):
        train_skipgram(two_cliques, 20, SkipGramConfig(learning_rate=50))
