import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from travel_dagster.kernels.selection import allocate_workspace, find_lower_bound, select_top


@settings(deadline=None, max_examples=300)
@given(
    seed=st.integers(0, 2**32),
    length=st.integers(0, 700),
    k=st.integers(0, 200),
    exponent_range=st.sampled_from([0, 1, 30]),
    has_ties=st.booleans(),
    is_sorted=st.booleans(),
    positive_only=st.booleans(),
)
def test_select_top_matches_a_full_sort(
    seed, length, k, exponent_range, has_ties, is_sorted, positive_only
):
    rng = np.random.default_rng(seed)
    exponents = rng.uniform(-exponent_range, exponent_range, length)
    signs = rng.choice([1, 1, 1, -1, 0.0, -0.0], length)
    scores = (signs * 10 ** (exponents.round() if has_ties else exponents)).astype(np.float32)
    scores = -np.sort(-scores) if is_sorted else scores
    items = rng.permutation(700)[:length].astype(np.int32)
    tiebreak = rng.permutation(700).astype(np.int32)
    top_indices = np.empty(k, np.int64)

    count = select_top(
        scores, items, tiebreak, positive_only, top_indices, allocate_workspace(length)
    )

    expected = np.lexsort([tiebreak[items], -scores])
    expected = expected[scores[expected] > 0] if positive_only else expected
    assert top_indices[:count].tolist() == expected[:k].tolist()


@settings(deadline=None)
@given(st.lists(st.integers(0, 20), max_size=20), st.integers(-1, 21))
def test_binary_search_stays_within_its_bounds(searched, target):
    values = np.array([99, *sorted(searched), -99])
    expected = 1 + np.searchsorted(values[1:-1], target)
    assert find_lower_bound(values, 1, 1 + len(searched), target) == expected
