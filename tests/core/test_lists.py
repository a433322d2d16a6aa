import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from travel_dagster.lists import Lists


@settings(deadline=None)
@given(
    st.integers(0, 2**32),
    st.integers(0, 700),
    st.integers(0, 300),
    st.sampled_from([2, 30, 10**6]),
    st.booleans(),
)
def test_the_top_of_a_list_is_the_head_of_a_full_sort(seed, length, size, levels, presorted):
    rng = np.random.default_rng(seed)
    items, tiebreak = (
        rng.integers(0, 500, length).astype(np.int32),
        rng.permutation(500).astype(np.int32),
    )
    scores = rng.integers(-levels, levels, length) * rng.choice(
        [-0.5, 0.5], length
    )  # with 0.0 and -0.0
    scores = (np.sort(scores) if presorted else scores).astype(np.float32)
    top = Lists(np.array([0, length]), items, scores).select_top(size, tiebreak)
    order = np.lexsort([tiebreak[items], -scores])[:size]
    assert (top.items.tolist(), top.scores.tolist()) == (
        items[order].tolist(),
        scores[order].tolist(),
    )


@settings(deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9), st.integers(1, 5))),
    st.sampled_from([1, 10**8]),
)
def test_repeated_entries_add_up_in_the_order_of_their_items(entries, spread):
    rows, items, scores = np.array(entries, np.int64).reshape(-1, 3).T
    actual, dense = Lists.from_entries(rows, items * spread, scores, 5), np.zeros((5, 10))
    np.add.at(dense, (rows, items), scores)
    expected = [
        [(item * spread, score) for item, score in enumerate(row) if score] for row in dense
    ]
    assert [list(actual.row(row).items()) for row in range(5)] == expected


@settings(deadline=None)
@given(st.integers(0, 2**32))
def test_a_product_holds_each_item_once_even_where_terms_cancel_or_vanish(seed):
    rng = np.random.default_rng(seed)
    left, right = (
        rng.choice([0, 0, 1, -1, -1e-30], (3, 6)),
        rng.choice([0, 1, -1, 1e-30], (6, 4)),
    )
    actual = Lists.from_entries(
        *np.indices(left.shape).reshape(2, -1), left.ravel(), 3
    ) @ Lists.from_entries(*np.indices(right.shape).reshape(2, -1), right.ravel(), 6).select_rows(
        np.arange(6)
    )
    assert actual.items.tolist() == [0, 1, 2, 3] * 3
    np.testing.assert_allclose(actual.scores, (left @ right).ravel(), atol=1e-20)
