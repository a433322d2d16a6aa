import numpy as np
import polars as pl
import pytest

from travel_dagster.recall.baskets import Baskets
from travel_dagster.recall.similarity import compute_neighbours

USER_COUNT, ITEM_COUNT = 400, 900


@pytest.mark.parametrize("count", [1, 7, 100, 5000])
@pytest.mark.parametrize("measure", ["cosine", "rp3beta"])
def test_neighbours_are_those_of_the_dense_product(measure, count):
    """Popular items take the kernel's dense path, and the tail its sparse path."""
    rng, popularity = np.random.default_rng(0), 1 / (1 + np.arange(ITEM_COUNT))
    user, item = (
        rng.integers(0, USER_COUNT, 6000),
        rng.choice(ITEM_COUNT, 6000, p=popularity / popularity.sum()),
    )
    events = pl.DataFrame(
        {"user": user.astype(np.int32), "item": item.astype(np.int32), "time": np.arange(6000)}
    )
    actual = compute_neighbours(
        Baskets.from_events(events, "item", ITEM_COUNT, 500),
        measure,
        count,
        np.arange(ITEM_COUNT, dtype=np.int32),
        beta=0.3,
    )
    interactions = np.zeros((USER_COUNT, ITEM_COUNT))
    interactions[user, item] = 1
    users = interactions.sum(axis=0).clip(1)
    if measure == "cosine":
        dense = interactions.T @ interactions / np.sqrt(np.outer(users, users))
    else:
        dense = (
            interactions.T
            @ (interactions / interactions.sum(axis=1, keepdims=True).clip(1))
            / np.outer(users, users**0.3)
        )
    np.fill_diagonal(dense, 0)
    expected = -np.sort(-dense, axis=1)[:, :count]
    assert np.diff(actual.offsets).tolist() == (expected > 0).sum(axis=1).tolist()
    np.testing.assert_allclose(actual.scores, expected[expected > 0], rtol=1e-5)
    np.testing.assert_allclose(actual.scores, dense[actual.rows, actual.items], rtol=1e-5)
    tied = (np.diff(actual.scores) == 0) & (np.diff(actual.rows) == 0)
    assert tied.any() or count == 1
    assert (np.diff(actual.items)[tied] > 0).all()
