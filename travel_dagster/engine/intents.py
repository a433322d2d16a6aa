"""Finding the sight or the category that a search query names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.vocabulary import MISSING

Phrase = tuple[str, ...]

# Chinese and Japanese match by character, and other languages by word: "park" is not in "parking".
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
MAX_PHRASE_LENGTH = 40
MIN_NAME_COUNT, MIN_PURITY = 3, 0.8
"""A word denotes a category that holds this many, and this share, of the names with the word."""


class Intents:
    """An index of the names and categories of the items of `kinds`, or of all items.

    `words` gives further words for each category.
    """

    def __init__(
        self, catalogue: Catalogue, kinds: Sequence[str], words: Mapping[str, Sequence[str]]
    ) -> None:
        self.catalogue = catalogue
        items = catalogue.items.select("name", "kind", "code.category").with_row_index("item")
        has_kind = pl.col("kind").fill_null("poi").is_in(list(kinds)) if kinds else pl.lit(True)
        eligible = items.filter(has_kind)
        named = eligible.drop_nulls("name")
        self.sights: dict[Phrase, list[int]] = defaultdict(list)
        for phrase, item in zip(_split_phrases(named["name"]), named["item"], strict=True):
            self.sights[phrase].append(item)

        vocabulary, by_item = catalogue.categories.vocabulary, catalogue.categories.by_item
        codes = set(by_item.select_rows(eligible["item"].to_numpy()).items.tolist())
        memberships = items[by_item.rows].with_columns(category=by_item.items)
        terms = _find_category_words(memberships)
        terms += [
            (vocabulary.values[code] + suffix, code)
            for suffix in ("s", "")
            for code in sorted(codes)
        ]
        for code, synonyms in zip(vocabulary.encode(words).tolist(), words.values(), strict=True):
            terms += [(word, code) for word in synonyms]
        terms = [(word, code) for word, code in terms if code in codes]
        phrases = _split_phrases(pl.Series([word for word, _ in terms], dtype=pl.String))
        self.categories = {phrase: code for phrase, (_, code) in zip(phrases, terms, strict=True)}

    def find_sights(self, queries: Sequence[str | None], cities: np.ndarray) -> np.ndarray:
        """Return the item that each of `queries` names, preferring one in `cities`, or `MISSING`.

        A name that is only a category word, such as "Zoo", does not match.
        """
        phrases = _split_phrases(pl.Series(queries, dtype=pl.String))
        return np.array(list(map(self._find_sight, phrases, cities)), np.int32)

    def find_categories(self, queries: Sequence[str | None]) -> np.ndarray:
        """Return the category that each of `queries` names, or `MISSING`."""
        phrases = _split_phrases(pl.Series(queries, dtype=pl.String))
        return np.array(list(map(self._find_category, phrases)), np.int32)

    def _find_sight(self, query: Phrase, city: int) -> int:
        for span in _iterate_spans(query):
            if span in self.sights and span not in self.categories:
                return max(self.sights[span], key=lambda item: self.catalogue.city[item] == city)
        return MISSING

    def _find_category(self, query: Phrase) -> int:
        codes = (self.categories[span] for span in _iterate_spans(query) if span in self.categories)
        return next(codes, MISSING)


def _split_phrases(texts: pl.Series) -> list[Phrase]:
    """Return the tokens of each of `texts`. A text without a letter is one token."""
    from travel_dagster.text.tokens import fold

    return [tuple(_TOKEN.findall(text)) or (text,) for text in fold(texts)]


def _iterate_spans(query: Phrase) -> Iterator[Phrase]:
    """Yield the contiguous parts of `query`, longest first."""
    for length in range(min(len(query), MAX_PHRASE_LENGTH) * any(query), 0, -1):
        yield from (query[start : start + length] for start in range(len(query) - length + 1))


def _find_category_words(memberships: pl.DataFrame) -> list[tuple[str, int]]:
    """Return the (word, category) pairs implied by `memberships`, a row per item and category."""
    from travel_dagster.text.tokens import tokenize

    names = (
        memberships.drop_nulls("name")
        .group_by("name", "code.category")
        .agg(pl.col("category").unique())
    )
    words = pl.Series(tokenize(names["name"], MIN_NAME_COUNT), dtype=pl.List(pl.String))
    counts = (
        names.select("category", word=words.list.unique())
        .explode("word")
        .drop_nulls()
        .with_columns(name_count=pl.len().over("word"))
        .explode("category")
        .group_by("word", "category", "name_count")
        .len()
    )
    min_count = pl.max_horizontal(MIN_NAME_COUNT, MIN_PURITY * pl.col("name_count"))
    pairs = counts.filter(pl.col("len") >= min_count)
    return pairs.sort("word", "len", "category").select("word", "category").rows()
