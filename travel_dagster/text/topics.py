"""LDA topics of descriptions."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from pydantic import Field, PositiveFloat, PositiveInt

from travel_dagster.core.settings import Settings
from travel_dagster.text.lda import fit_lda, infer_topics
from travel_dagster.text.tokens import find_original_spellings
from travel_dagster.text.word_counts import count_words

DEFAULT_TOPIC_COUNT = 50
TOP_WORD_COUNT = 10
MAX_TEXT_LENGTH = 2_000


class TopicSettings(Settings):
    topics: int | None = Field(None, ge=2)
    """The number of topics. Unset: 50, or the square root of the described items if that is fewer.
    """
    prior_words: PositiveFloat = 1.0
    """LDA's α is this divided by the number of topics. The paper's 50 suits long descriptions."""
    beta: PositiveFloat = 0.01
    """LDA's prior on the words of a topic."""
    min_texts: PositiveInt = 2
    """A word found in fewer descriptions is dropped, and so is one found in more than half."""
    passes: PositiveInt = 3
    """Passes of LDA over the descriptions."""
    max_training_texts: int = Field(5_000, ge=2)
    """Topics are fitted on an even sample of at most this many descriptions, then inferred for all.
    """


@dataclass(frozen=True)
class Topics:
    shares: np.ndarray
    """Each text's distribution over the topics, or zeros if it has no known word."""
    table: pl.DataFrame
    """Each topic's top words, their coherence (NPMI, -1 to 1), and its count of dominated texts."""
    training_text_count: int
    """The number of training texts."""


def build_item_texts(items: pl.DataFrame) -> pl.Series:
    """Return each item's name and description as one text, or null without a description."""
    text = pl.concat_str(pl.col("name").fill_null(""), "description", separator=" ")
    return items.select(text.str.head(MAX_TEXT_LENGTH)).to_series()


def fit_topics(texts: pl.Series, settings: TopicSettings, seed: int) -> Topics:
    """Fit LDA to a sample of `texts`, and infer the topic distribution of all of them."""
    counts, words = count_words(texts, settings.min_texts)
    described = np.flatnonzero(counts.getnnz(axis=1))
    sample = counts[described[:: max(1, math.ceil(len(described) / settings.max_training_texts))]]
    default_count = min(DEFAULT_TOPIC_COUNT, round(math.sqrt(len(described))))
    topic_count = min(settings.topics or default_count, *sample.shape)
    shares = np.zeros((len(texts), topic_count), np.float32)
    top_words, item_counts = np.zeros((0, 0), int), np.zeros(0, int)
    if topic_count:
        alpha = settings.prior_words / topic_count
        lda = fit_lda(sample, topic_count, alpha, settings.beta, settings.passes, seed)
        posterior, _ = infer_topics(lda, counts[described])
        shares[described] = posterior / posterior.sum(axis=1, keepdims=True)
        top_words = np.argsort(-lda.get_topics(), axis=1, kind="stable")[:, :TOP_WORD_COUNT]
        item_counts = np.bincount(shares[described].argmax(axis=1), minlength=topic_count)
    spelling = find_original_spellings(set(words[top_words].ravel()), texts)
    labels = [" ".join(spelling[word] for word in row) for row in words[top_words]]
    coherences = [compute_coherence(sample[:, row].toarray() > 0) for row in top_words]
    columns = {
        "topic": pl.int_range(topic_count, eager=True),
        "words": pl.Series(labels, dtype=pl.String),
        "coherence": pl.Series(coherences, dtype=pl.Float64),
        "items": item_counts,
    }
    return Topics(shares, pl.DataFrame(columns), sample.shape[0])


def compute_coherence(is_present: np.ndarray) -> float:
    """Return the mean NPMI of all pairs of words, given `is_present` by text and word."""
    cooccurrence = is_present.T.astype(float) @ is_present / len(is_present)
    first, second = np.triu_indices(len(cooccurrence), 1)
    joint, marginal = cooccurrence[first, second], cooccurrence.diagonal()
    with np.errstate(divide="ignore", invalid="ignore"):
        npmi = np.log(joint / (marginal[first] * marginal[second])) / -np.log(joint)
    return float(np.select([joint == 0, joint == 1], [-1, 1], npmi).mean()) if len(joint) else 0.0
