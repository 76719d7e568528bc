"""Each backend's primitives on sparse rows, against the float64 oracle."""

import itertools

import numpy as np
import pytest
from scipy import sparse

from kmdr_service.backends import get_backend
from kmdr_service.backends.cpu import sparse_kept
from kmdr_service.backends.kernels import Kernel
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import BlockStop, QPBatch
from kmdr_service.backends.rounds import BINS, Costs, Cut
from kmdr_service.backends.sparse import linear
from kmdr_service.data.matrix import from_scipy
from kmdr_service.data.moments import Moments
from kmdr_service.preprocessing.scaling import Scaling, input_transform
from kmdr_service.solver.schedule import Schedule
from tests.support import oracle
from tests.support.sparse_rows import skewed, used_columns

CASES = [("rbf", False), ("rbf", True), ("linear", False), ("poly", False), ("sigmoid", False), ("exponential", False)]


def loader(device, X, name, precise, scaling=None, gamma=0.7):
    transform = input_transform(Kernel(name, gamma, 3, 0.5), scaling, Moments.of(from_scipy(X)))
    return lambda rows: get_backend(device).load(from_scipy(rows), transform, precise)


def kernel_matrix(A, B, name, gamma=0.7):
    return oracle.kernel_matrix(*used_columns(A, B), name, gamma, 3, 0.5)


def with_empty_and_near_rows(X):
    return sparse.vstack([X, X[:3], X[:3] * 1.0001, sparse.csr_matrix((2, X.shape[1]))]).tocsr()


@pytest.mark.parametrize(("name", "precise"), CASES)
def test_kernel_sums(device, name, precise):
    X, generator = with_empty_and_near_rows(skewed(200, 3_000_000)[0]), np.random.default_rng(0)
    vectors, load = X[60:], loader(device, X[60:], name, precise)  # the queries have columns that no vector has
    starts, indices = np.array([0, 1, 1, 258, 2300, 2300]), generator.integers(vectors.shape[0], size=2300)
    K = kernel_matrix(vectors, X, name)[indices]
    for sets, count in [(1, 1), (3, X.shape[0])]:
        coefficients = generator.normal(size=(sets, 2300))
        expected = [coefficients[:, a:b] @ K[a:b, :count] for a, b in itertools.pairwise(starts)]
        expansion = get_backend(device).expansion(load(vectors), Groups(starts, indices, coefficients))
        allowed = (1e-10 if precise else 4e-5) * max(abs(K).max(), 1)
        np.testing.assert_allclose(expansion.evaluate(load(X[:count])), expected, rtol=0, atol=allowed)


@pytest.mark.parametrize("name", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("collapses", [True, False])
def test_scaling_centres_every_column_and_no_row_is_made_dense(device, name, collapses, monkeypatch):
    monkeypatch.setattr(linear, "_MOST_WEIGHTS", 1 << 24 if collapses else 0)
    X = sparse.hstack([skewed(90, 700)[0], 2000 + np.arange(90.0)[:, None]]).tocsr()
    scaling, gamma = Scaling.fit("standard", Moments.of(X.toarray())), 1 / 700
    rows, scaled = loader(device, X, name, False, scaling, gamma)(X), scaling.apply(X.toarray())
    assert len(rows.store.entries.values) <= X.nnz + 10 * 90
    one_by_one = Groups(np.arange(91), np.arange(90), np.ones((1, 90)))
    found = get_backend(device).expansion(rows, one_by_one).evaluate(rows)[:, 0]
    expected = oracle.kernel_matrix(scaled, scaled, name, gamma, 3, 0.5)
    np.testing.assert_allclose(found, expected, atol=2e-6 * abs(expected).max())


def test_far_rows_that_are_close_together_keep_their_distance(device):
    X = sparse.csr_matrix((1e8 + np.array([1.0, 3.0]), ([0, 1], [5, 5])), (100, 10_000))
    rows = loader(device, X, "rbf", True, gamma=1.0)(X)
    sums = get_backend(device).expansion(rows, Groups.single(np.arange(1), np.ones(1))).evaluate(rows)
    np.testing.assert_allclose(sums[0, 0, :3], [1, np.exp(-4), 0], atol=1e-7)


@pytest.mark.parametrize(("name", "precise"), [case for case in CASES if case[0] != "sigmoid"])
def test_smo_on_joined_rows_with_different_heads(device, name, precise):
    parts = [skewed(130, 40_000, draws, seed=draws) for draws in (20, 6)]
    parts = [(with_empty_and_near_rows(X), np.append(y, [0, 1] * 4)) for X, y in parts]
    first, second = (loader(device, X, name, precise)(X) for X, _ in parts)
    batch, lengths = QPBatch.zeros(2, 138), (138, 71)
    for i, ((_, y), length) in enumerate(zip(parts, lengths, strict=True)):
        batch.p[i, :length], batch.lo[i, :length], batch.hi[i, :length] = oracle.two_class_qp(y[:length], 2.0)
        batch.rows[i, :length], batch.lengths[i] = 138 * i + np.arange(length), length
    solution = get_backend(device).solve(first.join([second]), batch, BlockStop(1e-3, 100_000))
    for i, ((X, _), length) in enumerate(zip(parts, lengths, strict=True)):
        p, lo, hi, beta = (part[i, :length] for part in (batch.p, batch.lo, batch.hi, solution.beta))
        oracle.assert_feasible(lo, hi, beta)
        assert oracle.violation(kernel_matrix(X[:length], X[:length], name), p, lo, hi, beta) < 1.1e-3


def test_unshrinking_brings_the_whole_gradient_up_to_date():
    (X, y), backend = skewed(300, 40_000), get_backend("cpu")
    rows, qp = loader("cpu", X, "rbf", False)(X), QPBatch.zeros(1, 300)
    qp.p[0], qp.lo[0], qp.hi[0] = oracle.two_class_qp(y, 2.0)
    qp.rows[0], qp.lengths[0] = np.arange(300)[::-1], 300
    state, schedule = backend.start(rows, qp), Schedule(Costs(1, 1, 1, 1, 64, 64, 64), 1e-3, "second_order", 0)
    for number in range(8):
        if number in (3, 5):
            count = int(state.status().ranks[:, : BINS // 2].sum())
            state.shrink((Cut.before(BINS // 2),) * 2, count)
        state.advance(schedule.plan(state.status(), 0.0))
    assert state.status().active < 300
    state.unshrink()
    g = qp.p[0] - kernel_matrix(X[::-1], X[::-1], "rbf") @ state.multipliers()
    np.testing.assert_allclose(state._g, g, atol=1e-4)


@pytest.mark.parametrize(
    ("precise", "bytes_a_value", "size", "is_coded"),
    [(False, 6, 1, False), (False, 1.9, 1, True), (False, 0.6, 1, True), (False, 1.9, 300, False), (True, 2, 1, False)],
)
def test_kept_strips_give_sums_and_blocks(precise, bytes_a_value, size, is_coded, monkeypatch):
    monkeypatch.setattr(sparse_kept, "TILE", 128)
    monkeypatch.setattr(sparse_kept, "_PIECE_VALUES", 5000)
    X, generator = with_empty_and_near_rows(skewed(600, 40_000)[0]), np.random.default_rng(0)
    rows, K, numbers = loader("cpu", X, "rbf", precise)(X), kernel_matrix(X, X, "rbf"), np.arange(20, 608)
    engine = sparse_kept.KeepingEngine(get_backend("cpu"), rows, numbers, numbers, int(bytes_a_value * 588**2))
    exact = 1e-12 if precise else 1e-6
    for actives, moves in [(900, 150), (900, 200), (200, 40), (100, 500), (900, 0), (900, 1)]:
        active, moved = (generator.choice(numbers, count) for count in (actives, moves))  # some twice, as in regression
        coefficients = size * generator.normal(size=moves)
        engine.activate(active)
        expected, norm = K[np.ix_(active, moved)] @ coefficients, size * max(moves, 1) ** 0.5
        found = engine.active_sums(moved, coefficients)
        np.testing.assert_allclose(found, expected, rtol=0, atol=norm * (2e-5 if engine._is_coded else exact))
        np.testing.assert_allclose(engine.fresh_sums(moved, coefficients), expected, rtol=0, atol=norm * exact)

        block, table = active[engine.order_of(active)], np.zeros((actives, actives), rows.dtype)
        known = engine.copy_to(table, block)
        expected = np.tril(K[np.ix_(block, block)])[:, :known]
        np.testing.assert_allclose(table[:, :known], expected, rtol=0, atol=1e-5 if engine._is_coded else exact)
        assert known > 0
    assert engine._is_coded == is_coded
