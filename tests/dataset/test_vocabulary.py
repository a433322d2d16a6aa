import polars as pl

from travel_dagster.dataset.vocabulary import (
    MAX_EAGER_INDEX_SIZE,
    MAX_SCAN_COUNT,
    MISSING,
    UNKNOWN,
    Vocabulary,
)


def test_a_large_vocabulary_gives_the_same_codes_before_and_after_it_is_indexed():
    ids = pl.DataFrame({"since": range(MAX_EAGER_INDEX_SIZE + 1)}).select(
        value=pl.format("u{}", "since"), since="since"
    )
    vocabulary, indexed = Vocabulary(ids), []
    for _ in range(MAX_SCAN_COUNT + 1):
        values = iter(["u7", None, "unknown", f"u{MAX_EAGER_INDEX_SIZE}", "u7"])
        assert vocabulary.encode(values).tolist() == [7, MISSING, UNKNOWN, MAX_EAGER_INDEX_SIZE, 7]
        indexed.append("codes" in vars(vocabulary))
    assert indexed == [False] * MAX_SCAN_COUNT + [True]


def test_a_search_for_nothing_or_only_for_missing_values():
    ids = pl.DataFrame({"since": range(MAX_EAGER_INDEX_SIZE + 1)}).select(
        value=pl.format("u{}", "since"), since="since"
    )
    assert [Vocabulary(ids).encode(values).tolist() for values in ([], [None])] == [[], [MISSING]]
