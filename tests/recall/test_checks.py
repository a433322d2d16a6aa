import numpy as np

from travel_dagster.lists import Lists
from travel_dagster.recall.checks import check_model


def test_vectors_that_point_one_way_are_not_usable():
    vectors = np.random.default_rng(0).normal(size=(100, 8))
    vectors[:10] = 0
    check = check_model({"vectors": vectors})
    assert check.passed and check.message.startswith("90 of its 100 vectors are trained")
    assert not check_model({"vectors": vectors + 100}).passed


def test_stored_lists_are_counted_and_must_be_finite():
    offsets, items = np.array([0, 2, 2, 3]), np.array([4, 7, 4], np.int32)
    check = check_model({"lists": Lists(offsets, items, np.ones(3))})
    assert check.passed and "2 of its 3 stored lists have entries, with 2 distinct" in check.message
    assert not check_model({"lists": Lists(offsets, items, np.full(3, np.inf))}).passed
