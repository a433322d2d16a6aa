import numpy as np
import pytest

from travel_dagster.kernels.dot_product import dot_rows


@pytest.mark.parametrize("width", [0, 1, 7, 8, 9, 50])
def test_dot_rows_reads_only_the_two_rows(width):
    matrix = np.full((4, width), np.nan, np.float32)
    matrix[[0, 2]] = np.random.default_rng(width).normal(size=(2, width))
    assert dot_rows(matrix, 0, matrix, 2) == pytest.approx(matrix[0] @ matrix[2], abs=1e-5)
