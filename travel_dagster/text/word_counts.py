"""A catalogue's texts as a sparse matrix of word counts."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from travel_dagster.lists import compute_offsets
from travel_dagster.text.tokens import tokenize

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

MAX_WORDS = 20_000
BATCH_SIZE = 20_000
PHRASE_PATTERN = r"[^ \n,;，。、；]+"


def count_words(texts: pl.Series, min_texts: int) -> "tuple[csr_matrix, np.ndarray]":
    """Return the counts by text and word, and the words.

    Words in fewer than `min_texts` texts, or in more than half of them, are dropped.
    """
    from scipy.sparse import vstack

    columns: dict[str, int] = {}
    parts = [
        _count_batch(texts.slice(start, BATCH_SIZE), columns)
        for start in range(0, len(texts) or 1, BATCH_SIZE)
    ]
    for part in parts:
        part.resize(part.shape[0], len(columns))
    counts = vstack(parts, format="csr")
    words = pl.DataFrame(
        {
            "word": pl.Series(list(columns), dtype=pl.String),
            "uses": np.bincount(counts.indices, counts.data, len(columns)),
            "texts": np.bincount(counts.indices, minlength=len(columns)),
        }
    ).with_row_index("column")
    informative = words.filter(pl.col("texts").is_between(min_texts, texts.count() / 2))
    vocabulary = informative.sort(-pl.col("uses"), "word").head(MAX_WORDS).sort("word")
    return counts[:, vocabulary["column"].to_numpy()].sorted_indices(), vocabulary[
        "word"
    ].to_numpy()


def _count_batch(texts: pl.Series, columns: dict[str, int]) -> "csr_matrix":
    """Return the word counts of `texts`, adding new words to `columns`.

    Phrases repeat, so each distinct phrase is tokenized only once.
    """
    phrases = texts.cast(pl.String).fill_null("").str.extract_all(PHRASE_PATTERN)
    occurrences = phrases.explode().drop_nulls()
    distinct = occurrences.unique(maintain_order=True)
    words = tokenize(distinct)
    codes = [columns.setdefault(word, len(columns)) for phrase in words for word in phrase]
    by_text = _build_count_matrix(
        phrases.list.len().to_numpy(),
        occurrences.cast(pl.Enum(distinct)).to_physical().to_numpy(),
        len(words),
    )
    return by_text @ _build_count_matrix(
        np.fromiter(map(len, words), int), np.array(codes, int), len(columns)
    )


def _build_count_matrix(lengths: np.ndarray, codes: np.ndarray, width: int) -> "csr_matrix":
    from scipy.sparse import csr_matrix

    return csr_matrix(
        (np.ones(len(codes), np.float32), codes, compute_offsets(lengths)), (len(lengths), width)
    )
