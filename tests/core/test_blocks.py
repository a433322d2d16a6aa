import numpy as np
import pytest

from travel_dagster.core import blocks


@pytest.mark.parametrize("count", [1, 7, 400])
def test_blockwise_top_k_matches_a_full_sort(monkeypatch, count):
    monkeypatch.setattr(blocks, "MAX_BLOCK_SCORES", 1000)
    rng = np.random.default_rng(0)
    scores = rng.integers(-20, 20, (10, 300)).astype(np.float32)
    columns, tiebreak = 2 * np.arange(300), rng.permutation(600).astype(np.int32)
    actual = blocks.select_top_in_blocks(scores.__getitem__, len(scores), columns, count, tiebreak)
    assert len(actual) == len(scores)
    for row, values in enumerate(scores):
        top_indices = np.lexsort([tiebreak[columns], -values])[:count]
        assert list(actual.row(row).items()) == [
            (columns[index], values[index]) for index in top_indices if values[index] > 0
        ]
