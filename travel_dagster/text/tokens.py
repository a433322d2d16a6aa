"""One tokenizer for Chinese, Japanese and spaced languages."""

from collections import Counter
from functools import cache
from importlib.resources import files

import opencc
import polars as pl

_SCRIPT_RUN_PATTERN = (
    r"\p{Han}+|[\p{Katakana}ー]+|\p{Hiragana}+|"
    r"[\p{L}\p{M}\p{N}--\p{Han}\p{Katakana}\p{Hiragana}ー]+"
)
_MARKUP_PATTERN = r"&#?[0-9A-Za-z]+;|</?[A-Za-z]+ ?/?>"
"""HTML entities and plain tags, which exported descriptions often keep."""
_FIRST_HAN, _LAST_HAN = "\u3400", "\u9fff"
_FIRST_HIRAGANA, _LAST_HIRAGANA = "\u3041", "\u309f"
_SEARCH_BATCH_SIZE = 1_000


@cache
def _load_simplifier() -> opencc.OpenCC:
    return opencc.OpenCC("t2s")


@cache
def load_stop_words() -> frozenset[str]:
    return frozenset((files(__package__) / "stop_words.txt").read_text(encoding="utf-8").split())


def _normalise_characters(texts: pl.Series) -> pl.Series:
    unaccented = (
        texts.cast(pl.String)
        .fill_null("")
        .str.normalize("NFKD")
        .str.replace_all(r"(\p{Latin})\p{Mn}+", "$1")
    )
    return (
        unaccented.str.normalize("NFC")
        .str.to_lowercase()
        .str.replace_all("['’]", "")
        .str.replace_all(r"\s+", " ")
    )


def fold(texts: pl.Series) -> pl.Series:
    """Normalise width, case, Latin accents, apostrophes and traditional characters in `texts`.

    A null becomes an empty string.
    """
    if texts.is_empty():
        return texts.cast(pl.String)
    lines = "\n".join(_normalise_characters(texts).to_list())
    return pl.Series(texts.name, _load_simplifier().convert(lines).split("\n"))


def split_words(folded: pl.Series) -> list[list[str]]:
    """Split `folded` texts where the script changes, and runs of Han characters by dictionary."""
    import rjieba

    return [
        [
            word
            for run in runs
            for word in (rjieba.cut(run) if _FIRST_HAN <= run[0] <= _LAST_HAN else (run,))
        ]
        for runs in folded.str.extract_all(_SCRIPT_RUN_PATTERN).to_list()
    ]


def tokenize(texts: pl.Series, min_texts: int = 1) -> list[list[str]]:
    """Return each text's content words that occur in at least `min_texts` of `texts`.

    Numbers, single characters and runs of hiragana (mostly grammar) count as stop words.
    """
    documents = split_words(fold(texts.cast(pl.String).str.replace_all(_MARKUP_PATTERN, " ")))
    frequency = Counter(word for words in documents for word in set(words))
    vocabulary = {
        word for word, count in frequency.items() if count >= min_texts and _is_content_word(word)
    }
    return [[word for word in words if word in vocabulary] for words in documents]


def _is_content_word(word: str) -> bool:
    is_grammar = _FIRST_HIRAGANA <= word[0] <= _LAST_HIRAGANA or word in load_stop_words()
    return len(word) > 1 and not word.isdigit() and not is_grammar


def find_original_spellings(words: set[str], texts: pl.Series) -> dict[str, str]:
    """Map each of the folded `words` to its characters at its first occurrence in `texts`.

    This keeps Japanese words from being displayed in simplified Chinese.
    """
    spellings: dict[str, str] = {}
    for start in range(0, len(texts), _SEARCH_BATCH_SIZE):
        if len(spellings) == len(words):
            break
        batch = texts.slice(start, _SEARCH_BATCH_SIZE)
        original = "\n".join(_normalise_characters(batch).to_list())
        folded = "\n".join(fold(batch).to_list())
        is_aligned = len(original) == len(folded)
        for word in words - spellings.keys():
            index = folded.find(word)
            if index >= 0:
                spellings[word] = original[index : index + len(word)] if is_aligned else word
    return {word: spellings.get(word, word) for word in words}
