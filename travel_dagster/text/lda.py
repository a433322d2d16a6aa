"""Batch variational LDA: gensim's model, with the E-step compiled by Numba."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numba import njit

from travel_dagster.core.threads import limit_blas_threads

if TYPE_CHECKING:
    from gensim.models import LdaModel
    from scipy.sparse import csr_matrix

ITERATIONS = 10


def fit_lda(
    counts: "csr_matrix", topic_count: int, alpha: float, beta: float, passes: int, seed: int
) -> "LdaModel":
    """Fit `topic_count` topics to the text-by-word `counts`, with priors `alpha` and `beta`."""
    from gensim.models import LdaModel

    words = {word: str(word) for word in range(counts.shape[1])}
    lda = LdaModel(
        id2word=words,
        num_topics=topic_count,
        alpha=alpha,
        eta=beta,
        iterations=ITERATIONS,
        random_state=seed,
    )
    lda.state.sstats[:] = _initialise_with_nmf(counts, topic_count, seed)
    lda.sync_state()
    for _ in range(passes):  # `update` would keep most of the old state
        lda.state.sstats[:] = infer_topics(lda, counts)[1]
        lda.sync_state()
    return lda


def infer_topics(lda: "LdaModel", counts: "csr_matrix") -> tuple[np.ndarray, np.ndarray]:
    """Return each text's topic posterior and each topic's expected word counts.

    Unlike in `lda.inference`, every text starts from a uniform posterior, so its result does not
    depend on the other texts.
    """
    word_weights = np.ascontiguousarray(lda.expElogbeta.T)
    offsets, words = counts.indptr.astype(np.int64), counts.indices.astype(np.int32, copy=False)
    posterior, statistics = _run_e_step(
        offsets, words, counts.data, word_weights, lda.alpha, lda.iterations
    )
    return posterior, (statistics * word_weights).T


def _initialise_with_nmf(counts: "csr_matrix", topic_count: int, seed: int) -> np.ndarray:
    """Return initial word counts by topic. A random start needs tens of passes on short texts."""
    from sklearn.decomposition import NMF
    from sklearn.feature_extraction.text import TfidfTransformer

    nmf = NMF(topic_count, init="nndsvda", max_iter=30, tol=0, random_state=seed)
    tf_idf = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    with limit_blas_threads():
        components = nmf.fit(tf_idf).components_
    components = components + 0.01 * components.mean()
    return components / components.sum(axis=0) * np.asarray(counts.sum(axis=0))


@njit(inline="always")
def _compute_exp_digamma(x: float) -> float:
    """Return exp(ψ(x)) from the asymptotic series at x + 3 and ψ(x) = ψ(x + 1) − 1/x."""
    shifted = x + 2.5
    correction = 1 / x + (2 * x + 3) / ((x + 1) * (x + 2))
    if correction >= 30:  # negligible, and subnormal products would be slow
        return 0.0
    return (shifted + (1 / 24 - 37 / 5760 / shifted**2) / shifted) * math.exp(-correction)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _run_e_step(
    offsets: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    word_weights: np.ndarray,
    alpha: np.ndarray,
    iterations: int,
) -> tuple[np.ndarray, np.ndarray]:
    topic_count, epsilon = len(alpha), np.finfo(np.float32).eps
    posterior = np.ones((len(offsets) - 1, topic_count), np.float32)
    statistics = np.zeros_like(word_weights)
    topic_weights, topic_sums = np.empty(topic_count, np.float32), np.empty(topic_count, np.float32)
    for text in range(len(posterior)):
        for iteration in range(iterations + 1):
            scale = 1 / posterior[text].sum()
            for topic in range(topic_count):
                topic_weights[topic] = scale * _compute_exp_digamma(posterior[text, topic])
                topic_sums[topic] = 0
            for entry in range(offsets[text], offsets[text + 1]):
                word, probability = np.uint32(words[entry]), np.float32(0)
                for topic in range(topic_count):
                    probability += topic_weights[topic] * word_weights[word, topic]
                ratio = counts[entry] / (probability + epsilon)
                if iteration < iterations:
                    for topic in range(topic_count):
                        topic_sums[topic] += ratio * word_weights[word, topic]
                else:
                    for topic in range(topic_count):
                        statistics[word, topic] += ratio * topic_weights[topic]
            for topic in range(topic_count if iteration < iterations else 0):
                posterior[text, topic] = alpha[topic] + topic_weights[topic] * topic_sums[topic]
    return posterior, statistics
