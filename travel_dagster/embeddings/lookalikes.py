"""The established listings that resemble a new one in attributes, location and text."""

import numpy as np
import polars as pl

from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.item_attributes import ItemAttributes
from travel_dagster.lists import Lists
from travel_dagster.store.artifact import Artifact

SHORTLIST_LENGTH = 30
"""How many listings the attributes nominate, and how many the text does."""
ITEMS_PER_WORD = 200
ATTRIBUTE_SHARPNESS, TEXT_SHARPNESS = 10, 5
"""The change in a listing's log weight per unit of attribute distance, and of text cosine."""
CITY_SPACING = 1e4


def index_words(catalogue: Catalogue, items: np.ndarray) -> Artifact:
    """Return an inverted TF-IDF index of the texts of `items`, which is empty without any."""
    texts = _read_texts(catalogue, items)
    if not texts.count():
        return {}
    from travel_dagster.text.word_counts import count_words

    counts, words = count_words(texts, min_texts=1)
    idf = np.log(len(items) / np.bincount(counts.indices, minlength=len(words)).clip(1))
    vectors = _weight_words(counts.tocoo().row, counts.indices, idf, len(items))
    postings = Lists.from_entries(vectors.items, items[vectors.rows], vectors.scores, len(words))
    return {
        "words": pl.DataFrame({"word": pl.Series(words, dtype=pl.String), "idf": idf}),
        "postings": postings.select_top(ITEMS_PER_WORD, catalogue.tiebreak),
    }


def find_lookalikes(
    catalogue: Catalogue, new: np.ndarray, established: np.ndarray, word_index: Artifact, count: int
) -> Lists:
    """Return for each of `new` the `count` most similar `established` items of its city.

    The scores of a list sum to 1. No list depends on any other new item.
    """
    if not len(new) or not len(established):
        return Lists.empty(len(new))
    attributes = ItemAttributes(catalogue)
    nearest = _search_attributes(catalogue, attributes, new, established)
    matches = _search_words(catalogue, new, word_index)
    cosines = Lists.from_entries(
        np.append(np.arange(len(new)).repeat(nearest.shape[1]), matches.rows),
        np.append(nearest, matches.items),
        np.append(np.zeros(nearest.size), matches.scores),
        len(new),
    )
    distances = attributes.compute_distances(new[cosines.rows], cosines.items)
    weights = np.exp(TEXT_SHARPNESS * cosines.scores - ATTRIBUTE_SHARPNESS * distances)
    in_city = catalogue.city[new[cosines.rows]] == catalogue.city[cosines.items]
    best = (
        cosines.with_scores(weights).filter_entries(in_city).select_top(count, catalogue.tiebreak)
    )
    return best.with_scores(best.scores / np.bincount(best.rows, best.scores)[best.rows])


def _search_attributes(
    catalogue: Catalogue, attributes: ItemAttributes, new: np.ndarray, established: np.ndarray
) -> np.ndarray:
    """Return a row of near `established` items for each of `new`. A missing value is the mean."""
    from scipy.spatial import KDTree

    table = np.column_stack([attributes.table[:-1], CITY_SPACING * catalogue.city])
    means = np.ma.masked_invalid(table[established]).mean(axis=0)
    points = np.where(np.isnan(table), means.data, table)[:, ~np.ma.getmaskarray(means)]
    ranks = range(1, min(SHORTLIST_LENGTH, len(established)) + 1)
    return established[KDTree(points[established]).query(points[new], k=ranks)[1]]


def _search_words(catalogue: Catalogue, new: np.ndarray, word_index: Artifact) -> Lists:
    """Return the indexed items with the highest cosine to the text of each of `new`."""
    if not word_index:
        return Lists.empty(len(new))
    from travel_dagster.text.tokens import tokenize

    tokens = pl.Series("word", tokenize(_read_texts(catalogue, new)), pl.List(pl.String))
    occurrences = tokens.to_frame().with_row_index("row").explode("word").unique()
    known = occurrences.join(word_index["words"].with_row_index("code"), on="word")
    rows, codes = (known[name].to_numpy() for name in ("row", "code"))
    vectors = _weight_words(rows, codes, word_index["words"]["idf"].to_numpy(), len(new))
    return (vectors @ word_index["postings"]).select_top(SHORTLIST_LENGTH, catalogue.tiebreak)


def _weight_words(rows: np.ndarray, words: np.ndarray, idf: np.ndarray, size: int) -> Lists:
    """Return `size` vectors of unit length, in which `rows[i]` has the word `words[i]`."""
    vectors = Lists.from_entries(rows, words, idf[words], size)
    norms = np.sqrt(np.bincount(vectors.rows, np.square(vectors.scores)))
    return vectors.with_scores(vectors.scores / norms[vectors.rows])


def _read_texts(catalogue: Catalogue, items: np.ndarray) -> pl.Series:
    text = pl.concat_str("name", "description", separator=" ", ignore_nulls=True)
    return catalogue.items[items].select(text).to_series().replace("", None)
