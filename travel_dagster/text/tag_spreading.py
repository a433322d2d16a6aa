"""Extending tags from the items that rules matched to items with similar texts."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from travel_dagster.core.threads import limit_blas_threads
from travel_dagster.dataset.dataset import HAS_ITEM, Dataset
from travel_dagster.text.tag_rules import EVIDENCE
from travel_dagster.text.tag_settings import TagSettings
from travel_dagster.text.tokens import find_original_spellings
from travel_dagster.text.topics import MAX_TEXT_LENGTH
from travel_dagster.text.word_counts import count_words

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

FOLDS = 4
MIN_EXAMPLES = 8
MIN_PROBABILITY = 0.5
MAX_REVIEWS = 20
EVIDENCE_WORD_COUNT = 3
LIBLINEAR_TOLERANCE = 0.01  # liblinear's default; scikit-learn's 1e-4 is slower
METRICS_SCHEMA = pl.Schema(
    {"tag": pl.String, "held_out_precision": pl.Float64, "held_out_recall": pl.Float64}
)


def spread_tags(
    data: Dataset, rule_tags: pl.DataFrame, settings: TagSettings
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the evidence of the added tags, and each tag's held-out precision and recall.

    `rule_tags` is the ground truth. An item that only the model tags counts as a false positive, so
    the precision is a lower bound.
    """
    texts = _build_item_texts(data)
    if not texts.count():
        return EVIDENCE.to_frame(), METRICS_SCHEMA.to_frame()
    from sklearn.feature_extraction.text import TfidfTransformer

    counts, words = count_words(texts, min_texts=2)
    items = np.flatnonzero(counts.getnnz(axis=1))
    if not len(items):
        return EVIDENCE.to_frame(), METRICS_SCHEMA.to_frame()
    vectors = TfidfTransformer(sublinear_tf=True).fit_transform(counts[items])

    new_tags, metrics = [], []
    for tag, rule in settings.active_rules.items():
        is_tagged = np.isin(items, rule_tags.filter(tag=tag)["item"].to_numpy())
        if not rule.spread or min(is_tagged.sum(), (~is_tagged).sum()) < MIN_EXAMPLES:
            continue
        probabilities, weights = _cross_validate(vectors, is_tagged)
        is_predicted = probabilities >= MIN_PROBABILITY
        precision = float(is_tagged[is_predicted].mean()) if is_predicted.any() else None
        metrics.append((tag, precision, float(is_predicted[is_tagged].mean())))
        if precision and precision >= settings.spread_precision:
            for row in np.flatnonzero(is_predicted & ~is_tagged).tolist():
                top_words = words[_find_top_columns(vectors, row, weights)].tolist()
                new_tags.append((int(items[row]), tag, probabilities[row], top_words))

    spelling = find_original_spellings(
        {word for *_, top_words in new_tags for word in top_words}, texts
    )
    rows = []
    for item, tag, probability, top_words in new_tags:
        quoted = " ".join(spelling[word] for word in top_words)
        rows.append((item, tag, "spread", f"{probability:.0%} likely, from: {quoted}"))
    return (
        pl.DataFrame(rows, EVIDENCE, orient="row"),
        pl.DataFrame(metrics, METRICS_SCHEMA, orient="row"),
    )


def _find_top_columns(vectors: "csr_matrix", row: int, weights: np.ndarray) -> np.ndarray:
    """Return the columns with the largest positive contributions to `vectors[row] @ weights`."""
    span = slice(vectors.indptr[row], vectors.indptr[row + 1])
    columns = vectors.indices[span]
    order = np.argsort(-vectors.data[span] * weights[columns], kind="stable")
    top_columns = columns[order[:EVIDENCE_WORD_COUNT]]
    return top_columns[weights[top_columns] > 0]


def _build_item_texts(data: Dataset) -> pl.Series:
    """Return each item's description and latest reviews.

    Names are excluded because the rules match on them, so the model would relearn the rules.
    """
    reviews = data.select_counted_events(HAS_ITEM & pl.col("review_text").is_not_null())
    reviews = reviews.sort("time", "user", "review_text")
    reviews = reviews.group_by("item").agg(pl.col("review_text").tail(MAX_REVIEWS).str.join(" "))
    items = data.items.select("description", item=pl.int_range(pl.len(), dtype=pl.Int32))
    parts = pl.col("description", "review_text").str.head(MAX_TEXT_LENGTH)
    text = pl.concat_str(parts, separator=" ", ignore_nulls=True).replace("", None)
    return (
        items.join(reviews, on="item", how="left", maintain_order="left").select(text).to_series()
    )


def _cross_validate(vectors: "csr_matrix", is_tagged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's out-of-fold tag probability, and each word's mean coefficient."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold

    probabilities, weights = np.zeros(len(is_tagged)), np.zeros(vectors.shape[1])
    for train, test in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(
        vectors, is_tagged
    ):
        model = LogisticRegression(C=3, solver="liblinear", tol=LIBLINEAR_TOLERANCE, random_state=0)
        with limit_blas_threads():
            model.fit(vectors[train], is_tagged[train])
        probabilities[test] = model.predict_proba(vectors[test])[:, 1]
        weights += model.coef_[0] / FOLDS
    return probabilities, weights
