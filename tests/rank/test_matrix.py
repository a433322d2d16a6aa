"""Assembling the features' matrix, and the blend's scores of it."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from travel_dagster.rank.blend import CLIP, GATES, SHARE_FLOOR, Blend
from travel_dagster.rank.features.table import Block, Features
from travel_dagster.rank.lifts import get_idle_band


@settings(deadline=None)
@given(
    st.integers(0, 2**32),
    st.integers(0, 70),
    st.lists(st.integers(0, 20), max_size=6),
    st.booleans(),
)
def test_any_choice_of_columns_is_what_numpy_would_gather(seed, pairs, widths, shuffled):
    random, blocks, columns = np.random.default_rng(seed), [], {"absent": np.full(pairs, np.nan)}
    request = np.sort(random.integers(0, 4, pairs))
    for number, width in enumerate(widths):
        rows = random.integers(0, 3, pairs) if number % 2 else None
        values, names = (
            random.random((3 if number % 2 else pairs, width)),
            [f"{number}.{n}" for n in range(width)],
        )
        factors = 2.0 ** random.integers(-2, 3, (4, width)) if random.random() < 0.3 else None
        blocks.append(("group", Block(names, values, rows, factors)))
        whole = (values if rows is None else values[rows]) * (
            1 if factors is None else factors[request]
        )
        columns |= dict(zip(names, whole.T, strict=True))
    names = [
        name
        for name in (random.permutation(list(columns)) if shuffled else columns)
        if random.random() < 0.9
    ]
    expected = np.array([columns[name] for name in names], np.float32).reshape(len(names), pairs).T
    for reuse_buffer in (False, True):
        np.testing.assert_array_equal(
            Features(request, blocks).build_matrix(names, reuse_buffer), expected
        )


def test_the_blend_is_its_formula():
    random, sources = np.random.default_rng(0), np.array([3, 4, 9])
    x = random.normal(0, 4, (700, 11)).astype(np.float32)
    x[random.random(x.shape) < 0.1] = np.nan
    x[:, 0] = np.repeat([0.5, np.nan, 10, 100], [3, 600, 1, 96])
    shares = random.random((700, 3)) * (random.random((700, 3)) < 0.5)
    x[:, sources] = np.log(shares + SHARE_FLOOR)
    mixture, centre, scale, weights = (
        random.random(shape, np.float32) for shape in ((GATES, 3), 11, 11, 12)
    )
    mixed = np.log(1e-5 + (shares * mixture[get_idle_band(x[:, 0])]).sum(axis=1))
    design = np.column_stack([np.nan_to_num((x - centre) * scale).clip(-CLIP, CLIP), mixed])
    blend = Blend(sources, 0, mixture, centre, scale, weights)
    np.testing.assert_allclose(blend.build_design(x), design, atol=1e-5)
    np.testing.assert_allclose(blend.predict(x), design @ weights, atol=1e-4)
