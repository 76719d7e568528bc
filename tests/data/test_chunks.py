"""What is known of a chunk's labels."""

import numpy as np
import pytest

from kmdr_service.data.chunks import Chunk, Summary


@pytest.mark.parametrize("values", [[7], [False, True], [-1.5, 3.0], [1e9, 1e9 + 1, 1e9 + 5], np.arange(3000) / 7])
def test_the_moments_of_labels_are_those_of_all_rows(values):
    y = np.random.default_rng(0).choice(values, 2000)
    target, numbers = Summary.of(Chunk(np.zeros((len(y), 1)), y)).target, y.astype(float)
    assert target.count == len(y)
    np.testing.assert_allclose(target.table[:, 0], [numbers.mean(), numbers.var(), numbers.min(), numbers.max()], 1e-9)


@pytest.mark.parametrize("labels", [[-1, 1], ["no", "yes"], [1, 2, 3]])
@pytest.mark.parametrize("rows", [0, 1, 500])
def test_rows_are_ordered_by_label_and_then_by_position(labels, rows):
    y = np.random.default_rng(0).choice(labels, rows)
    order = Chunk(np.zeros((rows, 1)), y).label_order(np.array(labels))
    np.testing.assert_array_equal(order, np.argsort(y, kind="stable"))
