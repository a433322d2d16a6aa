import numpy as np
import pytest

from tests.world import build_batch, build_dataset, get_datetime, get_simulated_dataset
from travel_dagster.dataset.batch import Pairs


@pytest.fixture(scope="session")
def marketplace():
    return get_simulated_dataset(100_000)


@pytest.fixture
def make_dataset():
    """A factory of datasets whose items all exist from the start, so codes follow ids."""
    return lambda events, items, **tables: build_dataset(
        events, {**items, "available_from": get_datetime(-1)}, **tables
    )


@pytest.fixture
def make_pairs():
    """A factory of `Pairs` with every item as a candidate, for each (user code, time)."""

    def build_pairs(data, users, times):
        ids, size = data.vocabularies["user"].decode(np.array(users)), data.catalogue.size
        batch = build_batch(
            data, *({"user_id": user, "time": time} for user, time in zip(ids, times, strict=True))
        )
        return Pairs(
            batch,
            np.arange(len(ids) + 1) * size,
            np.tile(np.arange(size, dtype=np.int32), len(ids)),
        )

    return build_pairs
