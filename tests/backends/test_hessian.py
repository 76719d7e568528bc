"""Each backend's dense Hessian against the float64 oracle, at awkward sizes."""

import numpy as np
import pytest

from kmdr_service.backends.hessian import TILE_ROWS, kernel_columns, new_hessian
from tests.backends.test_backends import loaded


@pytest.mark.parametrize(
    ("name", "count", "features"),
    [("rbf", 1, 3), ("rbf", 255, 9), ("exponential", 519, 40), ("poly", 7, 131), ("rbf", TILE_ROWS + 1, 4)],
)
def test_it_solves_the_system_that_was_added_up(device, name, count, features):
    generator = np.random.default_rng(count)
    Z, X = generator.normal(size=(count, features)), generator.normal(size=(300, features))
    weights, diagonal, side = generator.random(300), 1 + generator.random(count + 1), generator.normal(size=count + 1)
    backend, precise_vectors, _, kernel = loaded(device, Z, name, precise=True)
    _, vectors, load, _ = loaded(device, Z, name)
    hessian = new_hessian(backend, precise_vectors, 0.5)
    for part in (slice(1), slice(1, None)):
        hessian.add_rows(load(X[part]), vectors, weights[part])
    assert hessian.factorise(diagonal, 0.01)

    design = np.column_stack([kernel(X, Z), np.ones(len(X))])
    expected = np.pad(0.5 * kernel(Z, Z), (0, 1)) + design.T * weights @ design + np.diag(diagonal)
    expected += 0.01 * np.diag(expected.diagonal())
    np.testing.assert_allclose(expected @ hessian.solve(side), side, atol=1e-3)


def test_a_matrix_that_is_not_positive_definite_is_told(device):
    backend, vectors, _, _ = loaded(device, np.eye(3), precise=True)
    assert not new_hessian(backend, vectors, 1.0).factorise(np.array([0.0, -2.0, 0.0, 1.0]), 0.0)


@pytest.mark.parametrize("name", ["rbf", "exponential"])
def test_a_rows_kernel_values_do_not_depend_on_its_place(device, name):
    X = np.random.default_rng(0).normal(size=(300, 4))
    backend, vectors, load, _ = loaded(device, X[:20], name)
    at_rows = kernel_columns(backend, vectors)
    np.testing.assert_array_equal(at_rows(load(X[5:])), at_rows(load(X))[:, 5:])
