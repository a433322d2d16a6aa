"""A lexicon of words in place names, so that "udon" shares features with "ramen".

A phrase's sense is the set of its concepts. Senses and concepts are encoded as private-use
characters, so that their n-grams can be counted like those of any text.
"""

from collections import defaultdict
from functools import cache
from importlib.resources import files

import polars as pl

from travel_dagster.text.tokens import fold

_PRIVATE_USE_START = 0xE000


def encode_concepts(heads: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the encoded senses and the encoded concepts of the phrases in folded `heads`.

    The longest phrase wins, so "hot dog" does not match "dog".
    """
    phrase_to_sense, sense_to_concepts = _load_lexicon()
    senses = (
        _pad_words(heads)
        .str.replace_many(phrase_to_sense, leftmost=True)
        .str.replace_all(r"\P{Co}+", "")
    )
    return senses, senses.str.replace_many(sense_to_concepts)


def _pad_words(texts: pl.Series) -> pl.Series:
    """Surround each word of a spaced script with spaces, so that only whole words match."""
    return texts.str.replace_all(r"[^ \p{Han}\p{Hiragana}\p{Katakana}ー]+", " $0 ")


@cache
def _load_lexicon() -> tuple[dict[str, str], dict[str, str]]:
    """Return the mappings from phrase to sense symbol, and from that to concept symbols."""
    lines = (files(__package__) / "name_lexicon.txt").read_text(encoding="utf-8").splitlines()
    symbols: dict[str, str] = defaultdict(lambda: chr(_PRIVATE_USE_START + len(symbols)))
    phrase_concepts: dict[str, set[str]] = defaultdict(set)
    for line in fold(pl.Series(lines)):
        if line.startswith("["):
            concepts = [symbols[concept] for concept in line.strip("[]").split()]
        elif not line.startswith("#"):
            for phrase in line.split():
                phrase_concepts[phrase].update(concepts)
                if phrase.isascii() and len(phrase) > 2:
                    phrase_concepts[phrase + "s"].update(concepts)
    phrases = _pad_words(pl.Series(list(phrase_concepts)).str.replace_all("-", " "))
    senses = ["".join(sorted(concept_set)) for concept_set in phrase_concepts.values()]
    longest_first = sorted(zip(phrases, senses, strict=True), key=lambda entry: -len(entry[0]))
    phrase_to_sense = {phrase: symbols[sense] for phrase, sense in longest_first}
    return phrase_to_sense, {symbols[sense]: sense for sense in senses}
