"""Hashed features of a name for the linear model: its characters, words and concepts."""

from itertools import chain

import numba
import numpy as np
import polars as pl
import xxhash
from scipy import sparse

from travel_dagster.text.name_concepts import encode_concepts
from travel_dagster.text.tokens import fold, split_words

BUCKET_BITS = 21
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FIRST_WIDE_CHARACTER = 0x2E80
_MAX_PAIRED_CHARACTERS = 40  # the pair count is quadratic, and a name can be a whole paragraph
_ENDING_PATTERN = r"(?:[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]{1,3}|\S{1,8})$"

BLOCK_WEIGHTS = {
    "head": 0.9,
    "ending": 0.4,
    "branch": 0.5,
    "shape": 0.5,
    "concepts": 0.5,
    "branch concepts": 0.25,
    "senses": 0.4,
    "words": 0.35,
    "pairs": 0.35,
}


def extract_feature_blocks(names: pl.Series) -> dict[str, sparse.csr_array]:
    """Return a Boolean feature matrix for each block of `BLOCK_WEIGHTS`.

    In "Wagas (Bund)", the head is "wagas" and the branch is "bund".
    """
    name = pl.col("name")
    head = name.str.replace_all(r"\(.*?(\)|$)", " ")
    branch = name.str.extract(r"\((.*)").fill_null("")
    parts = pl.DataFrame({"name": fold(names)}).select(
        head=_keep_letters(head), branch=_keep_letters(branch), shape=_encode_shape(name, head)
    )
    senses, concepts = encode_concepts(parts["head"])
    branch_concepts = encode_concepts(parts["branch"])[1]
    return {
        "head": _hash_ngrams(" " + parts["head"] + " ", 5, salt=1),
        "ending": _hash_ngrams(
            parts["head"].str.extract(_ENDING_PATTERN, 0).fill_null("") + " ", 5, salt=2
        ),
        "branch": _hash_ngrams(parts["branch"], 4, salt=3),
        "shape": _hash_ngrams(parts["shape"], 3, salt=4),
        "concepts": _hash_ngrams(concepts, 2, salt=5),
        "branch concepts": _hash_ngrams(branch_concepts, 2, salt=7),
        "senses": _hash_ngrams("^" + senses + "$", 4, salt=6),
        "words": _hash_words(parts["head"]),
        "pairs": _hash_character_pairs(concepts + branch_concepts + parts["head"].str.tail(1)),
    }


def _keep_letters(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(r"[^\p{L}\p{M}\p{N}]+", " ").str.strip_chars()


def _encode_shape(name: pl.Expr, head: pl.Expr) -> pl.Expr:
    """Encode "7 Days Inn (Bund)" as "0 a a (a)", followed by a symbol for the head's length."""
    outline = name.str.replace_all(r"[\p{L}\p{M}--\p{Han}]+", "a").str.replace_all(r"\p{Han}+", "h")
    length = (
        (head.str.len_bytes() // 4).clip(0, 8).replace_strict(dict(enumerate("零一二三四五六七八")))
    )
    return "^" + outline.str.replace_all(r"\d+", "0") + "$" + length


def _hash_ngrams(texts: pl.Series, max_width: int, salt: int) -> sparse.csr_array:
    """Hash each n-gram of width 2 to `max_width`. A CJK character has a width of 2."""
    return _build_block(*_compute_ngram_digests(*_to_code_points(texts), max_width, salt))


def _hash_character_pairs(texts: pl.Series) -> sparse.csr_array:
    """Hash each unordered pair of distinct characters.

    Pairs capture interactions: a hotel's name with a dish in it belongs to its restaurant.
    """
    return _build_block(*_compute_pair_digests(*_to_code_points(texts)))


def _hash_words(texts: pl.Series) -> sparse.csr_array:
    words = split_words(texts)
    digests = np.fromiter(
        map(xxhash.xxh3_64_intdigest, map(str.encode, chain.from_iterable(words))), np.uint64
    )
    return _build_block(digests, np.cumsum([0, *map(len, words)]))


def _to_code_points(texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated code points of `texts`, and the offset of each text."""
    starts = np.append(0, texts.str.len_chars().to_numpy().cumsum(dtype=np.int64))
    code_points = np.frombuffer(texts.str.join().item().encode("utf-32-le"), np.uint32)
    return code_points.astype(np.uint64), starts


def _build_block(digests: np.ndarray, starts: np.ndarray) -> sparse.csr_array:
    buckets, starts = _deduplicate_buckets(digests, starts)
    return sparse.csr_array(
        (np.ones(len(buckets), bool), buckets, starts), (len(starts) - 1, 1 << BUCKET_BITS)
    )


@numba.njit(cache=True)
def _compute_ngram_digests(
    characters: np.ndarray, starts: np.ndarray, max_width: int, salt: int
) -> tuple[np.ndarray, np.ndarray]:
    digests, ends, count = (
        np.empty(len(characters) * max_width, np.uint64),
        np.zeros_like(starts),
        0,
    )
    for row in range(1, len(starts)):
        for first in range(starts[row - 1], starts[row]):
            digest, width = np.uint64(salt << 32), 0
            for index in range(first, starts[row]):
                digest = (digest ^ characters[index]) * _HASH_MULTIPLIER
                width += 2 if characters[index] >= _FIRST_WIDE_CHARACTER else 1
                if width > max_width:
                    break
                if width >= 2:
                    digests[count] = digest
                    count += 1
        ends[row] = count
    return digests[:count], ends


@numba.njit(cache=True)
def _compute_pair_digests(
    characters: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    digests, ends = [], np.zeros_like(starts)
    for row in range(1, len(starts)):
        text = characters[starts[row - 1] : starts[row]][-_MAX_PAIRED_CHARACTERS:]
        for left in text:
            for right in text:
                if left < right:
                    digests.append((left * _HASH_MULTIPLIER ^ right) * _HASH_MULTIPLIER)
        ends[row] = len(digests)
    return np.array(digests, np.uint64), ends


@numba.njit(cache=True)
def _deduplicate_buckets(digests: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    buckets, ends, count = np.empty(len(digests), np.int32), np.zeros(len(starts), np.int32), 0
    is_used = np.zeros(1 << BUCKET_BITS, np.bool_)
    for row in range(1, len(starts)):
        for digest in digests[starts[row - 1] : starts[row]]:
            bucket = digest >> np.uint64(64 - BUCKET_BITS)
            if not is_used[bucket]:
                is_used[bucket], buckets[count] = True, bucket
                count += 1
        ends[row] = count
        for index in range(ends[row - 1], count):
            is_used[buckets[index]] = False
    return buckets[:count], ends
