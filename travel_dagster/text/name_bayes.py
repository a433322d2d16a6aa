"""Meituan's name classifier: naive Bayes on the words with the highest information gain."""

import math

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import entr
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, MultinomialNB

from travel_dagster.text.categories import CategorySettings
from travel_dagster.text.tokens import fold, split_words

PROBABILITY_FLOOR = 1e-6


def count_frequencies(
    is_present: sparse.csr_array, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the name counts by category, and by word (rows) and category (columns)."""
    membership = sparse.csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)))
    return np.bincount(labels), (is_present.T @ membership).toarray()


def compute_information_gain(
    category_frequency: np.ndarray, word_category_frequency: np.ndarray
) -> np.ndarray:
    """Return the mutual information, in bits, of each word's presence and the category."""

    def compute_total_entropy(counts: np.ndarray) -> np.ndarray:
        return entr(counts).sum(axis=-1) - entr(counts.sum(axis=-1))

    remaining = compute_total_entropy(word_category_frequency) + compute_total_entropy(
        category_frequency - word_category_frequency
    )
    return (
        (compute_total_entropy(category_frequency) - remaining)
        / category_frequency.sum()
        / math.log(2)
    )


class NameBayes:
    def __init__(self, names: pl.Series, labels: np.ndarray, settings: CategorySettings) -> None:
        is_multinomial = settings.method == "multinomial"
        words = split_words(fold(names))
        dictionary = CountVectorizer(analyzer=list, binary=True)
        gain = compute_information_gain(*count_frequencies(dictionary.fit_transform(words), labels))
        ranked = dictionary.get_feature_names_out()[np.argsort(-gain, kind="stable")]
        self.words: list[str] = ranked[: math.ceil(settings.word_share * len(ranked))].tolist()
        self._category_words = set(self.words[: settings.category_words])
        self._vectorizer = CountVectorizer(
            analyzer=self._drop_brand, binary=not is_multinomial, vocabulary=self.words
        )
        self.model = (MultinomialNB if is_multinomial else BernoulliNB)(alpha=settings.smoothing)
        self.model.fit(self._vectorizer.transform(words), labels)
        self.model.feature_log_prob_ = np.maximum(
            self.model.feature_log_prob_, math.log(PROBABILITY_FLOOR)
        )

    def vectorize_names(self, names: pl.Series) -> sparse.csr_matrix:
        return self._vectorizer.transform(split_words(fold(names)))

    def score_names(self, names: pl.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return posteriors by name and category, and whether each name has a selected word."""
        vectors = self.vectorize_names(names)
        return self.model.predict_proba(vectors), np.diff(vectors.indptr) > 0

    def _drop_brand(self, words: list[str]) -> list[str]:
        """Return `words` from the first category word on, or all of them if there is none."""
        indices = (index for index, word in enumerate(words) if word in self._category_words)
        return words[next(indices, 0) :]
